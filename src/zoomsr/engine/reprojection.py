"""Which part of a panorama a camera sees, and where each of its pixels samples that part."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from zoomsr.engine.protocols import FaceRegion
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.camera import Camera, View
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect, Panorama
from zoomsr.imaging.regions import Region

GRID_SPACING = 8  # output pixels between the points at which a map is evaluated exactly
MAX_INTERPOLATION_ERROR = 0.03  # of a map, in pixels
V360_FADE_SAMPLES = 4


def find_visible_regions(
    view: View, camera: Camera, block_size: int, margin_radians: float
) -> list[tuple[int, Region]]:
    """Return the index of each face within `margin_radians` of the view, and the part in range.

    A region is relative to its face, starts on a multiple of `block_size`, and may cross the seam.
    """
    panorama, eye_size, visible_regions = view.panorama, view.eye_size, []
    for face in panorama.faces:
        rays, radii = _compute_block_rays(panorama, eye_size, face.face_index, block_size)
        is_visible = camera.compute_frustum_distance(rays, view.size) <= radii + margin_radians
        rows, columns = (np.flatnonzero(is_visible.any(axis)) for axis in (1, 0))
        if not rows.size:
            continue
        face_region = face.get_region(eye_size.height, eye_size.width)
        height, width = face_region.height, face_region.width
        top, bottom = int(rows[0]) * block_size, min(int(rows[-1] + 1) * block_size, height)
        left, right = int(columns[0]) * block_size, min(int(columns[-1] + 1) * block_size, width)
        gaps = np.diff(columns)
        if panorama.wraps and gaps.size and gaps.max() > 1:
            end, start = columns[gaps.argmax() :][:2].tolist()
            left, right = start * block_size, width + (end + 1) * block_size
        visible_regions.append((face.face_index, Region(top, bottom, left, right)))
    return visible_regions


@lru_cache(maxsize=12)
def _compute_block_rays(
    panorama: Panorama, eye_size: Size, face_index: int, block_size: int
) -> tuple[NDArray, NDArray]:
    """Return the ray through the centre of each block of a face, and the block's angular radius."""
    face = panorama.faces[face_index].get_region(eye_size.height, eye_size.width)
    x = np.append(np.arange(face.left, face.right, block_size), face.right)
    y = np.append(np.arange(face.top, face.bottom, block_size), face.bottom)
    # Points on a face's edge could be attributed to the adjacent face, so they move inward.
    x, y = x.clip(face.left + 1, face.right - 1), y.clip(face.top + 1, face.bottom - 1)
    corners = np.dstack(np.meshgrid(x, y)) - 0.5
    rays = panorama.unproject_pixels(corners, eye_size)
    quads = np.array([rays[:-1, :-1], rays[:-1, 1:], rays[1:, :-1], rays[1:, 1:]])
    centres = panorama.unproject_pixels((corners[:-1, :-1] + corners[1:, 1:]) / 2, eye_size)
    return centres, np.arccos((quads * centres).sum(-1).min(0).clip(-1, 1))


@dataclass(frozen=True)
class Atlas:
    """Regions of one plane of an eye, each padded, and stacked vertically in one array."""

    panorama: Panorama
    eye_size: Size  # of the plane
    regions: tuple[FaceRegion, ...]  # in samples of the plane
    padding: int
    subsampling: tuple[int, int]  # of the plane

    @cached_property
    def size(self) -> Size:
        padded = [region.expand_by(self.padding) for _, _, region in self.regions]
        return Size(max(r.width for r in padded), sum(r.height for r in padded))

    def copy_samples(self, eye: NDArray) -> NDArray:
        """Return the atlas of `eye`, which is one plane."""
        atlas, top = np.zeros(self.size[::-1], eye.dtype), 0
        for _, face_index, region in self.regions:
            padded = region.expand_by(self.padding)
            samples = self.panorama.crop_face(eye, face_index, padded)
            atlas[top : top + padded.height, : padded.width] = samples
            top += padded.height
        return atlas

    def project_rays(self, rays: NDArray) -> NDArray:
        """Return the atlas coordinates of `rays`, and their distance inside the panorama's edge.

        The result is [..., 3]. The distance is in samples, and negative where nothing is covered.
        """
        panorama, size = self.panorama, self.eye_size
        position = panorama.project_rays(rays, size) + 0.5  # from the eye's corner
        distance = np.full(position.shape[:-1], float(max(size)))
        if not panorama.is_full_sphere:
            (x, y), edges = np.moveaxis(position, -1, 0), panorama.edges
            sides = x, size.width - x, y, size.height - y
            for side, is_open in zip(sides, (edges.seam, *edges), strict=True):
                distance = distance if is_open else np.minimum(distance, side)
        if isinstance(panorama, Equirect):
            position += _compute_v360_offset(position, size) / self.subsampling
        grid = np.array(panorama.face_grid)
        face_indices = (position / size * grid).astype(int).clip(0, grid - 1) @ (1, grid[0])
        origins, tops, top = np.zeros((grid.prod(), 2)), np.zeros(grid.prod()), 0
        for _, face_index, region in self.regions:
            face = panorama.faces[face_index].get_region(size.height, size.width)
            origins[face_index] = face.left + region.left, face.top + region.top
            tops[face_index], top = top, top + region.expand_by(self.padding).height
        x, y = np.moveaxis(position - origins[face_indices], -1, 0)
        if panorama.wraps:
            x %= size.width
        offset = self.padding - 0.5
        return np.stack([x + offset, y + tops[face_indices] + offset, distance], -1)


def _compute_v360_offset(position: NDArray, size: Size) -> NDArray:
    """Return the shift, of at most half a pixel, with which FFmpeg's v360 reads an equirect image.

    v360 puts the centres of the outermost pixels on the image's edges. That skips a pixel at the
    seam and at the poles, so here the shift fades out towards them.
    """
    fade = (np.minimum(position, size - position) / V360_FADE_SAMPLES).clip(0, 1)
    return np.asarray((0.5 - position / size) * fade)


def evaluate_map(function: Callable[[NDArray], NDArray], size: Size) -> NDArray:
    """Return `function` of the coordinates [..., 2] of every pixel, as [height, width, channels].

    It is interpolated from a coarse grid, except where its curvature would make the error exceed
    `MAX_INTERPOLATION_ERROR`, as at a pole or at the edge of a cube's face.
    """
    x, y = (
        (np.arange(-2, length // GRID_SPACING + 3) + 0.5) * GRID_SPACING - 0.5 for length in size
    )
    grid = function(np.dstack(np.meshgrid(x, y)))
    curvature = abs(np.diff(grid[1:-1], 2, axis=1)) + abs(np.diff(grid[:, 1:-1], 2, axis=0))
    is_curved = curvature.max(-1) / 8 > MAX_INTERPOLATION_ERROR
    values = _upsample_grid(grid[1:-1, 1:-1].astype(np.float32), size, cv2.INTER_LINEAR)
    if is_curved.any():
        mask = cv2.dilate(is_curved.astype(np.uint8), np.ones((3, 3), np.uint8))
        rows, columns = np.nonzero(_upsample_grid(mask, size, cv2.INTER_NEAREST))
        values[rows, columns] = function(np.stack([columns, rows], -1))
    return values


def _upsample_grid(grid: NDArray, size: Size, interpolation: int) -> NDArray:
    """Return a value for each pixel from `grid`, which starts one point outside the frame."""
    values = cv2.resize(grid, None, fx=GRID_SPACING, fy=GRID_SPACING, interpolation=interpolation)
    return values[GRID_SPACING:, GRID_SPACING:][: size.height, : size.width]
