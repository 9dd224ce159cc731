"""Calls a function in a subprocess, so that a driver's crash or hang cannot end this process."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from zoomsr.errors import DeviceError, ZoomsrError


def run_in_subprocess[T](function: Callable[[], T], timeout_seconds: float) -> T:
    """Return the result of the picklable `function`. Raise any failure as a `DeviceError`."""
    with tempfile.TemporaryDirectory(prefix="zoomsr-") as directory:
        result_path = Path(directory, "result")
        try:
            # multiprocessing would import the caller's script, and so run it again.
            process = subprocess.run(
                [sys.executable, "-P", "-m", __name__, result_path],
                input=pickle.dumps(function),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                timeout=timeout_seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            message = f"it timed out after {timeout_seconds:.0f} s; update its driver"
            raise DeviceError(message) from None
        if not result_path.exists():
            status = process.returncode
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise DeviceError(f"it crashed ({cause}); update its driver")
        result: T | DeviceError = pickle.loads(result_path.read_bytes())
    if isinstance(result, DeviceError):
        raise result
    return result


def _run_pickled_function(result_path: Path) -> None:
    try:
        result = pickle.load(sys.stdin.buffer)()
    except ZoomsrError as error:
        result = DeviceError(str(error))
    except Exception as error:  # each runtime and driver raises its own exception types
        first_line = str(error).strip().partition("\n")[0]
        result = DeviceError(f"it failed ({type(error).__name__}: {first_line})")
    result_path.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _run_pickled_function(Path(sys.argv[1]))
