"""Rectangles of an image: tiling, and cropping with padding."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import Array


class Region(NamedTuple):
    """The pixels with `top <= row < bottom` and `left <= column < right`."""

    top: int
    bottom: int
    left: int
    right: int

    @classmethod
    def from_array(cls, planes: Array) -> Region:
        return cls(0, planes.shape[-2], 0, planes.shape[-1])

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    def expand_by(self, rows: int, columns: int | None = None) -> Region:
        columns = rows if columns is None else columns
        return Region(
            self.top - rows, self.bottom + rows, self.left - columns, self.right + columns
        )

    def shift_by(self, rows: int, columns: int) -> Region:
        return Region(
            self.top + rows, self.bottom + rows, self.left + columns, self.right + columns
        )

    def scale_by(self, factor: int) -> Region:
        return Region(*(edge * factor for edge in self))

    def downscale_by(self, x_factor: int, y_factor: int) -> Region:
        """Return the samples that cover this region in a plane subsampled by these factors."""
        top, bottom, left, right = self
        return Region(
            top // y_factor, -(-bottom // y_factor), left // x_factor, -(-right // x_factor)
        )

    def make_relative_to(self, outer: Region) -> Region:
        """Return the same pixels, counted from the top left corner of `outer`."""
        return self.shift_by(-outer.top, -outer.left)

    def intersect_with(self, other: Region) -> Region:
        return Region(
            max(self.top, other.top),
            min(self.bottom, other.bottom),
            max(self.left, other.left),
            min(self.right, other.right),
        )

    def align_to(self, multiple: int) -> Region:
        """Return the smallest enclosing region whose edges are multiples of `multiple`."""
        return self.downscale_by(multiple, multiple).scale_by(multiple)

    def crop_array(self, planes: Array) -> Array:
        """Return a view of this region, which must lie inside `planes`."""
        return planes[..., self.top : self.bottom, self.left : self.right]


def split_into_tiles(height: int, width: int, tile_size: int) -> list[Region]:
    """Cover an image with nearly equal tiles of at most `tile_size` pixels in each dimension."""
    return split_into_grid(height, width, -(-width // tile_size), -(-height // tile_size))


def split_into_grid(height: int, width: int, column_count: int, row_count: int) -> list[Region]:
    """Divide an image into nearly equal regions, in row-major order."""

    def compute_edges(length: int, count: int) -> list[int]:
        return [length * index // count for index in range(count + 1)]

    return [
        Region(*rows, *columns)
        for rows in pairwise(compute_edges(height, row_count))
        for columns in pairwise(compute_edges(width, column_count))
    ]


class EdgeWrapping(NamedTuple):
    """The edges at which an image continues. At any other edge, the last pixel is replicated."""

    seam: bool = False  # the right edge meets the left
    north_pole: bool = False
    south_pole: bool = False


def crop_padded(planes: Array, region: Region, edges: EdgeWrapping) -> Array:
    """Copy `region` from `planes` [..., height, width], padding it outside their edges."""
    *batch, height, width = planes.shape
    result = np.empty((*batch, region.height, region.width), planes.dtype)
    poles = edges.north_pole, edges.south_pole
    for target_rows, rows, past_pole in _split_at_edges(region.top, region.bottom, height, *poles):
        band, x_offset = planes[..., rows, :], 0
        if past_pole:  # there the image is flipped vertically, and shifted by 180°
            band = np.flip(planes[..., height - rows.stop : height - rows.start, :], -2)
            x_offset = width // 2
        span = region.left + x_offset, region.right + x_offset
        for target_columns, columns, _ in _split_at_edges(*span, width, edges.seam, edges.seam):
            result[..., target_rows, target_columns] = band[..., columns]
    return result


def _split_at_edges(
    start: int, stop: int, length: int, wraps_at_start: bool, wraps_at_end: bool
) -> Iterator[tuple[slice, slice, bool]]:
    """Split `start..stop` at multiples of `length`.

    Yields each piece's target slice, its source slice, and whether it is in an odd period.
    """
    position = start
    while position < stop:
        period, first = divmod(position, length)
        count = min(stop - position, length - first)
        target = slice(position - start, position - start + count)
        if period == 0 or (wraps_at_start if period < 0 else wraps_at_end):
            yield target, slice(first, first + count), period % 2 == 1
        else:
            yield target, slice(0, 1) if period < 0 else slice(length - 1, length), False
        position += count
