"""The hyperparameters of a training run. Weights files and checkpoints store the field names."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    steps: int = 50_000
    minutes: float | None = None  # the schedule ends at this or at `steps`, whichever is first
    clips: int | None = None  # the number of distinct clips; None generates fresh ones throughout
    degradations: Literal["mixed", "bicubic"] = "mixed"
    batch: int = 6
    patch: int = 64
    rim: int = 4  # input pixels at a patch's border that are not scored: in use, a tile is padded
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: float = 8e-4
    halving_epochs: int | None = None  # None: warm up, hold, then decay linearly to zero
    loss: Literal["log", "rms", "mse"] = "log"
    chroma_weight: float = 0.06
    flicker_weight: float = 0.0  # above 0, patches come as pairs of consecutive frames
    dual_weight: float = 0.0
    dual_channels: int = 8
    detail: Literal[0, 1] = 0  # 0 trains the fidelity weights, and 1 the perceptual offsets
    perceptual_weight: float = 0.0
    edge_weight: float = 0.0
    edge_gain: float = 0.0  # of the unsharp mask that steepens the ground truth's edges
    start: str | None = None  # the digest of the initial weights
    teacher: str | None = None  # and of those that are distilled

    def make_perceptual(self) -> Recipe:
        """Return the recipe for `--detail 1`. VGG16 is costly, so a step takes smaller patches."""
        return replace(
            self,
            detail=1,
            steps=5000,
            patch=48,
            learning_rate=4e-4,
            chroma_weight=0.75,  # the trunk is shared, so VGG16's gradient would swamp chroma's
            flicker_weight=0.5,
            perceptual_weight=1.0,
            edge_weight=0.5,
            edge_gain=3.0,
        )


# The paper's data and dual loss, with its own optimiser or with zoomsr's.
_PAPER = Recipe(degradations="bicubic", batch=16, dual_weight=0.1, dual_channels=64)
RECIPES = {
    "zoomsr": Recipe(),
    "paper": replace(
        _PAPER,
        clips=3500,
        patch=32,
        rim=0,
        optimiser="adam",
        learning_rate=1e-4,
        halving_epochs=20,
        loss="mse",
    ),
    "paper-soap": replace(_PAPER, patch=48, learning_rate=4e-4),
}
