"""The position of each reference image in each frame, and how well it matches there."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoomsr.files import replace_atomically
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.projection import Equirect, Flat, Projection

PARALLAX_STEP = 1e-3  # radians; parallax is stored quantized, so that it compresses well
REDUNDANT_WEIGHT = 0.25  # the value of a second image of the same area, relative to the first
# The stored name of each field of `Registration`, in order.
ARRAY_NAMES = (
    *("frame", "eye", "image", "matrix", "opacity"),
    *("fading_out", "density", "agreement", "parallax"),
)


class Registration(NamedTuple):
    """One reference image in one eye of one frame. Its maps use `get_map_projection`."""

    frame_index: int
    eye_index: int
    image_index: int
    matrix: NDArray  # from the frame's rays to the image's
    opacity: float  # 0 to 1, as it fades in or out
    is_fading_out: bool
    density: float  # image pixels per input pixel, along one axis
    agreement: NDArray  # a map from 0 to 1
    parallax: NDArray  # a map of offsets to add to the frame's rays

    @property
    def quality(self) -> float:
        return self.density / (self.density + 2)


def get_map_projection(video_projection: Projection) -> Projection:
    """Return the projection that tracking uses: a cubemap is converted to equirectangular."""
    return video_projection if isinstance(video_projection, Flat | Equirect) else Equirect()


def compute_marginal_coverage(
    registrations: Sequence[Registration], agreements: Sequence[NDArray]
) -> list[NDArray]:
    """Return the coverage, 0 to 1, that each registration adds to those before it.

    `agreements` are their agreement maps, all sampled at the same points.
    """
    best_quality = max(registration.quality for registration in registrations)
    uncovered, marginal_coverage = np.ones_like(agreements[0]), []
    for registration, agreement in zip(registrations, agreements, strict=True):
        marginal_coverage.append(agreement * uncovered)
        coverage = agreement * registration.opacity * registration.quality / best_quality
        uncovered = uncovered * (1 - (1 - REDUNDANT_WEIGHT) * coverage)
    return marginal_coverage


def save_registrations(registrations: Sequence[Registration], path: Path) -> None:
    columns = {
        name: np.array([registration[index] for registration in registrations])
        for index, name in enumerate(ARRAY_NAMES)
    }
    columns["agreement"] = (columns["agreement"] * 255).round().astype(np.uint8)
    columns["parallax"] = (columns["parallax"] / PARALLAX_STEP).round().astype(np.int16)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **columns)


def load_registrations(path: Path) -> list[Registration]:
    with np.load(path) as file:
        columns = {name: file[name] for name in ARRAY_NAMES}
    columns["agreement"] = columns["agreement"] / np.float32(255)
    columns["parallax"] = columns["parallax"] * np.float32(PARALLAX_STEP)
    values = (column.tolist() if column.ndim == 1 else column for column in columns.values())
    return [Registration(*row) for row in zip(*values, strict=True)]
