"""The interface through which the engine uses a device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from zoomsr.errors import DeviceError
from zoomsr.imaging.arrays import Array, NDArray

type PureFunction = Callable[..., Sequence[Array]]  # (DeviceOps, *uploads) -> concatenated tiles
type CompiledFunction = Callable[..., Sequence[Array]]  # (*uploads) -> arrays to download


class Device(Protocol):
    name: str
    max_concurrent_frames: int
    tile_size: int  # the preferred one, in input pixels
    macs_per_second: float  # of a low-end device of this kind

    def inference_context(self) -> AbstractContextManager[object]:
        """Return the context for one frame's work, which raises `MemoryError` if out of memory."""

    def upload(self, planes: NDArray) -> Array:
        """Copy integer or float32 `planes` [1, planes, height, width], for any thread to read."""

    def compile(self, function: PureFunction, *, eager: bool) -> CompiledFunction:
        """Return `function` on this device. Calls all have the same shapes, and may be concurrent.

        An `eager` function also uses numpy or torch directly, so it cannot be traced.
        """

    def download(self, results: Sequence[Array]) -> list[NDArray]: ...


def make_device_error(device_name: str, reason: str) -> DeviceError:
    """Return the error for a device that fails during a job."""
    advice = "the same command resumes from here, and --device cpu avoids this device"
    return DeviceError(f"{device_name} failed ({reason}); {advice}")
