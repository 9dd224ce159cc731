"""`auto` is never wrong and never slower, and an explicit device is validated."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from devices.fakes import PIXELS_PER_SECOND, FakeBenchmark, read_run_log

from zoomsr import DeviceError, SettingsError
from zoomsr.cache import get_cache_directory
from zoomsr.device_spec import DeviceSpec, parse_devices
from zoomsr.devices import selection
from zoomsr.devices.checks import hardware, validation
from zoomsr.devices.checks.hardware import DeviceInfo
from zoomsr.devices.checks.validation import Timing

GPU_INFO = DeviceInfo(DeviceSpec("gpu"), "A GPU", "1")


@pytest.fixture
def select(monkeypatch, tmp_path):
    """Return a function that selects a device for a job of `seconds` on the CPU."""
    monkeypatch.setenv("ZOOMSR_CACHE", str(tmp_path / "cache"))

    def select(benchmark, seconds, requested="auto", gpus=(GPU_INFO,), new_process=True):
        monkeypatch.setattr(hardware, "enumerate_devices", lambda: gpus)
        if new_process:
            monkeypatch.setattr(selection, "_cumulative_pixels", Counter())
            monkeypatch.setattr(selection, "_reported_messages", set())
        lines, (spec,) = [], parse_devices(requested)
        device = selection.select_device(spec, benchmark, PIXELS_PER_SECOND, seconds, lines.append)
        return str(device), [line for line in lines if not line.startswith("checking")]

    return select


def test_device_is_benchmarked_once_per_model_and_driver(select):
    assert select(FakeBenchmark(), 100) == select(FakeBenchmark(), 100) == ("gpu", [])
    assert len(read_run_log()) == 1
    select(FakeBenchmark(identity="another"), 100)
    select(FakeBenchmark(), 100, gpus=[GPU_INFO._replace(driver="2")])
    assert len(read_run_log()) == 3


def test_short_job_or_machine_without_gpu_runs_no_benchmark(select):
    assert select(FakeBenchmark(), 20) == select(FakeBenchmark(), 1000, gpus=[]) == ("cpu", [])
    assert select(FakeBenchmark(), 1, gpus=None) == ("cpu", [])  # it does not even list them
    assert not read_run_log()


def test_validated_device_is_used_once_its_startup_is_amortized(select):
    select(FakeBenchmark(), 100)
    assert [select(FakeBenchmark(), seconds)[0] for seconds in (10, 12)] == ["cpu", "gpu"]


def test_short_jobs_of_one_process_accumulate(select):
    devices = [select(FakeBenchmark(), 12, new_process=not index)[0] for index in range(4)]
    assert devices == ["cpu", "cpu", "gpu", "gpu"]


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("slow", "the CPU is faster"),
        ("crashes", "it crashed"),
        ("raises", "lost the device)"),
        ("one wrong pixel", "up to 80 levels"),
        ("slightly too bright", "up to 2 levels"),
    ],
)
def test_faulty_device_is_skipped_with_one_message(select, behaviour, reason):
    for _ in range(2):
        device, (line,) = select(FakeBenchmark(behaviour), 100)
        assert device == "cpu"
        assert reason in line
        assert "\n" not in line
    assert select(FakeBenchmark(behaviour), 100, new_process=False) == ("cpu", [])
    assert len(read_run_log()) == 1


def test_device_that_times_out_is_retried_after_a_day(select, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(validation, "BENCHMARK_TIMEOUT_SECONDS", 1)
        assert "timed out" in select(FakeBenchmark("hangs"), 100)[1][0]
    assert select(FakeBenchmark(), 100)[0] == "cpu"
    for path in get_cache_directory("devices").iterdir():
        os.utime(path, (0, 0))
    assert select(FakeBenchmark(), 100)[0] == "gpu"


def test_explicit_device_is_refused_if_wrong_but_not_if_slow(select):
    with pytest.raises(DeviceError, match="cannot use gpu: its output is up to 80"):
        select(FakeBenchmark("one wrong pixel"), 1, "gpu")
    assert select(FakeBenchmark("slow"), 1, "gpu:0") == ("gpu:0", [])
    assert select(FakeBenchmark("slow"), 1, "gpu") == ("gpu", [])
    assert len(read_run_log()) == 2


def test_corrupt_cache_entry_is_recomputed(select):
    select(FakeBenchmark(), 100)
    for path in get_cache_directory("devices").iterdir():
        path.write_text("[1")
    assert select(FakeBenchmark(), 100)[0] == "gpu"
    assert len(read_run_log()) == 2


def test_job_duration_is_interpolated_between_timed_sizes():
    timing = Timing(5, [100, 300], [1, 2])
    seconds = [timing.estimate_seconds(pixels, 10) for pixels in (10, 200, 600)]
    assert np.allclose(seconds, [15, 20, 45])


@pytest.mark.parametrize("text", ["", "tpu", "cuda:", "cpu:0", "auto,cpu", "cuda:0,", "gpu:-1"])
def test_malformed_device_is_refused(text):
    with pytest.raises(SettingsError, match="not auto, cpu, gpu, cuda, mps or a list"):
        parse_devices(text)


@pytest.mark.parametrize("variable", hardware.ASSIGNMENT_VARIABLES)
def test_gpu_means_the_adapter_that_a_scheduler_assigned(variable, monkeypatch):
    for name in hardware.ASSIGNMENT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, "2,3")
    assert hardware.get_default_index("gpu") == 2
    assert hardware.get_default_index("cuda") == 0


FAKE_NVML = r"""
#include <stdio.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { *handle = index + 1; return 0; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) {
    return sprintf(name, "GPU %ld", handle - 1) < 0;
}
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return sprintf(text, "470.1") < 0; }
"""
needs_compiler = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc"
)


def run_with_fake_driver(code, **variables):
    """Return the output lines of the Python `code`, on a machine with two old NVIDIA GPUs."""
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libnvidia-ml.so.1"]
    subprocess.run(command, input=FAKE_NVML.encode(), check=True)
    prelude = "from zoomsr.devices.checks import hardware; hardware.LINUX_GPU_FILES = ['dev'];"
    environment = os.environ | {"LD_LIBRARY_PATH": str(Path.cwd()), **variables}
    command = [sys.executable, "-c", prelude + code]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


@needs_compiler
@pytest.mark.parametrize(
    ("visible", "expected"),
    [("0,1", ["cuda GPU 0 470.1", "cuda:1 GPU 1 470.1"]), ("1", ["cuda GPU 1 470.1"]), ("-1", [])],
)
def test_only_visible_cuda_devices_are_listed(visible, expected):
    code = "[print(*info) for info in hardware.enumerate_devices() if info.device.kind == 'cuda']"
    assert run_with_fake_driver(code, CUDA_VISIBLE_DEVICES=visible) == expected


@needs_compiler
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
def test_cuda_driver_that_torch_cannot_use_is_skipped():
    code = (
        "from zoomsr.devices.torch_selection import *; print(resolve_torch_device('auto', print))"
    )
    message, device = run_with_fake_driver(code, CUDA_VISIBLE_DEVICES="0")
    assert message.startswith("skipping cuda: ")
    assert device == "cpu"
