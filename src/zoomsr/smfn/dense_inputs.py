"""The input maps of `DenseSmfn`: the frames themselves, or a full-resolution regression."""

from functools import partial

import numpy as np

from zoomsr.imaging.arrays import Array, Ops
from zoomsr.imaging.flow import SIZE_MULTIPLE
from zoomsr.imaging.regions import Region
from zoomsr.smfn import inputs
from zoomsr.smfn.architecture import DenseArchitecture
from zoomsr.smfn.inputs import BAND_RADIUS, FILTER_RADIUS, FeatureExtractor, sum_frames
from zoomsr.smfn.maps import (
    PHASES,
    Maps,
    MapSpec,
    Plane,
    list_block_planes,
    list_certainty_planes,
    list_planes,
)

TARGET_PLANE_COUNT = 6  # the first planes of the `luma` map depend on the target alone


def describe_dense_maps(architecture: DenseArchitecture) -> dict[str, MapSpec]:
    """Return what `DenseExtractor` puts in each map."""
    luma = [
        *list_planes("target", TARGET_PLANE_COUNT),
        *list_planes("neighbours", 2),
        *(Plane("slope", frozenset([phase])) for phase in PHASES),
        *list_certainty_planes(),
    ]
    if architecture.offsets == "learned":
        luma = list_planes("frame", 2 * architecture.radius + 1)
    specs = {"luma": MapSpec(1, luma), "luma_gate": MapSpec(1, [Plane("gate")])}
    context = [*list_planes("luma band", 2), Plane("confidence"), Plane("scale excess")]
    if architecture.has_half_resolution_branch:
        specs["context"] = MapSpec(2, context)
    if architecture.restores_chroma:
        colour = [
            *list_block_planes("Cb"),
            *list_block_planes("Cr"),
            *list_planes("chroma band", 4),
            *list_planes("neighbours", 2),
            *context,
            *list_block_planes("detail"),
            *list_planes("texture", 2),
        ]
        specs["colour"] = MapSpec(2, colour)
        specs["chroma_gate"] = MapSpec(2, [Plane("gate")])
        specs["chroma"] = MapSpec(1, list_planes("chroma", 2))
    return specs


class DenseExtractor(FeatureExtractor[DenseArchitecture]):
    def extract_maps(self, region: Region) -> Maps:
        ops, concatenate = self._ops, self._ops.xp.concatenate
        local = region.make_relative_to(self._planes.region)
        gate = self._compute_luma_gate(local)
        if self._architecture.offsets == "learned":
            frames = self._stack_frames(local.crop_array(self._planes.luma))
            return {"luma": frames / 128 - 1, "luma_gate": gate}

        detail = local.crop_array(self._detail) / 12
        texture = self._upsample_region(self._texture, SIZE_MULTIPLE, local)
        if self._has_neighbours:
            alignment, inner = (
                self._align_neighbours(local),
                local.make_relative_to(local.expand_by(FILTER_RADIUS)),
            )
            errors = ops.blur(alignment.differences * alignment.differences, 2)
            weights = inner.crop_array(inputs.weigh_neighbours(errors))
            planes = (
                inner.crop_array(alignment.differences),
                weights,
                inner.crop_array(alignment.flow),
            )
            regression = ops.apply_pointwise(partial(_regress_differences, ops), *planes)
        else:  # as if every neighbour were the target
            zero = detail * 0
            regression = concatenate([zero, zero + 1, *[zero] * 8], 1)
        luma = concatenate(
            [local.crop_array(self._target) / 128 - 1, detail, texture, regression], 1
        )
        maps = {"luma": luma, "luma_gate": gate}
        if not self._architecture.has_half_resolution_branch:
            return maps

        _, bands = self._split_bands(local.expand_by(BAND_RADIUS).crop_array(self._target))
        confidence = ops.downsample_2x(regression[:, 1:2])
        excess = confidence * 0 + self._get_scale_excess()
        maps["context"] = concatenate([bands / 12, confidence, excess], 1)
        if self._planes.chroma is None or not self._architecture.restores_chroma:
            return maps

        chroma, bands, gate = self._extract_chroma(region)
        if self._has_neighbours:
            flow, weights = alignment.half_flow, ops.downsample_2x(weights)
            differences = self._average_chroma_differences(local, flow, weights)
        else:
            differences = bands[:, :2] * 0
        from_luma = (
            maps["context"],
            ops.pixel_unshuffle(detail, 2),
            ops.downsample_2x(texture[:, 2:]),
        )
        colour = concatenate([bands, differences, *from_luma], 1)
        return maps | {"colour": colour, "chroma_gate": gate, "chroma": chroma}

    def _compute_luma_gate(self, region: Region) -> Array:
        padded = region.expand_by(FILTER_RADIUS)
        detail = padded.crop_array(self._detail)
        energy = region.make_relative_to(padded).crop_array(self._ops.blur(detail * detail, 2))
        return energy / (energy + inputs.FLAT_LUMA_ENERGY)

    def _stack_frames(self, frames: Array) -> Array:
        """Return the frames as the planes of one array, in temporal order."""
        radius = self._architecture.radius
        order = np.array([*range(1, radius + 1), 0, *range(radius + 1, 2 * radius + 1)])
        return frames.swapaxes(0, 1)[:, self._ops.make_constant(order * self._has_neighbours)]


def _regress_differences(ops: Ops, differences: Array, weights: Array, flow: Array) -> Array:
    """Return the mean difference, the confidence, and the slope and certainty of each phase."""
    total_weight, phases = sum_frames(weights), inputs.compute_phases(flow, ops)
    fractions = weights / (total_weight + 1)  # the target counts too
    deviations = weights * (phases - sum_frames(fractions * phases))
    variance = sum_frames(deviations * phases)
    damped = variance + inputs.RIDGE
    slopes = sum_frames(deviations * differences) / (3 * damped)
    mean = sum_frames(fractions * differences)
    maps = ops.xp.concatenate([mean / 2, total_weight / len(weights), slopes, variance / damped], 1)
    return maps[:, ops.make_constant(np.array([0, 1, 2, 4, 3, 5, 6, 8, 7, 9]))]  # x, then y
