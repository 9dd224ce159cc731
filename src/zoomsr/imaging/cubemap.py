"""Panoramas that are stored as the six faces of a cube."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Panorama, ProjectionFace
from zoomsr.imaging.regions import EdgeWrapping, Region, crop_padded

type Arrangement = Literal["spherical-v2", "ffmpeg", "youtube"]

DIRECTIONS = {
    "right": (1, 0, 0),
    "left": (-1, 0, 0),
    "down": (0, 1, 0),
    "up": (0, -1, 0),
    "front": (0, 0, 1),
    "back": (0, 0, -1),
}
# Row by row: the forward direction of each face, and the direction of its top edge.
ARRANGEMENTS: dict[Arrangement, tuple[tuple[str, ...], ...]] = {
    "spherical-v2": (("right up", "left up", "up front"), ("down back", "front up", "back up")),
    "ffmpeg": (("right up", "left up", "up back"), ("down front", "front up", "back up")),
    "youtube": (("left up", "front up", "right up"), ("down right", "back right", "up right")),
}
MAX_FACE_ANGLE = np.radians(85)  # from a face's centre; its plane ends at 90°
MIN_SEAM_SIMILARITY = 0.6
VARIANCE_FLOOR = 4  # on the 8-bit scale; keeps noise on a flat edge from counting as a mismatch


@dataclass(frozen=True)
class Cubemap(Panorama):
    """A 3x2 grid of cube faces.

    In YouTube's arrangement each row of three is continuous, and so is one `ProjectionFace`.
    """

    arrangement: Arrangement = "spherical-v2"
    equi_angular: bool = False  # pixels are evenly spaced in angle, not on the face's plane
    rotated: bool = False  # the whole arrangement, by 90° anticlockwise
    padding: tuple[float, float] = (0.0, 0.0)  # at each edge, as a fraction of a `ProjectionFace`

    @property
    def stored_form(self) -> dict[str, object]:
        return {
            "Cubemap": {
                "eyes": self.eyes,
                "arrangement": self.arrangement,
                "equi_angular": self.equi_angular,
                "turned": self.rotated,
                "padding": self.padding,
            }
        }

    @property
    def face_grid(self) -> tuple[int, int]:
        column_count, row_count = (1, 2) if self.arrangement == "youtube" else (3, 2)
        return (row_count, column_count) if self.rotated else (column_count, row_count)

    def crop_face(self, eye: Array, face_index: int, region: Region) -> Array:
        face = ProjectionFace(self, face_index)
        result = crop_padded(face.get_view(eye), region, EdgeWrapping())
        size = Size(eye.shape[-1], eye.shape[-2])
        target, source = _map_padding_pixels(self, size, face_index, region)
        result[..., *target] = eye[..., *source]
        return result

    def get_pixels_per_radian(self, size: Size) -> tuple[float, float]:
        x_resolution, y_resolution = size / self._cube_grid / (np.pi / 2)
        return float(x_resolution), float(y_resolution)

    def compute_area_weights(self, size: Size) -> NDArray:
        coordinates = np.dstack(np.meshgrid(np.arange(size.width), np.arange(size.height)))
        squares = np.square(self._locate_on_faces(coordinates, size)[1])
        weights = (1 + squares.sum(-1)) ** -1.5
        if self.equi_angular:
            weights *= (1 + squares).prod(-1)
        return np.asarray(weights, np.float32)

    def unproject_pixels(
        self, pixel_coordinates: NDArray, size: Size, face_index: int | None = None
    ) -> NDArray:
        """Return unit rays. With `face_index`, points outside that face extend its plane."""
        axes, points = self._locate_on_faces(pixel_coordinates, size, face_index)
        rays = axes[..., 2, :] + (points[..., None] * axes[..., :2, :]).sum(-2)
        return np.asarray(rays / np.linalg.norm(rays, axis=-1, keepdims=True))

    def project_rays(self, rays: NDArray, size: Size) -> NDArray:
        axes, grid = self._axes.reshape(6, 3, 3), self._cube_grid
        cube_face = (rays @ axes[:, 2].T).argmax(-1)
        local = (axes[cube_face] @ rays[..., None])[..., 0]
        points = local[..., :2] / local[..., 2:] * (1 - 1e-12)  # an edge belongs to its face
        if self.equi_angular:
            points = np.arctan(points) * (4 / np.pi)
        strip = grid // self.face_grid  # cube faces per `ProjectionFace`
        cell = np.stack([cube_face % grid[0], cube_face // grid[0]], -1)
        face, index_in_strip = np.divmod(cell, strip)
        padding = np.array(self.padding)
        fraction = padding + (1 - 2 * padding) * (index_in_strip + (points + 1) / 2) / strip
        return np.asarray((face + fraction) / self.face_grid * size - 0.5)

    @property
    def _axes(self) -> NDArray:
        """The right, down and forward vectors of each cube face, as [rows, columns, 3, 3]."""
        names = ARRANGEMENTS[self.arrangement]
        vectors = np.array([[[DIRECTIONS[n] for n in f.split()] for f in row] for row in names])
        forward, down = vectors[:, :, 0], -vectors[:, :, 1]
        right = np.cross(down, forward)
        if self.rotated:
            return np.rot90(np.stack([down, -right, forward], 2))
        return np.stack([right, down, forward], 2)

    @property
    def _cube_grid(self) -> NDArray:
        """The columns and rows of cube faces."""
        return np.array((2, 3) if self.rotated else (3, 2))

    def _locate_on_faces(
        self, pixel_coordinates: NDArray, size: Size, face_index: int | None = None
    ) -> tuple[NDArray, NDArray]:
        """Return the axes of each point's cube face, and its position (-1 to 1) on that plane."""
        grid, padding = np.array(self.face_grid), np.array(self.padding)
        position, strip = (pixel_coordinates + 0.5) / size * grid, self._cube_grid // grid
        if face_index is None:
            face = np.floor(position).clip(0, grid - 1).astype(int)
        else:
            face = np.array([face_index % grid[0], face_index // grid[0]])
        position_in_strip = (position - face - padding) / (1 - 2 * padding) * strip
        index_in_strip = np.floor(position_in_strip).clip(0, strip - 1).astype(int)
        points = 2 * (position_in_strip - index_in_strip) - 1
        if self.equi_angular:
            points = np.tan((points * (np.pi / 4)).clip(-MAX_FACE_ANGLE, MAX_FACE_ANGLE))
        column, row = np.moveaxis(face * strip + index_in_strip, -1, 0)
        return self._axes[row, column], points


@lru_cache(maxsize=64)
def _map_padding_pixels(
    cube: Cubemap, size: Size, face_index: int, region: Region
) -> tuple[tuple[NDArray, NDArray], tuple[NDArray, NDArray]]:
    """Return the rows and columns of `region` outside its face, and their source in the eye."""
    face = ProjectionFace(cube, face_index).get_region(size.height, size.width)
    y, x = np.arange(region.top, region.bottom), np.arange(region.left, region.right)
    rows, columns = np.nonzero(
        ((y < 0) | (y >= face.height))[:, None] | (x < 0) | (x >= face.width)
    )
    coordinates = np.stack([x[columns] + face.left, y[rows] + face.top], -1)
    source = cube.project_rays(cube.unproject_pixels(coordinates, size, face_index), size) + 0.5
    # If the grid does not divide the size, rounding alone could select the wrong face.
    source_face = (source / size * cube.face_grid).astype(np.int64)
    start, stop = ((source_face + step) * size // cube.face_grid for step in (0, 1))
    source_columns, source_rows = source.astype(np.int64).clip(start, stop - 1).T
    return (rows, columns), (source_rows, source_columns)


def detect_cubemap(candidates: Sequence[Cubemap], eyes: Iterable[NDArray]) -> Cubemap | None:
    """Return the candidate under which the faces of `eyes` (8-bit luma) join best.

    Returns None if they join under no candidate, and the first one if the images are flat.
    """
    errors, variances = np.zeros((2, len(candidates)))
    for eye in eyes:
        for index, cube in enumerate(candidates):
            for first, second in _extract_seams(cube, eye):
                errors[index] += np.square(first - second).sum()
                variances[index] += (first.var() + second.var() + VARIANCE_FLOOR) * first.size
    similarity = 1 - errors / np.maximum(variances, 1)
    return candidates[int(similarity.argmax())] if similarity.max() > MIN_SEAM_SIMILARITY else None


def _extract_seams(cube: Cubemap, eye: NDArray) -> Iterable[NDArray]:
    """Yield the pixels [2, length] on both sides of each edge of each face.

    Padded faces overlap, so there both are the same point. Adjacent points would match equally
    well under a padding of one pixel less.
    """
    half_pixel = np.divide(cube.face_grid, eye.shape[::-1]) / 2
    cube = replace(cube, padding=tuple(np.maximum(cube.padding - half_pixel, 0).tolist()))
    for face in cube.faces:
        _, height, _, width = Region.from_array(face.get_view(eye))
        for y in (0, height):
            yield face.crop_padded(eye, Region(y - 1, y + 1, 0, width)).astype(np.float32)
        for x in (0, width):
            yield face.crop_padded(eye, Region(0, height, x - 1, x + 1)).astype(np.float32).T
