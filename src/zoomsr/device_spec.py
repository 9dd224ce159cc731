"""One parsed entry of `--device`."""

import re
from typing import NamedTuple

from zoomsr.errors import SettingsError

_DEVICE = r"(cpu|mps|(gpu|cuda)(:[0-9]{1,9})?)"
DEVICE_LIST = re.compile(rf"auto|{_DEVICE}(,{_DEVICE})*")


class DeviceSpec(NamedTuple):
    kind: str  # auto, cpu, gpu, cuda or mps
    device_index: int | None = None  # None is the first one that the process is assigned

    def __str__(self) -> str:
        return self.kind if self.device_index is None else f"{self.kind}:{self.device_index}"


AUTO, CPU = DeviceSpec("auto"), DeviceSpec("cpu")


def parse_devices(text: str) -> tuple[DeviceSpec, ...]:
    """Parse the value of `--device`. Raise `SettingsError` if it is malformed."""
    if not DEVICE_LIST.fullmatch(text):
        raise SettingsError(
            f"--device is {text}, not auto, cpu, gpu, cuda, mps or a list such as cuda:0,cuda:1"
        )
    entries = (name.partition(":") for name in text.split(","))
    return tuple(DeviceSpec(kind, int(index) if index else None) for kind, _, index in entries)
