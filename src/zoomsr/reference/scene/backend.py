"""The backend that blends a registered scene's detail into the upstream backend's frames."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from zoomsr.cache import compute_cache_key
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.engine.windows import Window, get_target_frame
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.projection import Projection
from zoomsr.imaging.regions import Region, split_into_grid
from zoomsr.reference.alignment import OVERSAMPLING, AlignmentTarget, Reference
from zoomsr.reference.blending import BlendNetwork
from zoomsr.reference.eye_view import EyeView, Residual
from zoomsr.reference.maps import make_pixel_grid, resize_image, sample_image, scale_coordinates
from zoomsr.reference.scene.geometry import Camera, estimate_magnification
from zoomsr.reference.scene.registered_scene import RegisteredScene
from zoomsr.reference.scene.registration import (
    Registration,
    compute_marginal_coverage,
    get_map_projection,
    load_registrations,
)
from zoomsr.threads import get_cpu_count

VERSION = 3  # of the algorithm, for the backend's identity
MAX_TILE_CELLS, MAX_TILE_PIXELS = 192, 896
FEATHER_CELLS = 6  # on each side of the boundary between two tiles
MAX_IMAGES_PER_TILE = 4
MIN_NOVELTY, FULL_NOVELTY = 0.08, 0.2  # an image's marginal coverage, over which it fades in
MIN_COVERAGE = 0.02  # of a tile; an image that matches much less is not worth aligning
PARALLAX_DEAD_ZONE = 2  # cells that are left to flow, so that a static initial map stays static
MAX_THREADS = 6  # each uses about 100 MB
RELATIVE_COST = 4  # times the upstream backend's


class _Tile(NamedTuple):
    region: Region  # whole cells
    face_region: Region  # the projection face that it belongs to
    row_weights: NDArray
    column_weights: NDArray


class _TileResult(NamedTuple):
    region: Region
    residual: Residual
    detail_areas: list[tuple[int, float]]  # file indices, with the pixels that got their detail


class _Selection(NamedTuple):
    registration: Registration
    parallax: NDArray
    opacity: float
    coverage: float  # marginal, as a fraction of the tile


def get_statistic_name(file_index: int) -> str:
    """Return the key in `Frame.statistics` of the fraction of pixels that got a file's detail."""
    return f"scene.{file_index}"


class SceneBackend:
    def __init__(self, upstream: Backend, scene: RegisteredScene, strength: float) -> None:
        self._upstream, self._scene, self._strength = upstream, scene, strength
        self._network = BlendNetwork.load_shipped()
        self._load_registrations = lru_cache(maxsize=4)(load_registrations)
        self._get_reference = lru_cache(maxsize=8)(self._load_mipmap)
        self._pool = ThreadPoolExecutor(min(get_cpu_count(), MAX_THREADS))
        self.identity = compute_cache_key(
            "scene",
            VERSION,
            upstream=upstream.identity,
            scene=scene.identity,
            network=self._network.identity,
            strength=strength,
        )
        self.radius = upstream.radius
        self.max_concurrent_frames = upstream.max_concurrent_frames
        self.pixels_per_minute = upstream.pixels_per_minute / RELATIVE_COST

    def upscale_frame(self, window: Window, output_format: OutputFormat) -> Frame:
        upscaled = self._upstream.upscale_frame(window, output_format)
        projection = output_format.projection
        registrations = [
            registration
            for block in self._scene.blocks
            if upscaled.index in block.frame_range
            for registration in self._load_registrations(block.path)
            if registration.frame_index == upscaled.index
        ]
        # Only a directory of stills can change its projection midway.
        if not registrations or projection != self._scene.projection:
            return upscaled
        detail_areas, total_area = defaultdict[int, float](float), 0.0
        for eye_index in range(len(projection.get_eye_regions(upscaled.size))):
            eye = EyeView(get_target_frame(window), upscaled, output_format, eye_index)
            tiles = list(_generate_tiles(eye, projection))
            total_area += sum(tile.row_weights.sum() * tile.column_weights.sum() for tile in tiles)
            if not (in_eye := [item for item in registrations if item.eye_index == eye_index]):
                continue
            blend_tile = partial(self._blend_tile, eye, Camera(projection, eye.size), in_eye)
            # Tiles overlap, so all are read before any is written.
            for result in list(filter(None, self._pool.map(blend_tile, tiles))):
                eye.add_residual(result.region, result.residual)
                for file_index, area in result.detail_areas:
                    detail_areas[file_index] += area
        fractions = {
            get_statistic_name(file_index): float(area / total_area)
            for file_index, area in detail_areas.items()
        }
        return replace(upscaled, statistics=upscaled.statistics | fractions)

    def _blend_tile(
        self, eye: EyeView, camera: Camera, registrations: list[Registration], tile: _Tile
    ) -> _TileResult | None:
        cell_size, region, face = eye.cell_size, tile.region, tile.face_region
        shape = region.height // cell_size, region.width // cell_size
        coordinates = scale_coordinates(make_pixel_grid(shape), cell_size)
        coordinates = coordinates + np.array([region.left, region.top])
        if len(camera.projection.faces) > 1:
            coordinates = coordinates.clip((face.left, face.top), (face.right - 1, face.bottom - 1))
        rays = camera.unproject_pixels(coordinates)
        if not (selected := _select_for_tile(registrations, rays[::4, ::4], camera, cell_size)):
            return None
        target = AlignmentTarget(eye.read_patch(region), np.ones(shape), is_deformable=False)
        references = []
        for registration, parallax, opacity, _ in selected:
            image_camera = self._scene.images[registration.image_index].camera
            initial_map = image_camera.project_rays((rays + parallax) @ registration.matrix.T)
            level = _choose_mipmap_level(initial_map, image_camera, cell_size)
            reference = self._get_reference(registration.image_index, level)
            valid_mask = np.full(shape, opacity, np.float32)
            references.append(target.align_reference(reference, initial_map, valid_mask))
        weights = np.outer(tile.row_weights, tile.column_weights)
        residual = self._network.predict_residual(target, references, self._strength * weights)
        cell_areas = resize_image(weights, shape) * cell_size**2
        detail_area = cell_areas.sum(where=residual.compute_detail_mask(cell_size))
        area_per_coverage = detail_area / sum(item.coverage for item in selected)
        detail_areas = [
            (self._scene.images[registration.image_index].file_index, area_per_coverage * coverage)
            for registration, _, _, coverage in selected
        ]
        return _TileResult(region, residual, detail_areas)

    def _load_mipmap(self, image_index: int, level: int) -> Reference:
        reference = self._scene.images[image_index].load()
        if not level:
            return reference
        luma, chroma = (
            resize_image(plane, tuple(max(length >> level, 2) for length in plane.shape[:2]))
            for plane in (reference.luma, reference.chroma)
        )
        y_scale, x_scale = np.divide(luma.shape, reference.luma.shape)
        return Reference(luma, chroma, (x_scale, y_scale), reference.wraps)


def _select_for_tile(
    registrations: list[Registration], rays: NDArray, camera: Camera, cell_size: int
) -> list[_Selection]:
    """Return those worth aligning to the tile that `rays` sample, best first."""
    map_size = Size(*registrations[0].agreement.shape[::-1])
    coordinates = Camera(get_map_projection(camera.projection), map_size).project_rays(rays)
    dead_zone = PARALLAX_DEAD_ZONE * (cell_size * camera.radians_per_pixel)
    agreements = [sample_image(item.agreement, coordinates) for item in registrations]
    coverages = compute_marginal_coverage(registrations, agreements)
    selected = []
    for index in np.argsort([-coverage.mean() for coverage in coverages], kind="stable"):
        registration, coverage = registrations[index], coverages[index]
        novelty = coverage.mean() / (agreements[index].mean() + MIN_COVERAGE)
        if (weight := (novelty - MIN_NOVELTY) / (FULL_NOVELTY - MIN_NOVELTY)) > 0:
            parallax = np.average(
                sample_image(registration.parallax, coordinates), (0, 1), coverage
            )
            parallax *= max(1 - dead_zone / (np.linalg.norm(parallax) + 1e-12), 0)
            opacity = registration.opacity * min(weight, 1)
            selected.append(_Selection(registration, parallax, opacity, float(coverage.mean())))
    return selected[:MAX_IMAGES_PER_TILE]


def _choose_mipmap_level(initial_map: NDArray, camera: Camera, cell_size: int) -> int:
    """Return how many times to halve an image that would alias because the video zoomed out."""
    coordinates = initial_map[::2, ::2]
    if not (is_inside := camera.contains_points(coordinates)).any():
        return 0
    oversampling = estimate_magnification(coordinates, is_inside) / (2 * cell_size)
    return max(int(np.log2(oversampling / OVERSAMPLING + 1e-9) + 0.3), 0)


def _generate_tiles(eye: EyeView, projection: Projection) -> Iterator[_Tile]:
    """Yield overlapping tiles whose weights sum to 1 at every computed pixel of `eye`."""
    tile_size = min(MAX_TILE_CELLS * eye.cell_size, MAX_TILE_PIXELS)
    for projection_face in projection.faces:
        face = projection_face.get_region(eye.size.height, eye.size.width)
        column_count, row_count = -(-face.width // tile_size), -(-face.height // tile_size)
        if projection.wraps:
            column_count = max(column_count, 2)  # a tile must not overlap itself
        feather = min(FEATHER_CELLS * eye.cell_size, face.width // column_count // 8)
        for core in split_into_grid(face.height, face.width, column_count, row_count):
            columns = face.left + core.left, face.left + core.right
            rows = face.top + core.top, face.top + core.bottom
            top, bottom = (0 if row in (face.top, face.bottom) else feather for row in rows)
            left, right = (
                0 if column in (face.left, face.right) and not projection.wraps else feather
                for column in columns
            )
            region = eye.select_region(
                Region(rows[0] - top, rows[1] + bottom, columns[0] - left, columns[1] + right)
            )
            if region is None:
                continue
            yield _Tile(
                region,
                face,
                _make_trapezoid_window(range(region.top, region.bottom), rows, top, bottom),
                _make_trapezoid_window(range(region.left, region.right), columns, left, right),
            )


def _make_trapezoid_window(pixels: range, edges: tuple[int, int], rise: int, fall: int) -> NDArray:
    """Return 1 between `edges`, with ramps of `rise` and `fall` pixels on both sides of them."""
    centres = np.array(pixels, np.float32) + 0.5
    rising = (centres - edges[0]) / max(2 * rise, 1)
    falling = (edges[1] - centres) / max(2 * fall, 1)
    return np.asarray((np.minimum(rising, falling) + 0.5).clip(0, 1))
