"""The image primitives and a network's layers in torch, for training and for its GPUs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from zoomsr.devices.ops import Layer, Network
from zoomsr.imaging.arrays import BINOMIAL_KERNELS, NDArray, make_pixel_coordinates


class TorchOps:
    xp = torch

    def __init__(self, device: torch.device, *, half: bool = False) -> None:
        """With `half`, networks run in float16. Pixel coordinates and interpolation never do."""
        self.device, self._half = device, half
        # Constants outlive the caches that return them: another stream may still be reading.
        self._constants: dict[tuple[object, ...], Tensor] = {}

    def make_constant(self, values: NDArray | Tensor) -> Tensor:
        if isinstance(values, Tensor):
            return values
        key = values.dtype, values.shape, values.tobytes()
        if key not in self._constants:
            self._constants.setdefault(key, torch.tensor(values).to(self.device))
        return self._constants[key]

    def blur(self, planes: Tensor, radius: int) -> Tensor:
        # Shifted sums, because cuDNN would round a convolution's inputs to ten bits.
        planes, (first, *others) = _pad_edges(planes, radius), BINOMIAL_KERNELS[radius]
        for axis in (-2, -1):
            length = planes.shape[axis] - 2 * radius
            total = planes.narrow(axis, 0, length) * first
            for start, tap in enumerate(others, start=1):
                total = total.add(planes.narrow(axis, start, length), alpha=tap)
            planes = total
        return planes

    def compute_gradient(self, plane: Tensor) -> Tensor:
        padded = _pad_edges(plane, 1)
        x_difference = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        return torch.cat([x_difference, padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]], 1) / 2

    def downsample_2x(self, planes: Tensor) -> Tensor:
        return _apply_as_4d(lambda stack: functional.avg_pool2d(stack, 2), planes)

    def upsample(self, planes: Tensor, factor: int, *, cubic: bool = False) -> Tensor:
        mode = "bicubic" if cubic else "bilinear"
        return _apply_as_4d(lambda stack: functional.interpolate(stack, None, factor, mode), planes)

    def warp(
        self, planes: Tensor, flow: Tensor, top: int, left: int, *, cubic: bool = False
    ) -> Tensor:
        grid = self._make_sampling_grid(planes, flow, top, left)
        mode = "bicubic" if cubic else "bilinear"
        return functional.grid_sample(planes, grid, mode, "border", align_corners=False)

    def apply_pointwise(self, function: Callable[..., Tensor], *planes: Tensor) -> Tensor:
        return function(*planes)

    def pixel_shuffle(self, planes: Tensor, factor: int) -> Tensor:
        return functional.pixel_shuffle(planes, factor)

    def pixel_unshuffle(self, planes: Tensor, factor: int) -> Tensor:
        return functional.pixel_unshuffle(planes, factor)

    def convolve(self, features: Tensor, layer: Layer) -> Tensor:
        weight, bias = self.make_constant(layer.weight), self.make_constant(layer.bias)
        return functional.conv2d(
            features, weight, bias, layer.stride, layer.padding, layer.dilation
        )

    def relu(self, features: Tensor) -> Tensor:
        return features.relu_()

    def sigmoid(self, features: Tensor) -> Tensor:
        return features.sigmoid()

    def apply_box_filter(self, features: Tensor, kernel_size: int) -> Tensor:
        return functional.avg_pool2d(features, kernel_size, 1, kernel_size // 2)

    def warp_features(self, features: Tensor, flow: Tensor) -> Tensor:
        # Half precision is too coarse for pixel coordinates.
        grid = self._make_sampling_grid(features, flow.float(), 0, 0)
        return functional.grid_sample(features.float(), grid, align_corners=False)

    def to_float(self, planes: Sequence[Tensor]) -> Tensor:
        """Convert to float32. torch barely supports uint16, so such planes arrive as int16."""
        codes = torch.cat(list(planes))
        return (codes.int() & 0xFFFF if codes.dtype == torch.int16 else codes).float()

    def quantize_output(self, values: Tensor, bit_depth: int) -> Tensor:
        codes = (values + 0.5).clamp(0, 2**bit_depth - 1).int()
        return codes.to(torch.uint8 if bit_depth == 8 else torch.int16)

    def concatenate_tiles(self, rows: Sequence[Sequence[Tensor]]) -> Tensor:
        return torch.cat([torch.cat(list(row), -1) for row in rows], -2)

    def map_tiles[T, R](self, function: Callable[[T], R], tiles: Sequence[T]) -> list[R]:
        return [function(tile) for tile in tiles]

    def run_network(self, network: Network, *inputs: Tensor) -> Sequence[Tensor]:
        inputs = tuple(planes.contiguous(memory_format=torch.channels_last) for planes in inputs)
        with torch.autocast(self.device.type, torch.float16, enabled=self._half):
            return [planes.float() for planes in network(self, *inputs)]

    def _make_sampling_grid(self, planes: Tensor, flow: Tensor, top: int, left: int) -> Tensor:
        columns, rows = map(self.make_constant, make_pixel_coordinates(top, left, *flow.shape[2:]))
        x, y, (height, width) = flow[:, 0] + columns, flow[:, 1] + rows, planes.shape[2:]
        return torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)


def _pad_edges(planes: Tensor, pixels: int) -> Tensor:
    return _apply_as_4d(lambda stack: functional.pad(stack, (pixels,) * 4, "replicate"), planes)


def _apply_as_4d(function: Callable[[Tensor], Tensor], planes: Tensor) -> Tensor:
    """Apply `function`, which requires four axes, to `planes` with any number of them."""
    result = function(planes.reshape(1, -1, *planes.shape[-2:]))
    return result.view(*planes.shape[:-2], *result.shape[-2:])
