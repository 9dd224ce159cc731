"""The feature extraction that both variants share: alignment, band-pass filters and statistics.

With offsets from optical flow, the sampling half of the deformable convolution happens here. Each
neighbour is warped onto the target and modulated by its confidence and its sub-pixel phase. A
neighbour contributes aliasing, which rotates with that phase, so the maps are a local regression
of the warped difference on the phase's sines and cosines. Their number does not depend on the
number of neighbours.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import Array, Ops
from zoomsr.imaging.flow import PYRAMID_LEVELS, RECEPTIVE_RADIUS, SIZE_MULTIPLE, FlowEstimator
from zoomsr.imaging.frames import CB
from zoomsr.imaging.regions import Region
from zoomsr.smfn.architecture import Architecture, DenseArchitecture
from zoomsr.smfn.maps import Maps

FILTER_RADIUS = 2
BAND_RADIUS = 12
TOLERANCE = 6.0  # the local RMS difference, in 8-bit levels, at which a neighbour has weight 0.5
RIDGE = 0.5
ENERGY_FLOOR = 0.02  # squared levels
FLAT_LUMA_ENERGY, FLAT_CHROMA_ENERGY = 0.02, 0.002  # at which a gate is 0.5


def get_input_bounds(region: Region, wraps: bool, architecture: Architecture) -> Region:
    """Return the region of the frames that the maps of `region` read."""
    has_bands = (
        not isinstance(architecture, DenseArchitecture) or architecture.has_half_resolution_branch
    )
    radius = BAND_RADIUS if has_bands else FILTER_RADIUS
    seam = RECEPTIVE_RADIUS if wraps and architecture.offsets == "flow" else 0
    return region.expand_by(radius, radius + seam).align_to(SIZE_MULTIPLE)


class Alignment(NamedTuple):
    """The neighbours of one region, warped onto the target."""

    differences: Array  # from the target's luma, with `FILTER_RADIUS` of padding
    flow: Array  # with the same padding
    half_flow: Array  # at half resolution, without padding


class FeatureExtractor[A: Architecture](ABC):
    """Computes coarse flow and texture statistics on the whole frame, so that tiles agree.

    The maps named `*_gate` are 0 where the frame is flat, and near 1 elsewhere. They scale the
    residuals, so that a network's biases add no pattern to a clear sky and no tint to grey. The
    map named `chroma` is the target's Cb and Cr, to which their residual is added.
    """

    def __init__(self, planes: WindowPlanes, architecture: A, ops: Ops) -> None:
        """`planes` must cover `get_input_bounds` of every region that will be requested."""
        self._planes, self._architecture, self._ops = planes, architecture, ops
        self._target, self._has_neighbours = planes.luma[:1], len(planes.luma) > 1
        smooth = ops.blur(self._target, 1)
        self._detail = self._target - smooth
        if architecture.offsets == "flow":
            self._texture = _compute_texture_statistics(self._detail, smooth, ops)
            is_aligned = architecture.alignment and self._has_neighbours
            self._flow = FlowEstimator(planes.luma, ops) if is_aligned else None

    @abstractmethod
    def extract_maps(self, region: Region) -> Maps:
        """Return the network's input for `region`, which is aligned to `size_multiple`."""

    def interpolate_target(self, region: Region) -> Array:
        """Return the target's upsampled luma, to which the network's residual is added."""
        scale, padded = self._architecture.scale, region.expand_by(FILTER_RADIUS)
        source = padded.make_relative_to(self._planes.region).crop_array(self._target)
        upsampled = self._ops.upsample(source, scale, cubic=self._architecture.cubic_base)
        return region.make_relative_to(padded).scale_by(scale).crop_array(upsampled)

    def _get_scale_excess(self) -> float:
        """Return 0 at the network's own scale, and up to 1 for a smaller requested factor."""
        return min(max(self._architecture.scale / self._planes.factor - 1, 0), 1)

    def _align_neighbours(self, region: Region) -> Alignment:
        ops, padded = self._ops, region.expand_by(FILTER_RADIUS)
        if self._flow:
            half_flow, covered = self._flow.estimate_in_region(padded)
        else:
            shape = len(self._planes.luma) - 1, 2, padded.height // 2, padded.width // 2
            half_flow, covered = ops.make_constant(np.zeros(shape, np.float32)), padded
        flow = self._upsample_region(half_flow, 2, padded.make_relative_to(covered))
        warped = ops.warp(self._planes.luma[1:], flow, padded.top, padded.left, cubic=True)
        half_flow = region.make_relative_to(covered).downscale_by(2, 2).crop_array(half_flow)
        return Alignment(warped - padded.crop_array(self._target), flow, half_flow)

    def _average_chroma_differences(self, region: Region, flow: Array, weights: Array) -> Array:
        """Return the neighbours' mean chroma less the target's. All maps are half resolution."""
        ops, layout, cells = self._ops, self._planes.pixel_format, region.downscale_by(2, 2)
        if layout.subsampling == (2, 2):
            # The warp also moves each sample to its cell's centre, which saves a resampling.
            chroma, offset = self._planes.chroma, layout.get_chroma_offset(CB)
        else:
            chroma, offset = self._half_resolution_chroma, (0, 0)
        flow = ops.xp.concatenate([flow[:1] * 0, flow], 0) / 2
        flow = flow - ops.make_constant(np.array(offset, np.float32).reshape(1, 2, 1, 1))
        warped = ops.warp(chroma, flow, cells.top, cells.left, cubic=True)
        return sum_frames(weights * (warped[1:] - warped[:1])) / (2 * sum_frames(weights) + 2)

    @cached_property
    def _half_resolution_chroma(self) -> Array:
        return self._planes.resample_chroma(self._planes.region, 2, slice(None), self._ops)

    def _extract_chroma(self, region: Region) -> tuple[Array, Array, Array]:
        """Return the target's chroma, and at half resolution its 12 band planes and its gate."""
        ops, padded = self._ops, region.expand_by(BAND_RADIUS)
        chroma = self._planes.resample_chroma(padded, 1, slice(1), ops)
        means, bands = self._split_bands(chroma)
        chroma = region.make_relative_to(padded).crop_array(chroma)
        deviations = (
            ops.pixel_unshuffle(chroma, 2) - means[:, ops.make_constant(np.arange(2).repeat(4))]
        )
        bands = ops.xp.concatenate([deviations, bands], 1) / 4
        energy = (bands * bands).sum(axis=1, keepdims=True)
        return chroma, bands, energy / (energy + FLAT_CHROMA_ENERGY)

    def _split_bands(self, planes: Array) -> tuple[Array, Array]:
        """Return `planes` at half resolution and two coarser bands, cropped by `BAND_RADIUS`."""
        ops = self._ops
        means = ops.downsample_2x(planes)
        smooth = ops.blur(means, 2)
        smoother = ops.blur(ops.blur(smooth, 2), 2)
        inner = Region.from_array(means).expand_by(-BAND_RADIUS // 2)
        return inner.crop_array(means), inner.crop_array(
            ops.xp.concatenate([means - smooth, smooth - smoother], 1)
        )

    def _upsample_region(self, coarse: Array, factor: int, region: Region) -> Array:
        """Return `region` of `coarse` upsampled by `factor`, without upsampling the rest."""
        top, bottom, left, right = region.downscale_by(factor, factor)
        cells = Region(max(top - 1, 0), bottom + 1, max(left - 1, 0), right + 1)
        return region.make_relative_to(cells.scale_by(factor)).crop_array(
            self._ops.upsample(cells.crop_array(coarse), factor)
        )


def weigh_neighbours(squared_errors: Array) -> Array:
    return TOLERANCE**2 / (TOLERANCE**2 + squared_errors)


def compute_phases(flow: Array, ops: Ops) -> Array:
    """Return sin x, sin y, cos x - 1 and cos y - 1 of the flow's sub-pixel phase."""
    angles = flow * math.tau
    return ops.xp.concatenate([ops.xp.sin(angles), ops.xp.cos(angles) - 1], 1)


def sum_frames(values: Array) -> Array:
    return values.sum(axis=0, keepdims=True)


def _compute_texture_statistics(detail: Array, smooth: Array, ops: Ops) -> Array:
    """Return wide-area spectral statistics, which separate blur from aliasing from noise."""

    def take_log(energy: Array) -> Array:
        return ops.xp.log(energy + ENERGY_FLOOR)

    bands = detail - ops.blur(detail, 1), detail, smooth - ops.blur(smooth, 1)
    energies = [band * band for band in bands]
    noise_floor = take_log(ops.blur(energies[0], 1))
    pooled = ops.xp.concatenate(
        [ops.downsample_2x(planes) for planes in (*energies, noise_floor)], 1
    )
    for _ in range(PYRAMID_LEVELS - 1):
        pooled = ops.downsample_2x(pooled)
    pooled = ops.blur(pooled, 2)
    logs = take_log(pooled[:, :3])
    # The constants only bring typical footage to about zero mean and unit variance.
    means = ops.make_constant(np.array([-0.8, 1.3], np.float32).reshape(1, 2, 1, 1))
    ratios = (logs[:, :2] - logs[:, 1:] - means) * 2
    return ops.xp.concatenate([ratios, logs[:, 1:2] * 0.4 - 0.8, pooled[:, 3:] / 2], 1)
