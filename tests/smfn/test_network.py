from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import invoke_cli, make_panning_frames, read_luma_planes, write_video
from networks import OPS, SMALL_DENSE, SMALL_PAPER, create_random_model, save_model
from torchvision.ops import deform_conv2d

import zoomsr
from zoomsr.devices import openvino_network
from zoomsr.devices.ops import MAX_QUANTIZED_WEIGHT, get_quantization_scales
from zoomsr.imaging.arrays import OPENCV_OPS
from zoomsr.imaging.flow import FlowEstimator
from zoomsr.imaging.regions import Region
from zoomsr.smfn import weights
from zoomsr.smfn.architecture import SIZES
from zoomsr.smfn.dense_network import DenseSmfn
from zoomsr.smfn.layers import list_convolutions, load_layers, trace_network
from zoomsr.smfn.model import SmfnModel
from zoomsr.smfn.variants import describe_maps, run_network

ARCHITECTURES = SIZES | {"paper": SMALL_PAPER, "dense": SMALL_DENSE}


@pytest.fixture
def load_random_layers(tmp_path):
    def load(architecture):
        path = save_model(create_random_model(architecture), tmp_path / "random.safetensors")
        return load_layers(weights.read_weights(path), 0)

    return load


def create_random_maps(architecture, height, width):
    return {
        name: torch.randn(1, len(planes), height // stride, width // stride)
        for name, (stride, planes) in describe_maps(architecture).items()
        if name != "chroma"
    }


def test_deformable_convolution_matches_torchvision(load_random_layers):
    layers = load_random_layers(SMALL_PAPER)
    (taps,) = (layer for key, layer in layers.items() if key.name == "multi.0.deform.taps")
    features, offsets = torch.randn(2, 8, 9, 11), 3 * torch.randn(2, 18, 9, 11)
    weight = torch.tensor(taps.weight).view(8, 3, 3, 8).permute(0, 3, 1, 2)
    expected = deform_conv2d(features, offsets, weight, torch.tensor(taps.bias), padding=1)
    actual = DenseSmfn(SMALL_PAPER, layers.get, OPS).convolve_deformable(features, offsets)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_the_paper_size_has_the_papers_layers():
    def list_widths(prefix):
        layers = list_convolutions(SIZES["paper"])
        return [layer.output_channels for layer in layers if layer.name.startswith(prefix)]

    assert list_widths("single")[:-2] == [64] * 32
    assert list_widths("multi.0.features") == [64] * (1 + 3 * 2)
    assert [list_widths(f"multi.{block}") for block in range(1, 6)] == [[32] * 5 + [64]] * 5
    assert list_widths("fusion") == [64, 64, 1]


def test_the_cost_counts_each_layer_at_its_resolution():
    architecture = replace(SIZES["fast"], scale=2, fusion=False, attention=False)
    per_block = (28 + 32) * 32 + 2 * 9 * 32 * 16 + 9 * 32 * (16 + 8)  # stems, bodies and head
    assert trace_network(architecture)[1] == per_block // 4


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.parametrize("offset", [0, 2])
def test_nothing_beyond_the_receptive_radius_is_read(architecture, offset, load_random_layers):
    radius, specs = architecture.receptive_radius, describe_maps(architecture)
    centre = 4 * (radius // 4 + 2)
    maps = create_random_maps(architecture, 2 * centre + 4, 2 * centre + 4)
    inputs = {name: maps[name].requires_grad_() for name in maps if not name.endswith("gate")}
    block = Region(0, 2, 0, 2).shift_by(centre + offset, centre + offset)
    outputs = run_network(architecture, load_random_layers(architecture).get, OPS, maps)
    blocks = (block.downscale_by(stride, stride) for stride in (architecture.luma_stride, 2))
    sum(b.crop_array(planes).sum() for b, planes in zip(blocks, outputs, strict=False)).backward()
    for name, planes in inputs.items():
        assert planes.grad.any()
        stride = specs[name].stride
        block.expand_by(radius).downscale_by(stride, stride).crop_array(planes.grad).zero_()
        assert not planes.grad.any()


def test_flow_finds_a_known_shift():
    frames = [rgb[None, ..., 1] for rgb in make_panning_frames(8, (128, 64))[::7]]
    frames = np.array(frames, np.float32)
    (flow,), _ = FlowEstimator(frames, OPENCV_OPS).estimate_in_region(Region.from_array(frames))
    expected = [-7 * 1.3 / 3, -7 * 0.6 / 3]
    assert [np.median(plane) for plane in flow] == pytest.approx(expected, abs=0.05)


def test_the_papers_network_gives_the_same_residual_in_openvino_and_torch(tmp_path):
    path = save_model(create_random_model(SMALL_PAPER), tmp_path / "own.safetensors")
    network, maps = (
        SmfnModel(weights.read_weights(path))._run_network,
        create_random_maps(SMALL_PAPER, 21, 30),
    )
    (actual,) = openvino_network.run_network(network, [planes.numpy() for planes in maps.values()])
    assert np.abs(actual - network(OPS, *maps.values())[0].numpy()).max() < 0.01


@pytest.mark.parametrize("name", ["paper", "fast", "dense"])
def test_tiles_do_not_change_the_output_of_any_variant(tmp_path, name):
    architecture = replace(ARCHITECTURES[name], scale=2)
    path = save_model(create_random_model(architecture), tmp_path / "own.safetensors")
    clip, options = write_video("in.mp4", make_panning_frames(2)), {"model": path, "lossless": True}
    untiled = zoomsr.upscale(clip, "untiled.mkv", scale=2, **options).output
    tiled = zoomsr.upscale(clip, "tiled.mkv", scale=2, tile=21, **options).output
    assert np.abs(read_luma_planes(untiled) - read_luma_planes(tiled)).max() <= 1


@pytest.mark.parametrize("detail", [0, 0.37, 1])
def test_any_detail_gives_weights_that_int8_represents_exactly(detail):
    layers = load_layers(
        weights.read_weights(weights.list_shipped_weights()["balanced"][2]), detail
    ).values()
    quantized = [layer for layer in layers if layer.activation_range is not None]
    assert quantized
    for layer in quantized:
        weight = layer.weight * get_quantization_scales(layer.activation_range)
        codes = weight / np.abs(weight).max((1, 2, 3), keepdims=True) * MAX_QUANTIZED_WEIGHT
        assert np.abs(codes - codes.round()).max() < 0.001


def test_invalid_weights_are_refused_in_one_line(tmp_path):
    model, clip = create_random_model(SIZES["fast"]), write_video("in.mp4")
    (tmp_path / "text").write_text("hello")
    safetensors.numpy.save_file({"a": np.zeros(1)}, "foreign")
    save_model(model, tmp_path / "untrained", steps=0)
    save_model(model, tmp_path / "mismatched", architecture=SIZES["balanced"])
    model.load_tensors({"head.bias": np.float32("nan")})
    save_model(model, tmp_path / "diverged")
    for name, cause in {
        "absent": "absent",
        "text": "not a weights file",
        "foreign": "not a weights file",
        "untrained": "never trained",
        "mismatched": "do not fit",
        "diverged": "not finite",
    }.items():
        result = invoke_cli("upscale", clip, "-q", "--model", name)
        assert result.exit_code == 1
        assert result.stderr.count("\n") == 1
        assert cause in result.stderr
    assert not list(tmp_path.glob("*_x4*"))
