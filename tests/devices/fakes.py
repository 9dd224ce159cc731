"""A benchmark whose GPU fails on demand, in the real subprocess that isolates it."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zoomsr.device_spec import CPU
from zoomsr.devices.checks.validation import BenchmarkResult, Timing

PIXELS_PER_SECOND = 1000  # on its CPU


@dataclass(frozen=True)
class FakeBenchmark:
    """`behaviour` selects the GPU's fault. Each GPU run appends a line to the file `runs`."""

    behaviour: str = "fast"
    identity: str = "model"

    def estimate_cpu_seconds(self, pixels):
        return pixels / PIXELS_PER_SECOND

    def run(self, device, timed):
        samples, start, frame_seconds = np.full(1000, 100, np.uint8), 0, 1
        if device != CPU:
            with Path("runs").open("a") as runs:
                print(device, file=runs)
            start, frame_seconds = 10, 2 if self.behaviour == "slow" else 0.1
            match self.behaviour:
                case "crashes":
                    os.kill(os.getpid(), signal.SIGTERM)
                case "hangs":
                    time.sleep(600)
                case "raises":
                    raise RuntimeError("lost the device\nand much more")
                case "one wrong pixel":
                    samples[7] = 20
                case "slightly too bright":
                    samples += 2
        return BenchmarkResult(
            samples, Timing(start, [PIXELS_PER_SECOND], [frame_seconds]) if timed else None
        )


def read_run_log():
    return Path("runs").read_text().split() if Path("runs").exists() else []
