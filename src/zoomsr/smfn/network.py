"""The base of both variants. They are written over `LayerOps`, for training and every device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from zoomsr.devices.ops import Layer, LayerOps
from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.smfn.architecture import Architecture
from zoomsr.smfn.maps import Maps

LUMA_RESIDUAL_SCALE = 16  # 8-bit levels per unit of the last layer
CHROMA_RESIDUAL_SCALE = 4
CHROMA_OUTPUT_COUNT = 8  # Cb and Cr, for each of 2x2 input pixels

# "zero" starts a network at interpolation, and its learned offsets at 0.
type Initialization = Literal["uniform", "kaiming", "identity", "zero"]


class Convolution(NamedTuple):
    """A layer that a network requests. `name` is the prefix of its tensors in a weights file."""

    name: str
    input_channels: int
    output_channels: int
    kernel_size: int
    dilation: int
    stride: int
    initialization: Initialization
    has_skip: bool  # its first inputs are added to its outputs

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.output_channels, self.input_channels, self.kernel_size, self.kernel_size

    def get_skip_weight(self) -> NDArray:
        """Return the skip connection as a 1x1 kernel. Folded in, it is free, even in int8."""
        return np.eye(self.output_channels, self.input_channels, dtype=np.float32)[..., None, None]


class Smfn[A: Architecture](ABC):
    def __init__(
        self, architecture: A, get_layer: Callable[[Convolution], Layer], ops: LayerOps
    ) -> None:
        self._architecture, self._get_layer, self._ops = architecture, get_layer, ops

    @abstractmethod
    def __call__(self, maps: Maps) -> list[Array]:
        """Return the luma residual and, if `maps` has `chroma_gate`, the chroma residual.

        Both are in 8-bit levels. A pixel shuffle brings luma to the output's resolution, and
        chroma to the input's.
        """

    def _convolve_plain(
        self, name: str, features: Array, channels: int, dilation: int = 1
    ) -> Array:
        """Apply a 3x3 layer that starts as the identity if it keeps the channel count."""
        initialization: Initialization = "identity" if features.shape[1] == channels else "uniform"
        return self._convolve(
            name, features, channels, dilation=dilation, initialization=initialization
        )

    def _concatenate(self, *features: Array) -> Array:
        return self._ops.xp.concatenate(features, 1)

    def _convolve(
        self,
        name: str,
        features: Array,
        channels: int,
        kernel_size: int = 3,
        *,
        dilation: int = 1,
        stride: int = 1,
        initialization: Initialization = "uniform",
        has_skip: bool = False,
    ) -> Array:
        shape = features.shape[1], channels, kernel_size
        convolution = Convolution(name, *shape, dilation, stride, initialization, has_skip)
        return self._ops.convolve(features, self._get_layer(convolution))
