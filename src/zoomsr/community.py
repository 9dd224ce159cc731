"""Third-party models, through spandrel. Loading one never executes code from its file."""

import pickle
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import spandrel
import torch

from zoomsr.cache import compute_file_digest
from zoomsr.device_spec import DeviceSpec
from zoomsr.devices.ops import DeviceOps
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.errors import DeviceError, ModelError
from zoomsr.imaging.arrays import Array
from zoomsr.imaging.colour import rgb_to_ycbcr, ycbcr_to_rgb
from zoomsr.imaging.regions import Region

CHROMA_PADDING = 12  # for resampling chroma to the size of luma
TILE_PADDING = 24  # these networks declare no receptive field; the effective one is smaller


class CommunityModel:
    radius = 0
    is_traceable = False

    def __init__(self, path: Path, device: DeviceSpec) -> None:
        self._device_kind = device.kind
        if self._device_kind == "gpu":
            raise DeviceError(
                f"--device is {device}, but a community model runs in PyTorch, which needs"
                " cpu, cuda or mps"
            )
        self._network = _load_network(path).to(str(device)).eval()
        self._use_half = self._device_kind == "cuda" and self._network.supports_half
        if self._use_half:
            self._network.half()
        if self._device_kind == "cpu":
            torch.set_num_threads(1)  # the device already runs one tile per core
        self.identity = compute_file_digest(path)
        self.scale: int = self._network.scale
        self.macs_per_pixel = sum(weight.numel() for weight in self._network.model.parameters())
        self.chroma_scale = self.scale if self._network.input_channels == 3 else 0

    def get_input_region(self, region: Region, wraps: bool) -> Region:
        return region.expand_by(TILE_PADDING + CHROMA_PADDING).align_to(4)

    def prepare(self, planes: WindowPlanes, ops: DeviceOps) -> Callable[[Region], Sequence[Array]]:
        def upscale_region(region: Region) -> Sequence[Array]:
            padded = region.expand_by(TILE_PADDING)
            inner = region.make_relative_to(padded).scale_by(self.scale)
            luma = padded.make_relative_to(planes.region).crop_array(planes.luma)
            if not self.chroma_scale:
                return [inner.crop_array(self._run_network(luma))]
            if planes.chroma is None:
                cb = cr = luma * 0 + 128
            else:
                chroma = planes.resample_chroma(padded, 1, slice(1), ops)
                cb, cr = chroma[:, :1], chroma[:, 1:]
            rgb = ops.xp.concatenate(ycbcr_to_rgb(luma, cb, cr, planes.pixel_format), 1)
            rgb = inner.crop_array(self._run_network(rgb))
            luma, cb, cr = rgb_to_ycbcr(rgb[:, :1], rgb[:, 1:2], rgb[:, 2:], planes.pixel_format)
            return [luma, ops.xp.concatenate([cb, cr], 1)]

        return upscale_region

    @torch.inference_mode()
    def _run_network(self, values: Array) -> Array:
        inputs = torch.as_tensor(values).clip(0, 255) / 255
        try:
            outputs = self._network(inputs.half() if self._use_half else inputs).float() * 255
        except RuntimeError as error:
            if "can't allocate memory" not in str(error):
                raise
            raise MemoryError from error
        return outputs.numpy() if self._device_kind == "cpu" else outputs


def _read_state_dict(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            return safetensors.torch.load_file(path)
    # torch's safe loader refuses the pre-2020 format, which many ESRGAN models use.
    # spandrel's loader allows only tensors there, but it would execute a TorchScript archive.
    if path.suffix.lower() == ".pth" and not zipfile.is_zipfile(path):
        return spandrel.ModelLoader().load_state_dict_from_file(path)
    return torch.load(path, "cpu", weights_only=True)


def _load_network(path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            state_dict = spandrel.canonicalize_state_dict(_read_state_dict(path))
        network = spandrel.ModelLoader().load_from_state_dict(state_dict)
    except pickle.UnpicklingError as error:
        raise ModelError(f"{path}: not a weights file, or one that would execute code") from error
    except Exception as error:  # each architecture raises its own exception types
        raise ModelError(f"{path}: not a weights file that zoomsr or spandrel supports") from error
    is_image_model = isinstance(network, spandrel.ImageModelDescriptor)
    if not is_image_model or not network.input_channels == network.output_channels in (1, 3):
        raise ModelError(f"{path}: this {network.architecture.name} is not an RGB or grey upscaler")
    return network
