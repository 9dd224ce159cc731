"""The avatar's texture atlas. Each face has its own cell, so the body needs no UV map."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from zoomsr.humansr.raster import compute_view_cosines, compute_visibility
from zoomsr.imaging.arrays import NDArray

ATLAS_SIZE = 1024
OCCLUDED_WEIGHT = 1e-4  # a surface that is visible in no view takes its occluder's colour


def compute_atlas_coordinates(face_count: int) -> NDArray:
    """Return each face's corners [faces, 3, 2] in atlas pixels."""
    column_count, cell_size = _get_atlas_layout(face_count)
    origins = np.stack(np.divmod(np.arange(face_count), column_count)[::-1], axis=1) * cell_size
    return np.asarray(origins[:, None] + _get_cell_triangle(cell_size), np.float32)


def bake_atlas(faces: NDArray, views: Iterable[tuple[NDArray, NDArray, NDArray, float]]) -> NDArray:
    """Back-project `views`, each (RGB image, mask, projected vertices, weight), into an atlas."""
    column_count, cell_size = _get_atlas_layout(len(faces))
    y, x = np.divmod(np.arange(cell_size**2), cell_size)
    u, v = ((np.stack([x, y], axis=1) - _get_cell_triangle(cell_size)[0]) / (cell_size - 3)).T
    barycentric = np.stack([1 - u - v, u, v], axis=1).astype(np.float32)  # extrapolated as padding
    colour_sums = np.zeros((len(faces), cell_size**2, 3), np.float32)
    weight_sums = np.zeros((len(faces), cell_size**2, 1), np.float32)
    for image, mask, vertices, view_weight in views:
        triangles, tolerance = vertices[faces], 0.02 * np.ptp(vertices[:, :2], axis=0).max()
        is_visible = compute_visibility(vertices, faces, triangles.mean(1), tolerance)
        coordinates = barycentric @ triangles[..., :2].astype(np.float32)
        colours, coverage = (
            cv2.remap(source, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR)
            for source in (image, mask.astype(np.float32))
        )
        cosines = compute_view_cosines(vertices, faces).clip(0)
        face_weights = (is_visible * cosines**2 + OCCLUDED_WEIGHT).astype(np.float32)
        weights = (view_weight * face_weights[:, None] * (coverage + OCCLUDED_WEIGHT))[..., None]
        colour_sums += weights * colours
        weight_sums += weights
    cells = np.zeros((column_count**2, cell_size**2, 3), np.uint8)
    cells[: len(faces)] = (colour_sums / weight_sums).round()
    cells = cells.reshape(column_count, column_count, cell_size, cell_size, 3)
    return cells.swapaxes(1, 2).reshape(column_count * cell_size, -1, 3)


def _get_atlas_layout(face_count: int) -> tuple[int, int]:
    """Return the number of cells per row, and the cell size in pixels."""
    column_count = math.ceil(math.sqrt(face_count))
    return column_count, max(ATLAS_SIZE // column_count, 6)


def _get_cell_triangle(cell_size: int) -> NDArray:
    return np.array([[1, 1], [cell_size - 2, 1], [1, cell_size - 2]])
