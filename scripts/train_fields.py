"""Train the field pattern network, and write its weights beside `pattern_network.py`.

Usage: python scripts/train_fields.py FOOTAGE

FOOTAGE has `videos/` and `photos/`.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from field_examples import Examples, generate_examples, get_label
from torch import Tensor
from torch.nn.functional import cross_entropy

from zoomsr.media.read.interlacing.block_features import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    MOTION_FEATURE_INDEX,
    compute_features,
)
from zoomsr.media.read.interlacing.pattern_network import WEIGHTS_PATH, compute_logits
from zoomsr.media.read.interlacing.patterns import CUT, PATTERNS
from zoomsr.training.soap import Soap

CLIP_COUNT, STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 3300, 2400, 1024, 0.008
SAMPLED_BLOCKS = 3  # per example; with all of them, the network memorizes the clips
DECOY_WEIGHT = 4  # rebuilding a progressive frame is the worst error
MOTION_BINS, WEIGHT_DECAY = 8, 0.1
BLOCK_CHANNELS, POOLED_CHANNELS, FRAME_CHANNELS = 48, 32, 64
BASIS_UPDATE_INTERVAL = 40  # steps
# The axes of the blocks to reverse (time and rows), and the resulting order of the four fields.
SYMMETRIES = {(): [0, 1, 2, 3], (0,): [2, 3, 0, 1], (1,): [1, 0, 3, 2], (0, 1): [3, 2, 1, 0]}
Parameters = dict[str, Tensor]


def find_feature_symmetry(axes: tuple[int, ...]) -> Tensor:
    """Return the signed permutation matrix by which reversing `axes` transforms the features."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(256, size=(2, BLOCK_HEIGHT, BLOCK_WIDTH, 32), dtype=np.uint8)
    original, flipped = (compute_features(b, True) for b in (blocks, np.flip(blocks, axes)))
    same, opposite = (
        np.isclose(original[:, :, None], sign * flipped[:, None], atol=1e-3).all(0)
        for sign in (1, -1)
    )
    matrix = same.astype(np.float32) - opposite
    assert (np.abs(matrix).sum(0) == 1).all(), f"the features are not closed under flipping {axes}"
    return torch.from_numpy(matrix)


def find_label_symmetry(axes: tuple[int, ...]) -> Tensor:
    """Return the label that each label becomes when `axes` are reversed."""
    pictures = np.array(PATTERNS)[:, SYMMETRIES[axes]] * (-1 if 0 in axes else 1)
    return torch.tensor([get_label(p[:2], p[2:], np.ptp(p) >= CUT) for p in pictures])


def initialize_parameters(feature_count: int) -> Parameters:
    shapes = {
        "block": (BLOCK_CHANNELS, feature_count),
        "attention": (POOLED_CHANNELS, BLOCK_CHANNELS),
        "value": (POOLED_CHANNELS, BLOCK_CHANNELS),
        "frame": (FRAME_CHANNELS, POOLED_CHANNELS),
        "mean": (FRAME_CHANNELS, BLOCK_CHANNELS),
        "hidden": (FRAME_CHANNELS, FRAME_CHANNELS),
        "output": (len(PATTERNS), FRAME_CHANNELS),
    }
    parameters = {}
    for name, shape in shapes.items():
        parameters[f"{name}.weight"] = (torch.randn(shape) / shape[1] ** 0.5).requires_grad_()
        parameters[f"{name}.bias"] = torch.zeros(shape[0], requires_grad=True)
    return parameters


def estimate_log_priors(features: Tensor, labels: Tensor, is_decoy: Tensor) -> Tensor:
    """Return the log frequencies [examples, patterns] among examples with as much motion.

    The amount of motion then says nothing about the pattern. Decoys are not counted, so whatever
    resembles them is evidence for progressive video.
    """
    ranks = features[..., MOTION_FEATURE_INDEX].float().mean(1).argsort().argsort()
    bins, counts = ranks * MOTION_BINS // len(ranks), torch.ones(MOTION_BINS, len(PATTERNS))
    for axes in SYMMETRIES:
        indices = bins, find_label_symmetry(axes)[labels]
        counts.index_put_(indices, 1 - is_decoy.float(), accumulate=True)
    return counts.log()[bins]


def train_network(clips: Sequence[Examples], step_count: int = STEP_COUNT) -> Parameters:
    """Return parameters whose logits are log-likelihoods, without the frequencies of the labels."""
    torch.manual_seed(0)
    features = torch.from_numpy(np.concatenate([clip.features for clip in clips]))
    labels = torch.from_numpy(np.concatenate([clip.labels for clip in clips]))
    symmetries = [(find_feature_symmetry(axes), find_label_symmetry(axes)) for axes in SYMMETRIES]
    is_decoy = torch.tensor([clip.is_decoy for clip in clips for _ in clip.labels])
    log_priors = estimate_log_priors(features, labels, is_decoy)
    deviation, mean = torch.std_mean(
        torch.cat([features[::10, 0].float() @ matrix for matrix, _ in symmetries]), 0
    )
    parameters = initialize_parameters(features.shape[-1])

    def fold_input_transform(symmetry: Tensor) -> Parameters:
        """Return the parameters with `symmetry` and the standardization in the first layer."""
        weight = parameters["block.weight"] / deviation
        bias = parameters["block.bias"] - weight @ mean
        return parameters | {"block.weight": weight @ symmetry.T, "block.bias": bias}

    optimizer, losses = Soap(parameters, WEIGHT_DECAY), []
    for step in range(step_count):
        matrix, mapping = symmetries[step % len(symmetries)]
        batch = torch.randint(len(labels), (BATCH_SIZE,))
        blocks = torch.randint(features.shape[1], (BATCH_SIZE, SAMPLED_BLOCKS))
        logits = compute_logits(
            fold_input_transform(matrix), features[batch[:, None], blocks].float()
        )
        errors = cross_entropy(logits + log_priors[batch], mapping[labels[batch]], reduction="none")
        loss = (errors * torch.where(is_decoy[batch], DECOY_WEIGHT, 1)).mean()
        gradients = torch.autograd.grad(loss, list(parameters.values()))
        optimizer.learning_rate.fill_(LEARNING_RATE * min((step + 1) / 50, 1 - step / step_count))
        optimizer.step(dict(zip(parameters, gradients, strict=True)))
        if step % BASIS_UPDATE_INTERVAL == 0:
            optimizer.update_bases(optimizer.download_covariances())
        losses.append(loss.item())
        if len(losses) % 250 == 0:
            print(f"step {step + 1}: loss {np.mean(losses[-250:]):.3f}", flush=True)
    folded = fold_input_transform(torch.eye(features.shape[-1]))
    return {name: tensor.detach() for name, tensor in folded.items()}


def main(footage: str) -> None:
    parameters = train_network(list(generate_examples(Path(footage), range(CLIP_COUNT))))
    safetensors.torch.save_file(parameters, WEIGHTS_PATH, {"format": "1"})


if __name__ == "__main__":
    main(*sys.argv[1:])
