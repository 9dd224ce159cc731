"""zoomsr upscales 360° and flat video. See `upscale`, `upscale_frames` and `human`."""

from typing import TYPE_CHECKING

from zoomsr.errors import (
    ClusterError,
    DeviceError,
    InputError,
    MissingExtraError,
    ModelError,
    OutputError,
    SettingsError,
    ZoomsrError,
)

if TYPE_CHECKING:
    from zoomsr.api import (
        Failure,
        Notice,
        Progress,
        Restored,
        Result,
        human,
        upscale,
        upscale_frames,
        upscale_many,
    )

__all__ = [
    "ClusterError",
    "DeviceError",
    "Failure",
    "InputError",
    "MissingExtraError",
    "ModelError",
    "Notice",
    "OutputError",
    "Progress",
    "Restored",
    "Result",
    "SettingsError",
    "ZoomsrError",
    "human",
    "upscale",
    "upscale_frames",
    "upscale_many",
]


def __getattr__(name: str) -> object:
    """Import the API on first use, so that `zoomsr --help` does not load NumPy."""
    if name not in __all__:
        raise AttributeError(name)
    from zoomsr import api

    return getattr(api, name)
