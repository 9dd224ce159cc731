"""Third-party networks: their output, and the safety of loading them."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import (
    PANORAMA_VIDEO,
    downscale_by_mean,
    invoke_cli,
    load_courtyard_image,
    read_frame_arrays,
    read_luma_planes,
    read_side_data,
    write_video,
)
from spandrel.architectures.Compact import Compact
from spandrel.architectures.SPAN import SPAN
from spandrel.architectures.SwinIR import SwinIR

from zoomsr import ModelError, upscale

NETWORKS = {
    "compact": lambda: Compact(num_feat=8, num_conv=2, upscale=2),
    "grey": lambda: Compact(num_in_ch=1, num_out_ch=1, num_feat=8, num_conv=2, upscale=2),
    "span": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=4),
    "swinir": lambda: SwinIR(
        embed_dim=12,
        depths=[2],
        num_heads=[2],
        window_size=8,
        upscale=2,
        upsampler="pixelshuffledirect",
    ),
}


def save_network(kind, path="model.pth"):
    torch.manual_seed(0)
    tensors = NETWORKS[kind]().state_dict()
    if path.endswith(".pth"):
        torch.save({"params_ema": tensors}, path)
    else:
        safetensors.torch.save_file(tensors, path)
    return path


@pytest.mark.parametrize("kind", NETWORKS)
def test_each_architecture_runs_at_any_scale_and_keeps_the_metadata(kind):
    result = upscale(PANORAMA_VIDEO, "out.mp4", model=save_network(kind), scale=3, end=0.05).output
    assert read_luma_planes(result).shape == (2, 384, 768)
    assert read_side_data(result)["SPHERICAL"] == read_side_data(PANORAMA_VIDEO)["SPHERICAL"]


@pytest.mark.parametrize(("matrix", "color_range"), [(1, 1), (6, 2), (9, 1)])
def test_network_receives_rgb_in_the_files_own_matrix_and_range(matrix, color_range):
    """The network adds 20 color_range of red."""
    network = Compact(num_feat=8, num_conv=2, upscale=2)
    last = network.body[-1]
    torch.nn.init.zeros_(last.weight)
    last.bias.data = torch.tensor([20 / 255] * 4 + [0] * 8)
    safetensors.torch.save_file(network.state_dict(), "red.safetensors")
    smooth = np.asarray(load_courtyard_image().resize((8, 4)).resize((64, 32))) // 2 + 40
    source = write_video(
        "in.mkv", [smooth], pix_fmt="yuv444p", colorspace=matrix, color_range=color_range
    )
    result = upscale(source, model="red.safetensors", scale=2, lossless=True).output
    change = downscale_by_mean(read_frame_arrays(result, "rgb24"), 2) - read_frame_arrays(
        source, "rgb24"
    )
    assert change.mean((0, 1, 2)) == pytest.approx([20, 0, 0], abs=2)  # chroma is in expected codes


def test_output_is_independent_of_tiles_and_the_seam():
    image = np.asarray(load_courtyard_image().resize((128, 64)))
    options = {
        "model": save_network("compact"),
        "scale": 2,
        "lossless": True,
        "projection": "equirect",
    }
    sources = [
        write_video(f"{shift}.mkv", [np.roll(image, shift, 1)], codec="ffv1", pix_fmt="yuv444p")
        for shift in (0, 48)
    ]
    expected = read_frame_arrays(upscale(sources[0], **options).output)
    shifted = read_frame_arrays(upscale(sources[1], tile=24, **options).output)
    assert np.abs(np.roll(expected, 96, -1) - shifted).max() <= 1


def test_legacy_torch_format_gives_the_same_output():
    path = save_network(next(iter(NETWORKS)))
    torch.save(torch.load(path), "old.PTH", _use_new_zipfile_serialization=False)
    new, old = (
        upscale(PANORAMA_VIDEO, f"{name}.mkv", model=name, scale=2, end=0.01, lossless=True).output
        for name in (path, "old.PTH")
    )
    assert np.array_equal(read_luma_planes(new), read_luma_planes(old))


class CodeExecutionPayload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize("kind", ["pickle", "torch", "old torch", "script", "junk"])
def test_file_with_code_is_refused_without_executing_it(kind):
    match kind:
        case "pickle":
            Path("model.pth").write_bytes(pickle.dumps(CodeExecutionPayload(), 2))
        case "torch":
            torch.save({"params": CodeExecutionPayload()}, "model.pth")
        case "old torch":
            torch.save(
                {"params": CodeExecutionPayload()},
                "model.pth",
                _use_new_zipfile_serialization=False,
            )
        case "script":
            torch.save({}, "model.pth")
            with zipfile.ZipFile("model.pth", "a") as archive:  # this entry marks TorchScript
                archive.writestr("model/constants.pkl", pickle.dumps(CodeExecutionPayload(), 2))
        case _:
            Path("model.pth").write_text("Not found")
    with pytest.raises(ModelError, match="not a weights file"):
        upscale(PANORAMA_VIDEO, "out.mp4", model="model.pth")
    assert not Path("executed").exists()


def test_hub_name_is_resolved_from_the_hubs_cache(tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--someone--upscalers"
    (repository / f"snapshots/{'0' * 40}/x2").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    save_network("compact", str(repository / f"snapshots/{'0' * 40}/x2/a.safetensors"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    job = "upscale", write_video("in.mp4"), "-x2", "--model"
    assert "cannot fetch" in invoke_cli(*job, "hf:someone/upscalers/absent.pth").stderr
    assert "hf:OWNER/NAME/FILE" in invoke_cli(*job, "hf:someone").stderr
    assert invoke_cli(*job, "hf:someone/upscalers/x2/a.safetensors").exit_code == 0
