"""Locating a photograph in a frame with no initial estimate: SIFT, then RANSAC on the rays."""

from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect
from zoomsr.reference.maps import sample_image, scale_coordinates
from zoomsr.reference.scene import geometry
from zoomsr.reference.scene.geometry import Camera, compute_angular_errors

MAX_FEATURES = 2500  # per image
UPSAMPLING_THRESHOLD = 300  # pixels; a smaller image gives more features at twice its size
LOWE_RATIO, MAX_MATCHES = 0.93, 300
SUPPORT_RADIUS = 0.6  # radians
RANSAC_ITERATIONS, INLIER_PIXELS = 300, 2.5
MIN_INLIERS = 7
POLAR_SINE = np.sin(np.radians(48))  # at higher latitudes a panorama is too distorted for SIFT
POLES_TO_EQUATOR = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


class Features(NamedTuple):
    triangles: NDArray  # [features, 3, 3]: the rays of the centre and of the tips of the two axes
    descriptors: NDArray  # uint8
    camera: Camera

    @property
    def rays(self) -> NDArray:
        return self.triangles[:, 0]


def detect_features(luma: NDArray, camera: Camera) -> Features:
    """Detect features in uint8 `luma`. A panorama's polar caps are rotated to the equator first."""
    features = _run_sift(luma, camera)
    if not isinstance(camera.projection, Equirect):
        return features
    width = round(2 * np.pi / camera.radians_per_pixel)
    band = Camera(Equirect(top=0.24, bottom=0.24), Size(width, max(round(width * 0.26), 1)))
    band_luma = sample_image(luma, camera.project_rays(band.unproject_grid() @ POLES_TO_EQUATOR))
    polar = _run_sift(band_luma, band)
    polar = polar._replace(triangles=polar.triangles @ POLES_TO_EQUATOR)
    is_visible = camera.contains_points(camera.project_rays(polar.rays))
    is_kept = np.concatenate(
        [
            np.abs(features.rays[:, 1]) < POLAR_SINE,
            (np.abs(polar.rays[:, 1]) >= POLAR_SINE) & is_visible,
        ]
    )
    triangles = np.concatenate([features.triangles, polar.triangles])
    descriptors = np.concatenate([features.descriptors, polar.descriptors])
    return Features(triangles[is_kept], descriptors[is_kept], camera)


def estimate_transform(photograph: Features, frame: Features) -> NDArray | None:
    """Return the matrix from the photograph's rays to the frame's, or None with too few inliers."""
    if min(len(photograph.rays), len(frame.rays)) < MIN_INLIERS:
        return None
    source_indices, target_indices = _match_descriptors(photograph.descriptors, frame.descriptors)
    if len(target_indices) < MIN_INLIERS:
        return None
    sources, targets = photograph.rays[source_indices], frame.rays[target_indices]
    is_rotation = photograph.camera.is_spherical and frame.camera.is_spherical
    tolerance = INLIER_PIXELS * frame.camera.radians_per_pixel
    weights = _compute_sampling_weights(
        photograph.triangles[source_indices], frame.triangles[target_indices], tolerance
    )
    quantiles = np.random.default_rng(0).random((RANSAC_ITERATIONS, 2 if is_rotation else 4))
    samples = np.searchsorted(np.cumsum(weights) / weights.sum(), quantiles * 0.999999)
    hypotheses = geometry.fit_transform(
        sources[samples], targets[samples], np.ones(samples.shape), is_rotation
    )
    inlier_counts = (compute_angular_errors(hypotheses, sources, targets) < tolerance).sum(-1)
    matrix = hypotheses[np.argmax(inlier_counts * (np.linalg.det(hypotheses) > 1e-9))]
    matrix = geometry.refine_transform(
        matrix, sources, targets, np.ones(len(sources)), tolerance / 2, is_rotation
    )
    is_inlier = compute_angular_errors(matrix, sources, targets) < tolerance
    sources, targets = sources[is_inlier], targets[is_inlier]
    if len(np.unique(targets, axis=0)) < MIN_INLIERS:
        return None
    if photograph.camera.is_spherical == frame.camera.is_spherical:
        return matrix
    # A homography extrapolates badly far from its features, so a pinhole model is preferred.
    if frame.camera.is_spherical:
        pinhole = geometry.fit_pinhole_transform(sources, targets, photograph.camera.size)
    else:
        pinhole = np.linalg.inv(geometry.fit_pinhole_transform(targets, sources, frame.camera.size))
    pinhole_error = np.median(compute_angular_errors(pinhole, sources, targets))
    return pinhole if pinhole_error < tolerance * 0.6 else matrix


def _run_sift(luma: NDArray, camera: Camera) -> Features:
    sift = cv2.SIFT.create(MAX_FEATURES, contrastThreshold=0.015, enable_precise_upscale=True)
    factor = 2 if max(luma.shape) < UPSAMPLING_THRESHOLD else 1
    upsampled = cv2.resize(luma, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
    keypoints, descriptors = sift.detectAndCompute(upsampled, None)
    if not keypoints:
        return Features(np.empty((0, 3, 3)), np.empty((0, 128), np.uint8), camera)
    x, y, size, degrees = np.array([(*point.pt, point.size, point.angle) for point in keypoints]).T
    tips = (x + 1j * y)[:, None] + (size * np.exp(1j * np.radians(degrees)))[:, None] * [0, 1, 1j]
    coordinates = scale_coordinates(np.stack([tips.real, tips.imag], -1), 1 / factor)
    return Features(camera.unproject_pixels(coordinates), descriptors.astype(np.uint8), camera)


def _compute_sampling_weights(sources: NDArray, targets: NDArray, tolerance: float) -> NDArray:
    """Weight each match by how many nearby matches its own rotation and scale predict."""
    matrices = (np.linalg.pinv(sources) @ targets).mT
    errors = compute_angular_errors(matrices, sources[:, 0], targets[:, 0])
    distances = np.linalg.norm(targets[:, None, 0] - targets[:, 0], axis=-1)
    is_nearby = (distances > tolerance) & (distances < SUPPORT_RADIUS)
    return np.asarray((((errors < tolerance + 0.3 * distances) & is_nearby).sum(1) + 0.5) ** 2)


def _match_descriptors(first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
    """Return the indices of mutual nearest neighbours, sorted by Lowe's ratio."""
    a, b = (np.sqrt(d / d.sum(1, np.float32, keepdims=True).clip(1)) for d in (first, second))
    similarity = b @ a.T  # of RootSIFT's unit vectors
    rows, nearest = np.arange(len(b)), similarity.argmax(1)
    best_similarity = similarity[rows, nearest]
    is_mutual = best_similarity >= similarity.max(0)[nearest]
    similarity[rows, nearest] = 0
    ratios = np.sqrt((1.001 - best_similarity) / (1.001 - similarity.max(1)))
    order = np.argsort(ratios, kind="stable")
    order = order[(is_mutual & (ratios < LOWE_RATIO))[order]][:MAX_MATCHES]
    return nearest[order], order
