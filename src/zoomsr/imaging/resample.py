"""Lanczos resampling to any size and sub-pixel position, as small matrix products."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import OPENCV_OPS, Array, Ops
from zoomsr.imaging.regions import Region

LANCZOS_LOBES = 3
BLOCK_SIZE = 32  # output samples per matrix


class SamplingAxis(NamedTuple):
    """Sample `i` of `length` is at source coordinate `first + i * step`. Pixel 0 is at 0."""

    first: float
    step: float
    length: int

    @classmethod
    def from_lengths(cls, source_length: int, length: int) -> SamplingAxis:
        """Return the axis that resizes `source_length` pixels to `length`."""
        step = source_length / length
        return cls(step / 2 - 0.5, step, length)

    @property
    def support(self) -> float:
        return LANCZOS_LOBES * max(self.step, 1)

    @property
    def is_integer_shift(self) -> bool:
        return self.step == 1 and self.first % 1 == 0

    def slice_samples(self, start: int, stop: int) -> SamplingAxis:
        return SamplingAxis(self.first + start * self.step, self.step, stop - start)

    def pool_samples(self, count: int) -> SamplingAxis:
        """Return the axis with one sample at the centre of each `count` samples."""
        first = self.first + self.step * (count - 1) / 2
        return SamplingAxis(first, self.step * count, self.length // count)

    def get_source_range(self) -> tuple[int, int]:
        """Return the start and the stop of the source pixels that are read."""
        if self.is_integer_shift:
            return int(self.first), int(self.first) + self.length
        last = self.first + (self.length - 1) * self.step
        return math.floor(self.first - self.support) + 1, math.ceil(last + self.support)

    def shift_by(self, pixels: float) -> SamplingAxis:
        return self._replace(first=self.first + pixels)


def resample_planes(
    planes: Array, rows: SamplingAxis, columns: SamplingAxis, ops: Ops = OPENCV_OPS
) -> Array:
    """Resample float32 `planes` [..., height, width], replicating edge pixels."""

    def resample_columns(planes: Array) -> Array:
        return _resample_rows(planes.swapaxes(-1, -2), columns, ops).swapaxes(-1, -2)

    # The transposed pass is the slow one, so it runs on the smaller image.
    if rows.step > 1:
        return resample_columns(_resample_rows(planes, rows, ops))
    return _resample_rows(resample_columns(planes), rows, ops)


def resample_region(
    planes: Array, covered: Region, rows: SamplingAxis, columns: SamplingAxis, ops: Ops
) -> Array:
    """Resample `planes` that contain only the `covered` region of the axes' source image."""
    required = Region(*rows.get_source_range(), *columns.get_source_range())
    top, bottom, left, right = required.make_relative_to(covered)
    crop = Region(max(top, 0), bottom, max(left, 0), right)
    rows = rows.shift_by(-covered.top - crop.top)
    columns = columns.shift_by(-covered.left - crop.left)
    return resample_planes(crop.crop_array(planes), rows, columns, ops)


def _resample_rows(planes: Array, axis: SamplingAxis, ops: Ops) -> Array:
    *batch, height, width = planes.shape
    if axis.is_integer_shift and 0 <= axis.first <= height - axis.length:
        return planes[..., int(axis.first) : int(axis.first) + axis.length, :]
    weights, indices = _compute_block_weights(axis, height, ops)
    return (weights @ planes[..., indices, :]).reshape(*batch, -1, width)[..., : axis.length, :]


@lru_cache(maxsize=256)
def _compute_block_weights(axis: SamplingAxis, height: int, ops: Ops) -> tuple[Array, Array]:
    """Return weights [blocks, BLOCK_SIZE, taps] and the source row of each tap [blocks, taps]."""
    centres = axis.first + axis.step * np.arange(axis.length + -axis.length % BLOCK_SIZE)
    centres = centres.reshape(-1, BLOCK_SIZE)
    tap_count = math.ceil((BLOCK_SIZE - 1) * axis.step + 2 * axis.support) + 1
    indices = np.floor(centres[:, :1] - axis.support).astype(np.int64) + 1 + np.arange(tap_count)
    offsets = (indices[:, None, :] - centres[:, :, None]) * (LANCZOS_LOBES / axis.support)
    weights = np.sinc(offsets) * np.sinc(offsets / LANCZOS_LOBES) * (abs(offsets) < LANCZOS_LOBES)
    weights /= weights.sum(axis=-1, keepdims=True)
    indices = indices.clip(0, height - 1)
    return ops.make_constant(weights.astype(np.float32)), ops.make_constant(indices)
