"""How fast the GPUs that `--device` refers to run a model."""

from collections.abc import Sequence

from zoomsr.device_spec import AUTO, CPU, DeviceSpec
from zoomsr.devices.checks import hardware, validation
from zoomsr.devices.checks.hardware import DeviceInfo
from zoomsr.devices.checks.validation import DeviceBenchmark
from zoomsr.devices.selection import MessageCallback

FULL_HD_PIXELS = 1920 * 1080

# By device and benchmark, so that an unwritable cache costs one benchmark per process.
_frame_rates: dict[tuple[DeviceInfo, str], float] = {}


def measure_gpu_frame_rate(
    devices: Sequence[DeviceSpec], benchmark: DeviceBenchmark, message_callback: MessageCallback
) -> float:
    """Return the 1080p input frames per second of a GPU, from a cached, timed validation.

    `auto` gives that of the fastest GPU, and a list that of its slowest device. The CPU, and a GPU
    that fails validation, count as 0.
    """
    if AUTO in devices:
        candidates = hardware.list_default_devices()
        return max(
            (_measure_device(info, benchmark, message_callback) for info in candidates), default=0
        )
    if CPU in devices:
        return 0
    return min(
        _measure_device(hardware.get_device_info(device), benchmark, message_callback)
        for device in devices
    )


def _measure_device(
    info: DeviceInfo, benchmark: DeviceBenchmark, message_callback: MessageCallback
) -> float:
    if (key := (info, benchmark.identity)) not in _frame_rates:
        result = validation.load_cached_validation(info, benchmark)
        if not (result and (result.problem or result.timing)):
            message_callback(f"timing {info.device} for --model auto, once for this driver")
            result = validation.validate_device(info, benchmark, timed=True)
        timing = None if result.problem else result.timing
        steady = timing and timing._replace(start_seconds=0)
        _frame_rates[key] = 1 / steady.estimate_seconds(FULL_HD_PIXELS, 1) if steady else 0
    return _frame_rates[key]
