"""Runs a model on a device, on each face of each eye, padded as the projection requires."""

import gc
import math
import threading
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from zoomsr.devices.protocols import CompiledFunction, Device
from zoomsr.engine.gamut import map_to_rgb_gamut
from zoomsr.engine.passes import FrameFormat, Pass, PassInput, UpscalePass, plan_passes
from zoomsr.engine.protocols import FaceRegion, Model, OutputFormat
from zoomsr.engine.windows import Window, get_target_frame
from zoomsr.errors import DeviceError
from zoomsr.imaging.alpha import AlphaPremultiplier
from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.imaging.frames import LUMA, Frame, Size
from zoomsr.imaging.projection import ProjectionFace
from zoomsr.imaging.regions import Region
from zoomsr.settings import MIN_TILE_SIZE

MIN_MACS_PER_PIXEL = 50_000  # below this, optical flow and the codec dominate the time
COMPILED_PASS_CACHE_SIZE = 16
# A larger frame has enough tiles to occupy a device, and its window takes about 100 bytes a pixel.
LARGE_INPUT_PIXELS = 2560 * 1440
ORIGIN_MULTIPLE = 16  # in input pixels; such a shift keeps the phase of a model's pyramids


class _EyeFace(NamedTuple):
    """One face of one eye."""

    face: ProjectionFace
    eye_index: int

    def get_format(self, frame: Frame) -> FrameFormat:
        height, width = self.face.get_view(self._get_eye(frame, LUMA)).shape
        return FrameFormat(Size(width, height), frame.pixel_format)

    def read_samples(self, frame: Frame, plane: str, region: Region) -> Array:
        return self.face.crop_padded(self._get_eye(frame, plane), region)

    def write_samples(self, frame: Frame, plane: str, region: Region, samples: NDArray) -> None:
        """Store the `samples` of `region`, which is in luma pixels and may cross the seam."""
        if samples.shape == frame.planes[plane].shape and not region.left:
            frame.planes[plane] = samples  # a copy would take longer than a GPU's upscaling
            return
        top, bottom, left, _ = region.downscale_by(*frame.pixel_format.get_subsampling(plane))
        rows = self.face.get_view(self._get_eye(frame, plane))[top:bottom]
        # A cube face of an odd size has one chroma sample more than its share of the plane.
        inside, outside = np.hsplit(samples[: len(rows)], [rows.shape[1] - left])
        rows[:, left : left + inside.shape[1]] = inside
        if self.face.projection.wraps:
            rows[:, : outside.shape[1]] = outside

    def _get_eye(self, frame: Frame, plane: str) -> Array:
        return self.face.projection.get_eye_plane(frame, self.eye_index, plane)


class TiledBackend:
    def __init__(self, model: Model, device: Device, tile_size: int | None = None) -> None:
        self._model, self._device = model, device
        self._tile_size = tile_size or device.tile_size
        self.identity, self.radius = model.identity, model.radius
        self.max_concurrent_frames = device.max_concurrent_frames
        macs_per_pixel = max(model.macs_per_pixel, MIN_MACS_PER_PIXEL)
        self.pixels_per_minute = 60 * device.macs_per_second / macs_per_pixel
        self._compile_cached = lru_cache(COMPILED_PASS_CACHE_SIZE)(self._compile_pass)
        # A frame is uploaded once, for all the windows that contain it.
        self._uploads = WeakKeyDictionary[Frame, dict[object, Array]]()
        self._premultiplier = AlphaPremultiplier()
        self._lock = threading.Lock()
        self._large_frame_slots = threading.Semaphore(math.ceil(self.max_concurrent_frames / 2))

    def upscale_frame(self, window: Window, output_format: OutputFormat) -> Frame:
        upscale = partial(self._upscale_within_memory, output_format=output_format)
        is_large = math.prod(get_target_frame(window).size) > LARGE_INPUT_PIXELS
        with self._large_frame_slots if is_large else nullcontext():
            if output_format.pixel_format.alpha:
                result = self._premultiplier.apply_upscaler(upscale, window)
            else:
                result = upscale(window)
        if output_format.from_rgb and not output_format.regions:  # else the caller maps it
            map_to_rgb_gamut(result, output_format.projection)
        return result

    def _upscale_within_memory(self, window: Window, output_format: OutputFormat) -> Frame:
        """Upscale `window`, halving the tile size each time the device runs out of memory."""
        tile_size = self._tile_size
        try:
            with self._device.inference_context():
                return self._upscale_faces(window, output_format, tile_size)
        except MemoryError:
            pass
        gc.collect()  # the traceback and the tiles' futures reference the failed attempt's arrays
        size = get_target_frame(window).size
        if tile_size <= MIN_TILE_SIZE:
            raise DeviceError(f"{self._device.name} has too little memory for a {size} frame")
        self._tile_size = min(self._tile_size, max(min(tile_size, max(size)) // 2, MIN_TILE_SIZE))
        self._compile_cached.cache_clear()
        return self._upscale_within_memory(window, output_format)

    def _upscale_faces(self, window: Window, output_format: OutputFormat, tile_size: int) -> Frame:
        frame, projection = get_target_frame(window), output_format.projection
        result = _allocate_frame(frame, output_format)
        offsets = [offset for offset in range(-self.radius, self.radius + 1) if offset]
        has_neighbours = any(neighbour is not frame for neighbour in window)
        for eye_index, face_index, region in output_format.regions or _list_faces(output_format):
            face = _EyeFace(projection.faces[face_index], eye_index)
            source_format, result_format = face.get_format(frame), face.get_format(result)
            input_origin, relative_region = _move_to_origin(region, source_format, result_format)
            for work in plan_passes(
                self._model,
                source_format,
                result_format,
                relative_region,
                frame_offsets=(0, *offsets) if has_neighbours else (0,),
                wraps=projection.wraps and region.width == result_format.size.width,
                from_rgb=output_format.from_rgb,
                tile_size=tile_size,
            ):
                for name, samples in self._run_pass(work, window, face, input_origin).items():
                    face.write_samples(result, name, region, samples)
        return result

    def _run_pass(
        self, work: Pass, window: Window, face: _EyeFace, origin: tuple[int, int]
    ) -> dict[str, NDArray]:
        """Return the planes that `work` produces, by name."""
        with self._lock:
            function = self._compile_cached(work)
            inputs = [self._upload_input(window, face, origin, item) for item in work.inputs]
        results = self._device.download(function(*inputs))
        return {
            name: samples
            for group, planes in zip(work.outputs, results, strict=True)
            for name, samples in zip(group, planes[0], strict=True)
        }

    def _compile_pass(self, work: Pass) -> CompiledFunction:
        eager = isinstance(work, UpscalePass) and not work.model.is_traceable
        return self._device.compile(work, eager=eager)

    def _upload_input(
        self, window: Window, face: _EyeFace, origin: tuple[int, int], pass_input: PassInput
    ) -> Array:
        frame, group = window[len(window) // 2 + pass_input.frame_offset], pass_input.group
        x_factor, y_factor = frame.pixel_format.get_subsampling(group[0])
        region = pass_input.region.shift_by(origin[0] // y_factor, origin[1] // x_factor)
        uploads, key = self._uploads.setdefault(frame, {}), (face, group, region)
        if key not in uploads:
            planes = [face.read_samples(frame, name, region) for name in group]
            uploads[key] = self._device.upload(np.array([planes]))
        return uploads[key]


def _list_faces(output_format: OutputFormat) -> list[FaceRegion]:
    """Return the full region of every face of every eye."""
    projection = output_format.projection
    return [
        FaceRegion(eye_index, face.face_index, region.make_relative_to(region))
        for eye_index, eye in enumerate(projection.get_eye_regions(output_format.size))
        for face in projection.faces
        for region in [face.get_region(eye.height, eye.width)]
    ]


def _move_to_origin(
    region: Region, source: FrameFormat, result: FrameFormat
) -> tuple[tuple[int, int], Region]:
    """Return an origin in the source (row, column), and `region` relative to that origin.

    A region that moves from frame to frame then reuses one compiled pass. The origin is (0, 0)
    if moving it would change the phase of the samples.
    """
    factor = result.size.width // source.size.width
    is_even = source.region == source.region.align_to(2)
    is_exact = is_even and result.region == source.region.scale_by(factor)
    if not is_exact or any(edge % (factor * ORIGIN_MULTIPLE) for edge in (region.top, region.left)):
        return (0, 0), region
    return (region.top // factor, region.left // factor), region.make_relative_to(region)


def _allocate_frame(source: Frame, output_format: OutputFormat) -> Frame:
    """Return an output frame to fill. Planes that `source` lacks are neutral or opaque."""
    pixel_format, planes = output_format.pixel_format, {}
    allocate = np.zeros if output_format.regions else np.empty
    for name in pixel_format.planes:
        shape = pixel_format.get_plane_shape(name, output_format.size)
        planes[name] = allocate(shape, pixel_format.dtype)
        if name not in source.planes:
            code_scale = pixel_format.get_code_scale(name)
            planes[name][:] = round(pixel_format.get_black_value(name) * code_scale)
    return Frame(source.index, planes, pixel_format, seconds=source.seconds)
