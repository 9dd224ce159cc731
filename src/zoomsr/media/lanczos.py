"""FFmpeg's Lanczos scaler, the baseline of `bench`."""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, PixelFormat, Size


def scale_frames(frames: Iterable[Frame], size: Size, pixel_format: PixelFormat) -> Iterator[Frame]:
    """Yield `frames` scaled to `size`, for timing only: range is ignored, and new planes are 0."""
    scalers = {name: VideoReformatter() for name in pixel_format.planes}
    output_name = _get_grey_format_name(pixel_format)
    for frame in frames:
        planes: dict[str, NDArray] = {}
        input_name = _get_grey_format_name(frame.pixel_format)
        for name, scaler in scalers.items():
            height, width = pixel_format.get_plane_shape(name, size)
            if name not in frame.planes:
                planes[name] = np.zeros((height, width), pixel_format.dtype)
                continue
            plane = av.VideoFrame.from_ndarray(frame.planes[name], input_name)
            scaled = scaler.reformat(plane, width, height, output_name, interpolation="LANCZOS")
            planes[name] = scaled.to_ndarray()
        yield Frame(frame.index, planes, pixel_format)


def _get_grey_format_name(pixel_format: PixelFormat) -> str:
    return "gray" if pixel_format.bit_depth == 8 else f"gray{pixel_format.bit_depth}le"
