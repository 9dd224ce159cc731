"""`zoomsr bench`, with a fake stopwatch wherever a ratio is checked."""

import json

import pytest
from helpers import invoke_cli, make_panning_frames, write_video

from zoomsr.device_spec import DeviceSpec
from zoomsr.devices.checks import hardware
from zoomsr.devices.checks.hardware import DeviceInfo
from zoomsr.engine import clip_benchmark
from zoomsr.evaluation import bench, peer

OPTIONS = "--size", "64x32", "--frames", 4, "--model", "fast"


@pytest.fixture(autouse=True)
def use_small_benchmark(monkeypatch):
    monkeypatch.setattr(clip_benchmark, "SIZES", clip_benchmark.SIZES[:1])
    monkeypatch.setattr(hardware, "enumerate_devices", list)


def fake_stopwatch(monkeypatch, module, durations):
    """Make `module` still run what it times, but measure `durations`, in order."""
    durations = iter(durations)

    def measure_seconds(function):
        function()
        return next(durations)

    monkeypatch.setattr(module, "measure_seconds", measure_seconds)


def test_bench_derives_its_figures_from_the_measured_durations(monkeypatch):
    # Decode, upscale, encode, the job with Lanczos, and the whole job.
    fake_stopwatch(monkeypatch, bench, [0.004, 0.4, 0.04, 0.1, 0.5])
    fake_stopwatch(monkeypatch, peer, [9, 1, 1, 0.1, 1])  # the median is 1 s for 8x512 pixels
    monkeypatch.setattr(peer, "HEIGHT", 8)
    report = json.loads(invoke_cli("bench", *OPTIONS, "--peer", "--json").stdout)
    assert report["ms_per_frame"] == {"decode": 1, "enlarge": 100, "encode": 10, "whole job": 125}
    assert report["time_over_lanczos"] == 0.5 / 0.1
    assert report["speed_over_peer"] == 4 * 64 * 32 / (8 * 512) / 0.5
    assert report.items() >= {"output": "256x128", "frames": 4, "encoder": "libx264"}.items()
    assert [list(device["ms_per_frame"]) for device in report["devices"]] == [["96x48"]]


def test_bench_times_only_the_start_of_a_video():
    source = write_video("in.mp4", make_panning_frames(8, (32, 16)))
    report = json.loads(
        invoke_cli("bench", source, "--frames", 3, "-x2", "--json", "--device=cpu").stdout
    )
    assert report.items() >= {"input": "32x16", "frames": 3, "model": "balanced"}.items()
    assert min(report["ms_per_frame"].values()) > 0


def test_bench_lists_a_failing_device_with_the_reason(monkeypatch):
    device = DeviceInfo(DeviceSpec("gpu", 63), "[red]Absent", "1.0")
    monkeypatch.setattr(hardware, "enumerate_devices", lambda: [device])
    report = invoke_cli("bench", *OPTIONS).stdout
    assert "[red]Absent" in report
    assert "gpu:63 is not used: " in report
