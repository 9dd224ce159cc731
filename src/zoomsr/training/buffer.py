"""A ring buffer of network inputs and targets on the training device.

Sampling is one gather per field, with no host work, so that a CUDA graph can capture it.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoomsr.devices.torch_ops import TorchOps
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, Size
from zoomsr.imaging.regions import Region
from zoomsr.smfn.architecture import Architecture
from zoomsr.smfn.inputs import get_input_bounds
from zoomsr.smfn.maps import Flip, Plane, get_flip_permutation
from zoomsr.smfn.variants import create_extractor, describe_maps
from zoomsr.training.data.pairs import INPUT_SIZE, RADIUS, TARGET_COUNT
from zoomsr.training.data.shards import PAIRS_PER_SHARD, Shard

# The network's maps, and in 8-bit levels: `input`, `target`, `target_chroma`, `weights` and, for
# the perceptual stage, `steepened`. Each is [batch, planes, rows, columns].
type Batch = dict[str, Tensor]

FLIPS: tuple[Flip, ...] = "x", "y", "xy"  # bits 2, 1 and 0 of a symmetry's index
CPU_BUFFER_BYTES = 2 << 30
GPU_MEMORY_DIVISOR = 32  # so that the runs of every shipped model fit on one large GPU


class Selection(NamedTuple):
    """The patches of a batch."""

    samples: Tensor  # indices into the buffer
    symmetries: Tensor
    corners: Tensor  # [batch, 2]: even rows and columns, in input pixels


def extract_samples(shard: Shard, architecture: Architecture, ops: TorchOps) -> Batch:
    """Return the maps and the ground truth of every target in `shard`, on the device of `ops`."""
    pairs = {name: _upload(values, ops.device) for name, values in shard.arrays.items()}
    offsets = [0, *(n for n in range(-architecture.radius, architecture.radius + 1) if n)]
    frames = ops.make_constant(RADIUS + np.arange(TARGET_COUNT)[:, None] + offsets)
    frames = torch.where(pairs["is_present"][:, frames], frames, frames[:, :1])
    rows = torch.arange(len(frames), device=ops.device)[:, None, None]
    luma = pairs["luma"][rows, frames].flatten(0, 1)[:, :, None]
    chroma = pairs["chroma"][rows, frames].flatten(0, 1)

    size, region = Size(INPUT_SIZE, INPUT_SIZE), Region(0, INPUT_SIZE, 0, INPUT_SIZE)
    bounds = get_input_bounds(region, False, architecture)

    def extract_maps(luma: Tensor, chroma: Tensor) -> Batch:
        planes = WindowPlanes(luma, chroma, bounds, size, shard.pixel_format, architecture.scale)
        maps = create_extractor(architecture, planes, ops).extract_maps(region)
        return {name: values[0] for name, values in maps.items()}

    chroma_bounds = bounds.downscale_by(*shard.pixel_format.get_subsampling(CB))
    samples: Batch = torch.vmap(extract_maps)(_pad_to(luma, bounds), _pad_to(chroma, chroma_bounds))

    def repeat_for_targets(values: Tensor) -> Tensor:
        return values[:, None].expand(-1, TARGET_COUNT, *values.shape[1:]).flatten(0, 1)

    # The factor differs between samples, and `WindowPlanes` holds only one.
    excess = repeat_for_targets(architecture.scale / pairs["factor"] - 1).clamp(0, 1)
    for name, (_, planes) in describe_maps(architecture).items():
        if Plane("scale excess") in planes:
            samples[name][:, planes.index(Plane("scale excess"))] = excess[:, None, None]
    weights = repeat_for_targets(pairs["weights"])[:, None, :, None]
    return samples | {
        "input": luma[:, 0],
        "target": pairs["target"].flatten(0, 1)[:, None],
        "target_chroma": pairs["target_chroma"].flatten(0, 1),
        "weights": weights.expand(-1, -1, -1, INPUT_SIZE),
    }


class SampleBuffer:
    """Holds the samples of the most recent shards. Shard `index` has slot `index % slot_count`."""

    def __init__(self, example: Batch, architecture: Architecture, max_slots: int | None) -> None:
        """Allocate the fields of `example`, for as many shards as the device has memory for."""
        self._device = device = example["input"].device
        self._slot_size = PAIRS_PER_SHARD * TARGET_COUNT
        dtypes = {
            name: torch.half if values.is_floating_point() else values.dtype
            for name, values in example.items()
        }
        sample_bytes = sum(example[name][0].numel() * dtypes[name].itemsize for name in example)
        budget = CPU_BUFFER_BYTES
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            budget = max(memory // GPU_MEMORY_DIVISOR, min(memory // 4, budget))
        self.slot_count = min(
            max(budget // (sample_bytes * self._slot_size), 1), max_slots or 10**9
        )
        capacity = self.slot_count * self._slot_size
        # Channels last, as the convolutions read them.
        self._fields = {
            name: values.new_empty(capacity, *values.shape[2:], values.shape[1], dtype=dtypes[name])
            for name, values in example.items()
        }
        self._permutations = {
            name: tuple(torch.from_numpy(table).to(device) for table in _list_permutations(planes))
            for name, (_, planes) in describe_maps(architecture).items()
        }
        self._filled_slots, self._filled_count = set[int](), torch.zeros((), device=device)

    def store_shard(self, index: int, samples: Batch) -> None:
        """Overwrite the slot of shard `index`. A short shard is repeated to fill it."""
        slot = index % self.slot_count
        order = torch.arange(self._slot_size, device=self._device) % len(samples["input"])
        for name, field in self._fields.items():
            field.chunk(self.slot_count)[slot].copy_(samples[name].permute(0, 2, 3, 1)[order])
        self._filled_slots.add(slot)
        leading_count = next(n for n in range(self.slot_count + 1) if n not in self._filled_slots)
        self._filled_count.fill_(leading_count * self._slot_size)

    def draw_selection(self, batch_size: int, patch_size: int, *, consecutive: bool) -> Selection:
        """Select random patches. With `consecutive`, each two are the two targets of one pair."""
        group_size = TARGET_COUNT if consecutive else 1
        uniform = torch.rand(-(-batch_size // group_size), 1, 4, device=self._device) * 0.99999
        uniform = uniform.expand(-1, group_size, -1)
        first = (uniform[..., 0] * self._filled_count).long()
        samples = first ^ torch.arange(group_size, device=self._device)
        corners = (uniform[..., 2:] * ((INPUT_SIZE - patch_size) // 2 + 1)).long() * 2
        symmetries = (uniform[..., 1] * 2 ** len(FLIPS)).long()
        return Selection(samples.flatten(), symmetries.flatten(), corners.flatten(0, 1))

    def gather_batch(self, selection: Selection, patch_size: int) -> Batch:
        """Return the selected patches in float32, flipped as their symmetries say."""
        samples, symmetries, corners = (values[..., None, None, None] for values in selection)
        flip_x, flip_y, transpose = (symmetries & bit != 0 for bit in (4, 2, 1))
        batch = {}
        for name, field in self._fields.items():
            _, size, _, plane_count = field.shape
            steps = torch.arange(patch_size * size // INPUT_SIZE, device=self._device)
            i = corners[:, 0] * size // INPUT_SIZE + steps[:, None, None]
            j = corners[:, 1] * size // INPUT_SIZE + steps[:, None]
            rows, columns = torch.where(transpose, j, i), torch.where(transpose, i, j)
            rows = torch.where(flip_y, size - 1 - rows, rows)
            columns = torch.where(flip_x, size - 1 - columns, columns)
            if name in self._permutations:
                order, signs = (table[symmetries[..., 0]] for table in self._permutations[name])
                values = field[samples, rows, columns, order].float() * signs
            else:
                planes = torch.arange(plane_count, device=self._device)
                values = field[samples, rows, columns, planes].float()
            batch[name] = values.permute(0, 3, 1, 2)
        return batch


def _upload(values: NDArray, device: torch.device) -> Tensor:
    """Copy `values` to `device` without waiting for the work that is queued there."""
    tensor = torch.from_numpy(values.copy())
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _pad_to(planes: Tensor, bounds: Region) -> Tensor:
    rows, columns = planes.shape[-2:]
    margins = -bounds.left, bounds.right - columns, -bounds.top, bounds.bottom - rows
    padded = functional.pad(planes.flatten(0, 1).float(), margins, "replicate")
    return padded.view(*planes.shape[:2], *padded.shape[1:])


def _list_permutations(planes: list[Plane]) -> tuple[NDArray, NDArray]:
    """Return the order and the signs [8, planes] of `planes` under each symmetry."""
    orders, all_signs = [], []
    for is_enabled in product((False, True), repeat=len(FLIPS)):
        order, signs = np.arange(len(planes)), np.ones(len(planes))
        for flip, enabled in zip(FLIPS, is_enabled, strict=True):
            if enabled:
                sources, flip_signs = get_flip_permutation(planes, flip)
                order, signs = order[sources], signs[sources] * flip_signs
        orders.append(order)
        all_signs.append(signs)
    return np.array(orders), np.array(all_signs, np.float32)
