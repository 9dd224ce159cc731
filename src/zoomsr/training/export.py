"""Writing a trained network as a weights file, with the activation ranges that int8 needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoomsr.devices.ops import Layer
from zoomsr.devices.torch_ops import TorchOps
from zoomsr.imaging.arrays import NDArray
from zoomsr.smfn import weights
from zoomsr.smfn.weights import OFFSET_PREFIX, RANGE_PREFIX, Weights
from zoomsr.training.buffer import SampleBuffer
from zoomsr.training.model import TrainableModel

CALIBRATION_BATCH_SIZE, CALIBRATION_PATCH_SIZE = 6, 64
SAMPLES_PER_SLOT, MAX_CALIBRATION_SAMPLES = 48, 600
# They read the input maps, which int8 would coarsen.
INPUT_LAYERS = "single.stem", "multi.stem", "multi.0.0", "single.0", "context.first", "colour.first"


def export_model(
    path: Path,
    model: TrainableModel,
    buffer: SampleBuffer,
    record: dict[str, Any],
    start: Weights | None,
) -> None:
    """Write `model`. A perceptual run is stored as offsets from the fidelity weights in `start`."""
    trained = model.export_tensors()
    tensors, offsets, endpoints = trained, {}, [trained]
    if start and record["detail"]:
        tensors, record = start.load_tensors(), start.training | {"sharp_end": record}
        offsets = {name: trained[name] - tensors[name] for name in tensors}
        endpoints.append(tensors)
    elif start and start.has_perceptual_weights and start.architecture == model.architecture:
        # They may no longer fit, so they are unused, but a perceptual run starts from them.
        fidelity, perceptual = start.load_tensors(), start.load_tensors(1)
        offsets = {name: perceptual[name] - fidelity[name] for name in fidelity}
    stored = tensors | {OFFSET_PREFIX + name: values for name, values in offsets.items()}
    for name, values in stored.items():
        rounded = values.astype(np.float16)
        is_inherited = record.get("sharp_end") and name in tensors  # and so must not change
        if not is_inherited or np.array_equal(rounded, values):
            stored[name] = rounded
    ranges = measure_ranges(model, endpoints, buffer)
    stored |= {RANGE_PREFIX + name: values for name, values in ranges.items()}
    weights.write_weights(path, stored, model.architecture, record)


@torch.no_grad()
def measure_ranges(
    model: TrainableModel, endpoints: Sequence[Mapping[str, NDArray]], buffer: SampleBuffer
) -> dict[str, NDArray]:
    """Return the minimum and maximum [2, inputs] that each inner layer reads at any endpoint."""
    if model.architecture.offsets == "learned":
        return {}
    observed = TrainableModel(model.architecture, model.ops.device)
    observed.ops = observer = _ActivationObserver(observed)
    sample_count = min(buffer.slot_count * SAMPLES_PER_SLOT, MAX_CALIBRATION_SAMPLES)
    for tensors in endpoints:
        observed.load_tensors(tensors)
        torch.manual_seed(0)
        for _ in range(sample_count // CALIBRATION_BATCH_SIZE):
            sizes = CALIBRATION_BATCH_SIZE, CALIBRATION_PATCH_SIZE
            selection = buffer.draw_selection(*sizes, consecutive=False)
            observed.predict(buffer.gather_batch(selection, CALIBRATION_PATCH_SIZE))
    return {
        name: torch.stack(torch.stack(extremes).aminmax(dim=0)).float().cpu().numpy()
        for name, extremes in observer.extremes.items()
        if name not in INPUT_LAYERS
    }


class _ActivationObserver(TorchOps):
    """Records the minimum and maximum of each input channel of each layer."""

    def __init__(self, model: TrainableModel) -> None:
        super().__init__(model.ops.device)
        self._names = {id(p): name.rpartition(".")[0] for name, p in model.parameters.items()}
        self.extremes = defaultdict[str, list[Tensor]](list)

    def convolve(self, features: Tensor, layer: Layer) -> Tensor:
        extremes = features.amin((0, 2, 3)), features.amax((0, 2, 3))
        self.extremes[self._names[id(layer.bias)]] += extremes
        return super().convolve(features, layer)
