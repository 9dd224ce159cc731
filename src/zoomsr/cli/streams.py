"""Standard streams that are closed, full, or redirected with a legacy encoding."""

import io
import os
import sys
from typing import Any


class _BestEffortFile(io.FileIO):
    def write(self, data: Any) -> int:
        """Write `data`, or drop it if the write fails."""
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def configure_streams() -> None:
    """Make redirected output UTF-8, and prevent an unwritable stderr from failing a job.

    Windows encodes a redirected stream in the ANSI code page, which lacks most characters.
    """
    # The next file opened would take a closed stream's descriptor, and receive a codec's log.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    if sys.stderr is None or not sys.stderr.isatty():
        file = _BestEffortFile(2, "w", closefd=False)
        sys.stderr = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)


def flush_or_discard_stdout() -> None:
    """Flush stdout. If that fails, discard the buffer, which Python would retry at exit."""
    if sys.stdout is not None:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
