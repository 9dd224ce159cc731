"""The plane in which a person is measured: a flat image itself, or a tangent plane of a sphere."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import FLAT, Equirect, Projection
from zoomsr.reference.maps import make_pixel_grid


class RotatedRoi(NamedTuple):
    """A rotated square region of the plane, given by its centre."""

    x: float
    y: float
    size: float
    angle: float  # radians, clockwise

    def get_affine_matrix(self, crop_size: int) -> NDArray:
        """Return the [2, 3] transform to the plane from a crop of `crop_size` pixels square."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * self.size / crop_size
        return np.column_stack([linear, (self.x, self.y) - linear.sum(1) * (crop_size - 1) / 2])


def transform_points(points: NDArray, matrix: NDArray) -> NDArray:
    return np.asarray(points @ matrix[:, :2].T + matrix[:, 2], np.float32)


@dataclass(frozen=True)
class Viewport:
    """A plane whose origin is the image point `anchor`. On a sphere it is tangent there."""

    size: Size
    projection: Projection = FLAT
    sample_aspect_ratio: float = 1.0  # of a flat image
    anchor: tuple[float, float] = (0.0, 0.0)

    @property
    def stored_form(self) -> dict[str, object]:
        """The value that cache keys hash. Changing its names orphans stored fits."""
        return {
            "Viewport": {
                "size": self.size,
                "projection": self.projection,
                "aspect": self.sample_aspect_ratio,
                "anchor": self.anchor,
            }
        }

    @property
    def wraps(self) -> bool:
        return self.projection.wraps

    def map_to_image(self, points: NDArray) -> NDArray:
        """Convert plane `points` [..., 2] to image pixels. x is not wrapped at the seam."""
        if not (isinstance(self.projection, Equirect) and self.wraps):
            pixel_size = np.array([self.sample_aspect_ratio, 1], np.float32)
            return points / pixel_size + np.array(self.anchor, np.float32)
        x_per_radian, focal_length = self.projection.get_pixels_per_radian(self.size)
        horizon = self.projection.get_centre(self.size)[1]
        pitch = (self.anchor[1] - horizon) / focal_length
        x = points[..., 0]
        y = points[..., 1] * np.cos(pitch) + focal_length * np.sin(pitch)
        z = focal_length * np.cos(pitch) - points[..., 1] * np.sin(pitch)
        column = self.anchor[0] + np.arctan2(x, z) * x_per_radian
        row = np.arctan2(y, np.hypot(x, z)) * focal_length + horizon
        return np.stack([column, row], axis=-1).astype(np.float32)

    def compute_roi_distance(self, a: RotatedRoi, b: RotatedRoi) -> float:
        """Return the distance between two ROIs centred on image points, in units of `a.size`."""
        dx, width = b.x - a.x, self.size.width
        if self.wraps:
            dx = (dx + width / 2) % width - width / 2
        x_stretch = replace(self, anchor=(a.x, a.y)).map_to_image(np.array([1.0, 0.0]))[0] - a.x
        return float(np.hypot(dx / x_stretch, b.y - a.y) / a.size)

    def crop_roi(self, image: NDArray, roi: RotatedRoi, crop_size: int) -> NDArray:
        """Resample `roi` of `image` to `crop_size` pixels square. Flat borders are replicated."""
        supersampled_size = crop_size * min(max(round(roi.size / crop_size), 1), 4)
        border = cv2.BORDER_WRAP if self.wraps else cv2.BORDER_REPLICATE
        coordinates = self._make_crop_map(roi, supersampled_size)
        crop = cv2.remap(image, coordinates, None, cv2.INTER_CUBIC, borderMode=border)
        return cv2.resize(crop, (crop_size, crop_size), interpolation=cv2.INTER_AREA)

    def contains_points(self, points: NDArray) -> NDArray:
        """Return whether each plane point [..., 2] is inside the image."""
        return self._contains_pixels(self.map_to_image(points))

    def compute_valid_mask(self, roi: RotatedRoi, crop_size: int) -> NDArray:
        """Return whether each pixel of `crop_roi`'s result is inside the image."""
        return self._contains_pixels(self._make_crop_map(roi, crop_size))

    def _contains_pixels(self, coordinates: NDArray) -> NDArray:
        x, y = coordinates[..., 0] + 0.5, coordinates[..., 1] + 0.5
        width, height = self.size
        return np.asarray((y >= 0) & (y <= height) & ((x >= 0) & (x <= width) | self.wraps))

    def _make_crop_map(self, roi: RotatedRoi, crop_size: int) -> NDArray:
        grid = make_pixel_grid((crop_size, crop_size))
        return self.map_to_image(cv2.transform(grid, roi.get_affine_matrix(crop_size)))
