"""Rotation and padding of frames whose geometry differs from that of the video as a whole."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import ALPHA, LUMA, Frame, Size
from zoomsr.media.video_metadata import VideoStreamMetadata

MAX_STRETCH = 0.025  # 704 and 720 pixel lines, or 1080 and 1088 rows, are the same picture


class GeometryChange(NamedTuple):
    """How frames are displayed, from video packet `packet_index` on."""

    packet_index: int
    sample_aspect_ratio: Fraction | None
    display_matrix: tuple[int, ...] | None


def letterbox_frame(frame: Frame, geometry: GeometryChange, target: VideoStreamMetadata) -> Frame:
    """Return `frame` in the orientation of `target`, padded to its display aspect ratio.

    Nothing is resampled, so the upscaler sees every frame at its native resolution.
    """
    transform = get_relative_orientation(geometry.display_matrix, target.display_matrix)
    sample_aspect_ratio = geometry.sample_aspect_ratio or Fraction(1)
    if transform[0, 1]:
        sample_aspect_ratio = 1 / sample_aspect_ratio
    frame = _orient_frame(frame, transform)
    width, height = frame.size
    target_ratio = Fraction(*target.size) * (target.sample_aspect_ratio or 1) / sample_aspect_ratio
    if abs(width / height / target_ratio - 1) <= MAX_STRETCH:
        return frame
    padded_width, padded_height = round(height * target_ratio), round(width / target_ratio)
    return _pad_frame(frame, Size(max(padded_width, width), max(padded_height, height)))


def get_relative_orientation(
    source_matrix: tuple[int, ...] | None, target_matrix: tuple[int, ...] | None
) -> NDArray:
    """Return the signed 2x2 permutation that maps a source (x, y) row vector to the target."""
    source, target = (_to_permutation(matrix) for matrix in (source_matrix, target_matrix))
    transform: NDArray = source @ target.T
    return transform


def _to_permutation(display_matrix: tuple[int, ...] | None) -> NDArray:
    a, b, _, c, d, *_ = display_matrix or (1, 0, 0, 0, 1)
    return np.sign([[a, 0], [0, d]] if abs(a) >= abs(b) else [[0, b], [c, 0]])


def _orient_frame(frame: Frame, transform: NDArray) -> Frame:
    if (transform == np.eye(2)).all():
        return frame
    x_sign, y_sign = (int(sign) or 1 for sign in transform.sum(0))
    planes = {}
    for name, plane in frame.planes.items():
        oriented = (plane.T if transform[0, 1] else plane)[::y_sign, ::x_sign]
        size = Size(*frame.size[::-1]) if transform[0, 1] else frame.size
        if oriented.shape != (shape := frame.pixel_format.get_plane_shape(name, size)):
            oriented = cv2.resize(oriented, shape[::-1])  # transposed 4:2:2 chroma
        planes[name] = np.ascontiguousarray(oriented)
    return replace(frame, planes=planes)


def _pad_frame(frame: Frame, size: Size) -> Frame:
    """Centre `frame` in `size`, on black, or on transparency if it has alpha."""
    pixel_format = frame.pixel_format
    # An even offset keeps subsampled chroma aligned with luma.
    x_offset, y_offset = ((new - old) // 4 * 2 for new, old in zip(size, frame.size, strict=True))
    fill_values = {LUMA: 0 if pixel_format.full_range else 16, ALPHA: 0}
    planes = {}
    for name, plane in frame.planes.items():
        fill_value = round(fill_values.get(name, 128) * pixel_format.get_code_scale(name))
        planes[name] = np.full(pixel_format.get_plane_shape(name, size), fill_value, plane.dtype)
        x_factor, y_factor = pixel_format.get_subsampling(name)
        region = planes[name][y_offset // y_factor :, x_offset // x_factor :]
        region[: plane.shape[0], : plane.shape[1]] = plane
    return replace(frame, planes=planes)
