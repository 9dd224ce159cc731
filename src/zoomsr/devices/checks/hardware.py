"""Lists this machine's GPUs by querying their drivers, without importing torch or a runtime."""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from zoomsr.device_spec import DeviceSpec
from zoomsr.devices.checks.isolation import run_in_subprocess
from zoomsr.errors import DeviceError

DRIVER_TIMEOUT_SECONDS = 30
VULKAN_LIBRARY = "vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"
LINUX_GPU_FILES = "dev/dri/renderD*", "dev/nvidia[0-9]*", "dev/dxg", "proc/driver/nvidia"
# With which Ray and Slurm assign NVIDIA, AMD and Intel GPUs. Vulkan ignores them.
ASSIGNMENT_VARIABLES = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"

# From vulkan_core.h.
INSTANCE_CREATE_INFO, INSTANCE_CREATE_BYTES, PROPERTIES_BYTES = 1, 64, 1024
PROPERTIES = struct.Struct("4xI8xI256s")  # driverVersion, deviceType and deviceName
INTEGRATED, DISCRETE, VIRTUAL, SOFTWARE = 1, 2, 3, 4
MAX_ADAPTERS = 64

type Adapter = tuple[str, str]  # its model and its driver's version


class DeviceInfo(NamedTuple):
    """A GPU under one runtime. An NVIDIA GPU is listed twice: as `cuda` and as `gpu`."""

    device: DeviceSpec
    model: str = "unknown"
    driver: str = "unknown"


@cache
def enumerate_devices() -> list[DeviceInfo]:
    """Return every GPU. The default one of each kind has no index."""
    if sys.platform == "darwin":
        kinds = ["mps", "gpu"] if find_spec("torch") else ["gpu"]
        driver = f"macOS {platform.mac_ver()[0]}"
        is_apple_silicon = platform.machine() == "arm64"
        return [
            DeviceInfo(DeviceSpec(k), "Apple silicon", driver) for k in kinds if is_apple_silicon
        ]
    has_gpu_file = any(any(Path("/").glob(pattern)) for pattern in LINUX_GPU_FILES)
    if not (sys.platform == "win32" or has_gpu_file or _allows_software_adapter()):
        return []
    return _query_driver("cuda", _list_cuda_devices) + _query_driver("gpu", _list_vulkan_adapters)


def list_default_devices() -> list[DeviceInfo]:
    """Return the default GPU of each kind, which are the candidates for `auto`."""
    return [info for info in enumerate_devices() if info.device.device_index is None]


def get_device_info(device: DeviceSpec) -> DeviceInfo:
    if device.device_index == get_default_index(device.kind):
        device = DeviceSpec(device.kind)
    return next((info for info in enumerate_devices() if info.device == device), DeviceInfo(device))


def get_default_index(kind: str) -> int:
    """Return the index of the first device that is assigned to this process.

    CUDA hides the others itself, so there it is 0.
    """
    firsts = (os.environ.get(name, "").partition(",")[0].strip() for name in ASSIGNMENT_VARIABLES)
    return next((int(first) for first in firsts if first.isdecimal()), 0) if kind == "gpu" else 0


def _query_driver(kind: str, list_adapters: Callable[[], list[Adapter]]) -> list[DeviceInfo]:
    try:
        adapters = run_in_subprocess(list_adapters, DRIVER_TIMEOUT_SECONDS)
    except DeviceError:
        return [DeviceInfo(DeviceSpec(kind))]  # its validation will report the cause
    default_index = get_default_index(kind)
    return [
        DeviceInfo(DeviceSpec(kind, None if index == default_index else index), *adapter)
        for index, adapter in enumerate(adapters)
    ]


def _allows_software_adapter() -> bool:
    """Return ONNX Runtime's switch with which the tests run the GPU code on a CPU."""
    return os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER") == "1"


def _list_cuda_devices() -> list[Adapter]:
    """Return the GPUs that `CUDA_VISIBLE_DEVICES` allows. NVML itself lists them all."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:  # there is no NVIDIA driver
        return []
    handles = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        by_index = {str(index): handle for index, handle in enumerate(handles)}
        # A UUID is of a GPU or of a partition of one; the first GPU then supplies the model name.
        entries = (entry.strip() for entry in visible.split(","))
        indices = ("0" if entry.startswith(("GPU-", "MIG-")) else entry for entry in entries)
        handles = [by_index[index] for index in takewhile(by_index.__contains__, indices)]
    return [(pynvml.nvmlDeviceGetName(h), pynvml.nvmlSystemGetDriverVersion()) for h in handles]


def _list_vulkan_adapters() -> list[Adapter]:
    """Return the adapters in WebGPU's order under its high-performance preference."""
    vulkan, instance = ctypes.CDLL(VULKAN_LIBRARY), ctypes.c_void_p()
    create_info = ctypes.create_string_buffer(INSTANCE_CREATE_BYTES)
    struct.pack_into("I", create_info, 0, INSTANCE_CREATE_INFO)
    if status := vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance)):
        raise DeviceError(f"vkCreateInstance returned {status}")
    count, handles = ctypes.c_uint32(MAX_ADAPTERS), (ctypes.c_void_p * MAX_ADAPTERS)()
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles):
        return []
    by_type: dict[int, list[Adapter]] = {DISCRETE: [], INTEGRATED: [], VIRTUAL: []}
    if _allows_software_adapter():
        by_type[SOFTWARE] = []
    for handle in handles[: count.value]:
        properties = (ctypes.c_uint64 * (PROPERTIES_BYTES // 8))()
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        version, device_type, name = PROPERTIES.unpack_from(properties)
        if device_type in by_type:
            model = name.partition(b"\0")[0].decode(errors="replace")
            by_type[device_type].append((model, f"{version:#x}"))  # its format is vendor-specific
    return [adapter for adapters in by_type.values() for adapter in adapters]
