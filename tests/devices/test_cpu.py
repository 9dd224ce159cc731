"""The CPU device where OpenVINO is not available."""

from devices.windows import load_model, read_sample_frames, upscale_to_samples

from zoomsr.devices import cpu
from zoomsr.devices.checks import validation
from zoomsr.engine.tiled import TiledBackend


def test_onnx_runtime_matches_openvino(monkeypatch):
    backend, window = TiledBackend(load_model(), cpu.CpuDevice(), 24), read_sample_frames()
    expected = upscale_to_samples(backend, window)
    monkeypatch.setattr(cpu, "HAS_OPENVINO", False)
    rms_error, worst_error = validation.compute_errors(
        upscale_to_samples(backend, window), expected
    )
    assert rms_error > 0  # it computes in float32, and OpenVINO in int8
    assert validation.is_within_tolerance(rms_error, worst_error)
