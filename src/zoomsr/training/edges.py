"""Steep edges: a ground truth that has them, and a loss that rewards them.

A pixel loss blurs an edge whose exact position is uncertain. The structure tensor, which is the
local mean of the gradient's outer product, measures an edge's steepness and direction wherever in
the window the edge lies.
"""

import torch
from torch import Tensor
from torch.nn import functional

from zoomsr.devices.torch_ops import TorchOps

MIN_EDGE_ENERGY = 4.0  # the squared gradient, in 8-bit levels, at which an edge counts half
DEFOCUS_CURVATURE = 0.06  # squared Laplacian over squared gradient, of an edge of sigma 3 pixels


def steepen_edges(luma: Tensor, gain: float, ops: TorchOps) -> Tensor:
    """Return `luma` with an unsharp mask that cannot overshoot, at edges that are in focus.

    Texture, noise and bokeh are left alone. The mask is clamped at twice the resolution, so that
    it adds no stair steps.
    """

    def upsample(planes: Tensor, mode: str = "bilinear") -> Tensor:
        return functional.interpolate(planes, scale_factor=2, mode=mode)

    def smooth(planes: Tensor) -> Tensor:
        return ops.blur(ops.blur(planes, 2), 2)

    denoised = ops.blur(luma, 1)
    xx, yy, xy = smooth(_multiply_gradients(denoised, ops)).chunk(3, 1)
    energy = xx + yy + MIN_EDGE_ENERGY
    coherence = ((xx - yy).square() + 4 * xy.square()).sqrt() / energy
    curvature = smooth((4 * (denoised - ops.blur(denoised, 1))).square()) / energy
    focus = curvature.square() / (curvature.square() + DEFOCUS_CURVATURE**2)
    maximum, minimum = (
        upsample(sign * functional.max_pool2d(sign * luma, 3, 1, 1)) for sign in (1, -1)
    )
    mask = upsample(gain * coherence.square() * focus * (denoised - smooth(luma)), "bicubic")
    original = upsample(luma, "bicubic").clamp(minimum, maximum)
    return luma + functional.avg_pool2d((original + mask).clamp(minimum, maximum) - original, 2)


def compute_edge_errors(luma: Tensor, target: Tensor, ops: TorchOps) -> Tensor:
    """Return squared errors of the local structure, at half resolution and in squared levels.

    The oriented part must match. The isotropic part, which grain and stair steps raise, is only
    penalized where it exceeds the target's.
    """

    def decompose(planes: Tensor) -> tuple[Tensor, Tensor]:
        products = functional.avg_pool2d(_multiply_gradients(planes, ops), 2)
        xx, yy, xy = ops.blur(products, 2).chunk(3, 1)
        oriented = torch.cat([xx - yy, 2 * xy], 1)
        magnitude = (oriented.square().sum(1, keepdim=True) + 1e-2).sqrt()
        return oriented * (xx + yy + 1).rsqrt(), ((xx + yy - magnitude).relu() + 1).sqrt()

    (oriented, isotropic), (expected, limit) = decompose(luma), decompose(target)
    return (oriented - expected).square().sum(1, keepdim=True) + (isotropic - limit).relu().square()


def _multiply_gradients(luma: Tensor, ops: TorchOps) -> Tensor:
    x, y = ops.compute_gradient(luma).chunk(2, 1)
    return torch.cat([x * x, y * y, x * y], 1)
