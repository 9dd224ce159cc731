"""The transform between a frame and a photograph: a 3x3 matrix that maps rays to rays.

Between two panoramas it is a rotation. If either image is flat it is a homography, so no focal
length is needed.
"""

from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect, Panorama, Projection
from zoomsr.reference.maps import make_pixel_grid

FOCAL_LENGTHS = np.geomspace(0.2, 8, 200)  # relative to an image's longer dimension
MAX_OFFSET = 4  # image sizes from the centre, at which rays outside a flat image are clamped


class Camera(NamedTuple):
    """The projection of one eye at one resolution."""

    projection: Projection
    size: Size

    @property
    def is_spherical(self) -> bool:
        return isinstance(self.projection, Panorama)

    @property
    def period(self) -> int | None:
        return self.size.width if self.projection.wraps else None

    @property
    def radians_per_pixel(self) -> float:
        if isinstance(self.projection, Equirect):
            return 1 / self.projection.get_pixels_per_radian(self.size)[0]
        return 2 / sum(self.size)

    def unproject_pixels(self, coordinates: NDArray) -> NDArray:
        """Return unit rays. A flat image fills a unit square at a distance of 1."""
        if isinstance(self.projection, Panorama):
            return self.projection.unproject_pixels(coordinates, self.size)
        points = (coordinates + 0.5) / self.size - 0.5
        return normalize_vectors(np.concatenate([points, np.ones_like(points[..., :1])], -1))

    def unproject_grid(self) -> NDArray:
        """Return the unit ray of every pixel."""
        return self.unproject_pixels(make_pixel_grid(self.size[::-1]))

    def project_rays(self, rays: NDArray) -> NDArray:
        if isinstance(self.projection, Panorama):
            return self.projection.project_rays(rays, self.size).astype(np.float32)
        offset = np.maximum(np.abs(rays[..., :1]), np.abs(rays[..., 1:2]))
        points = rays[..., :2] / np.maximum(rays[..., 2:], offset / MAX_OFFSET + 1e-12)
        return np.asarray((points + 0.5) * self.size - 0.5, np.float32)

    def contains_points(self, coordinates: NDArray) -> NDArray:
        x, y = np.moveaxis((coordinates + 0.5) / self.size, -1, 0)
        return np.asarray((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1))

    def limit_size(self, max_dimension: float) -> Camera:
        """Scale the camera down, if needed, so that no dimension exceeds `max_dimension`."""
        return self.scale_by(min(max_dimension / max(self.size), 1))

    def scale_by(self, factor: float) -> Camera:
        return Camera(self.projection, Size(*(max(round(n * factor), 1) for n in self.size)))


def normalize_vectors(vectors: NDArray) -> NDArray:
    return np.asarray(
        vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-30)[..., None]
    )


def fit_transform(
    sources: NDArray, targets: NDArray, weights: NDArray, is_rotation: bool
) -> NDArray:
    """Return the matrices [..., 3, 3] that best map the rays `sources` [..., n, 3] to `targets`."""
    weighted = weights[..., None] * targets
    if is_rotation:  # the Kabsch algorithm
        left, _, right = np.linalg.svd(weighted.mT @ sources)
        left[..., 2] *= np.linalg.det(left @ right)[..., None]
        return np.asarray(left @ right)
    # The direct linear transform. Rays from a narrow image are nearly parallel until whitened.
    source_whitening = _compute_whitening(sources, weights)
    target_whitening = _compute_whitening(targets, weights)
    white_sources, white_targets = sources @ source_whitening.mT, targets @ target_whitening.mT
    rows = np.cross(white_targets[..., None, :], np.eye(3))[..., None]
    rows = rows * white_sources[..., None, None, :]
    rows = (rows * np.sqrt(weights)[..., None, None, None]).reshape(*weights.shape[:-1], -1, 9)
    solution = np.linalg.eigh(rows.mT @ rows).eigenvectors[..., 0].reshape(source_whitening.shape)
    matrices = np.linalg.solve(target_whitening, solution) @ source_whitening
    orientation = (weighted * (sources @ matrices.mT)).sum((-2, -1), keepdims=True)
    norms = np.linalg.norm(matrices, axis=(-2, -1), keepdims=True)
    return np.asarray(matrices / np.where(orientation < 0, -norms, norms))


def fit_pinhole_transform(flat_rays: NDArray, sphere_rays: NDArray, size: Size) -> NDArray:
    """Return the best matrix from a flat image of `size` that is a focal length and a rotation."""
    diagonals = [[[size.width, size.height, focal * max(size)]] for focal in FOCAL_LENGTHS]
    intrinsics = np.eye(3) * diagonals
    weights = np.ones((len(intrinsics), len(flat_rays)))
    for _ in range(5):  # reweighting minimizes the L1 error, which is robust to wrong matches
        rays = normalize_vectors(flat_rays @ intrinsics)
        rotations = fit_transform(rays, sphere_rays, weights, is_rotation=True)
        matrices = rotations @ intrinsics / max(size)
        errors = compute_angular_errors(matrices, flat_rays, sphere_rays)
        weights = 1 / (errors + 1e-3)
    return np.asarray(matrices[np.argmin(errors.sum(-1))])


def compute_angular_errors(matrices: NDArray, sources: NDArray, targets: NDArray) -> NDArray:
    """Return each transformed ray's chord distance to its target: radians, for small angles."""
    return np.asarray(np.linalg.norm(normalize_vectors(sources @ matrices.mT) - targets, axis=-1))


def refine_transform(
    matrix: NDArray,
    sources: NDArray,
    targets: NDArray,
    weights: NDArray,
    tolerance: float,
    is_rotation: bool,
) -> NDArray:
    """Refit `matrix`, downweighting the rays whose error exceeds `tolerance` radians."""
    for factor in (3, 1.5, 1):
        errors = compute_angular_errors(matrix, sources, targets) / (tolerance * factor)
        matrix = fit_transform(sources, targets, weights / (1 + errors**2) ** 2, is_rotation)
    return matrix


def estimate_magnification(coordinates: NDArray, mask: NDArray) -> float:
    """Return the median spacing between adjacent points of a coordinate map, within `mask`."""
    (ux, vx), (uy, vy) = (
        np.moveaxis(np.gradient(coordinates, axis=axis)[mask], -1, 0) for axis in (1, 0)
    )
    return float(np.sqrt(np.median(np.abs(ux * vy - uy * vx))))


def _compute_whitening(rays: NDArray, weights: NDArray) -> NDArray:
    moments = (rays * weights[..., None]).mT @ rays / weights.sum(-1)[..., None, None]
    return np.asarray(np.linalg.inv(np.linalg.cholesky(moments + 1e-8 * np.eye(3))))
