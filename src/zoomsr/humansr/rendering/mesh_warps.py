"""Selecting the views that suit a pose, and mapping the frame's cells into them by the mesh."""

from itertools import cycle, islice, repeat
from typing import NamedTuple

import numpy as np

from zoomsr.humansr.body import JOINT_COUNT, PARENTS
from zoomsr.humansr.motion import ProjectedMesh
from zoomsr.humansr.raster import Raster
from zoomsr.humansr.rendering.views import ReferenceViews
from zoomsr.imaging.arrays import NDArray
from zoomsr.reference.maps import blur_image, make_pixel_grid

# In metres. The mesh is a few pixels off, so a smoothed warp often initializes flow better.
SMOOTHING_SIGMAS = 0.14, 0.05, 0.5, 0.02
RIGID_SIGMA = 0.5  # leaves little but a translation and a scale, as for a photograph of a scene
MIN_WARP_COUNT, MAX_WARP_COUNT = 2, 5  # besides the rigid one
WHOLE_BODY_WEIGHT = 0.3
RANK_DISCOUNT = 0.3  # the value of each further view of a part, relative to the previous one
VERTEX_STRIDE = 7  # a subsample of the mesh is enough to compare poses
_SELF_AND_PARENT = np.eye(JOINT_COUNT) + np.eye(JOINT_COUNT)[list(PARENTS)]
JOINT_ADJACENCY = (_SELF_AND_PARENT + _SELF_AND_PARENT.T) > 0


class MeshWarp(NamedTuple):
    view_index: int
    coordinates: NDArray  # [coarse rows, columns, 2], in the view's image
    is_deformable: bool


def compute_mesh_warps(
    views: ReferenceViews, mesh: ProjectedMesh, raster: Raster, view_weights: NDArray
) -> list[MeshWarp]:
    """Return warps for `mesh`, which is in cells and rasterized as `raster`.

    Views are selected greedily, and a single one is repeated with another smoothing. The best one
    is also aligned as a rigid scene, which is more precise wherever its pose equals the frame's.
    """
    scores = view_weights[:, None] * _score_views(views, mesh, raster)
    remaining = np.flatnonzero(scores.sum(1) > 0).tolist()
    selected: list[int] = []
    while remaining and len(selected) < MAX_WARP_COUNT:
        selected.append(max(remaining, key=lambda index: _score_set(scores[[*selected, index]])))
        remaining.remove(selected[-1])
    if not selected:
        return []
    count = max(len(selected), MIN_WARP_COUNT)
    variants = zip(islice(cycle(selected), count), cycle(SMOOTHING_SIGMAS), repeat(True))
    return [
        MeshWarp(index, _compute_smoothed_map(views, index, mesh.scale, raster, sigma), deformable)
        for index, sigma, deformable in ((selected[0], RIGID_SIGMA, False), *variants)
    ]


def _score_views(views: ReferenceViews, mesh: ProjectedMesh, raster: Raster) -> NDArray:
    """Return [views, JOINT_COUNT]: each part's area in the frame over its pose error in a view."""
    joints, magnifications = views.vertex_joints[::VERTEX_STRIDE], mesh.scale / views.scales
    offsets = views.vertices[:, ::VERTEX_STRIDE] * magnifications[:, None, None]
    offsets -= mesh.vertices[::VERTEX_STRIDE]
    offsets[..., 2] /= 2  # depth is less accurate, and has less effect on appearance
    areas = np.bincount(views.get_pixel_joints(raster), minlength=JOINT_COUNT)
    # One group of vertices for each part with its neighbours, and a last one for the visible body.
    vertex_areas = (areas / np.bincount(joints, None, JOINT_COUNT).clip(1))[joints]
    groups = np.vstack([JOINT_ADJACENCY[:, joints], vertex_areas])
    groups = groups / (groups.sum(1, keepdims=True) + 1e-9)
    variances = np.square(offsets).sum(-1) @ groups.T - np.square(groups @ offsets).sum(-1)
    squared_errors = (variances[:, :-1] + WHOLE_BODY_WEIGHT**2 * variances[:, -1:]).clip(0)
    return np.asarray(areas * views.joint_coverage / np.sqrt(squared_errors + 0.1))


def _score_set(scores: NDArray) -> float:
    ranked = -np.sort(-scores, axis=0)
    return float(RANK_DISCOUNT ** np.arange(len(ranked)) @ ranked.sum(1))


def _compute_smoothed_map(
    views: ReferenceViews, view_index: int, scale: float, raster: Raster, sigma_metres: float
) -> NDArray:
    """Return the mesh's coordinate map, smoothed and extrapolated past the silhouette."""
    cells = make_pixel_grid(raster.shape) * np.float32(views.scales[view_index] / scale)
    (coordinates,) = views.project_fragments(raster, slice(None), np.array([view_index]))
    displacements = coordinates - cells.reshape(-1, 2)[raster.pixel_indices]
    sums = raster.to_image(np.column_stack([displacements, np.ones(len(displacements))]))
    sigma = sigma_metres * scale
    sums = blur_image(sums, sigma) + 0.01 * blur_image(sums, 4 * sigma) + 1e-4 * sums.mean((0, 1))
    return np.asarray(cells + sums[..., :2] / sums[..., 2:], np.float32)
