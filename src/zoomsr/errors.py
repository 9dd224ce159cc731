"""zoomsr's exception classes. Each message is one line that names the cause."""

from importlib.util import find_spec


class ZoomsrError(Exception):
    """Base class of every error that zoomsr raises."""


class SettingsError(ZoomsrError):
    """An option is invalid for any input."""


class InputError(ZoomsrError):
    """An input cannot be read, or cannot be upscaled with the requested options."""


class InputTooLargeError(InputError):
    """An input is already larger than the requested size. A batch skips such an input."""


class OutputError(ZoomsrError):
    """The output cannot be written to the requested path or in the requested format."""


class ModelError(ZoomsrError):
    """Weights are missing, malformed or untrained."""


class DeviceError(ZoomsrError):
    """The device is unavailable, or is out of memory."""


class ClusterError(ZoomsrError):
    """The cluster is unreachable, or its workers failed or have mismatched versions."""


class MissingExtraError(ZoomsrError):
    """An optional dependency is not installed."""


def require_extra(extra: str, *modules: str, purpose: str = "this command") -> None:
    """Raise `MissingExtraError`, with the install command, unless all `modules` are importable."""
    if not all(map(find_spec, modules)):
        raise MissingExtraError(
            f'{purpose} needs an extra; in the checkout, run: pip install ".[{extra}]"'
        )
