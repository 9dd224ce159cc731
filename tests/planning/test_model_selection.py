"""`--model auto`, with simulated GPUs whose timings are in the real validation cache's format."""

import pytest
from helpers import make_panning_frames, write_video

from zoomsr import upscale
from zoomsr.callbacks import NO_CALLBACKS
from zoomsr.device_spec import parse_devices
from zoomsr.devices import throughput
from zoomsr.devices.checks import hardware, validation
from zoomsr.devices.checks.hardware import DeviceInfo
from zoomsr.devices.checks.validation import DeviceValidationResult, Timing
from zoomsr.planning import model_selection
from zoomsr.planning.model_selection import find_model, select_model
from zoomsr.settings import Settings

FAST, WEAK, SOFTWARE, BROKEN = (40, 10), (5, 1), (0.01, 0.002), None  # balanced's and best's fps


@pytest.fixture
def install_gpus(monkeypatch):
    """Return a function that takes frame rates by device, and returns a benchmark log."""

    def install(frame_rates):
        benchmarks = []

        def validate_device(info, benchmark, *, timed):
            model = benchmark.load_backend.__self__.model_path.stem.partition("-")[0]
            benchmarks.append(model)
            if not (rates := frame_rates[str(info.device)]):
                return DeviceValidationResult("its output is wrong")
            timing = Timing(30, [1920 * 1080 // 4], [1 / 4 / rates[model == "best"]])
            return DeviceValidationResult(None, 0, 0, timing, timing)

        monkeypatch.setattr(
            hardware,
            "enumerate_devices",
            lambda: [DeviceInfo(*parse_devices(name)) for name in frame_rates],
        )
        monkeypatch.setattr(validation, "load_cached_validation", lambda *_: None)
        monkeypatch.setattr(validation, "validate_device", validate_device)
        monkeypatch.setattr(throughput, "_frame_rates", {})
        return benchmarks

    return install


@pytest.mark.parametrize(
    ("gpus", "device", "expected"),
    [
        ({}, "auto", "balanced"),
        ({"gpu": FAST}, "auto", "best"),
        ({"gpu": WEAK}, "auto", "balanced"),
        ({"gpu": SOFTWARE}, "gpu", "balanced"),
        ({"gpu": BROKEN}, "auto", "balanced"),
        ({"cuda": FAST, "gpu": WEAK}, "auto", "best"),
        ({"cuda": FAST, "gpu": WEAK}, "gpu", "balanced"),
        ({"cuda": FAST}, "cpu", "balanced"),
        ({"cuda": FAST}, "cuda,cpu", "balanced"),
        ({"cuda": FAST, "cuda:1": FAST}, "cuda:0,cuda:1", "best"),
        ({"cuda": FAST, "cuda:1": WEAK}, "cuda:0,cuda:1", "balanced"),
    ],
)
def test_auto_is_best_only_on_fast_gpus(gpus, device, expected, install_gpus):
    install_gpus(gpus)
    assert select_model(Settings(device=device), 2, NO_CALLBACKS) == expected


@pytest.mark.parametrize(
    ("frame_rates", "model", "expected_benchmarks"),
    [(FAST, "auto", ["balanced", "best"]), (SOFTWARE, "auto", ["balanced"]), (FAST, "fast", [])],
)
def test_only_the_necessary_benchmarks_run(frame_rates, model, expected_benchmarks, install_gpus):
    benchmarks = install_gpus({"gpu": frame_rates})
    for _ in range(2):
        select_model(Settings(model=model), 2, NO_CALLBACKS)
    assert benchmarks == expected_benchmarks


def test_a_resumed_best_job_falls_back_if_no_gpu_works(install_gpus):
    install_gpus({"gpu": BROKEN})
    assert select_model(Settings(), 2, NO_CALLBACKS, resumed_model="best") == "balanced"


@pytest.mark.parametrize(("rates", "expected"), [((2.1, 1.9), "best"), ((1.9, 2.1), "balanced")])
def test_a_resumed_job_keeps_its_model_when_the_timing_changes(rates, expected, monkeypatch):
    source, notices = write_video("in.mp4", make_panning_frames(6, (32, 16))), []
    options = {"scale": 2, "chunk_frames": 2, "device": "cpu"}
    monkeypatch.setattr(model_selection, "_measure_frame_rate", lambda *_: rates[0])
    with pytest.raises(ZeroDivisionError):
        upscale(source, progress=lambda event: 1 / (event[:2] != ("enlarging", 3)), **options)
    monkeypatch.setattr(model_selection, "_measure_frame_rate", lambda *_: rates[1])
    assert upscale(source, notice=notices.append, **options).model == expected
    assert "resuming after 2 of 6 frames" in [notice.text for notice in notices]


@pytest.mark.parametrize(("factor", "scale"), [(1, 2), (2, 2), (2.25, 4), (8, 4)])
def test_a_shipped_name_gives_the_smallest_sufficient_scale(factor, scale):
    assert find_model("fast", factor).stem == f"fast-x{scale}"
