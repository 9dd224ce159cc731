"""The one place that selects a variant's network, feature extractor and map description."""

from collections.abc import Callable
from typing import Any

from zoomsr.devices.ops import Layer, LayerOps
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import Array, Ops
from zoomsr.smfn.architecture import Architecture, UnetArchitecture
from zoomsr.smfn.dense_inputs import DenseExtractor, describe_dense_maps
from zoomsr.smfn.dense_network import DenseSmfn
from zoomsr.smfn.inputs import FeatureExtractor
from zoomsr.smfn.maps import Maps, MapSpec
from zoomsr.smfn.network import Convolution
from zoomsr.smfn.unet_inputs import UNET_MAPS, UnetExtractor
from zoomsr.smfn.unet_network import UnetSmfn


def describe_maps(architecture: Architecture) -> dict[str, MapSpec]:
    if isinstance(architecture, UnetArchitecture):
        return UNET_MAPS
    return describe_dense_maps(architecture)


def create_extractor(
    architecture: Architecture, planes: WindowPlanes, ops: Ops
) -> FeatureExtractor[Any]:
    if isinstance(architecture, UnetArchitecture):
        return UnetExtractor(planes, architecture, ops)
    return DenseExtractor(planes, architecture, ops)


def run_network(
    architecture: Architecture,
    get_layer: Callable[[Convolution], Layer],
    ops: LayerOps,
    maps: Maps,
) -> list[Array]:
    """Return the residuals that `Smfn.__call__` describes."""
    if isinstance(architecture, UnetArchitecture):
        return UnetSmfn(architecture, get_layer, ops)(maps)
    return DenseSmfn(architecture, get_layer, ops)(maps)
