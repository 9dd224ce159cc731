"""A stopped run's file: tensors and plain data, which load without running any code."""

import io
import pickle
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zoomsr.cache import compute_cache_key
from zoomsr.errors import OutputError
from zoomsr.files import replace_atomically
from zoomsr.smfn.architecture import (
    SIZES,
    Architecture,
    BaseArchitecture,
    DenseArchitecture,
    parse_architecture,
    serialize_architecture,
)
from zoomsr.training.recipe import Recipe

FORMAT = 3
CORRUPTION_ERRORS = RuntimeError, EOFError, pickle.UnpicklingError, KeyError, TypeError, ValueError
BUDGET = {"steps": 0, "minutes": None}  # a resumed run may change it, so a run's key omits it
# Defaults of the other settings have changed since formats 1 and 2, so only these are compared.
LEGACY_SETTINGS = "seed", "degradations", "detail"


@dataclass
class TrainingProgress:
    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)  # one row per validation
    shard_count: int = 0


class RunInputs(NamedTuple):
    """The digests of the files that a run reads."""

    footage: list[str]
    weights: dict[str, str]  # by role: "start", "colour" or "teacher"


def compute_run_key(architecture: dict[str, Any], recipe: dict[str, Any], inputs: RunInputs) -> str:
    """Return the key of a run, from the stored forms of its architecture and its recipe."""
    return compute_cache_key(
        "run",
        1,
        architecture={"Architecture": architecture},
        recipe={"Recipe": recipe | BUDGET},
        given=inputs.weights,
        footage=inputs.footage,
    )


@dataclass(frozen=True)
class Checkpoint:
    run_key: str | None  # format 1 has none
    architecture: dict[str, Any]  # as `serialize_architecture` gives it, or an earlier format did
    recipe: dict[str, Any]
    progress: TrainingProgress
    parameters: dict[str, Tensor]
    optimiser: dict[str, dict[str, Any]]  # as `Soap.export_state` gives it
    # The run began in format 1 or 2, and keeps the architecture and the recipe that it had then.
    is_legacy: bool = False

    def save(self, path: Path) -> None:
        progress = self.progress
        stored = {
            "format": FORMAT,
            "run": self.run_key,
            "legacy": self.is_legacy,
            "architecture": self.architecture,
            "recipe": self.recipe,
            "progress": {
                "step": progress.step,
                "seconds": progress.seconds,
                "history": progress.history,
                "shards": progress.shard_count,
            },
            "parameters": self.parameters,
            "optimiser": self.optimiser,
        }
        with replace_atomically(path) as temporary, temporary.open("wb") as file:
            torch.save(stored, file)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        content = io.BytesIO(path.read_bytes())  # so that a disk error is not called corruption
        try:
            stored = torch.load(content, map_location="cpu", weights_only=True)
            if stored["format"] > FORMAT:
                raise OutputError(f"{path}: this checkpoint needs a newer zoomsr")
            for migrate in (_migrate_format_1, _migrate_format_2)[stored["format"] - 1 :]:
                stored = migrate(stored)
            progress = [
                stored["progress"][name] for name in ("step", "seconds", "history", "shards")
            ]
            return cls(
                stored["run"],
                stored["architecture"],
                stored["recipe"],
                TrainingProgress(*progress),
                stored["parameters"],
                stored["optimiser"],
                stored["legacy"],
            )
        except CORRUPTION_ERRORS as error:
            raise OutputError(f"{path} is not a whole checkpoint; delete it") from error

    def matches(self, architecture: Architecture, recipe: Recipe, inputs: RunInputs) -> bool:
        """Return whether a command with these settings and inputs may resume this run."""
        if not self.is_legacy:
            return self.run_key == compute_run_key(
                serialize_architecture(architecture), vars(recipe), inputs
            )
        stored, stored_recipe = parse_architecture(self.architecture), Recipe(**self.recipe)
        shared_fields = [f.name for f in fields(BaseArchitecture) if f.name != "radius"]
        return (
            self._has_legacy_inputs(inputs)
            and _get_size_name(stored) == _get_size_name(architecture)
            and all(getattr(stored, name) == getattr(architecture, name) for name in shared_fields)
            and all(getattr(stored_recipe, n) == getattr(recipe, n) for n in LEGACY_SETTINGS)
        )

    def _has_legacy_inputs(self, inputs: RunInputs) -> bool:
        """Compare the footage, but not the weights' digests: a shipped name has a new file now.

        A perceptual run is relative to its start, so that must be the same file.
        """
        if self.run_key is None or "colour" in inputs.weights:  # its digest was not stored
            return True
        digests = {role: self.recipe[role] for role in inputs.weights}
        if self.recipe["detail"]:
            digests["start"] = inputs.weights.get("start", "")
        stored_inputs = inputs._replace(weights=digests)
        return self.run_key == compute_run_key(self.architecture, self.recipe, stored_inputs)


def _get_size_name(architecture: Architecture) -> str:
    """Return the `--size` that gives `architecture`, or gave it in an earlier release."""
    if not isinstance(architecture, DenseArchitecture):
        radii = {size.radius: name for name, size in SIZES.items() if name != "paper"}
        return radii.get(architecture.radius, "")
    if architecture.offsets == "learned":
        return "paper"
    if architecture.channels == 16:
        return "fast"
    return "best" if architecture.fusion_layers > 4 else "balanced"


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    def select_fields(kind: type) -> dict[str, Any]:
        names = {field.name for field in fields(kind)}
        return {name: value for name, value in stored["identity"].items() if name in names}

    def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
        """SOAP had two bases for every tensor, under names of their own. Adam is unchanged."""
        if "left" not in state:
            return state
        bases = [state.pop(side) for side in ("left", "right")]
        covariances = [state.pop(f"{side}_covariance") for side in ("left", "right")]
        return state | {"bases": bases, "covariances": covariances}

    names = [
        name[2:] if name.startswith("0.") else f"dual.{name[2:]}" for name in stored["networks"]
    ]
    states = stored["optimiser"]["state"]
    return {
        "run": None,
        "architecture": select_fields(DenseArchitecture),
        "recipe": select_fields(Recipe),
        "progress": stored["state"],
        "parameters": dict(zip(names, stored["networks"].values(), strict=True)),
        "optimiser": {names[index]: migrate_state(state) for index, state in states.items()},
    }


def _migrate_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
        """Adam's state had torch's names. SOAP's is unchanged."""
        if "exp_avg" not in state:
            return state
        moments = {"mean": state["exp_avg"], "square": state["exp_avg_sq"]}
        return moments | {"steps": int(state["step"]), "bases": [], "covariances": []}

    return stored | {
        "legacy": True,
        "progress": stored["progress"] | {"shards": 0},
        "optimiser": {name: migrate_state(state) for name, state in stored["optimiser"].items()},
    }
