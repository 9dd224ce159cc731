"""A network's parameters in torch, and its prediction for a batch."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoomsr.devices.ops import Layer
from zoomsr.devices.torch_ops import TorchOps
from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.smfn.architecture import Architecture
from zoomsr.smfn.layers import list_convolutions
from zoomsr.smfn.network import Convolution
from zoomsr.smfn.variants import describe_maps, run_network
from zoomsr.training.buffer import Batch

IDENTITY_NOISE = 0.5  # the fraction of a uniform initialization that an identity layer gets


class Prediction(NamedTuple):
    base: Tensor  # the input's luma, interpolated
    luma: Tensor
    chroma: Tensor | None  # at the resolution of the input's luma


class TrainableModel:
    def __init__(self, architecture: Architecture, device: torch.device) -> None:
        self.architecture, self.ops = architecture, TorchOps(device)
        self._map_names, self._use_bfloat16 = (
            list(describe_maps(architecture)),
            has_bfloat16(device),
        )
        self.parameters: dict[str, Tensor] = {}
        for convolution in list_convolutions(architecture):
            for kind, values in _initialize_layer(convolution).items():
                self.parameters[f"{convolution.name}.{kind}"] = values.to(device).requires_grad_()

    @torch.no_grad()
    def load_tensors(self, tensors: Mapping[str, Array]) -> None:
        for name, values in tensors.items():
            self.parameters[name].copy_(torch.as_tensor(values))

    def export_tensors(self) -> dict[str, NDArray]:
        return {name: values.numpy(force=True).copy() for name, values in self.parameters.items()}

    def predict(self, batch: Batch, parameters: Mapping[str, Tensor] | None = None) -> Prediction:
        """Run the network with its own parameters, or with `parameters`."""
        architecture, ops, tensors = self.architecture, self.ops, parameters or self.parameters

        def get_layer(convolution: Convolution) -> Layer:
            weight, bias = (
                tensors[f"{convolution.name}.weight"],
                tensors[f"{convolution.name}.bias"],
            )
            if convolution.has_skip:
                weight = weight + ops.make_constant(convolution.get_skip_weight())
            return Layer(weight, bias, convolution.dilation, convolution.stride)

        maps = {
            name: batch[name].contiguous(memory_format=torch.channels_last)
            for name in self._map_names
        }
        # Autocast's cache of weights would go stale inside a CUDA graph.
        with torch.autocast(ops.device.type, torch.bfloat16, self._use_bfloat16, False):
            luma, *chroma = run_network(architecture, get_layer, ops, maps)
        mode = "bicubic" if architecture.cubic_base else "bilinear"
        base = nn.functional.interpolate(batch["input"].float(), None, architecture.scale, mode)
        luma = base + ops.pixel_shuffle(luma.float(), architecture.luma_stride * architecture.scale)
        if not chroma:
            return Prediction(base, luma, None)
        return Prediction(base, luma, batch["chroma"] + ops.pixel_shuffle(chroma[0].float(), 2))


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16, which needs no loss scaling."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _initialize_layer(convolution: Convolution) -> dict[str, Tensor]:
    bound = 1 / math.sqrt(math.prod(convolution.shape[1:]))
    weight = torch.empty(convolution.shape).uniform_(-bound, bound)
    bias = torch.empty(convolution.output_channels).uniform_(-bound, bound)
    match convolution.initialization:
        case "kaiming":
            nn.init.kaiming_normal_(weight)
        case "identity":
            weight = nn.init.dirac_(torch.empty_like(weight)) + IDENTITY_NOISE * weight
            bias.zero_()
        case "zero":
            weight.zero_()
            bias.zero_()
    return {"weight": weight, "bias": bias}
