"""Part-wise alignment: the head, the torso and each limb use the view that matches them best.

The mesh gives each part's initial affine transform, and the face landmarks give another for the
head. Template matching and ECC refine it. The aligned parts are composited into one reference.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.humansr.body import JOINT_COUNT, Joint
from zoomsr.humansr.motion import ProjectedMesh
from zoomsr.humansr.raster import Raster
from zoomsr.humansr.rendering.views import ReferenceViews
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.regions import Region
from zoomsr.reference.alignment import AlignedReference, AlignmentTarget
from zoomsr.reference.eye_view import CELL_MULTIPLE, Patch
from zoomsr.reference.maps import blur_image, make_pixel_grid, resize_image

TORSO, HEAD = 0, 1
MIN_PART_CELLS, MAX_FIT_POINTS = 12, 80
CANDIDATE_VIEWS = 5  # per part, by pose similarity
SEARCH_RADIUS = 0.05  # metres
PADDING_CELLS = 4
RIGIDITY = 0.1  # regularizes an affine transform towards a rotation
MAX_STRETCH = 1.4  # that ECC may add
ECC_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3


def _assign_joints_to_parts() -> NDArray:
    parts = np.full(JOINT_COUNT, TORSO)
    parts[[Joint.NECK, Joint.HEAD]] = HEAD
    for side in ("LEFT", "RIGHT"):
        for limb in (("SHOULDER", "ELBOW", "WRIST", "HAND"), ("HIP", "KNEE", "ANKLE", "TOES")):
            parts[[Joint[f"{side}_{name}"] for name in limb]] = parts.max() + 1
    return parts


JOINT_PARTS = _assign_joints_to_parts()


class _Match(NamedTuple):
    correlation: float
    view_index: int
    transform: NDArray  # [3, 3], from a part's cells to the view's pixels


def align_parts(
    views: ReferenceViews,
    mesh: ProjectedMesh,
    raster: Raster,
    view_weights: NDArray,
    target: AlignmentTarget,
) -> AlignedReference | None:
    """Return the composite, or None if no part is aligned. `mesh` is in the target's cells."""
    patch, shape = target.patch, raster.shape
    fragment_parts = JOINT_PARTS[views.get_pixel_joints(raster)]
    cell_parts = _label_cells(raster, fragment_parts)
    person_mask = cv2.dilate(target.mask, np.ones((3, 3))) > 0
    chroma = None if patch.chroma is None else patch.chroma.copy()
    valid_mask, weight_sums = np.zeros((2, *shape), np.float32)
    coordinates, flow = np.zeros((2, *shape, 2), np.float32)
    composite = AlignedReference(patch.luma.copy(), chroma, valid_mask, coordinates, flow)
    for part in np.unique(fragment_parts).tolist():
        part_mask = person_mask & (cell_parts == part)
        fragments = np.flatnonzero(fragment_parts == part)
        if min(int(part_mask.sum()), len(fragments)) < MIN_PART_CELLS:
            continue
        left, top, width, height = cv2.boundingRect(part_mask.astype(np.uint8))
        region = Region(top, top + height, left, left + width).expand_by(PADDING_CELLS)
        region = region.align_to(CELL_MULTIPLE).intersect_with(Region.from_array(part_mask))
        part_target = AlignmentTarget(_crop_patch(target, region), region.crop_array(part_mask))
        part_weights = view_weights * views.joint_coverage[:, part == JOINT_PARTS].max(1)
        candidates = _propose_transforms(views, mesh, raster, fragments, part_weights, part == HEAD)
        from_region = _make_translation(region.left, region.top)
        matches = [
            _search_translation(views, view_index, transform @ from_region, mesh.scale, part_target)
            for view_index, transform in candidates
        ]
        if not matches:
            continue
        best = max(matches, key=lambda m: (m.correlation - 1) / view_weights[m.view_index])
        magnification = mesh.scale / views.scales[best.view_index]
        transform = _refine_transform(views, best, magnification, part_target)
        initial_map = cv2.transform(make_pixel_grid(part_target.mask.shape), transform[:2])
        weights = region.crop_array(blur_image((cell_parts == part).astype(np.float32), 1))
        region.crop_array(weight_sums)[...] += weights
        reference = views.get_reference(best.view_index, magnification * patch.cell_size)
        aligned = part_target.align_reference(reference, initial_map)
        alpha = weights / (region.crop_array(weight_sums) + 1e-6)
        _composite_part(aligned, composite, region, alpha)
    return composite if weight_sums.any() else None


def _label_cells(raster: Raster, fragment_parts: NDArray) -> NDArray:
    """Return the nearest part to each cell."""
    background = (raster.to_image() == 0).astype(np.uint8)
    # Labels number the covered cells from 1 in row-major order, which is the fragments' order.
    _, labels = cv2.distanceTransformWithLabels(
        background, cv2.DIST_L2, 3, None, None, cv2.DIST_LABEL_PIXEL
    )
    return np.asarray(fragment_parts[labels - 1])


def _propose_transforms(
    views: ReferenceViews,
    mesh: ProjectedMesh,
    raster: Raster,
    fragments: NDArray,
    view_weights: NDArray,
    is_head: bool,
) -> Iterator[tuple[int, NDArray]]:
    """Yield (view index, affine transform) for the views whose pose best fits a part."""
    usable = np.flatnonzero(view_weights > 0)
    fragments = fragments[:: len(fragments) // MAX_FIT_POINTS + 1]
    scales = views.scales[usable] / mesh.scale
    cells = make_pixel_grid(raster.shape).reshape(-1, 2)[raster.pixel_indices[fragments]]
    targets = views.project_fragments(raster, fragments, usable)
    transforms, errors = _fit_affine_transforms(cells, targets, scales)
    order = np.argsort((errors + 0.1) / view_weights[usable])[:CANDIDATE_VIEWS]
    selected = usable[order]
    yield from zip(selected.tolist(), transforms[order], strict=True)
    if is_head and mesh.face_landmarks is not None and views.face_landmarks is not None:
        targets = views.face_landmarks[selected]
        transforms, _ = _fit_affine_transforms(mesh.face_landmarks, targets, scales[order])
        yield from zip(selected.tolist(), transforms, strict=True)


def _fit_affine_transforms(
    sources: NDArray, targets: NDArray, scales: NDArray
) -> tuple[NDArray, NDArray]:
    """Fit transforms [views, 3, 3] from `sources` [n, 2] to `targets` [views, n, 2].

    Also return the mean error of the best rotation at each view's scale, in source units.
    """
    source_centre, target_centres = sources.mean(0), targets.mean(1)
    sources, targets = sources - source_centre, targets - target_centres[:, None]
    covariance, cross = sources.T @ sources, targets.swapaxes(1, 2) @ sources
    angles = np.arctan2(cross[:, 1, 0] - cross[:, 0, 1], cross[:, 0, 0] + cross[:, 1, 1])
    cos, sin = np.cos(angles) * scales, np.sin(angles) * scales
    rotations = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    ridge = RIGIDITY * np.trace(covariance) + 1
    inverse = np.linalg.inv(covariance + ridge * np.eye(2))
    transforms = np.tile(np.eye(3), (len(targets), 1, 1))
    transforms[:, :2, :2] = (cross + ridge * rotations) @ inverse
    transforms[:, :2, 2] = target_centres - transforms[:, :2, :2] @ source_centre
    errors = np.linalg.norm(targets - sources @ rotations.swapaxes(1, 2), axis=2).mean(1)
    return transforms, errors / scales


def _search_translation(
    views: ReferenceViews,
    view_index: int,
    transform: NDArray,
    scale: float,
    target: AlignmentTarget,
) -> _Match:
    """Return `transform`, translated to maximize the view's correlation with the part."""
    radius, magnification = max(round(SEARCH_RADIUS * scale), 2), scale / views.scales[view_index]
    warped = _warp_thumbnail(views, view_index, transform, magnification, target, radius)
    scores = cv2.matchTemplate(warped, target.coarse_luma, cv2.TM_CCOEFF_NORMED, mask=target.mask)
    _, correlation, _, (x, y) = cv2.minMaxLoc(np.nan_to_num(scores, nan=-1, posinf=-1, neginf=-1))
    return _Match(correlation, view_index, transform @ _make_translation(x - radius, y - radius))


def _refine_transform(
    views: ReferenceViews, match: _Match, magnification: float, target: AlignmentTarget
) -> NDArray:
    """Return the match's transform refined by ECC, or unchanged if that diverges."""
    _, view_index, transform = match
    warped = _warp_thumbnail(views, view_index, transform, magnification, target, PADDING_CELLS)
    masks = target.mask.astype(np.uint8), np.ones(warped.shape, np.uint8)
    update = _make_translation(PADDING_CELLS, PADDING_CELLS).astype(np.float32)
    try:
        _, update[:2] = cv2.findTransformECCWithMask(
            target.coarse_luma,
            warped,
            *masks,
            update[:2].copy(),
            cv2.MOTION_AFFINE,
            ECC_CRITERIA,
            3,
        )
    except cv2.error:  # raised when the images are uncorrelated
        return transform
    stretches = np.linalg.svd(update[:2, :2], compute_uv=False)
    if not 1 / MAX_STRETCH < stretches[1] <= stretches[0] < MAX_STRETCH:
        return transform
    return np.asarray(transform @ _make_translation(-PADDING_CELLS, -PADDING_CELLS) @ update)


def _warp_thumbnail(
    views: ReferenceViews,
    view_index: int,
    transform: NDArray,
    magnification: float,
    target: AlignmentTarget,
    padding: int,
) -> NDArray:
    """Return the view warped onto the target's cells, with `padding` cells on each side."""
    thumbnail, scale = views.get_thumbnail(view_index, magnification)
    to_thumbnail = _make_translation(*(scale - 1) / 2) @ np.diag([*scale, 1])
    matrix = (to_thumbnail @ transform @ _make_translation(-padding, -padding))[:2]
    size = [length + 2 * padding for length in target.mask.shape[::-1]]
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    return cv2.warpAffine(thumbnail, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _make_translation(x: float, y: float) -> NDArray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _crop_patch(target: AlignmentTarget, cells: Region) -> Patch:
    def crop(planes: NDArray) -> NDArray:
        return _crop_to_cells(planes, cells, target.mask.shape).copy()

    patch = target.patch
    chroma, input_luma = (
        None if planes is None else crop(planes) for planes in (patch.chroma, patch.input_luma)
    )
    return patch._replace(luma=crop(patch.luma), chroma=chroma, input_luma=input_luma)


def _crop_to_cells(planes: NDArray, cells: Region, grid_shape: tuple[int, ...]) -> NDArray:
    """Return the view of `planes`, at any resolution, that corresponds to `cells` of a grid."""
    (height, width), (rows, columns) = planes.shape[-2:], grid_shape
    top, bottom = (edge * height // rows for edge in (cells.top, cells.bottom))
    left, right = (edge * width // columns for edge in (cells.left, cells.right))
    return planes[..., top:bottom, left:right]


def _composite_part(
    part: AlignedReference, composite: AlignedReference, cells: Region, alpha: NDArray
) -> None:
    for source, planes in (
        (part.luma, composite.luma),
        (part.chroma, composite.chroma),
        (part.valid_mask, composite.valid_mask),
        (np.moveaxis(part.flow, 2, 0), np.moveaxis(composite.flow, 2, 0)),
    ):
        if source is not None and planes is not None:
            destination = _crop_to_cells(planes, cells, composite.valid_mask.shape)
            destination += resize_image(alpha, source.shape[-2:]) * (source - destination)
