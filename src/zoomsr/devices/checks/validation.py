"""Compares a device's output and speed with the CPU's, and caches the result."""

import json
import platform
import time
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from zoomsr.cache import compute_cache_key, get_cache_directory
from zoomsr.device_spec import CPU, DeviceSpec
from zoomsr.devices.checks.hardware import DeviceInfo, get_default_index
from zoomsr.devices.checks.isolation import run_in_subprocess
from zoomsr.errors import DeviceError
from zoomsr.files import write_bytes_atomically
from zoomsr.imaging.arrays import NDArray
from zoomsr.threads import get_cpu_count

CACHE_FORMAT_VERSION = 1
BENCHMARK_TIMEOUT_SECONDS = 180
RETRY_SECONDS = 24 * 3600  # a device that failed may only have been busy
# On the 8-bit scale. The CPU runs the network in int8, so the two never agree exactly.
MAX_RMS_ERROR, MAX_WORST_ERROR = 1.0, 12
PACKAGES = "zoomsr", "onnxruntime", "onnxruntime-ep-webgpu", "openvino", "torch"


class Timing(NamedTuple):
    start_seconds: float  # to import, load and compile
    frame_pixels: list[int]  # of each input size that was timed, ascending
    frame_seconds: list[float]

    def estimate_seconds(self, frame_pixels: int, frame_count: int) -> float:
        """Return a job's duration. Above the largest size timed, it is linear in the pixels."""
        seconds_per_frame = np.interp(frame_pixels, self.frame_pixels, self.frame_seconds)
        extrapolation = max(frame_pixels / self.frame_pixels[-1], 1)
        return float(self.start_seconds + frame_count * seconds_per_frame * extrapolation)


class BenchmarkResult(NamedTuple):
    samples: NDArray  # all those of one upscaled 8-bit frame
    timing: Timing | None


class DeviceBenchmark(Protocol):
    """One model and a short clip. It must be picklable."""

    @property
    def identity(self) -> str: ...

    def estimate_cpu_seconds(self, pixels: int) -> float:
        """Return the CPU's approximate time for this many input pixels, without running it."""

    def run(self, device: DeviceSpec, timed: bool) -> BenchmarkResult: ...


class DeviceValidationResult(NamedTuple):
    problem: str | None  # why the device must not be used, and the remedy
    rms_error: float | None = None
    worst_error: float | None = None
    timing: Timing | None = None
    cpu_timing: Timing | None = None


def validate_device(
    device_info: DeviceInfo, benchmark: DeviceBenchmark, *, timed: bool
) -> DeviceValidationResult:
    """Run `benchmark` on the device and on the CPU, and cache and return the comparison."""
    run_benchmark = partial(benchmark.run, device_info.device, timed)
    try:
        device_result = run_in_subprocess(run_benchmark, BENCHMARK_TIMEOUT_SECONDS)
    except DeviceError as error:
        result = DeviceValidationResult(str(error))
    else:
        result = _compare_results(device_result, benchmark.run(CPU, timed))
    with suppress(OSError):  # a read-only cache only means another validation next time
        write_bytes_atomically(_get_cache_path(device_info, benchmark), json.dumps(result).encode())
    return result


def load_cached_validation(
    device_info: DeviceInfo, benchmark: DeviceBenchmark
) -> DeviceValidationResult | None:
    """Return None if there is no valid entry, or if it is a failure that is due for a retry."""
    try:
        path = _get_cache_path(device_info, benchmark)
        problem, rms_error, worst_error, *timings = json.loads(path.read_bytes())
        timing, cpu_timing = (fields and Timing(*fields) for fields in timings)
        age_seconds = time.time() - path.stat().st_mtime
    except OSError, ValueError, TypeError:
        return None
    if rms_error is None and age_seconds > RETRY_SECONDS:
        return None
    return DeviceValidationResult(problem, rms_error, worst_error, timing, cpu_timing)


@cache
def get_package_versions() -> dict[str, str]:
    """Return the version of each of `PACKAGES` that is installed."""
    versions = {}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def compute_errors(samples: NDArray, expected: NDArray) -> tuple[float, float]:
    """Return the RMS and the maximum of the absolute differences."""
    differences = np.abs(samples.astype(np.float32) - expected)
    return float(np.sqrt(np.mean(differences**2))), float(differences.max())


def is_within_tolerance(rms_error: float, worst_error: float) -> bool:
    return rms_error <= MAX_RMS_ERROR and worst_error <= MAX_WORST_ERROR


def _compare_results(result: BenchmarkResult, cpu: BenchmarkResult) -> DeviceValidationResult:
    rms_error, worst_error = compute_errors(result.samples, cpu.samples)
    problem = None
    if not is_within_tolerance(rms_error, worst_error):
        problem = f"its output is up to {worst_error:.0f} levels from the CPU's; update its driver"
    return DeviceValidationResult(problem, rms_error, worst_error, result.timing, cpu.timing)


def _get_cache_path(device_info: DeviceInfo, benchmark: DeviceBenchmark) -> Path:
    key = compute_cache_key(
        "validation",
        CACHE_FORMAT_VERSION,
        device=(*device_info, get_default_index(device_info.device.kind)),
        benchmark=benchmark.identity,
        packages=get_package_versions(),
        system=platform.platform(),
        host=platform.node(),  # a cluster's nodes may share a home directory
        cores=get_cpu_count(),
    )
    return get_cache_directory("devices") / f"{key}.json"
