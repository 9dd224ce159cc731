"""Section 3.2 of the HumanSR paper: deforming the body to the silhouette in one key frame."""

import cv2
import numpy as np
import trimesh
from scipy import sparse
from scipy.sparse.linalg import spsolve

from zoomsr.humansr.raster import compute_signed_areas, rasterize_mesh
from zoomsr.imaging.arrays import NDArray

MASK_POINTS, MESH_POINTS = 200, 400
STEP_COST = 0.3  # lambda in equation 5, in squared spacings of the mesh's contour
LAPLACIAN_WEIGHT = 3.0
ANCHOR_WEIGHT = 0.05  # constrains disconnected pieces, such as the eyes, that no contour touches
MAX_DISPLACEMENT = 0.05  # of the person's height; a longer correspondence is an outlier
GRABCUT_BAND = 0.012  # of the person's height: how far GrabCut may move the mask's edge


def compute_self_occlusion(vertices: NDArray, faces: NDArray, shape: tuple[int, int]) -> float:
    """Return the fraction of the front-facing area that is occluded or outside the image."""
    front_area = compute_signed_areas(vertices, faces).clip(0).sum()
    return float(1 - len(rasterize_mesh(vertices, faces, shape).pixel_indices) / front_area)


def refine_mask(image: NDArray, mask: NDArray) -> NDArray:
    """Return `mask` refined by GrabCut in a narrow band around its edge."""
    radius = max(round(GRABCUT_BAND * max(mask.shape)), 1)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    labels = np.where(mask, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    labels[cv2.erode(mask.astype(np.uint8), kernel) > 0] = cv2.GC_FGD
    labels[cv2.dilate(mask.astype(np.uint8), kernel) == 0] = cv2.GC_BGD
    if 0 < mask.sum() < mask.size:
        cv2.setRNGSeed(0)
        models = np.zeros((1, 65)), np.zeros((1, 65))
        cv2.grabCut(image, labels, (0, 0, 0, 0), *models, 1, cv2.GC_INIT_WITH_MASK)
    return np.isin(labels, (cv2.GC_FGD, cv2.GC_PR_FGD))


def match_contours(targets: NDArray, contour: NDArray) -> NDArray:
    """Solve equation 5 exactly, by Viterbi: return an index into `contour` for each target."""
    spacing = np.linalg.norm(np.diff(contour, axis=0), axis=1).mean()
    unary_costs = ((targets[:, None] - contour) ** 2).sum(-1) / spacing**2
    steps = np.arange(len(contour))[:, None] - np.arange(len(contour))
    transition_costs = STEP_COST * np.minimum(steps % len(contour), -steps % len(contour)) ** 2
    costs, backpointers = unary_costs[0], []
    for row in unary_costs[1:]:
        path_costs = costs + transition_costs
        backpointers.append(path_costs.argmin(1))
        costs = row + path_costs.min(1)
    path = [int(costs.argmin())]
    for pointers in reversed(backpointers):
        path.append(int(pointers[path[-1]]))
    return np.array(path[::-1])


def deform_mesh(vertices: NDArray, faces: NDArray, mask: NDArray) -> NDArray:
    """Solve equation 6: return projected `vertices` moved so that their silhouette fits `mask`."""
    raster = rasterize_mesh(vertices, faces, (len(mask), mask.shape[1]))
    if not len(raster.pixel_indices) or not mask.any():
        return vertices
    targets = _sample_contour(mask, MASK_POINTS)
    contour = _sample_contour(raster.to_image() > 0, MESH_POINTS)
    sources = contour[match_contours(targets, contour)]
    max_distance = MAX_DISPLACEMENT * np.ptp(contour, axis=0).max()
    is_inlier = np.linalg.norm(targets - sources, axis=1) < max_distance
    targets, sources = targets[is_inlier], sources[is_inlier]

    fragments = np.searchsorted(raster.pixel_indices, sources[:, 1] * mask.shape[1] + sources[:, 0])
    indices = np.arange(len(fragments)).repeat(3), faces[raster.face_indices[fragments]].ravel()
    handles = sparse.csr_array(
        (raster.barycentric_weights[fragments].ravel(), indices), (len(fragments), len(vertices))
    )
    identity = sparse.eye_array(len(vertices))
    neighbour_means = trimesh.smoothing.laplacian_calculation(
        trimesh.Trimesh(vertices, faces, process=False)
    )
    laplacian = identity - sparse.csr_array(neighbour_means)
    system = handles.T @ handles + LAPLACIAN_WEIGHT * laplacian.T @ laplacian
    system += ANCHOR_WEIGHT**2 * identity
    displacements = spsolve(system.tocsc(), handles.T @ (targets - sources).astype(float))
    return np.asarray(vertices + np.pad(displacements, ((0, 0), (0, 1))), np.float32)


def _sample_contour(mask: NDArray, point_count: int) -> NDArray:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    longest = max(contours, key=len)[:, 0]
    return np.take(longest, np.arange(point_count) * len(longest) // point_count, axis=0)
