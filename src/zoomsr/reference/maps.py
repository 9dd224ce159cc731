"""Single-plane filters, and coordinate maps: the (x, y) to sample for each point of a grid."""

from collections.abc import Callable

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray

OUTLIER_THRESHOLD = 6  # in 8-bit values
MAP_PADDING = 12  # cells by which a map is extrapolated, for flow that points outside it


def make_pixel_grid(shape: tuple[int, ...]) -> NDArray:
    """Return the identity map: each pixel's (x, y)."""
    return np.stack(list(np.indices(shape, np.float32)[::-1]), axis=-1)


def scale_coordinates(coordinates: NDArray, factor: float | NDArray) -> NDArray:
    """Convert pixel coordinates to those of the same image resized by `factor`."""
    return np.asarray((coordinates + 0.5) * factor - 0.5, np.float32)


def sample_image(
    image: NDArray, coordinates: NDArray, interpolation: int = cv2.INTER_LINEAR, wraps: bool = False
) -> NDArray:
    """Interpolate `image` at `coordinates`. Borders replicate, or wrap horizontally if `wraps`."""
    if not wraps:
        return cv2.remap(image, coordinates, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    x, y = cv2.split(coordinates)
    y = np.clip(y, 1, len(image) - 2)  # BORDER_WRAP would wrap vertically too
    return cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_WRAP)


def resize_image(image: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Resize to `shape` (rows, columns), by area averaging down or bilinear interpolation up."""
    interpolation = cv2.INTER_AREA if shape[0] < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, (shape[1], shape[0]), interpolation=interpolation)


def blur_image(image: NDArray, sigma: float) -> NDArray:
    """Apply a Gaussian blur. A wide one is approximated at a lower resolution, for speed."""
    if sigma < 3:
        return cv2.GaussianBlur(image, (2 * round(2.5 * sigma) + 1,) * 2, sigma)
    coarse_shape = tuple(max(round(length * 1.5 / sigma), 1) for length in image.shape[:2])
    return resize_image(blur_image(resize_image(image, coarse_shape), 1.4), image.shape)


def apply_high_pass(image: NDArray, sigma: float) -> NDArray:
    return np.asarray(image - blur_image(image, sigma))


def compute_inlier_weights(difference: NDArray) -> NDArray:
    """Return weights near 1 where two images differ little, and near 0 where they mismatch."""
    energy = cv2.blur(difference * difference, (3, 3))
    return np.asarray(1 / (1 + energy / OUTLIER_THRESHOLD**2))


def blur_inliers(difference: NDArray, sigma: float, inlier_weights: NDArray) -> NDArray:
    """Blur by normalized convolution, so that an occluder does not bleed into its background."""
    weights = inlier_weights * inlier_weights
    return np.asarray(blur_image(weights * difference, sigma) / blur_image(weights, sigma))


def upsample_map(coordinates: NDArray, factor: int, period: int | None) -> NDArray:
    """Interpolate a map onto a grid `factor` times as dense. x repeats after `period`, if set."""

    def interpolate(values: NDArray) -> NDArray:
        upsampled = cv2.resize(_extrapolate_map(values, 1), None, fx=factor, fy=factor)
        return upsampled[factor:-factor, factor:-factor]

    return _interpolate_across_seam(coordinates, period, interpolate)


def sample_map(coordinates: NDArray, cells: NDArray, period: int | None) -> NDArray:
    """Interpolate a map at fractional `cells`, which may be up to `MAP_PADDING` outside it."""

    def interpolate(values: NDArray) -> NDArray:
        # With two channels, OpenCV rounds positions to 1/32 of a cell.
        planes = cv2.split(_extrapolate_map(values, MAP_PADDING))
        return cv2.merge([sample_image(plane, padded_cells) for plane in planes])

    padded_cells = cells + MAP_PADDING
    return _interpolate_across_seam(coordinates, period, interpolate)


def _extrapolate_map(coordinates: NDArray, padding: int) -> NDArray:
    pad_widths = (padding, padding), (padding, padding), (0, 0)
    return np.pad(coordinates, pad_widths, "reflect", reflect_type="odd")


def _interpolate_across_seam(
    coordinates: NDArray, period: int | None, interpolate: Callable[[NDArray], NDArray]
) -> NDArray:
    """Apply `interpolate`, with x made signed near a panorama's seam, where it is discontinuous."""
    if period is None or np.ptp(coordinates[..., 0]) < period / 2:
        return interpolate(coordinates)
    x = coordinates[..., 0] % period
    result = interpolate(np.dstack([x, coordinates[..., 1]]))
    signed_x = np.where(x > period / 2, x - period, x)
    near_seam = interpolate(np.dstack([signed_x, np.abs(signed_x)]))
    np.copyto(result[..., 0], near_seam[..., 0], where=near_seam[..., 1] < period / 4)
    return result
