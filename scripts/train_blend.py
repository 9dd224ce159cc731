"""Train the blend network, and write `models/blend.safetensors`.

Usage: python scripts/train_blend.py [--resume] VIDEO_DIRECTORY IMAGE_DIRECTORY...

`--resume` starts from the shipped weights, which suits a change of the upscaling models.
"""

import argparse
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from blend_examples import Example, generate_examples
from torch import Tensor
from torch.nn.functional import avg_pool2d

from zoomsr.devices.torch_ops import TorchOps
from zoomsr.reference.agreement import ResidualBands
from zoomsr.reference.blending import OUTPUT_COUNT, POOLING_CELLS, Parameters, blend_bands
from zoomsr.smfn.weights import get_models_directory
from zoomsr.training.soap import Soap

EXAMPLE_COUNT, STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 2600, 9000, 4, 0.01
HIDDEN_CHANNELS, SUMMARY_CHANNELS = 32, 12
# The extra loss for increasing the error: of a whole example, and of a window in it.
DEGRADATION_PENALTY, LOCAL_DEGRADATION_PENALTY, WINDOW_SIZE = 2, 1.5, 32
CHROMA_WEIGHT = 0.25
BASIS_UPDATE_INTERVAL = 40  # steps
OPS = TorchOps(torch.device("cpu"))


def initialize_parameters(feature_count: int) -> Parameters:
    hidden, summary = HIDDEN_CHANNELS, SUMMARY_CHANNELS
    shapes = {"first": (hidden, feature_count), "last": (OUTPUT_COUNT, hidden)}
    for layer in POOLING_CELLS:
        shapes |= {layer: (hidden, hidden), f"{layer}_summary": (summary, hidden)}
        shapes |= {f"{layer}_{context}": (hidden, summary) for context in ("best", "around")}
    parameters = {
        name: torch.randn(shape) * 0.6 / shape[1] ** 0.5 for name, shape in shapes.items()
    }
    for layer in ("first", *POOLING_CELLS, "last"):
        parameters[f"{layer}_bias"] = torch.zeros(len(parameters[layer]), 1)
    return parameters


def compute_loss(example: Example, parameters: Parameters) -> tuple[Tensor, float]:
    """Return the loss, and the gain in luma PSNR."""
    bands, (target_luma, target_chroma) = (
        [None if array is None else torch.from_numpy(array).float() for array in arrays]
        for arrays in (example.bands, example.target)
    )
    weights = torch.from_numpy(example.weights).float()
    weights = weights / weights.mean()
    luma, chroma = blend_bands(ResidualBands(*bands), parameters, OPS)
    after, before = (
        avg_pool2d(weights * error[None] ** 2, 16) for error in (luma - target_luma, target_luma)
    )
    ratio = (after.mean() + 0.3) / (before.mean() + 0.3)
    local_after, local_before = (
        avg_pool2d(mse, WINDOW_SIZE // 16, 1) + 2 for mse in (after, before)
    )
    local_ratios = local_after / local_before
    loss = (ratio.sqrt() + local_ratios.sqrt().mean()) / 2
    loss = loss + DEGRADATION_PENALTY * (ratio - 1).relu()
    loss = loss + LOCAL_DEGRADATION_PENALTY * local_ratios.log().relu().mean()
    if example.changed_mask.any():
        mask = torch.from_numpy(example.changed_mask).float()
        added, missing = ((mask * plane**2).sum() + mask.sum() for plane in (luma, target_luma))
        loss = loss + example.text_penalty * (added / missing).sqrt()
    if chroma is not None:
        after, before = ((e**2).mean() + 0.5 for e in (chroma - target_chroma, target_chroma))
        chroma_loss = (after / before).sqrt() + DEGRADATION_PENALTY * (after / before - 1).relu()
        loss = loss + CHROMA_WEIGHT * chroma_loss
    return loss, -10 * ratio.log10().item()


def train_network(
    examples: list[Example], parameters: Parameters, step_count: int, learning_rate: float
) -> Parameters:
    rng, gains = np.random.default_rng(0), []
    tensors = [tensor.requires_grad_() for tensor in parameters.values()]
    optimizer = Soap(parameters, weight_decay=0.01)
    for step in range(step_count):
        for tensor in tensors:
            tensor.grad = None
        for index in rng.integers(len(examples), size=BATCH_SIZE):
            loss, gain = compute_loss(examples[index], parameters)
            loss.backward()
            gains.append(gain)
        torch.nn.utils.clip_grad_norm_(tensors, 2)
        optimizer.learning_rate.fill_(learning_rate * min((step + 1) / 50, 1 - step / step_count))
        optimizer.step({name: tensor.grad for name, tensor in parameters.items()})
        if step % BASIS_UPDATE_INTERVAL == 0:
            optimizer.update_bases(optimizer.download_covariances())
        if step % 500 == 499:
            print(f"step {step + 1}: {np.mean(gains[-500 * BATCH_SIZE :]):+.2f} dB", flush=True)
    return {name: tensor.detach() for name, tensor in parameters.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("video_directory", type=Path)
    parser.add_argument("image_directories", type=Path, nargs="+")
    args, path = parser.parse_args(), get_models_directory() / "blend.safetensors"
    torch.manual_seed(0)
    videos = sorted(args.video_directory.iterdir())
    images = [path for directory in args.image_directories for path in sorted(directory.iterdir())]
    examples = generate_examples(videos, images, EXAMPLE_COUNT, np.random.default_rng(0))
    if args.resume:
        parameters = safetensors.torch.load_file(path)
    else:
        parameters = initialize_parameters(examples[0].bands.features.shape[1])
    parameters = train_network(examples, parameters, STEP_COUNT, LEARNING_RATE)
    safetensors.torch.save_file(parameters, path, {"format": "3"})


if __name__ == "__main__":
    main()
