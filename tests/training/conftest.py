import pytest
import safetensors.torch
import torch

from zoomsr.training import perceptual


@pytest.fixture
def small_vgg(tmp_path, monkeypatch):
    """Random features respond to texture too, if less well, and need no download."""
    generator, tensors, input_count = torch.manual_seed(0), {}, 3
    for layer in (layer for stage in perceptual.STAGES for layer in stage):
        weight = torch.randn(16, input_count, 3, 3, generator=generator) / (4 * input_count) ** 0.5
        tensors[f"features.{layer}.weight"] = weight - weight.mean((2, 3), keepdim=True) * 0.8
        tensors[f"features.{layer}.bias"], input_count = torch.full([16], 0.02), 16
    safetensors.torch.save_file(tensors, tmp_path / "vgg")
    monkeypatch.setattr(perceptual, "download_vgg", lambda: tmp_path / "vgg")
    return tmp_path / "vgg"
