"""SMFN as a model that `TiledBackend` can run."""

from collections.abc import Callable

from zoomsr.cache import compute_cache_key
from zoomsr.devices.ops import DeviceOps, LayerOps
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import Array
from zoomsr.imaging.regions import Region
from zoomsr.smfn.inputs import get_input_bounds
from zoomsr.smfn.layers import load_layers, trace_network
from zoomsr.smfn.variants import create_extractor, describe_maps, run_network
from zoomsr.smfn.weights import Weights

DEFAULT_DETAIL = 0.9  # chosen on the validation clips


class SmfnModel:
    is_traceable = True

    def __init__(self, weights: Weights, *, detail: float | None = None) -> None:
        detail = (
            (DEFAULT_DETAIL if detail is None else detail) if weights.has_perceptual_weights else 0
        )
        self._architecture = architecture = weights.architecture
        self._layers = load_layers(weights, detail)
        self.identity = compute_cache_key("smfn", 2, weights=weights.digest, detail=detail)
        self.scale, self.radius = architecture.scale, architecture.radius
        self.chroma_scale = int(architecture.restores_chroma)
        _, self.macs_per_pixel = trace_network(architecture)

    def get_input_region(self, region: Region, wraps: bool) -> Region:
        return get_input_bounds(self._pad_region(region), wraps, self._architecture)

    def prepare(self, planes: WindowPlanes, ops: DeviceOps) -> Callable[[Region], list[Array]]:
        extractor = create_extractor(self._architecture, planes, ops)
        stride = self._architecture.luma_stride

        def upscale_region(region: Region) -> list[Array]:
            padded, blocks = self._pad_region(region), region.align_to(stride)
            maps = extractor.extract_maps(padded)
            base_chroma = maps.pop("chroma", None)
            luma, *chroma = ops.run_network(self._run_network, *maps.values())
            luma = blocks.make_relative_to(padded).downscale_by(stride, stride).crop_array(luma)
            luma = (
                region.make_relative_to(blocks)
                .scale_by(self.scale)
                .crop_array(ops.pixel_shuffle(luma, stride * self.scale))
            )
            luma += extractor.interpolate_target(region)
            inner = region.make_relative_to(padded)
            return [
                luma,
                *(inner.crop_array(base_chroma + ops.pixel_shuffle(part, 2)) for part in chroma),
            ]

        return upscale_region

    def _pad_region(self, region: Region) -> Region:
        architecture = self._architecture
        return region.expand_by(architecture.receptive_radius).align_to(architecture.size_multiple)

    def _run_network(self, ops: LayerOps, *planes: Array) -> list[Array]:
        """Run on the maps in the order of `describe_maps`. Chroma's come last, and are optional."""
        maps = dict(zip(describe_maps(self._architecture), planes, strict=False))
        return run_network(self._architecture, self._layers.__getitem__, ops, maps)
