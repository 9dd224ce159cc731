"""A network with the cost of a published fast upscaler, as a baseline for a machine's speed."""

import statistics
from itertools import pairwise

import torch
from torch import nn

from zoomsr.engine.clip_benchmark import measure_seconds
from zoomsr.threads import get_cpu_count

# 144,000 multiply-adds per pixel. SPANV2, which won NTIRE 2026's efficient challenge, has 139,000.
CHANNEL_COUNTS = 3, *[32] * 15, 48
SCALE, HEIGHT, WIDTH = 4, 256, 512
RUN_COUNT = 5


@torch.inference_mode()
def measure_seconds_per_pixel() -> float:
    """Return the network's time per input pixel, in PyTorch on every core, without a codec."""
    torch.set_num_threads(get_cpu_count())
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(CHANNEL_COUNTS):
        layers += nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.ReLU(inplace=True)
    network = nn.Sequential(*layers[:-1], nn.PixelShuffle(SCALE))
    image = torch.rand(1, 3, HEIGHT, WIDTH).contiguous(memory_format=torch.channels_last)
    network(image)  # warm-up
    durations = (measure_seconds(lambda: network(image)) for _ in range(RUN_COUNT))
    return statistics.median(durations) / (HEIGHT * WIDTH)
