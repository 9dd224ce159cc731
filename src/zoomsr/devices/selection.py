"""Resolves `--device` to a validated device, which for `auto` is the fastest for the job."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from zoomsr.device_spec import AUTO, CPU, DeviceSpec
from zoomsr.devices.checks import hardware, validation
from zoomsr.devices.checks.hardware import DeviceInfo
from zoomsr.devices.checks.validation import DeviceBenchmark, DeviceValidationResult
from zoomsr.devices.cpu import CpuDevice
from zoomsr.devices.protocols import Device
from zoomsr.errors import DeviceError, require_extra

# In CPU time. No GPU starts within the first, and no benchmark pays off within the second.
MIN_GPU_JOB_SECONDS, MIN_BENCHMARKED_JOB_SECONDS = 2, 30

MessageCallback = Callable[[str], object]  # receives a line for the user

_cumulative_pixels = Counter[str]()  # by benchmark: a process's short jobs count as one long job
_reported_messages = set[str]()


def select_device(
    requested_device: DeviceSpec,
    benchmark: DeviceBenchmark,
    frame_pixels: int,
    frame_count: int,
    message_callback: MessageCallback,
) -> DeviceSpec:
    """Return the device for a job. Raise `DeviceError` if an explicit one fails validation."""
    if requested_device == AUTO:
        return _select_fastest(benchmark, frame_pixels, frame_count, message_callback)
    if requested_device != CPU:
        info = hardware.get_device_info(requested_device)
        result = validation.load_cached_validation(info, benchmark)
        if not result or result.problem:  # the user may have fixed it since
            result = _validate_device(info, benchmark, message_callback, timed=False)
        if result.problem:
            raise DeviceError(f"cannot use {info.device}: {result.problem}")
    return requested_device


@cache
def open_device(device: DeviceSpec) -> Device:
    if device == CPU:
        return CpuDevice()
    if device.kind == "gpu":
        if not find_spec("onnxruntime_ep_webgpu"):
            raise DeviceError("ONNX Runtime's WebGPU provider has no build for this platform")
        from zoomsr.devices.webgpu import WebGpuDevice

        return WebGpuDevice(device)
    require_extra(device.kind, "torch", purpose=f"--device {device.kind}")
    from zoomsr.devices.torch_device import TorchDevice
    from zoomsr.devices.torch_selection import resolve_torch_device

    return TorchDevice(resolve_torch_device(str(device)))


def _select_fastest(
    benchmark: DeviceBenchmark, frame_pixels: int, frame_count: int, report: MessageCallback
) -> DeviceSpec:
    if benchmark.estimate_cpu_seconds(frame_pixels * frame_count) < MIN_GPU_JOB_SECONDS:
        return CPU
    _cumulative_pixels[benchmark.identity] += frame_pixels * frame_count
    pixels = _cumulative_pixels[benchmark.identity]
    speedups, job = {CPU: 1.0}, (frame_pixels, pixels // frame_pixels)
    for info in hardware.list_default_devices():
        result = validation.load_cached_validation(info, benchmark)
        if not (result and (result.problem or result.timing)):
            if benchmark.estimate_cpu_seconds(pixels) < MIN_BENCHMARKED_JOB_SECONDS:
                continue
            result = _validate_device(info, benchmark, report, timed=True)
        if result.problem:
            _report_once(report, f"skipping {info.device}: {result.problem}")
        elif result.timing and result.cpu_timing:
            cpu_seconds = result.cpu_timing.estimate_seconds(*job)
            speedups[info.device] = cpu_seconds / result.timing.estimate_seconds(*job)
    fastest = max(speedups, key=speedups.__getitem__)
    if fastest == CPU and len(speedups) > 1:
        slower = " and ".join(str(device) for device in speedups if device != CPU)
        message = f"skipping {slower}: the CPU is faster for this job; `zoomsr bench` times them"
        _report_once(report, message)
    return fastest


def _validate_device(
    info: DeviceInfo, benchmark: DeviceBenchmark, report: MessageCallback, *, timed: bool
) -> DeviceValidationResult:
    report(f"checking {info.device} against the CPU, once for this model and driver")
    return validation.validate_device(info, benchmark, timed=timed)


def _report_once(report: MessageCallback, message: str) -> None:
    if message not in _reported_messages:
        _reported_messages.add(message)
        report(message)
