"""A perceptual loss on the features of VGG16 (Simonyan and Zisserman, 2015).

Squared error averages texture away. This loss requires edges at their true positions, and texture
with the true local statistics.
"""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from zoomsr.errors import ModelError
from zoomsr.imaging.colour import ycbcr_to_rgb
from zoomsr.imaging.frames import PixelFormat
from zoomsr.training.model import has_bfloat16

REPOSITORY, REVISION = "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
STAGES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)  # convolutions between poolings
RGB_MEAN, RGB_DEVIATION = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)  # of its training set
WINDOW_SIZES = 32, 16, 8, 10, 5  # in each stage's samples, over which statistics are pooled
FAINT_ENERGY = 0.02  # of the features' mean energy; a fainter feature has less weight
FEATURE_WEIGHT, STATISTICS_WEIGHT = 10.0, 8.0
RGB_LAYOUT = PixelFormat()


def download_vgg() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION))
    except Exception as error:  # the hub's client raises those of several libraries
        raise ModelError(f"cannot download {REPOSITORY} ({type(error).__name__})") from error


class PerceptualLoss:
    def __init__(self, path: Path, device: torch.device) -> None:
        self._dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        with safe_open(path, "pt") as file:

            def load_layer(index: int) -> tuple[Tensor, Tensor]:
                dtype = self._dtype if index else torch.float32  # bfloat16 would round the image
                weight, bias = (
                    file.get_tensor(f"features.{index}.{kind}").to(device, dtype)
                    for kind in ("weight", "bias")
                )
                return weight.contiguous(memory_format=torch.channels_last), bias

            self._stages = [[load_layer(index) for index in stage] for stage in STAGES]

    def __call__(self, image: Tensor, target: Tensor) -> Tensor:
        """Return the loss of each YCbCr `image` [batch, 3, rows, columns]."""
        with torch.no_grad():
            all_expected = self._extract_features(target)
        stages = zip(self._extract_features(image), all_expected, WINDOW_SIZES, strict=True)
        losses = [
            FEATURE_WEIGHT * _compare_features(actual, expected)
            + STATISTICS_WEIGHT * _compare_statistics(actual, expected, window_size)
            for actual, expected, window_size in stages
        ]
        return torch.stack(losses).mean(0)

    def _extract_features(self, ycbcr: Tensor) -> list[Tensor]:
        rgb = ycbcr_to_rgb(ycbcr[:, :1], ycbcr[:, 1:2], ycbcr[:, 2:], RGB_LAYOUT)
        channels = zip(rgb, RGB_MEAN, RGB_DEVIATION, strict=True)
        planes = torch.cat([(values - mean) / deviation for values, mean, deviation in channels], 1)
        planes = planes.contiguous(memory_format=torch.channels_last)
        features: list[Tensor] = []
        for stage in self._stages:
            planes = functional.max_pool2d(planes, 2, ceil_mode=True) if features else planes
            for weight, bias in stage:
                planes = functional.conv2d(planes, weight, bias, padding=1).relu().to(self._dtype)
            features.append(planes.float())
        return features


def _compare_features(actual: Tensor, expected: Tensor) -> Tensor:
    """Return the squared distance between normalized features, so that faint detail counts."""
    lengths = actual.square().sum(1) * expected.square().sum(1)
    return 2 - 2 * ((actual * expected).sum(1) * (lengths + 1e-6).rsqrt()).mean((1, 2))


def _compare_statistics(actual: Tensor, expected: Tensor, window_size: int) -> Tensor:
    """Return the relative squared error of each feature's local mean and deviation."""

    def pool_statistics(features: Tensor) -> Tensor:
        size = min(window_size, features.shape[-1])
        count = features.shape[-1] // size
        windows = features[..., : count * size, : count * size]
        windows = windows.reshape(*features.shape[:2], count, size, count, size)
        means, squares = windows.mean((3, 5)), windows.square().mean((3, 5))
        return torch.cat([means, ((squares - means.square()).clamp(min=0) + 1e-3).sqrt()], 1)

    actual, expected = pool_statistics(actual), pool_statistics(expected)
    energy = expected.square()
    norms = actual.square() + energy + FAINT_ENERGY * energy.mean(1, keepdim=True)
    return ((actual - expected).square() / norms).mean((1, 2, 3))
