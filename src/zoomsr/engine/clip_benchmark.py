"""A synthetic clip that measures a device's accuracy and speed."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from zoomsr.device_spec import CPU, DeviceSpec
from zoomsr.devices.checks.validation import BenchmarkResult, Timing
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.engine.streaming import upscale_stream
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, PixelFormat, Size
from zoomsr.imaging.projection import Equirect

# Overhead dominates a GPU's time on small frames, so one size does not predict another.
SIZES = Size(96, 48), Size(512, 256), Size(1920, 960)
SLOW_FRAME_SECONDS = 0.25  # after so slow a frame, larger sizes are not timed
TIMED_FRAME_COUNT = 12
PAN_PIXELS_PER_FRAME = 0.3


@dataclass(frozen=True)
class SyntheticClipBenchmark:
    load_backend: Callable[[DeviceSpec], Backend]  # must be picklable
    factor: float

    @property
    def identity(self) -> str:
        return f"{self.load_backend(CPU).identity} x{math.ceil(self.factor)}"

    def estimate_cpu_seconds(self, pixels: int) -> float:
        return 60 * pixels / self.load_backend(CPU).pixels_per_minute

    def run(self, device: DeviceSpec, timed: bool) -> BenchmarkResult:
        start = time.perf_counter()
        backend = self.load_backend(device)
        result = self._upscale_one(backend, make_panning_frames(SIZES[0], 2 * backend.radius + 1))
        samples = np.concatenate([plane.ravel() for plane in result.planes.values()])
        timing = self._time_sizes(backend, time.perf_counter() - start) if timed else None
        return BenchmarkResult(samples, timing)

    def _time_sizes(self, backend: Backend, start_seconds: float) -> Timing:
        frame_pixels, frame_seconds = [], []
        for size in SIZES:
            cold_seconds, warm_seconds = self._time_size(backend, size)
            frame_pixels.append(math.prod(size))
            frame_seconds.append(warm_seconds)
            if warm_seconds > SLOW_FRAME_SECONDS:
                break
        compile_seconds = max(cold_seconds - warm_seconds, 0)
        return Timing(start_seconds + compile_seconds, frame_pixels, frame_seconds)

    def _time_size(self, backend: Backend, size: Size) -> tuple[float, float]:
        """Return the seconds for the first frame, which includes compilation, and a later one."""
        frames = make_panning_frames(size, TIMED_FRAME_COUNT + 2 * backend.radius)
        first, second = (
            measure_seconds(lambda: self._upscale_one(backend, frames)) for _ in range(2)
        )
        if second > SLOW_FRAME_SECONDS:
            return first, second
        frame_range = range(backend.radius, backend.radius + TIMED_FRAME_COUNT)
        stream = upscale_stream(frames, frame_range, backend, self._get_output_format)
        return first, measure_seconds(lambda: deque(stream, maxlen=0)) / TIMED_FRAME_COUNT

    def _upscale_one(self, backend: Backend, frames: list[Frame]) -> Frame:
        frame_range = range(backend.radius, backend.radius + 1)
        window = frames[: 2 * backend.radius + 1]
        ((_, result),) = upscale_stream(window, frame_range, backend, self._get_output_format)
        return result

    def _get_output_format(self, frame: Frame) -> OutputFormat:
        size = Size(*(length * math.ceil(self.factor) for length in frame.size))
        return OutputFormat(size, frame.pixel_format, Equirect())


def make_panning_frames(size: Size, frame_count: int) -> list[Frame]:
    """Return a horizontal pan over colour noise with the spectrum of a natural image."""
    generator, pixel_format = np.random.default_rng(0), PixelFormat()
    scene = {
        name: _make_noise(pixel_format.get_plane_shape(name, size), contrast, generator)
        for name, contrast in {LUMA: 3.0, CB: 1.0, CR: 1.0}.items()
    }

    def shift_plane(name: str, index: int) -> NDArray:
        x_offset = PAN_PIXELS_PER_FRAME * index / pixel_format.get_subsampling(name)[0]
        matrix, plane = np.array([[1, 0, x_offset], [0, 1, 0]]), scene[name]
        return cv2.warpAffine(plane, matrix, plane.shape[::-1], borderMode=cv2.BORDER_WRAP)

    return [
        Frame(index, {name: shift_plane(name, index) for name in scene}, pixel_format)
        for index in range(frame_count)
    ]


def _make_noise(shape: tuple[int, int], contrast: float, generator: np.random.Generator) -> NDArray:
    height, width = shape
    values = np.full(shape, 128.0)
    for period in (2, 4, 8, 16, 32, 64):
        octave_shape = height // period + 2, width // period + 2
        octave = generator.normal(0, contrast * period**0.5, octave_shape)
        values += cv2.resize(octave, (width, height), interpolation=cv2.INTER_CUBIC)
    return values.clip(16, 235).astype(np.uint8)


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
