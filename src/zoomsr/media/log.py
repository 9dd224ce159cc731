"""Capture of FFmpeg's log, where alone it reports many kinds of corruption."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import av.logging

DRAIN_SECONDS = 0.002

LogRecord = tuple[int, str, str]  # severity, demuxer or codec name, message

_level_lock = threading.RLock()  # the log level is process-wide


@contextmanager
def capture_log(level: int) -> Iterator[list[LogRecord]]:
    """Yield a list that receives this thread's log records of severity `level` or higher."""
    with _level_lock:
        previous_level = av.logging.get_level()
        av.logging.set_level(level)
        av.logging.set_skip_repeated(False)  # or the same error in a second file is dropped
        try:
            with av.logging.Capture(local=False), av.logging.Capture() as records:
                yield records
        finally:
            # PyAV 19 aborts if another thread is still logging a message when logging is disabled.
            av.logging.set_level(av.logging.PANIC)
            time.sleep(DRAIN_SECONDS)
            av.logging.set_level(previous_level)
