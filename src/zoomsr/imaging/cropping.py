"""Cropping a frame at any pixel, also between chroma samples."""

from dataclasses import replace

import numpy as np

from zoomsr.imaging.arrays import OPENCV_OPS, NDArray
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.regions import Region
from zoomsr.imaging.resample import SamplingAxis, resample_planes


def crop_frame(frame: Frame, region: Region) -> Frame:
    """Return `region` of `frame`. Chroma is resampled if an edge splits one of its samples."""
    return replace(frame, planes={name: _crop_plane(frame, name, region) for name in frame.planes})


def _crop_plane(frame: Frame, name: str, region: Region) -> NDArray:
    pixel_format = frame.pixel_format
    x_factor, y_factor = pixel_format.get_subsampling(name)
    samples: NDArray = region.downscale_by(x_factor, y_factor).crop_array(frame.planes[name])
    if (samples.shape[0] * y_factor, samples.shape[1] * x_factor) == (region.height, region.width):
        return samples.copy()
    height, width = pixel_format.get_plane_shape(name, Size(region.width, region.height))

    def make_axis(start: int, stop: int, factor: int, length: int) -> SamplingAxis:
        step = (stop - start) / factor / length  # at an odd size, chroma is stretched to fit
        return SamplingAxis(start % factor / factor + step / 2 - 0.5, step, length)

    rows = make_axis(region.top, region.bottom, y_factor, height)
    columns = make_axis(region.left, region.right, x_factor, width)
    result = np.empty((height, width), samples.dtype)
    values = np.ascontiguousarray(resample_planes(samples.astype(np.float32), rows, columns))
    OPENCV_OPS.quantize_into(values, result, pixel_format.bit_depth)
    return result
