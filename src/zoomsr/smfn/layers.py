"""The convolutions of an architecture, and their tensors from a weights file."""

import math
from functools import cache

import numpy as np

from zoomsr.devices.graph_ops import GraphOps
from zoomsr.devices.ops import MAX_QUANTIZED_WEIGHT, Layer, get_quantization_scales
from zoomsr.errors import ModelError
from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.smfn.architecture import Architecture
from zoomsr.smfn.network import Convolution
from zoomsr.smfn.variants import describe_maps, run_network
from zoomsr.smfn.weights import Weights

PIXEL_CORRELATION = 0.8  # of a feature with itself one pixel away
TRACE_SIZE = 4  # input pixels; the smallest input that every architecture accepts


class _TracingOps(GraphOps):
    """Runs a network on shapes alone, and records its layers and its multiply-adds."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions: dict[str, Convolution] = {}
        self.multiply_adds = 0

    def get_layer(self, convolution: Convolution) -> Layer:
        self.convolutions[convolution.name] = convolution
        weight = np.zeros(convolution.shape, np.float32)
        return Layer(weight, weight[:, 0, 0, 0], convolution.dilation, convolution.stride)

    def convolve(self, features: Array, layer: Layer) -> Array:
        outputs = super().convolve(features, layer)
        self.multiply_adds += layer.weight.size * math.prod(outputs.shape[2:])
        return outputs


@cache
def trace_network(architecture: Architecture) -> tuple[tuple[Convolution, ...], int]:
    """Return the network's convolutions, and its multiply-adds per input pixel."""
    ops = _TracingOps()
    maps = {
        name: ops.graph.add_input((1, len(planes), TRACE_SIZE // stride, TRACE_SIZE // stride))
        for name, (stride, planes) in describe_maps(architecture).items()
    }
    run_network(architecture, ops.get_layer, ops, maps)
    return tuple(ops.convolutions.values()), ops.multiply_adds // TRACE_SIZE**2


def list_convolutions(architecture: Architecture) -> tuple[Convolution, ...]:
    return trace_network(architecture)[0]


def load_checked_tensors(weights: Weights, detail: float) -> dict[str, NDArray]:
    """Return the tensors at `detail`. Raise ModelError unless they are finite and fit."""
    tensors, expected_shapes = weights.load_tensors(detail), dict[str, tuple[int, ...]]()
    for convolution in list_convolutions(weights.architecture):
        expected_shapes[f"{convolution.name}.weight"] = convolution.shape
        expected_shapes[f"{convolution.name}.bias"] = (convolution.output_channels,)
    if expected_shapes != {name: values.shape for name, values in tensors.items()}:
        raise ModelError(f"{weights.path}: its tensors do not fit its architecture")
    if not all(np.isfinite(values).all() for values in tensors.values()):
        raise ModelError(f"{weights.path}: some weights are not finite numbers")
    return tensors


def load_layers(weights: Weights, detail: float) -> dict[Convolution, Layer]:
    """Return the layers. Those that a CPU runs in int8 are quantized for every device alike."""
    tensors, ranges, layers = load_checked_tensors(weights, detail), weights.load_ranges(), {}
    for convolution in list_convolutions(weights.architecture):
        weight, bias = (tensors[f"{convolution.name}.{kind}"] for kind in ("weight", "bias"))
        if convolution.has_skip:
            weight = weight + convolution.get_skip_weight()
        if (activation_range := ranges.get(convolution.name)) is not None:
            scales = get_quantization_scales(activation_range)
            weight = _quantize_weight(weight * scales) / scales
        geometry = convolution.dilation, convolution.stride
        layers[convolution] = Layer(weight, bias, *geometry, activation_range)
    return layers


def _quantize_weight(weight: NDArray) -> NDArray:
    """Round to `MAX_QUANTIZED_WEIGHT` of each output's peak, compensating each error in later taps.

    This is GPTQ (Frantar et al., 2023), for inputs that are correlated only spatially.
    """
    kernel_size = weight.shape[-1]
    correlation = PIXEL_CORRELATION ** abs(np.arange(kernel_size) - np.arange(kernel_size)[:, None])
    cholesky = np.linalg.cholesky(np.linalg.inv(np.kron(correlation, correlation))).T
    peaks = abs(weight).max((1, 2, 3), keepdims=True)
    scales = peaks.clip(1e-12) / MAX_QUANTIZED_WEIGHT
    codes = (weight / scales).reshape(*weight.shape[:2], -1)
    is_peak = (abs(weight) == peaks).reshape(codes.shape)  # a peak sets the scale, so it is kept
    for tap in range(kernel_size**2):
        rounded = codes[..., tap].round().clip(-MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_WEIGHT)
        rounded = np.where(is_peak[..., tap], np.sign(rounded) * MAX_QUANTIZED_WEIGHT, rounded)
        codes[..., tap:] -= (codes[..., tap] - rounded)[..., None] * (
            cholesky[tap, tap:] / cholesky[tap, tap]
        )
    return np.asarray(codes.reshape(weight.shape) * scales)
