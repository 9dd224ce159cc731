"""What a device adds to the image primitives: integer planes, tiles, and a network's layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from zoomsr.imaging.arrays import Array, NDArray, Ops

MAX_QUANTIZED_WEIGHT = 63  # seven bits: without VNNI, x86 sums pairs of products in 16 bits


class Layer(NamedTuple):
    """A convolution with zero padding, so that only its stride changes the resolution."""

    weight: Array  # [outputs, inputs, kernel, kernel]
    bias: Array
    dilation: int = 1
    stride: int = 1
    # If known, the minimum and maximum [2, inputs] of each input, so that a device may use int8.
    # `weight` times the quantization scales is then already quantized to `MAX_QUANTIZED_WEIGHT`.
    activation_range: NDArray | None = None

    @property
    def padding(self) -> int:
        return self.dilation * ((int(self.weight.shape[-1]) - 1) // 2)


def get_quantization_scales(activation_range: NDArray) -> NDArray:
    """Return the value [1, inputs, 1, 1] of one int8 step of each input channel."""
    max_code = 127 if activation_range.min() < 0 else 255
    scales: NDArray = abs(activation_range).max(0).clip(1e-3) / max_code
    return scales.reshape(1, -1, 1, 1)


class LayerOps(Ops, Protocol):
    def convolve(self, features: Array, layer: Layer) -> Array: ...

    def relu(self, features: Array) -> Array: ...

    def sigmoid(self, features: Array) -> Array: ...

    def apply_box_filter(self, features: Array, kernel_size: int) -> Array:
        """Return the mean of the square around each pixel, with zero padding."""

    def warp_features(self, features: Array, flow: Array) -> Array:
        """Apply a linear `warp` to the whole feature map, with zero padding."""


type Network = Callable[..., Sequence[Array]]  # (LayerOps, *inputs) -> outputs


class DeviceOps(Ops, Protocol):
    def to_float(self, planes: Sequence[Array]) -> Array:
        """Stack uploaded integer arrays of one shape [1, planes, rows, columns], as floats."""

    def quantize_output(self, values: Array, bit_depth: int) -> Array:
        """Round and clip `values` to `bit_depth`. Only `concatenate_tiles` accepts the result."""

    def concatenate_tiles(self, rows: Sequence[Sequence[Array]]) -> Array:
        """Join rows of tiles from `quantize_output` into one array that can be downloaded."""

    def map_tiles[T, R](self, function: Callable[[T], R], tiles: Sequence[T]) -> list[R]:
        """Apply `function` to each tile, on several cores if that is faster."""

    def run_network(self, network: Network, *inputs: Array) -> Sequence[Array]:
        """Return a network's outputs, computed in the lowest precision that suits the device."""
