"""A flat view of a panorama: upscaled in the source projection, and then reprojected once."""

import math
import threading
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from zoomsr.cache import compute_cache_key
from zoomsr.devices.ops import DeviceOps
from zoomsr.devices.protocols import Device
from zoomsr.engine.gamut import map_to_rgb_gamut
from zoomsr.engine.passes import CHROMA, PlaneGroup, normalize_planes, quantize_planes
from zoomsr.engine.protocols import Backend, FaceRegion, OutputFormat
from zoomsr.engine.reprojection import Atlas, evaluate_map, find_visible_regions
from zoomsr.engine.tiled import COMPILED_PASS_CACHE_SIZE, ORIGIN_MULTIPLE
from zoomsr.engine.windows import Window, get_target_frame
from zoomsr.errors import DeviceError
from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.imaging.camera import Camera, View
from zoomsr.imaging.frames import CB, CR, Frame, PixelFormat, Size
from zoomsr.imaging.projection import FLAT
from zoomsr.imaging.resample import LANCZOS_LOBES, SamplingAxis, resample_planes

VERSION = 1  # of the rendering
# Samples per output pixel at the view's centre. Above the first, the input itself is denser than
# the view, and is low-pass filtered towards the second. The view's edges are denser than its
# centre, so filtering down to 1 would blur them.
MAX_UNFILTERED_OVERSAMPLING, FILTERED_OVERSAMPLING = 2, 1.25
FILTER_STEPS_PER_OCTAVE = 8  # a zoom recompiles the pass at each
CUBIC_RADIUS = 2
MAX_SAMPLED_KEYFRAMES = 16
MAX_PIXEL_ANGLE = 1.3  # over the mean, at the centre of a cube's face
LARGE_EYE_WIDTH = 2048  # from which blocks are twice as large, so that fewer shapes are compiled


def get_panorama_format(view_format: OutputFormat) -> OutputFormat:
    """Return the format of the upscaled panorama from which `view_format` is rendered."""
    view = view_format.view
    assert view is not None
    return replace(view_format, size=view.panorama_size, projection=view.panorama, view=None)


def find_required_regions(view: View, camera: Camera) -> tuple[FaceRegion, ...]:
    """Return the regions of the upscaled panorama that the filters read for `camera`."""
    luma_padding = 2 * _get_padding(_get_filter_step(view, camera))  # as subsampled chroma needs
    density = min(view.panorama.get_pixels_per_radian(view.eye_size))
    is_large = view.eye_size.width >= LARGE_EYE_WIDTH * view.scale
    block_size = ORIGIN_MULTIPLE * view.scale * (2 if is_large else 1)
    margin_radians = MAX_PIXEL_ANGLE * luma_padding / density
    regions = find_visible_regions(view, camera, block_size, margin_radians)
    return tuple(FaceRegion(view.eye_index, *pair) for pair in regions)


def estimate_visible_fraction(view: View) -> float:
    """Return the work per frame, as a fraction of that of upscaling the whole panorama."""
    cameras = view.path.cameras[:: len(view.path.cameras) // MAX_SAMPLED_KEYFRAMES + 1]
    areas = (
        sum(region.width * region.height for *_, region in find_required_regions(view, camera))
        for camera in cameras
    )
    return max(*areas, math.prod(view.size)) / math.prod(view.panorama_size)


@dataclass(frozen=True)
class ReprojectPass:
    """Samples an atlas at the positions that a flow field gives, after low-pass filtering it."""

    group: PlaneGroup
    pixel_format: PixelFormat
    atlas_size: Size
    view_size: Size
    filter_step: float
    has_coverage: bool  # a third input fades out what a partial panorama lacks

    def __call__(self, ops: DeviceOps, atlas: Array, flow: Array, *coverage: Array) -> list[Array]:
        name = self.group[0]
        values = normalize_planes([atlas], name, self.pixel_format, ops)
        if self.filter_step > 1:
            columns, rows = (
                SamplingAxis(0, self.filter_step, math.ceil(length / self.filter_step))
                for length in self.atlas_size
            )
            values = resample_planes(values, rows, columns, ops)
        values = ops.warp(values, flow, 0, 0, cubic=True)
        if self.has_coverage:
            black = self.pixel_format.get_black_value(name)
            values = (values - black) * coverage[0] + black
        return [ops.concatenate_tiles([[quantize_planes(values, name, self.pixel_format, ops)]])]


class ReframeBackend:
    """Renders `OutputFormat.view` from `upstream`, which upscales only what the camera sees."""

    def __init__(self, upstream: Backend, device: Device, visible_fraction: float) -> None:
        self._upstream, self._device = upstream, device
        self.identity = compute_cache_key("reframe", VERSION, upstream=upstream.identity)
        self.radius = upstream.radius
        self.max_concurrent_frames = upstream.max_concurrent_frames
        self.pixels_per_minute = upstream.pixels_per_minute / min(visible_fraction, 1)
        self._compile_cached = lru_cache(COMPILED_PASS_CACHE_SIZE)(device.compile)
        self._upload_maps_cached = lru_cache(maxsize=3)(self._upload_maps)  # for a fixed camera
        self._lock = threading.Lock()

    def upscale_frame(self, window: Window, output_format: OutputFormat) -> Frame:
        frame, view = get_target_frame(window), output_format.view
        assert view is not None
        camera = view.path.get_camera(frame.seconds)
        if not (regions := find_required_regions(view, camera)):
            return _make_black_frame(frame, output_format)  # it faces away from a partial panorama
        panorama_format = replace(get_panorama_format(output_format), regions=regions)
        upscaled = self._upstream.upscale_frame(window, panorama_format)
        names, planes = output_format.pixel_format.planes, dict[str, NDArray]()
        try:
            with self._device.inference_context():
                for group in (CHROMA if name == CB else (name,) for name in names if name != CR):
                    samples = self._reproject_planes(upscaled, group, regions, view, camera)
                    planes.update(zip(group, samples, strict=True))
        except MemoryError:
            message = f"{self._device.name} has too little memory for a {view.size} view"
            raise DeviceError(message) from None
        result = replace(upscaled, planes=planes)
        if output_format.from_rgb:
            map_to_rgb_gamut(result, FLAT)
        return result

    def _reproject_planes(
        self,
        frame: Frame,
        group: PlaneGroup,
        regions: tuple[FaceRegion, ...],
        view: View,
        camera: Camera,
    ) -> NDArray:
        """Return the planes [count, height, width] of `group` as `camera` sees them."""
        pixel_format, filter_step = frame.pixel_format, _get_filter_step(view, camera)
        eyes = [view.panorama.get_eye_plane(frame, view.eye_index, name) for name in group]
        subsampling = pixel_format.get_subsampling(group[0])
        atlas = Atlas(
            view.panorama,
            Size(*eyes[0].shape[::-1]),
            tuple(item._replace(region=item.region.downscale_by(*subsampling)) for item in regions),
            _get_padding(filter_step),
            subsampling,
        )
        samples = self._device.upload(np.array([[atlas.copy_samples(eye) for eye in eyes]]))
        offset = pixel_format.get_chroma_offset(group[0])
        maps = self._upload_maps_cached(camera, view.size, atlas, offset, filter_step)
        work = ReprojectPass(group, pixel_format, atlas.size, view.size, filter_step, len(maps) > 1)
        with self._lock:
            function = self._compile_cached(work, eager=False)
        planes: NDArray = self._device.download(function(samples, *maps))[0][0]
        return planes

    def _upload_maps(
        self,
        camera: Camera,
        view_size: Size,
        atlas: Atlas,
        chroma_offset: tuple[float, ...],
        filter_step: float,
    ) -> list[Array]:
        """Return the flow from each sample of a plane into `atlas`, and any coverage mask."""
        plane_size = Size(*np.ceil(np.divide(view_size, atlas.subsampling)).astype(int).tolist())

        def compute_flow(points: NDArray) -> NDArray:
            luma_points = (points + chroma_offset + 0.5) * view_size / plane_size - 0.5
            values = atlas.project_rays(camera.unproject_pixels(luma_points, view_size))
            values[..., :2] = (values[..., :2] - chroma_offset) / filter_step - points
            return values

        values = np.moveaxis(evaluate_map(compute_flow, plane_size), -1, 0)[None]
        maps = [values[:, :2]]
        if not atlas.panorama.is_full_sphere:
            maps.append((values[:, 2:] / filter_step + 0.5).clip(0, 1))
        return [self._device.upload(np.ascontiguousarray(planes)) for planes in maps]


def _get_filter_step(view: View, camera: Camera) -> float:
    """Return the factor by which the panorama is reduced, to prevent aliasing in the view."""
    density = math.sqrt(math.prod(view.panorama.get_pixels_per_radian(view.eye_size)))
    ratio = density / camera.get_focal_length(view.size)
    step = min((ratio / MAX_UNFILTERED_OVERSAMPLING) ** 3, ratio / FILTERED_OVERSAMPLING)
    step_count = max(round(math.log2(step) * FILTER_STEPS_PER_OCTAVE), 0)
    return float(2 ** (step_count / FILTER_STEPS_PER_OCTAVE))


def _get_padding(filter_step: float) -> int:
    """Return the radius in samples of the low-pass filter and the cubic kernel together."""
    return math.ceil((CUBIC_RADIUS + LANCZOS_LOBES * (filter_step > 1)) * filter_step) + 1


def _make_black_frame(source: Frame, output_format: OutputFormat) -> Frame:
    pixel_format = output_format.pixel_format
    planes = {
        name: np.full(
            pixel_format.get_plane_shape(name, output_format.size),
            round(pixel_format.get_black_value(name) * pixel_format.get_code_scale(name)),
            pixel_format.dtype,
        )
        for name in pixel_format.planes
    }
    return Frame(source.index, planes, pixel_format, seconds=source.seconds)
