"""Scores on the held-out pairs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from zoomsr.training.buffer import extract_samples
from zoomsr.training.data.conditions import CONDITIONS
from zoomsr.training.data.pairs import TARGET_COUNT
from zoomsr.training.data.shards import Shard
from zoomsr.training.losses import ROUNDING_FLOOR, average_pixels, mask_border
from zoomsr.training.model import TrainableModel

BATCH_SIZE = 12


@torch.no_grad()
def validate_model(model: TrainableModel, shards: Sequence[Shard], border: int) -> dict[str, float]:
    """Return the mean WS-PSNR gain over interpolation, in dB: by condition, and in chroma."""
    gains = defaultdict[str, list[float]](list)
    for shard in shards:
        samples = extract_samples(shard, model.architecture, model.ops)
        conditions = shard.arrays["condition"]
        for start in range(0, len(conditions), BATCH_SIZE):
            stop = start + BATCH_SIZE
            batch = {name: values[::TARGET_COUNT][start:stop] for name, values in samples.items()}
            (base, luma, chroma), weights = (
                model.predict(batch),
                mask_border(batch["weights"], border),
            )
            luma_gains = _compute_gains(base, luma, batch["target"], weights)
            for condition, gain in zip(conditions[start:stop], luma_gains, strict=True):
                gains[CONDITIONS[condition]].append(gain)
            if chroma is not None:
                gains["chroma"] += _compute_gains(
                    batch["chroma"], chroma, batch["target_chroma"], weights
                )
    return {name: round(float(np.mean(values)), 3) for name, values in gains.items()}


def _compute_gains(before: Tensor, after: Tensor, target: Tensor, weights: Tensor) -> list[float]:
    old, new = (
        average_pixels((planes - target).square(), weights) + ROUNDING_FLOOR
        for planes in (before, after)
    )
    return (10 * (old / new).log10()).tolist()
