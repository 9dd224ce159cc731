"""The description of a network's input maps: what each plane is, and how a flip permutes them."""

from typing import Literal, NamedTuple

import numpy as np

from zoomsr.imaging.arrays import Array, NDArray

type Flip = Literal["x", "y", "xy"]  # horizontal, vertical, or about the diagonal
type Maps = dict[str, Array]  # each is [batch, planes, rows, columns]

PHASES = "sin x", "cos x", "sin y", "cos y"


class Plane(NamedTuple):
    name: str
    phases: frozenset[str] = frozenset()  # the `PHASES` that its values are linear in
    pixel: tuple[int, int] | None = None  # at half resolution: its row and column in a 2x2 block
    is_signed: bool = True  # False if it is quadratic in its phases instead


class MapSpec(NamedTuple):
    stride: int  # input pixels per sample, along an axis
    planes: list[Plane]


def list_planes(name: str, count: int) -> list[Plane]:
    """Return `count` planes that a flip leaves in their order."""
    return [Plane(f"{name} {index}") for index in range(count)]


def list_block_planes(name: str, *phases: str) -> list[Plane]:
    """Return the four planes of a pixel unshuffle."""
    return [Plane(name, frozenset(phases), (row, column)) for row in (0, 1) for column in (0, 1)]


def list_certainty_planes() -> list[Plane]:
    return [Plane("certainty", frozenset([phase]), is_signed=False) for phase in PHASES]


def get_flip_permutation(planes: list[Plane], flip: Flip) -> tuple[NDArray, NDArray]:
    """Return the source index and the sign of each of `planes` when the window is flipped."""

    def find_source(plane: Plane) -> int:
        if flip == "xy":
            swap = str.maketrans("xy", "yx")
            plane = plane._replace(phases=frozenset(p.translate(swap) for p in plane.phases))
        if plane.pixel is not None:
            row, column = plane.pixel
            pixels = {"x": (row, 1 - column), "y": (1 - row, column), "xy": (column, row)}
            plane = plane._replace(pixel=pixels[flip])
        return planes.index(plane)

    # Only a sine changes with the direction of motion.
    is_negated = [plane.is_signed and f"sin {flip}" in plane.phases for plane in planes]
    return np.array([find_source(plane) for plane in planes]), np.where(is_negated, -1, 1)
