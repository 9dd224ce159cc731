"""Optical flow by pyramidal Lucas-Kanade: one step per level, with sums at half resolution.

The planes of a vector field are x and y, in that order.
"""

from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import Array, Ops
from zoomsr.imaging.regions import Region

PYRAMID_LEVELS = 4
SIZE_MULTIPLE = 2**PYRAMID_LEVELS  # of the frames' width and height
RECEPTIVE_RADIUS = 112  # pixels, of the whole pyramid
FINEST_RECEPTIVE_RADIUS = 18  # pixels, of its finest and costliest level
MAX_STEP = 1.5  # pixels per level; the linearization does not hold beyond it
SUBPIXEL_STEPS = 64  # per pixel
DAMPING = 0.5  # squared 8-bit levels per pixel; keeps the flow at 0 where the image is flat
EDGE_DAMPING = 0.01  # of the gradients' energy; motion along an edge is unobservable


class StructureTensor(NamedTuple):
    """Local means of the products of an image's gradients."""

    squares: Array  # of each gradient
    cross: Array  # the x gradient times the y gradient

    def solve_flow_step(self, errors: Array, damping: Array, ops: Ops) -> Array:
        """Return a Lucas-Kanade step, from the local means of the error times each gradient."""

        def swap_axes(vectors: Array) -> Array:
            return vectors[..., ops.make_constant(np.array([1, 0])), :, :]

        damped = self.squares + damping
        swapped = swap_axes(damped)
        determinant = damped * swapped - self.cross * self.cross
        return (swapped * errors - self.cross * swap_axes(errors)) / determinant


class FlowEstimator:
    """Estimates the flow from the first of `frames` to each of the others."""

    def __init__(self, frames: Array, ops: Ops) -> None:
        """Solve the coarse levels on the whole frames, because their receptive field is large."""
        pyramid = [ops.blur(frames, 1)]  # blurred, because aliasing does not move with the scene
        while len(pyramid) < PYRAMID_LEVELS:
            pyramid.append(ops.blur(ops.downsample_2x(pyramid[-1]), 1))
        self._ops, self._frames, self._coarse = ops, pyramid[0], None
        for level in reversed(pyramid[1:]):
            self._coarse = _refine_flow(self._coarse, level, Region.from_array(level), ops)

    def estimate_in_region(self, region: Region) -> tuple[Array, Region]:
        """Return half-resolution flow that is valid in `region`, and the region that it covers."""
        covered = (
            region.expand_by(FINEST_RECEPTIVE_RADIUS)
            .align_to(4)
            .intersect_with(Region.from_array(self._frames))
        )
        flow = _refine_flow(self._coarse, self._frames, covered, self._ops)
        return _quantize_flow(self._ops.blur(flow, 1), self._ops), covered


def _refine_flow(coarser: Array | None, frames: Array, region: Region, ops: Ops) -> Array:
    def compute_local_mean(planes: Array) -> Array:
        return ops.blur(ops.downsample_2x(planes), 2)

    target, neighbours = region.crop_array(frames[:1]), frames[1:]
    if coarser is None:
        flow, neighbours = 0.0, region.crop_array(neighbours)
    else:
        flow = _quantize_flow(
            ops.upsample(2 * ops.blur(region.downscale_by(4, 4).crop_array(coarser), 1), 2), ops
        )
        neighbours = ops.warp(neighbours, ops.upsample(flow, 2), region.top, region.left)
    gradient = ops.compute_gradient(target)
    cross = gradient[:, :1] * gradient[:, 1:]
    structure = StructureTensor(compute_local_mean(gradient * gradient), compute_local_mean(cross))
    damping = DAMPING + EDGE_DAMPING * structure.squares.sum(axis=1, keepdims=True)
    step = structure.solve_flow_step(
        compute_local_mean((target - neighbours) * gradient), damping, ops
    )
    return flow + step.clip(-MAX_STEP, MAX_STEP)


def _quantize_flow(pixels: Array, ops: Ops) -> Array:
    """Round the flow so that adding it to a coordinate is exact, wherever the seam lies."""
    return ops.xp.floor(pixels * SUBPIXEL_STEPS + 0.5) / SUBPIXEL_STEPS
