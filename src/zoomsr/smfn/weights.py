"""Weights files: safetensors, with the architecture and the recipe in the header."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from zoomsr.errors import ModelError
from zoomsr.files import write_bytes_atomically
from zoomsr.imaging.arrays import NDArray
from zoomsr.smfn.architecture import Architecture, parse_architecture, serialize_architecture

FORMAT = 3
HEADER_KEY = "zoomsr"
RANGE_PREFIX = "range."  # of a layer's name: the minimum and maximum of each of its inputs
OFFSET_PREFIX = "sharp."  # of a tensor's name: what is added to it at `--detail 1`
SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Weights:
    path: Path
    digest: str  # of the whole file
    architecture: Architecture = field(compare=False)
    training: dict[str, Any] = field(compare=False)  # the recipe, and the steps taken

    @property
    def parameter_count(self) -> int:
        return sum(tensor.size for tensor in self.load_tensors().values())

    @property
    def has_perceptual_weights(self) -> bool:
        return "sharp_end" in self.training

    def load_tensors(self, detail: float = 0) -> dict[str, NDArray]:
        """Return the network's tensors in float32, with `detail` times their offsets added."""
        stored = safetensors.numpy.load_file(self.path)
        stored = {name: values.astype(np.float32) for name, values in stored.items()}
        return {
            name: values + np.float32(detail) * stored.get(OFFSET_PREFIX + name, np.float32(0))
            for name, values in stored.items()
            if not name.startswith((RANGE_PREFIX, OFFSET_PREFIX))
        }

    def load_ranges(self) -> dict[str, NDArray]:
        """Return the activation range [2, inputs] of each layer that can run in int8."""
        stored = safetensors.numpy.load_file(self.path)
        return {
            name.removeprefix(RANGE_PREFIX): stored[name]
            for name in stored
            if name.startswith(RANGE_PREFIX)
        }


def is_weights_file(path: Path) -> bool:
    try:
        with safe_open(path, framework="numpy") as file:
            return HEADER_KEY in (file.metadata() or {})
    except SafetensorError:
        return False


def read_weights(path: Path) -> Weights:
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
        if header["format"] > FORMAT:
            raise ModelError(f"{path}: these weights need a newer zoomsr")
        if header["training"]["steps_taken"] < 1:
            raise ModelError(f"{path}: these weights were never trained")
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        return Weights(path, digest, parse_architecture(header["architecture"]), header["training"])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: not a weights file written by `zoomsr train`") from error


def write_weights(
    path: Path, tensors: dict[str, NDArray], architecture: Architecture, training: dict[str, Any]
) -> None:
    header = {
        "format": FORMAT,
        "architecture": serialize_architecture(architecture),
        "training": training,
    }
    write_bytes_atomically(path, safetensors.numpy.save(tensors, {HEADER_KEY: json.dumps(header)}))


def get_models_directory() -> Path:
    """Return `models/`, which is inside the package in a wheel, or else in the checkout."""
    package = Path(__file__).parents[1]
    return package / "models" if (package / "models").is_dir() else package.parents[1] / "models"


def list_shipped_weights() -> dict[str, dict[int, Path]]:
    """Return the shipped files by size and scale, from names like `balanced-x4.safetensors`."""
    paths: dict[str, dict[int, Path]] = {}
    for path in sorted(get_models_directory().glob(f"*-x?{SUFFIX}")):
        name, _, scale = path.stem.rpartition("-x")
        paths.setdefault(name, {})[int(scale)] = path
    return paths
