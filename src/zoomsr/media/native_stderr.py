"""Suppression of native libraries' direct writes to stderr."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

STDERR_DESCRIPTOR = 2


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirect stderr to the null device. This affects every thread, so keep the block short."""
    with ExitStack() as stack:
        with suppress(OSError):  # stderr may be closed
            saved_descriptor = os.dup(STDERR_DESCRIPTOR)
            stack.callback(os.close, saved_descriptor)
            stack.callback(os.dup2, saved_descriptor, STDERR_DESCRIPTOR)
            with Path(os.devnull).open("wb") as null_device:
                os.dup2(null_device.fileno(), STDERR_DESCRIPTOR)
        yield
