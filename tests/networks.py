"""Networks with random weights, and samples to run them on."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from helpers import COURTYARD_IMAGE

from zoomsr.devices.torch_ops import TorchOps
from zoomsr.imaging.frames import PixelFormat
from zoomsr.smfn import weights
from zoomsr.smfn.architecture import SIZES, DenseArchitecture
from zoomsr.training.buffer import extract_samples
from zoomsr.training.data import footage, pairs
from zoomsr.training.data.shards import Shard
from zoomsr.training.model import TrainableModel

CPU = torch.device("cpu")
OPS = TorchOps(CPU)
CENTRED_CHROMA = PixelFormat(chroma_siting=(0.5, 0.5))  # which a flip leaves as it is
SMALL_PAPER = replace(SIZES["paper"], channels=8, single_layers=3, dense_blocks=1, feature_blocks=1)
# A network like those of weights format 2.
SMALL_DENSE = DenseArchitecture(
    radius=2,
    offsets="flow",
    channels=8,
    single_layers=1,
    single_channels=8,
    feature_blocks=0,
    dense_blocks=1,
    dense_layers=1,
    attention_window=3,
    attention_kernel=1,
    fusion_layers=4,
    fusion_channels=8,
    fuse_enlarged=False,
    cubic_base=True,
    context_channels=8,
    context_layers=2,
    colour_channels=8,
    colour_layers=2,
)


def create_random_model(architecture):
    """Return a network whose output layers are not zero, so that they hide no earlier layer."""
    torch.manual_seed(0)
    model = TrainableModel(architecture, CPU)
    for parameter in model.parameters.values():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def save_model(model, path, steps=1, architecture=None):
    record = {"steps_taken": steps}
    weights.write_weights(path, model.export_tensors(), architecture or model.architecture, record)
    return path


@cache
def create_shard(scale=2, condition="soft"):
    """Return a shard of one pair, from a moving camera."""
    rng = np.random.default_rng(3)
    clip = next(footage.generate_clips(COURTYARD_IMAGE, 1, pairs.INPUT_SIZE * scale, rng))
    pair = pairs.create_pair(clip, condition, scale, CENTRED_CHROMA, rng, exact=True)
    return Shard({name: values[None] for name, values in pair.items()}, CENTRED_CHROMA)


def create_batch(architecture):
    samples = extract_samples(create_shard(architecture.scale), architecture, OPS)
    return {name: values.float() for name, values in samples.items()}
