"""A real allocation failure, however a library reports it, reduces the tile size."""

import numpy as np
import pytest
import torch
from devices.windows import load_model, read_sample_frames, upscale_to_samples

from zoomsr import DeviceError
from zoomsr.device_spec import CPU
from zoomsr.devices.selection import open_device
from zoomsr.devices.torch_device import TorchDevice
from zoomsr.engine.tiled import TiledBackend

DEVICES = {"opencv": lambda: open_device(CPU), "torch": lambda: TorchDevice(torch.device("cpu"))}


def create_oom_model(max_width, factor=2**24):
    """Return a model that allocates petabytes for any region that is wider than `max_width`."""
    model = load_model("fast")
    prepare = model.prepare

    def prepare_with_allocation(planes, ops):
        def upscale_region(region):
            if region.width > max_width:
                ops.upsample(planes.luma[:1, :, :8, :8], factor)
            return prepare(planes, ops)(region)

        return upscale_region

    model.prepare = prepare_with_allocation
    return model


@pytest.mark.parametrize("library", DEVICES)
def test_tile_size_is_halved_until_it_fits_or_reaches_the_minimum(library):
    device, window = DEVICES[library](), read_sample_frames(96, 24)
    expected = upscale_to_samples(TiledBackend(load_model("fast"), device), window)
    assert (
        np.abs(
            upscale_to_samples(TiledBackend(create_oom_model(70), device), window) - expected
        ).max()
        <= 1
    )
    with pytest.raises(DeviceError, match="too little memory for a 96x24 frame"):
        upscale_to_samples(TiledBackend(create_oom_model(0), device), window)


@pytest.mark.parametrize("library", DEVICES)
def test_other_error_is_not_treated_as_out_of_memory(library):
    with pytest.raises(Exception, match=r"Assertion failed|greater than 0"):
        upscale_to_samples(
            TiledBackend(create_oom_model(0, factor=0), DEVICES[library]()), read_sample_frames()
        )
