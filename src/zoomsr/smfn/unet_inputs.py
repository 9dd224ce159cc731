"""The input maps of `UnetSmfn`, all at half resolution.

The flow and a neighbour's weight vary slowly, so each 2x2 block shares one set of regression
coefficients. Only the differences are full resolution, as four planes.
"""

from functools import partial

import numpy as np

from zoomsr.imaging.arrays import Array, Ops
from zoomsr.imaging.flow import SIZE_MULTIPLE
from zoomsr.imaging.regions import Region
from zoomsr.smfn import inputs
from zoomsr.smfn.architecture import UnetArchitecture
from zoomsr.smfn.inputs import BAND_RADIUS, FILTER_RADIUS, FeatureExtractor, sum_frames
from zoomsr.smfn.maps import Maps, MapSpec, Plane, list_block_planes, list_planes

PHASES = "sin x", "sin y", "cos x", "cos y"  # in the order of `compute_phases`
# Each slope is fitted alone. The covariances show where two slopes describe the same aliasing, as
# they do in a diagonal pan.
COVARIANCE_PAIRS = (0, 1), (2, 3), (0, 2), (1, 3)

SINGLE_PLANES = [
    Plane("mean"),
    *list_block_planes("deviation"),
    *list_block_planes("detail"),
    *list_planes("luma band", 2),
    *list_planes("texture", 4),
    Plane("scale excess"),
    *list_block_planes("Cb"),
    *list_block_planes("Cr"),
    *list_planes("chroma band", 4),
]
MULTI_PLANES = [
    Plane("confidence"),
    Plane("error"),
    *list_block_planes("difference"),
    *(plane for phase in PHASES for plane in list_block_planes("slope", phase)),
    *(Plane("certainty", frozenset([phase]), is_signed=False) for phase in PHASES),
    *(Plane("covariance", frozenset([PHASES[a], PHASES[b]])) for a, b in COVARIANCE_PAIRS),
    *list_planes("chroma difference", 2),
]
UNET_MAPS = {
    "single": MapSpec(2, SINGLE_PLANES),
    "multi": MapSpec(2, MULTI_PLANES),
    "luma_gate": MapSpec(2, [Plane("gate")]),
    "chroma_gate": MapSpec(2, [Plane("gate")]),
    "chroma": MapSpec(1, list_planes("chroma", 2)),
}


class UnetExtractor(FeatureExtractor[UnetArchitecture]):
    def extract_maps(self, region: Region) -> Maps:
        """Return the maps. Without chroma, the network sees grey, and has no chroma output."""
        ops, local = self._ops, region.make_relative_to(self._planes.region)
        inner = local.make_relative_to(local.expand_by(FILTER_RADIUS)).downscale_by(2, 2)
        means, bands = self._split_bands(local.expand_by(BAND_RADIUS).crop_array(self._target))
        zero = means * 0
        detail = ops.pixel_unshuffle(local.expand_by(FILTER_RADIUS).crop_array(self._detail), 2)
        energy = inner.crop_array(ops.blur(_average_squares(detail), 1))
        maps = {"luma_gate": energy / (energy + inputs.FLAT_LUMA_ENERGY)}
        if self._planes.chroma is None:
            chroma_bands = [zero] * 12
        else:
            chroma, chroma_planes, gate = self._extract_chroma(region)
            chroma_bands, maps = [chroma_planes], maps | {"chroma_gate": gate, "chroma": chroma}
        single = [
            means / 128 - 1,
            (ops.pixel_unshuffle(local.crop_array(self._target), 2) - means) / 16,
            inner.crop_array(detail) / 8,
            bands / 12,
            self._upsample_region(self._texture, SIZE_MULTIPLE // 2, local.downscale_by(2, 2)),
            zero + self._get_scale_excess(),
            *chroma_bands,
        ]
        return {
            "single": ops.xp.concatenate(single, 1),
            "multi": ops.xp.concatenate(self._extract_multi_frame_planes(local, inner, zero), 1),
            **maps,
        }

    def _extract_multi_frame_planes(
        self, region: Region, inner: Region, zero: Array
    ) -> list[Array]:
        if not self._has_neighbours:  # as if every neighbour were the target
            return [zero + 1, *[zero] * (len(MULTI_PLANES) - 1)]
        ops, alignment = self._ops, self._align_neighbours(region)
        differences, flow = ops.pixel_unshuffle(alignment.differences, 2), alignment.half_flow
        weights = inputs.weigh_neighbours(
            inner.crop_array(ops.blur(_average_squares(differences), 1))
        )
        luma = ops.apply_pointwise(
            partial(_regress_differences, ops), inner.crop_array(differences), weights, flow
        )
        if self._planes.chroma is None:
            return [luma, zero, zero]
        return [luma, self._average_chroma_differences(region, flow, weights)]


def _average_squares(blocks: Array) -> Array:
    return (blocks * blocks).sum(axis=1, keepdims=True) / 4


def _regress_differences(ops: Ops, differences: Array, weights: Array, flow: Array) -> Array:
    """Return all of `MULTI_PLANES` but chroma's."""
    total_weight, phases = sum_frames(weights), inputs.compute_phases(flow, ops)
    fractions = weights / (total_weight + 1)  # the target counts too
    deviations = weights * (phases - sum_frames(fractions * phases))
    variance = sum_frames(deviations * phases)
    damped = variance + inputs.RIDGE
    coefficients = deviations / (3 * damped)
    first, second = (
        ops.make_constant(np.array(side)) for side in zip(*COVARIANCE_PAIRS, strict=True)
    )
    covariance = sum_frames(deviations[:, first] * phases[:, second])
    confidence = total_weight / len(weights)
    planes = [
        confidence,
        # The logarithm of the weighted mean squared error, which estimates the temporal noise.
        ops.xp.log(inputs.TOLERANCE**2 / confidence + (1 - inputs.TOLERANCE**2)) / 4,
        sum_frames(fractions * differences) / 2,
        *(sum_frames(coefficients[:, n : n + 1] * differences) for n in range(len(PHASES))),
        variance / damped,
        2 * covariance / (damped[:, first] + damped[:, second]),
    ]
    return ops.xp.concatenate(planes, 1)
