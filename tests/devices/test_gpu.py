"""Each GPU of this machine matches the CPU. docs/devices.md shows how to use a software one."""

import json
import os

import numpy as np
import pytest
from devices.windows import load_model, plan_full_frame_pass, read_sample_frames, upscale_to_samples
from helpers import ROOT, make_panning_frames, read_luma_planes, run_cli_subprocess, write_video

from zoomsr import DeviceError
from zoomsr.device_spec import CPU, DeviceSpec
from zoomsr.devices.checks import hardware, validation
from zoomsr.devices.selection import open_device
from zoomsr.engine.protocols import OutputFormat
from zoomsr.engine.reframing import ReframeBackend
from zoomsr.engine.tiled import TiledBackend
from zoomsr.imaging.camera import Camera, CameraPath, View
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import FLAT, Equirect
from zoomsr.smfn import weights

webgpu = pytest.importorskip("zoomsr.devices.webgpu", reason="no build for this platform")

SHIPPED = [
    (name, scale) for name, scales in weights.list_shipped_weights().items() for scale in scales
]
SOFTWARE = os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER") == "1"
GPU_NAMES = ["gpu"] if SOFTWARE else [str(info.device) for info in hardware.list_default_devices()]
NO_GPU = pytest.param("none", marks=pytest.mark.skip(reason="needs a GPU"))

on_each_gpu = pytest.mark.parametrize("device", GPU_NAMES or [NO_GPU])
on_webgpu = pytest.mark.skipif("gpu" not in GPU_NAMES, reason="needs a GPU")


@pytest.fixture(autouse=True)
def forbid_cpu_fallback(monkeypatch):
    monkeypatch.setitem(webgpu.SESSION_CONFIG, "session.disable_cpu_ep_fallback", "1")


def assert_matches_cpu(device, model, window, *arguments, tile_size=None):
    samples = upscale_to_samples(
        TiledBackend(model, open_device(DeviceSpec(device)), tile_size), window, *arguments
    )
    rms, worst = validation.compute_errors(
        samples, upscale_to_samples(TiledBackend(model, open_device(CPU)), window, *arguments)
    )
    assert rms < 0.7
    assert worst <= 6


def make_signatures(shapes):
    return [webgpu.Signature(shape, np.dtype(np.uint8)) for shape in shapes]


@pytest.mark.parametrize("scale", weights.list_shipped_weights()["balanced"])
def test_tile_of_balanced_has_at_most_500_nodes(scale):
    work, shapes = plan_full_frame_pass(load_model("balanced", scale), Size(1920, 960))
    assert len(webgpu.trace_graph(work, make_signatures(shapes)).graph.node) <= 500


def test_too_many_tiles_are_refused_before_tracing():
    work, shapes = plan_full_frame_pass(load_model(), Size(1920, 960), tile_size=16)
    with pytest.raises(DeviceError, match="would take 7200 tiles"):
        webgpu.trace_graph(work, make_signatures(shapes))


@pytest.mark.gpu
@on_each_gpu
@pytest.mark.parametrize(("name", "scale"), SHIPPED)
def test_each_shipped_model(device, name, scale):
    assert_matches_cpu(device, load_model(name, scale), read_sample_frames(), scale, FLAT)


@pytest.mark.gpu
@on_each_gpu
def test_tiled_panorama_at_a_fractional_factor(device):
    assert_matches_cpu(
        device, load_model("fast"), read_sample_frames(), 1.5, Equirect(), tile_size=24
    )


@pytest.mark.gpu
@on_each_gpu
def test_ten_bits(device):
    assert_matches_cpu(device, load_model("fast"), read_sample_frames(bit_depth=10))


@pytest.mark.gpu
@on_each_gpu
def test_single_frame(device):
    assert_matches_cpu(device, load_model("fast"), read_sample_frames()[:1] * 3)


@pytest.mark.gpu
@on_each_gpu
def test_job_validates_the_device_once_and_reports_it(device):
    job = (
        "upscale",
        write_video("in.mp4", make_panning_frames(6, (48, 24))),
        "-x2",
        "--model",
        "fast",
        "--input-matrix",  # or the guessed matrix would be a third line
        "bt709",
        "--lossless",
    )
    process = run_cli_subprocess(*job, "-o", "gpu.mkv", "--device", device, "--json", text=True)
    assert process.returncode == 0
    assert json.loads(process.stdout)["device"] == device
    lines = [
        line
        for line in process.stderr.splitlines()
        if not line.startswith(("enlarging", "upscaling"))
    ]
    checking, finished = lines  # no library prints anything
    assert f"checking {device}" in checking
    assert f"on {device}" in finished
    run_cli_subprocess(*job, "-o", "cpu.mkv", "--device", "cpu", check=True)
    assert validation.is_within_tolerance(
        *validation.compute_errors(read_luma_planes("gpu.mkv"), read_luma_planes("cpu.mkv"))
    )


@pytest.mark.gpu
@on_webgpu
def test_absent_adapter_is_refused_in_one_line():
    process = run_cli_subprocess(
        "upscale", write_video("in.mp4"), "--device", "gpu:63", "--quiet", text=True
    )
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert "cannot use gpu:63: WebGPU finds" in line


@pytest.mark.gpu
@on_webgpu
def test_oversized_array_raises_memory_error():
    def allocate_huge_array(ops, plane):
        large = ops.upsample(ops.to_float([plane]), 1024)  # 17 GB
        return [ops.concatenate_tiles([[ops.quantize_output(large[..., :2, :2], 8)]])]

    device = open_device(DeviceSpec("gpu"))
    with pytest.raises(MemoryError), device.inference_context():
        device.compile(allocate_huge_array, eager=False)(
            device.upload(np.zeros((1, 1, 64, 63), np.uint8))
        )


@pytest.mark.gpu
@on_webgpu
def test_gpu_opens_the_adapter_that_a_scheduler_assigned():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "63"}
    arguments = "upscale", write_video("in.mp4"), "--device", "gpu", "--model", "fast"
    assert "WebGPU finds" in run_cli_subprocess(*arguments, env=environment, text=True).stderr


@pytest.mark.gpu
@on_each_gpu
@pytest.mark.parametrize("panorama", [Equirect(), Equirect(left=0.25, right=0.25)])
@pytest.mark.parametrize("view_size", [Size(32, 18), Size(8, 4)])  # the second is low-pass filtered
def test_view_matches_the_cpus(device, panorama, view_size):
    window, model = tuple(read_sample_frames()[:1] * 3), load_model("fast")
    view = View(CameraPath((0,), (Camera(80, 30, 90),)), view_size, panorama, Size(96, 48), 2)
    output_format = OutputFormat(view_size, window[0].pixel_format, FLAT, view=view)
    upstream = TiledBackend(model, open_device(CPU))
    result, expected = (
        ReframeBackend(upstream, open_device(spec), 1).upscale_frame(window, output_format)
        for spec in (DeviceSpec(device), CPU)
    )
    for name, plane in result.planes.items():
        assert np.abs(np.int16(plane) - expected.planes[name]).max() <= 1


@pytest.mark.gpu
@on_each_gpu
def test_unet_matches_the_cpu(device):
    model = load_model(str(ROOT / "tests/stored/format-3/weights.safetensors"))
    assert_matches_cpu(device, model, read_sample_frames(), 2, Equirect())
