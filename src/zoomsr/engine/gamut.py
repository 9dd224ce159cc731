"""Mapping an upscaled RGB image back into the RGB gamut."""

import numpy as np

from zoomsr.imaging.arrays import OPENCV_OPS, NDArray
from zoomsr.imaging.colour import YCBCR, rgb_to_ycbcr, ycbcr_to_rgb
from zoomsr.imaging.frames import Frame
from zoomsr.imaging.projection import Projection
from zoomsr.imaging.regions import Region

ITERATION_COUNT, BLUR_RADIUS = 3, 2


def map_to_rgb_gamut(frame: Frame, projection: Projection) -> None:
    """Diffuse overshoot to neighbouring pixels, in place. Clipping it would tint thin lines."""
    pixel_format = frame.pixel_format
    code_scales = [pixel_format.get_code_scale(name) for name in YCBCR]
    for eye in projection.get_eye_regions(frame.size):
        inner = Region(0, eye.height, 0, eye.width)
        padded = inner.expand_by(BLUR_RADIUS * ITERATION_COUNT)
        planes = [eye.crop_array(frame.planes[name]) for name in YCBCR]
        luma, cb, cr = (
            projection.crop_eye(plane, padded) / np.float32(code_scale)
            for plane, code_scale in zip(planes, code_scales, strict=True)
        )
        red, green, blue = (
            inner.make_relative_to(padded).crop_array(_diffuse_overshoot(channel))
            for channel in ycbcr_to_rgb(luma, cb, cr, pixel_format)
        )
        mapped = rgb_to_ycbcr(red, green, blue, pixel_format)
        for values, code_scale, plane in zip(mapped, code_scales, planes, strict=True):
            OPENCV_OPS.quantize_into(values * code_scale, plane, pixel_format.bit_depth)


def _diffuse_overshoot(channel: NDArray) -> NDArray:
    for _ in range(ITERATION_COUNT):
        clipped = channel.clip(0, 255)
        channel = clipped + OPENCV_OPS.blur(channel - clipped, BLUR_RADIUS)
    return channel
