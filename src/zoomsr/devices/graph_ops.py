"""The image primitives and a network's layers, as nodes of a `Graph`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoomsr.devices.graph import Graph, Value
from zoomsr.devices.ops import MAX_QUANTIZED_WEIGHT, Layer, Network, get_quantization_scales
from zoomsr.imaging.arrays import (
    BINOMIAL_KERNELS,
    CENTRAL_DIFFERENCE,
    NDArray,
    make_pixel_coordinates,
)

CHANNEL_MULTIPLE = 4  # WebGPU convolves 6 or 18 input channels wrongly, without an error


class GraphOps:
    def __init__(self, *, use_int8: bool = False) -> None:
        """With `use_int8`, layers that allow it are marked for a CPU's integer arithmetic."""
        self.xp = self.graph = Graph()
        self._add_node, self._use_int8 = self.graph.add_node, use_int8

    def make_constant(self, values: NDArray) -> Value:
        return self.graph.add_constant(values)

    def blur(self, planes: Value, radius: int) -> Value:
        count = planes.shape[1]
        kernel = np.outer(BINOMIAL_KERNELS[radius], BINOMIAL_KERNELS[radius]).astype(np.float32)
        kernels = np.tile(kernel, (count, 1, 1, 1))
        return self._add_node(
            "Conv", planes.shape, self._pad_edges(planes, radius), kernels, group=count
        )

    def compute_gradient(self, plane: Value) -> Value:
        kernel = np.outer((0, 1, 0), CENTRAL_DIFFERENCE)
        kernels = np.array([[kernel], [kernel.T]], np.float32)
        shape = len(plane), 2, *plane.shape[2:]
        return self._add_node("Conv", shape, self._pad_edges(plane, 1), kernels)

    def downsample_2x(self, planes: Value) -> Value:
        frames, count, rows, columns = planes.shape
        shape = frames, count, rows // 2, columns // 2
        return self._add_node("AveragePool", shape, planes, kernel_shape=(2, 2), strides=(2, 2))

    def upsample(self, planes: Value, factor: int, *, cubic: bool = False) -> Value:
        frames, count, rows, columns = planes.shape
        shape = frames, count, rows * factor, columns * factor
        roi, scales = np.zeros(0, np.float32), np.array([1, 1, factor, factor], np.float32)
        return self._add_node(
            "Resize", shape, planes, roi, scales, mode="cubic" if cubic else "linear"
        )

    def warp(
        self, planes: Value, flow: Value, top: int, left: int, *, cubic: bool = False
    ) -> Value:
        mode = "bicubic" if cubic else "bilinear"
        return self._grid_sample(planes, flow, top, left, mode=mode, padding_mode="border")

    def apply_pointwise(self, function: Callable[..., Value], *planes: Value) -> Value:
        return function(*planes)

    def pixel_shuffle(self, planes: Value, factor: int) -> Value:
        frames, count, rows, columns = planes.shape
        shape = frames, count // factor**2, rows * factor, columns * factor
        if factor == 1:
            return planes
        return self._add_node("DepthToSpace", shape, planes, blocksize=factor, mode="CRD")

    def pixel_unshuffle(self, planes: Value, factor: int) -> Value:
        """Use a convolution, because WebGPU has no SpaceToDepth."""
        frames, count, rows, columns = planes.shape
        if factor == 1:
            return planes
        selectors = np.eye(factor**2, dtype=np.float32).reshape(-1, 1, factor, factor)
        shape = frames, count * factor**2, rows // factor, columns // factor
        kernels = np.tile(selectors, (count, 1, 1, 1))
        return self._add_node("Conv", shape, planes, kernels, group=count, strides=(factor, factor))

    def convolve(self, features: Value, layer: Layer) -> Value:
        weight: NDArray | Value = layer.weight
        outputs, inputs, *_ = layer.weight.shape
        if self._use_int8 and layer.activation_range is not None:
            features, weight = self._quantize_layer(features, layer.weight, layer.activation_range)
        elif missing_count := -inputs % CHANNEL_MULTIPLE:
            shape = len(features), inputs + missing_count, *features.shape[2:]
            features = self._add_node(
                "Pad", shape, features, np.array([0] * 5 + [missing_count, 0, 0])
            )
            weight = np.pad(layer.weight, ((0, 0), (0, missing_count), (0, 0), (0, 0)))
        return self._add_node(
            "Conv",
            (len(features), outputs, *(size // layer.stride for size in features.shape[2:])),
            *(features, weight, layer.bias),
            pads=[layer.padding] * 4,
            dilations=[layer.dilation] * 2,
            strides=[layer.stride] * 2,
        )

    def relu(self, features: Value) -> Value:
        return features.apply_elementwise("Relu")

    def sigmoid(self, features: Value) -> Value:
        return features.apply_elementwise("Sigmoid")

    def apply_box_filter(self, features: Value, kernel_size: int) -> Value:
        """Use a convolution, which OpenVINO fuses with the next ReLU, unlike a pooling."""
        count = features.shape[1]
        kernels = np.full((count, 1, kernel_size, kernel_size), 1 / kernel_size**2, np.float32)
        return self._add_node(
            "Conv", features.shape, features, kernels, group=count, pads=[kernel_size // 2] * 4
        )

    def warp_features(self, features: Value, flow: Value) -> Value:
        return self._grid_sample(features, flow, 0, 0)

    def to_float(self, planes: Sequence[Value]) -> Value:
        # WebGPU can do nothing with 8-bit integers but convert them, so that comes first and last.
        return self.graph.concatenate([codes.astype(np.float32) for codes in planes], 0)

    def quantize_output(self, values: Value, bit_depth: int) -> Value:
        """Round by truncation. Planes above 8 bits are int32, because WebGPU has no uint16."""
        codes = (values + 0.5).clip(0, 2**bit_depth - 1)
        return Value(self.graph, codes.name, codes.shape, np.uint8 if bit_depth == 8 else np.int32)

    def concatenate_tiles(self, rows: Sequence[Sequence[Value]]) -> Value:
        image = self.graph.concatenate([self.graph.concatenate(row, 3) for row in rows], 2)
        # Flat, or the runtime would move a transposition past the conversion, and onto the host.
        codes = image.reshape(-1).astype(rows[0][0].dtype)
        return self._add_node(
            "Reshape", image.shape, codes, np.array(image.shape), dtype=codes.dtype
        )

    def map_tiles[T, R](self, function: Callable[[T], R], tiles: Sequence[T]) -> list[R]:
        return [function(tile) for tile in tiles]

    def run_network(self, network: Network, *inputs: Value) -> Sequence[Value]:
        return network(self, *inputs)

    def _pad_edges(self, planes: Value, pixels: int) -> Value:
        frames, count, rows, columns = planes.shape
        shape = frames, count, rows + 2 * pixels, columns + 2 * pixels
        return self._add_node(
            "Pad", shape, planes, np.array([0, 0, pixels, pixels] * 2), mode="edge"
        )

    def _grid_sample(self, planes: Value, flow: Value, top: int, left: int, **modes: Any) -> Value:
        """Sample on a grid from -1 to 1, whose origin is added as one row and one column."""
        frames, count, height, width = planes.shape
        x, y = make_pixel_coordinates(top, left, *flow.shape[2:])
        x_origin = np.stack([2 * x + 1 - width, 0 * x], -1) / width
        y_origin = np.stack([0 * y, 2 * y + 1 - height], -1) / height
        scales = np.array([2 / width, 2 / height], np.float32)
        grid = flow.transpose(0, 2, 3, 1) * scales + x_origin + y_origin
        return self._add_node("GridSample", (frames, count, *flow.shape[2:]), planes, grid, **modes)

    def _quantize_layer(
        self, features: Value, weight: NDArray, activation_range: NDArray
    ) -> tuple[Value, Value]:
        """Give each input channel its own scale, which is folded into the weights."""
        scales = get_quantization_scales(activation_range)
        zero = np.array(0, np.int8 if activation_range.min() < 0 else np.uint8)
        # Concatenated features are quantized part by part, so that they are never copied as floats.
        starts = np.cumsum([part.shape[1] for part in features.parts[:-1]], dtype=int)
        parts = [
            (part * (1 / step))
            .apply_elementwise("QuantizeLinear", 1, zero)
            .apply_elementwise("DequantizeLinear", 1, zero)
            for part, step in zip(features.parts, np.split(scales, starts, 1), strict=True)
        ]
        weight = weight * scales
        weight_scales = abs(weight).max((1, 2, 3)).clip(1e-12) / MAX_QUANTIZED_WEIGHT
        codes = (weight / weight_scales.reshape(-1, 1, 1, 1)).round().astype(np.int8)
        return (
            self.graph.concatenate(parts, 1),
            self._add_node("DequantizeLinear", weight.shape, codes, weight_scales, axis=0),
        )
