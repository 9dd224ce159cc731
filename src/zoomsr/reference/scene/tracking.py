"""Tracking reference images through the frames of one eye.

An image is located by feature matching, and then tracked by optical flow between it and each
frame's thumbnail, so no drift accumulates. Only images that add coverage are tracked.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import LUMA, Frame, Size
from zoomsr.imaging.projection import Projection
from zoomsr.reference.alignment import match_contrast
from zoomsr.reference.flow import compute_dense_flow
from zoomsr.reference.maps import (
    apply_high_pass,
    blur_image,
    make_pixel_grid,
    resize_image,
    sample_image,
    upsample_map,
)
from zoomsr.reference.scene import geometry, matching
from zoomsr.reference.scene.geometry import Camera, normalize_vectors
from zoomsr.reference.scene.reference_images import ReferenceThumbnail, normalize_contrast
from zoomsr.reference.scene.registration import (
    Registration,
    compute_marginal_coverage,
    get_map_projection,
)

MAX_SEARCH_SIZE = 1280  # pixels along the longer dimension, for feature detection
THUMBNAIL_SIZE_RANGE, MAP_SIZE = (256, 640), 32
GRID_SPACING = 4  # thumbnail pixels between the points that a matrix is fitted to
MAX_FIT_POINTS = 800
SEARCH_INTERVAL, FADE_FRAMES = 12, 8
MIN_MATCHED_FRACTION, GOOD_MATCHED_FRACTION, MIN_MATCHED_POINTS = 0.12, 0.5, 8  # of textured points
MIN_NOVELTY_TO_ADD, MIN_NOVELTY_TO_KEEP = 0.18, 0.1  # an image's marginal over its total coverage
MAX_TRACKED_IMAGES, MAX_REFINEMENTS = 24, 6
FLOW_SCALES = 2, 5
MIN_SIMILARITY, FULL_SIMILARITY, MIN_FLOW_IMPROVEMENT = 0.55, 0.8, 0.01
MIN_UPDATE_PIXELS = 0.25  # of a thumbnail; a smaller update to a matrix would only add jitter


class _FlowMatch(NamedTuple):
    flow: NDArray  # in grid points
    agreement: NDArray  # 0 to 1
    textured_agreement: NDArray  # the same, but 0 where there is no texture
    matched_fraction: float  # of the textured points


def get_eye_camera(projection: Projection, size: Size) -> Camera:
    """Return the full-resolution camera in which one eye of a frame of `size` is tracked."""
    eye, map_projection = projection.get_eye_regions(size)[0], get_map_projection(projection)
    width, height = eye.width, eye.height
    if map_projection != projection:
        width = round(np.sqrt(2.5 * width * height))
        height = width // 2
    return Camera(replace(map_projection, eyes=(1, 1)), Size(width, height))


class SceneTracker:
    def __init__(
        self,
        references: Sequence[ReferenceThumbnail],
        projection: Projection,
        size: Size,
        eye_index: int,
    ) -> None:
        self._references, self._projection, self._eye_index = references, projection, eye_index
        self._eye_camera = get_eye_camera(projection, size)
        self._search_camera = self._eye_camera.limit_size(MAX_SEARCH_SIZE)
        thumbnail_size = np.clip(max(self._eye_camera.size) / 2, *THUMBNAIL_SIZE_RANGE)
        grid = self._eye_camera.limit_size(thumbnail_size).scale_by(1 / GRID_SPACING)
        self._grid_camera = grid._replace(size=Size(*(max(length, 2) for length in grid.size)))
        self._thumbnail_camera = self._grid_camera.scale_by(GRID_SPACING)
        self._map_size = self._grid_camera.limit_size(MAP_SIZE).size
        self._rays = self._grid_camera.unproject_grid()
        self._area_weights = grid.projection.compute_area_weights(self._map_size)
        self._get_reference_luma = lru_cache(2 * MAX_TRACKED_IMAGES)(self._resize_reference)

    def track_frame(
        self, frame: Frame, previous: Sequence[Registration], starts_shot: bool
    ) -> list[Registration]:
        """Return the registrations in `frame`, oldest first, given those in the previous frame."""
        luma = self._extract_luma(frame)
        thumbnail = resize_image(luma, self._thumbnail_camera.size[::-1])
        thumbnail = blur_image(thumbnail.astype(np.float32), 0.7)
        tracked, lost_opacities = [], {}
        # A fast pan can be detected as a cut, so tracking continues if the match is good.
        min_fraction = GOOD_MATCHED_FRACTION if starts_shot else MIN_MATCHED_FRACTION
        for old in [item for item in previous if item.eye_index == self._eye_index]:
            opacity = old.opacity + (-1 if old.is_fading_out else 1) / FADE_FRAMES
            old = old._replace(frame_index=frame.index, opacity=min(opacity, 1))
            if opacity > 0 and (new := self._update_registration(old, thumbnail, min_fraction)):
                tracked.append(new)
            elif not old.is_fading_out:
                lost_opacities[old.image_index] = old.opacity
        if not (starts_shot or lost_opacities or frame.index % SEARCH_INTERVAL == 0):
            return tracked
        initial_opacity = 1 if starts_shot and not tracked else 1 / FADE_FRAMES
        candidates = [
            new._replace(opacity=max(initial_opacity, lost_opacities.get(new.image_index, 0)))
            for new in self._search_untracked(frame.index, luma, thumbnail, tracked)
        ]
        return self._select_registrations(tracked, candidates)

    def _extract_luma(self, frame: Frame) -> NDArray:
        region = self._projection.get_eye_regions(frame.size)[self._eye_index]
        codes = region.crop_array(frame.planes[LUMA])
        if get_map_projection(self._projection) != self._projection:
            cubemap = Camera(self._projection, Size(region.width, region.height))
            cubemap = cubemap.limit_size(MAX_SEARCH_SIZE)
            coordinates = _make_reprojection_map(cubemap, self._search_camera)
            codes = sample_image(resize_image(codes, cubemap.size[::-1]), coordinates)
        codes = resize_image(codes, self._search_camera.size[::-1])
        return normalize_contrast(codes * np.float32(1 / frame.pixel_format.get_code_scale(LUMA)))

    def _search_untracked(
        self, frame_index: int, luma: NDArray, thumbnail: NDArray, tracked: list[Registration]
    ) -> list[Registration]:
        untracked = set(range(len(self._references))) - {item.image_index for item in tracked}
        if not untracked:
            return []
        features, registrations = matching.detect_features(luma, self._search_camera), []
        for image_index in sorted(untracked):
            matrix = matching.estimate_transform(self._references[image_index].features, features)
            if matrix is not None:
                indices, no_map = (frame_index, self._eye_index, image_index), np.empty(0)
                initial = Registration(
                    *indices, np.linalg.pinv(matrix), 1, False, 1, no_map, no_map
                )
                if registration := self._refine_until_stable(initial, thumbnail):
                    registrations.append(registration)
        return registrations

    def _select_registrations(
        self, tracked: list[Registration], candidates: list[Registration]
    ) -> list[Registration]:
        """Add the candidates that add coverage, and fade out the tracked images that do not."""

        def compute_novelty(registration: Registration) -> float:
            others = [r for r in tracked if r is not registration and not r.is_fading_out]
            ordered = [*(other._replace(opacity=1) for other in others), registration]
            coverage = compute_marginal_coverage(ordered, [r.agreement for r in ordered])[-1]
            return self._sum_area(coverage) / (self._sum_area(registration.agreement) + 1e-9)

        for candidate in sorted(candidates, key=lambda r: -self._sum_area(r.agreement) * r.quality):
            if (
                len(tracked) < MAX_TRACKED_IMAGES
                and compute_novelty(candidate) > MIN_NOVELTY_TO_ADD
            ):
                tracked.append(candidate)
        for index, registration in enumerate(tracked):
            is_redundant = compute_novelty(registration) < MIN_NOVELTY_TO_KEEP
            tracked[index] = registration._replace(is_fading_out=is_redundant)
        return tracked

    def _refine_until_stable(
        self, current: Registration, thumbnail: NDArray
    ) -> Registration | None:
        """Repeat the update, because features in one corner give a matrix that fits only there."""
        for _ in range(MAX_REFINEMENTS):
            updated = self._update_registration(current, thumbnail, MIN_MATCHED_FRACTION)
            if updated is None or updated.matrix is current.matrix:
                return updated
            current = updated
        return current

    def _update_registration(
        self, current: Registration, thumbnail: NDArray, min_fraction: float
    ) -> Registration | None:
        """Return `current` corrected by flow, or None if less than `min_fraction` matches."""
        reference, grid = self._references[current.image_index], self._grid_camera
        rays = self._rays @ current.matrix.T
        coordinates = reference.camera.project_rays(rays)
        is_inside = reference.camera.contains_points(coordinates)
        if is_inside.sum() < MIN_MATCHED_POINTS:
            return None
        spacing = geometry.estimate_magnification(coordinates, is_inside) + 1e-6
        half_octaves = round(2 * np.log2(spacing / GRID_SPACING))
        luma, camera = self._get_reference_luma(current.image_index, half_octaves)
        dense_map = upsample_map(camera.project_rays(rays), GRID_SPACING, camera.period)
        warped = sample_image(luma, dense_map, wraps=camera.projection.wraps)
        valid_mask = resize_image(is_inside.astype(np.float32), thumbnail.shape)
        warped = match_contrast(blur_image(warped.astype(np.float32), 0.5), thumbnail, valid_mask)
        warped = thumbnail + valid_mask * (warped - thumbnail)  # hides the image's border from flow
        flow, agreement, weights, matched_fraction = _match_by_flow(thumbnail, warped, is_inside)
        if matched_fraction < min_fraction or weights.sum() < MIN_MATCHED_POINTS:
            return None

        displaced_rays = grid.unproject_pixels(make_pixel_grid(is_inside.shape) + flow)
        sources = normalize_vectors(displaced_rays @ current.matrix.T)
        to_frame = self._refit_matrix(
            current.matrix, sources, weights + 1e-3 * is_inside, reference
        )
        change = geometry.compute_angular_errors(to_frame, rays[is_inside], self._rays[is_inside])
        is_stable = change.mean() < MIN_UPDATE_PIXELS * self._thumbnail_camera.radians_per_pixel
        parallax = (normalize_vectors(sources @ to_frame.T) - self._rays) * weights[..., None]
        shape = self._map_size[::-1]
        return current._replace(
            matrix=current.matrix if is_stable else np.linalg.pinv(to_frame),
            density=spacing * grid.size.width / self._eye_camera.size.width,
            agreement=resize_image(agreement, shape),
            parallax=resize_image(parallax, shape)
            / (resize_image(weights, shape)[..., None] + 0.01),
        )

    def _refit_matrix(
        self, matrix: NDArray, sources: NDArray, weights: NDArray, reference: ReferenceThumbnail
    ) -> NDArray:
        """Return the matrix from the reference's rays `sources` to the grid's, near `matrix`⁻¹."""
        indices = np.flatnonzero(weights)
        indices = indices[:: len(indices) // MAX_FIT_POINTS + 1]
        sources, targets = (rays.reshape(-1, 3)[indices] for rays in (sources, self._rays))
        projection, size = self._grid_camera
        weights = (weights * projection.compute_area_weights(size)).ravel()[indices]
        is_rotation = reference.camera.is_spherical and self._eye_camera.is_spherical
        tolerance = 1.5 * self._thumbnail_camera.radians_per_pixel
        return geometry.refine_transform(
            np.linalg.pinv(matrix), sources, targets, weights, tolerance, is_rotation
        )

    def _resize_reference(self, image_index: int, half_octaves: int) -> tuple[NDArray, Camera]:
        return self._references[image_index].resize_luma(2 ** (-half_octaves / 2))

    def _sum_area(self, coverage: NDArray) -> float:
        return float((coverage * self._area_weights).sum())


@lru_cache(maxsize=2)
def _make_reprojection_map(source: Camera, target: Camera) -> NDArray:
    return source.project_rays(target.unproject_grid())


def _match_by_flow(frame: NDArray, reference: NDArray, is_inside: NDArray) -> _FlowMatch:
    """Compare two thumbnails at each grid point, with or without flow, whichever fits better.

    Long-range flow is tried only if little matches without it, as after a sudden camera movement.
    """
    shape = is_inside.shape
    grid_flow = np.zeros((*shape, 2), np.float32)
    similarity, texture = _compute_similarity(frame, reference, shape)
    texture *= is_inside
    for coarsest_scale in FLOW_SCALES:
        flow = blur_image(compute_dense_flow(frame, reference, 8, 0, coarsest_scale), 2)
        warped = sample_image(reference, make_pixel_grid(frame.shape) + flow)
        warped_similarity = _compute_similarity(frame, warped, shape)[0]
        is_better = blur_image(warped_similarity - similarity, 2) > MIN_FLOW_IMPROVEMENT
        grid_flow[is_better] = resize_image(flow, shape)[is_better]
        similarity[is_better] = warped_similarity[is_better]
        agreement = (similarity - MIN_SIMILARITY) / (FULL_SIMILARITY - MIN_SIMILARITY)
        agreement = agreement.clip(0, 1) * is_inside
        matched_fraction = float((agreement * texture).sum() / (texture.sum() + 1e-6))
        if matched_fraction > GOOD_MATCHED_FRACTION:
            break
    return _FlowMatch(grid_flow / GRID_SPACING, agreement, agreement * texture, matched_fraction)


def _compute_similarity(a: NDArray, b: NDArray, shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    """Return the local structural similarity, at most 1, and a texture weight from 0 to 1."""
    a, b = apply_high_pass(a, 2.5), apply_high_pass(b, 2.5)
    covariance, energy = (
        cv2.GaussianBlur(resize_image(product, shape), (3, 3), 0)
        for product in (2 * a * b, a * a + b * b)
    )
    return (covariance + 10) / (energy + 10), energy**2 / (energy**2 + 30**2)
