"""Projections: a frame's eyes, the padding outside each edge, and the ray of each pixel."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.regions import EdgeWrapping, Region, crop_padded, split_into_grid


@dataclass(frozen=True)
class Projection(ABC):
    """An `eye` parameter is the planes [..., height, width] of one eye, at any resolution."""

    eyes: tuple[int, int] = (1, 1)  # columns and rows

    @property
    def face_grid(self) -> tuple[int, int]:
        """The columns and rows of faces in one eye."""
        return 1, 1

    @property
    def edges(self) -> EdgeWrapping:
        return EdgeWrapping()

    @property
    def wraps(self) -> bool:
        """Whether an eye's right edge continues at its left edge."""
        return self.edges.seam

    @property
    def faces(self) -> list[ProjectionFace]:
        column_count, row_count = self.face_grid
        return [ProjectionFace(self, index) for index in range(column_count * row_count)]

    @property
    @abstractmethod
    def stored_form(self) -> dict[str, object]:
        """The value that cache keys hash. Changing its names orphans stored fits."""

    def get_eye_regions(self, size: Size) -> list[Region]:
        """Return the region of each eye in a frame of `size`."""
        return split_into_grid(size.height, size.width, *self.eyes)

    def get_eye_plane(self, frame: Frame, eye_index: int, plane: str) -> Array:
        """Return one eye's samples of `plane`, without copying them."""
        region = self.get_eye_regions(frame.size)[eye_index]
        samples = region.downscale_by(*frame.pixel_format.get_subsampling(plane))
        return samples.crop_array(frame.planes[plane])

    def crop_eye(self, eye: Array, region: Region) -> Array:
        """Copy `region` from `eye`, padding it outside the edges."""
        return crop_padded(eye, region, self.edges)

    def crop_face(self, eye: Array, face_index: int, region: Region) -> Array:
        """Copy `region`, relative to a face, padding it from the adjacent faces."""
        return self.crop_eye(eye, region)

    @abstractmethod
    def compute_area_weights(self, size: Size) -> NDArray:
        """Return the relative solid angle of each pixel of an eye, broadcastable to its shape."""


@dataclass(frozen=True)
class Flat(Projection):
    @property
    def stored_form(self) -> dict[str, object]:
        return {"Flat": {"eyes": self.eyes}}

    def compute_area_weights(self, size: Size) -> NDArray:
        return np.ones((size.height, 1), np.float32)


@dataclass(frozen=True)
class Panorama(Projection):
    """A projection of the sphere. `size` is always that of one eye.

    Rays are [..., 3], with x right, y down and z forward. Pixel coordinates are [..., 2], as x
    and y, with the first pixel's centre at 0.
    """

    @property
    def is_full_sphere(self) -> bool:
        return True

    @abstractmethod
    def get_pixels_per_radian(self, size: Size) -> tuple[float, float]:
        """Return the mean resolution along the equator and along a meridian."""

    @abstractmethod
    def unproject_pixels(self, pixel_coordinates: NDArray, size: Size) -> NDArray:
        """Return the unit ray through each point."""

    @abstractmethod
    def project_rays(self, rays: NDArray, size: Size) -> NDArray:
        """Return the pixel coordinates of rays of any length, outside the eye if not covered."""


@dataclass(frozen=True)
class Equirect(Panorama):
    """Longitude in x and latitude in y. The fields are the fractions cropped from each side."""

    top: float = 0.0
    bottom: float = 0.0
    left: float = 0.0
    right: float = 0.0

    @property
    def stored_form(self) -> dict[str, object]:
        bounds = {"top": self.top, "bottom": self.bottom, "left": self.left, "right": self.right}
        return {"Equirect": {"eyes": self.eyes, **bounds}}

    @property
    def edges(self) -> EdgeWrapping:
        seam = not (self.left or self.right)
        return EdgeWrapping(seam, seam and not self.top, seam and not self.bottom)

    @property
    def is_full_sphere(self) -> bool:
        return all(self.edges)

    def get_centre(self, size: Size) -> tuple[float, float]:
        """Return the pixel coordinates of longitude 0 and latitude 0."""
        width, height = self._get_uncropped_size(size)
        return (0.5 - self.left) * width - 0.5, (0.5 - self.top) * height - 0.5

    def get_pixels_per_radian(self, size: Size) -> tuple[float, float]:
        width, height = self._get_uncropped_size(size)
        return width / (2 * np.pi), height / np.pi

    def compute_area_weights(self, size: Size) -> NDArray:
        rows = np.arange(size.height)[:, None] - self.get_centre(size)[1]
        return np.cos(rows / self.get_pixels_per_radian(size)[1]).astype(np.float32)

    def unproject_pixels(self, pixel_coordinates: NDArray, size: Size) -> NDArray:
        angles = (pixel_coordinates - self.get_centre(size)) / self.get_pixels_per_radian(size)
        longitude, latitude = np.moveaxis(angles, -1, 0)
        radius = np.cos(latitude)
        x, z = radius * np.sin(longitude), radius * np.cos(longitude)
        return np.stack([x, np.sin(latitude), z], -1)

    def project_rays(self, rays: NDArray, size: Size) -> NDArray:
        x, y, z = np.moveaxis(rays, -1, 0)
        angles = np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], -1)
        return np.asarray(angles * self.get_pixels_per_radian(size) + self.get_centre(size))

    def _get_uncropped_size(self, size: Size) -> tuple[float, float]:
        return size.width / (1 - self.left - self.right), size.height / (1 - self.top - self.bottom)


class ProjectionFace(NamedTuple):
    """A continuous part of an eye, which is upscaled separately: a cube's face, or all of it."""

    projection: Projection
    face_index: int = 0

    def get_region(self, height: int, width: int) -> Region:
        """Return the face's region in an eye of this size."""
        return split_into_grid(height, width, *self.projection.face_grid)[self.face_index]

    def get_view(self, eye: Array) -> Array:
        """Return the face's pixels, without copying them."""
        return self.get_region(*eye.shape[-2:]).crop_array(eye)

    def crop_padded(self, eye: Array, region: Region) -> Array:
        """Copy `region`, which is relative to the face and may extend outside it."""
        return self.projection.crop_face(eye, self.face_index, region)


FLAT = Flat()
