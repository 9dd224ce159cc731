"""Frames and their pixel formats."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import NDArray

LUMA, CB, CR, ALPHA = "Y", "Cb", "Cr", "A"


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class PixelFormat:
    """The planes of a frame, and the meaning of their code values."""

    bit_depth: int = 8
    subsampling: tuple[int, int] | None = (2, 2)  # luma pixels per chroma sample (x, y); None: grey
    alpha: bool = False
    full_range: bool = False
    chroma_siting: tuple[float, float] = (0.0, 0.5)  # from the first (0) to the last (1) luma pixel
    matrix: tuple[float, float] = (0.2126, 0.0722)  # the luma coefficients Kr and Kb

    @property
    def planes(self) -> tuple[str, ...]:
        return (LUMA, *(CB, CR) * bool(self.subsampling), *(ALPHA,) * self.alpha)

    @property
    def dtype(self) -> type[np.uint8 | np.uint16]:
        return np.uint8 if self.bit_depth == 8 else np.uint16

    @property
    def max_code_value(self) -> int:
        return (1 << self.bit_depth) - 1

    def get_code_scale(self, plane: str) -> float:
        """Return the factor from 8-bit values to the code values of `plane`."""
        if plane == ALPHA or (plane == LUMA and self.full_range):
            return self.max_code_value / 255
        return float(1 << self.bit_depth - 8)

    def get_black_value(self, plane: str) -> int:
        """Return the 8-bit value that `plane` has in opaque black."""
        return {LUMA: 0 if self.full_range else 16, ALPHA: 255}.get(plane, 128)

    def get_subsampling(self, plane: str) -> tuple[int, int]:
        """Return the number of luma pixels per sample of `plane`, in x and y."""
        return self.subsampling if self.subsampling and plane in (CB, CR) else (1, 1)

    def get_chroma_offset(self, plane: str) -> tuple[float, ...]:
        """Return the (x, y) offset of a sample from the centre of its cell, in samples."""
        return tuple(
            (siting - 0.5) * (factor - 1) / factor
            for siting, factor in zip(self.chroma_siting, self.get_subsampling(plane), strict=True)
        )

    def get_plane_shape(self, plane: str, size: Size) -> tuple[int, int]:
        x_factor, y_factor = self.get_subsampling(plane)
        return -(-size.height // y_factor), -(-size.width // x_factor)


@dataclass(frozen=True, eq=False)
class Frame:
    """Integer planes by name. `index` is the frame's position in its source."""

    index: int
    planes: dict[str, NDArray]
    pixel_format: PixelFormat
    is_corrupt: bool = False  # the decoder concealed errors in it
    seconds: float = 0.0  # its start time in the source, as a player counts
    statistics: dict[str, float] = field(default_factory=dict)  # from backends; a job sums them

    @property
    def size(self) -> Size:
        height, width = self.planes[LUMA].shape
        return Size(width, height)

    def get_luma_8bit(self) -> NDArray:
        """Return the luma plane as float32 on the 8-bit scale, whatever the bit depth."""
        return self.planes[LUMA] * np.float32(1 / self.pixel_format.get_code_scale(LUMA))
