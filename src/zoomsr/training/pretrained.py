"""Initializing a network from existing weights, which may have another scale or size."""

from dataclasses import replace

import torch

from zoomsr.errors import ModelError
from zoomsr.smfn import weights
from zoomsr.smfn.architecture import SIZES, Architecture, UnetArchitecture
from zoomsr.smfn.layers import list_convolutions, load_checked_tensors
from zoomsr.smfn.network import CHROMA_OUTPUT_COUNT
from zoomsr.smfn.weights import Weights
from zoomsr.training.model import TrainableModel


def select_size(name: str | None, source: Weights | None) -> Architecture:
    """Return the size `name`, as its shipped weights have it if only that variant fits `source`."""
    name = name or "balanced"
    if source and source.architecture.variant != SIZES[name].variant:
        for path in weights.list_shipped_weights().get(name, {}).values():
            return replace(weights.read_weights(path).architecture, scale=SIZES[name].scale)
    return SIZES[name]


@torch.no_grad()
def load_pretrained_weights(model: TrainableModel, source: Weights, detail: float = 0) -> None:
    """Copy the tensors of `source` that fit. A smaller one fills a tensor's leading channels.

    An output layer of another scale or size stays at zero, so that training starts from
    interpolation.
    """
    architecture, tensors = model.architecture, load_checked_tensors(source, detail)
    if (source.architecture.variant, source.architecture.offsets) != (
        architecture.variant,
        architecture.offsets,
    ):
        raise ModelError(
            f"{source.path}: these weights do not fit this --size; omit --size to fine-tune them,"
            " or pass them as --teacher"
        )
    output_layers = {c.name for c in list_convolutions(architecture) if c.initialization == "zero"}
    same_trunk = replace(source.architecture, scale=architecture.scale) == architecture
    for name in tensors.keys() & model.parameters.keys():
        parameter, values = model.parameters[name], torch.from_numpy(tensors[name])
        layer = name.rpartition(".")[0]
        fits = model.parameters[f"{layer}.weight"].shape == tensors[f"{layer}.weight"].shape
        if fits or layer not in output_layers:
            common = tuple(map(slice, map(min, parameter.shape, values.shape, strict=True)))
            parameter[common] = values[common].to(parameter.device)
        elif same_trunk and isinstance(architecture, UnetArchitecture):  # chroma suits any scale
            parameter[-CHROMA_OUTPUT_COUNT:] = values[-CHROMA_OUTPUT_COUNT:].to(parameter.device)


def load_chroma_weights(model: TrainableModel, source: Weights) -> None:
    """Copy the layers that restore chroma. In a U-Net, those are all layers."""
    if isinstance(model.architecture, UnetArchitecture):
        load_pretrained_weights(model, source)
        return
    shapes = {name: parameter.shape for name, parameter in model.parameters.items()}
    tensors = {
        name: values
        for name, values in load_checked_tensors(source, 0).items()
        if name.startswith("colour") and shapes.get(name) == values.shape
    }
    if "colour.guided.weight" not in tensors:
        raise ModelError(f"{source.path}: these weights have no colour branch of this size")
    model.load_tensors(tensors)
