"""The storage format of fits: an .npz file of named arrays with a format version."""

from pathlib import Path

import numpy as np

from zoomsr.errors import ModelError
from zoomsr.files import replace_atomically
from zoomsr.imaging.arrays import NDArray

FORMAT_VERSION = 2


def save_arrays(path: Path, arrays: dict[str, NDArray]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, format=FORMAT_VERSION, **arrays)


def load_arrays(path: Path) -> dict[str, NDArray]:
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    if (version := arrays.pop("format")) > FORMAT_VERSION:
        raise ModelError(
            f"{path}: fit format {version} needs a newer zoomsr; this one reads up to"
            f" {FORMAT_VERSION}"
        )
    return arrays
