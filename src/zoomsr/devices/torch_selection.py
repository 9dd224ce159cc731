"""Resolves `--device` to a torch device that can run a kernel."""

import warnings
from collections.abc import Callable

import torch

from zoomsr.device_spec import parse_devices
from zoomsr.devices.checks import hardware
from zoomsr.errors import DeviceError, SettingsError

TORCH_KINDS = "cuda", "mps"
TORCH_HELP = "see https://pytorch.org/get-started"


def resolve_torch_device(
    name: str, message_callback: Callable[[str], object] = lambda _: None
) -> torch.device:
    """Return the device `name`. `auto` and `gpu` give a GPU that torch can use, or else the CPU."""
    requested, *others = parse_devices(name)
    if others:
        raise SettingsError(f"--device is {name}, but this command runs on one device")
    if requested.kind in ("auto", "gpu"):
        for info in hardware.list_default_devices():
            if info.device.kind in TORCH_KINDS:
                try:
                    return resolve_torch_device(info.device.kind)
                except DeviceError as error:
                    message_callback(f"skipping {info.device}: {error}")
        return torch.device("cpu")
    if requested.kind == "cuda" and not torch.version.cuda and not torch.version.hip:
        raise DeviceError(f"this torch is built without CUDA; for one that has it, {TORCH_HELP}")
    device = torch.device(name)
    if requested.kind in TORCH_KINDS:
        _run_test_kernel(device)
    return device


def _run_test_kernel(device: torch.device) -> None:
    """Raise if `device` is unusable. torch also counts GPUs and drivers that are too old for it."""
    device_count = torch.get_device_module(device).device_count()
    if (device.index or 0) >= device_count:
        raise DeviceError(f"there is no device {device}: torch finds {device_count} of that kind")
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=device).sin().sum().item()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise DeviceError(
            f"torch cannot run on it ({reason}); update the driver, or for a compatible torch,"
            f" {TORCH_HELP}"
        ) from error
