"""A small network that gives the log-likelihood of each field pattern from block features.

Lossy coding blends fields and freezes slight motion, differently in each block and frame type, so
the evidence has no usable closed form. `scripts/train_fields.py` writes the weights.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.numpy

from zoomsr.imaging.arrays import NDArray

WEIGHTS_PATH = Path(__file__).with_suffix(".safetensors")
MIN_TOTAL_WEIGHT = 0.05  # so that blocks without evidence pool to zero


def compute_logits(parameters: Mapping[str, Any], features: Any) -> Any:
    """Map `features` [..., blocks, features] to [..., patterns], as NumPy arrays or as tensors."""

    def apply_layer(name: str, inputs: Any) -> Any:
        return inputs @ parameters[f"{name}.weight"].T + parameters[f"{name}.bias"]

    hidden = apply_layer("block", features).clip(min=0)
    weights = apply_layer("attention", hidden).clip(min=0)
    weighted = (weights * apply_layer("value", hidden)).mean(-2)
    pooled = weighted / (weights.mean(-2) + MIN_TOTAL_WEIGHT)
    frame = (apply_layer("frame", pooled) + apply_layer("mean", hidden.mean(-2))).clip(min=0)
    return apply_layer("output", apply_layer("hidden", frame).clip(min=0))


def compute_log_likelihoods(features: NDArray) -> NDArray:
    """Return the log-likelihood of each of `patterns.PATTERNS`, up to a common term."""
    logits: NDArray = compute_logits(_load_parameters(), features)
    return logits


@cache
def _load_parameters() -> dict[str, NDArray]:
    return safetensors.numpy.load_file(WEIGHTS_PATH)
