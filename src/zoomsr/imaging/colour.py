"""Conversion between RGB and YCbCr, and between pixel formats. Floats use the 8-bit scale."""

from dataclasses import replace

import cv2
import numpy as np

from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.imaging.frames import ALPHA, CB, CR, LUMA, Frame, PixelFormat

type Channels = tuple[Array, Array, Array]
YCBCR = LUMA, CB, CR


def get_rgb_pixel_format(*, alpha: bool) -> PixelFormat:
    """Return the format that holds RGB images, with enough bits for an exact round trip."""
    return PixelFormat(bit_depth=16, subsampling=(1, 1), alpha=alpha)


def rgb_to_ycbcr(red: Array, green: Array, blue: Array, pixel_format: PixelFormat) -> Channels:
    kr, kb = pixel_format.matrix
    black, luma_gain, chroma_gain = _get_range_parameters(pixel_format)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    return (
        luma * luma_gain + black,
        (blue - luma) * (chroma_gain / (2 - 2 * kb)) + 128,
        (red - luma) * (chroma_gain / (2 - 2 * kr)) + 128,
    )


def ycbcr_to_rgb(luma: Array, cb: Array, cr: Array, pixel_format: PixelFormat) -> Channels:
    kr, kb = pixel_format.matrix
    black, luma_gain, chroma_gain = _get_range_parameters(pixel_format)
    luma = (luma - black) / luma_gain
    red = luma + (cr - 128) * ((2 - 2 * kr) / chroma_gain)
    blue = luma + (cb - 128) * ((2 - 2 * kb) / chroma_gain)
    return red, (luma - kr * red - kb * blue) / (1 - kr - kb), blue


def frame_from_rgb(index: int, pixels: NDArray, bit_depth: int) -> Frame:
    """Convert RGB or RGBA `pixels` [height, width, 3 or 4] of `bit_depth` bits to a frame."""
    pixel_format = get_rgb_pixel_format(alpha=pixels.shape[2] == 4)
    matrix = _make_conversion_matrix(pixel_format, bit_depth)[:-1]
    planes = cv2.split(cv2.transform(pixels.astype(np.uint16), matrix))
    return Frame(index, dict(zip(pixel_format.planes, planes, strict=True)), pixel_format)


def frame_to_rgb(frame: Frame, bit_depth: int) -> NDArray:
    """Invert `frame_from_rgb`."""
    inverse = np.linalg.inv(_make_conversion_matrix(frame.pixel_format, bit_depth))[:-1]
    pixels = cv2.transform(cv2.merge(list(frame.planes.values())), inverse)
    np.minimum(pixels, 2**bit_depth - 1, out=pixels)
    return pixels.astype(np.uint8 if bit_depth == 8 else np.uint16, copy=False)


def frame_to_rgb24(frame: Frame) -> NDArray:
    """Convert any frame to 8-bit RGB for display. Chroma is interpolated as if centred."""
    luma, cb, cr = (_get_plane_8bit(frame, name, frame.size[::-1]) for name in YCBCR)
    return cv2.convertScaleAbs(cv2.merge(ycbcr_to_rgb(luma, cb, cr, frame.pixel_format)).clip(0))


def convert_pixel_format(frame: Frame, pixel_format: PixelFormat) -> Frame:
    """Return `frame` in `pixel_format`. No other function changes a frame's range or matrix.

    Chroma is resampled as if centred, which suffices for an occasional frame of another format.
    """
    if frame.pixel_format == pixel_format:
        return frame
    planes = {}
    for name in pixel_format.planes:
        shape = pixel_format.get_plane_shape(name, frame.size)
        if name == ALPHA:
            values = _get_plane_8bit(frame, name, shape)
        else:
            luma, cb, cr = (_get_plane_8bit(frame, plane, shape) for plane in YCBCR)
            rgb = ycbcr_to_rgb(luma, cb, cr, frame.pixel_format)
            values = rgb_to_ycbcr(*rgb, pixel_format)[YCBCR.index(name)]
        code_values = np.rint(values * pixel_format.get_code_scale(name))
        planes[name] = code_values.clip(0, pixel_format.max_code_value).astype(pixel_format.dtype)
    return replace(frame, planes=planes, pixel_format=pixel_format)


def _get_plane_8bit(frame: Frame, plane: str, shape: tuple[int, int]) -> NDArray:
    """Return `plane` resized to `shape`. Missing chroma is neutral, and missing alpha opaque."""
    if plane not in frame.planes:
        return np.full(shape, frame.pixel_format.get_black_value(plane), np.float32)
    values = frame.planes[plane] * np.float32(1 / frame.pixel_format.get_code_scale(plane))
    return values if values.shape == shape else cv2.resize(values, shape[::-1])


def _make_conversion_matrix(pixel_format: PixelFormat, bit_depth: int) -> NDArray:
    """Return `rgb_to_ycbcr` as a homogeneous matrix from code values to code values."""
    plane_count = len(pixel_format.planes)
    red, green, blue, *alpha = np.eye(plane_count, plane_count + 1) * (255 / (2**bit_depth - 1))
    rows = np.array([*rgb_to_ycbcr(red, green, blue, pixel_format), *alpha])
    rows[:, :-1] -= rows[:, -1:]  # the last column is the offset, which the others include
    rows *= [[pixel_format.get_code_scale(name)] for name in pixel_format.planes]
    return np.vstack([rows, np.eye(plane_count + 1)[-1]])


def _get_range_parameters(pixel_format: PixelFormat) -> tuple[float, float, float]:
    """Return the black level, the luma gain and the chroma gain."""
    return (0, 1, 1) if pixel_format.full_range else (16, 219 / 255, 224 / 255)
