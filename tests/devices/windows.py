"""Small windows of real footage, and the passes that upscale them."""

from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
from helpers import PANORAMA_VIDEO

from zoomsr.engine.passes import FrameFormat, plan_passes
from zoomsr.engine.protocols import OutputFormat
from zoomsr.imaging.frames import PixelFormat, Size
from zoomsr.imaging.projection import FLAT
from zoomsr.media.read.frame_reader import read_frames
from zoomsr.planning.model_selection import find_model
from zoomsr.smfn import weights
from zoomsr.smfn.model import SmfnModel


@cache
def read_sample_frames(width=48, height=24, bit_depth=8):
    pixel_format = PixelFormat(bit_depth)

    def crop_plane(name, plane):
        x_factor, y_factor = pixel_format.get_subsampling(name)
        samples = plane[48 // y_factor :, 96 // x_factor :][
            : height // y_factor, : width // x_factor
        ]
        return samples.astype(pixel_format.dtype) << bit_depth - 8

    return [
        replace(
            frame,
            planes={n: crop_plane(n, p) for n, p in frame.planes.items()},
            pixel_format=pixel_format,
        )
        for frame in islice(read_frames(PANORAMA_VIDEO), 16)
    ]


def upscale_to_samples(backend, window, factor=2, projection=FLAT):
    """Return all samples of the upscaled middle frame, on the 8-bit scale."""
    pixel_format, size = (
        window[0].pixel_format,
        Size(*(round(length * factor) for length in window[0].size)),
    )
    window = tuple(window[: 2 * backend.radius + 1])
    result = backend.upscale_frame(window, OutputFormat(size, pixel_format, projection))
    return np.concatenate(
        [p.ravel() / pixel_format.get_code_scale(name) for name, p in result.planes.items()]
    )


def load_model(name="balanced", scale=2):
    return SmfnModel(weights.read_weights(find_model(name, scale)))


def plan_full_frame_pass(model, size, tile_size=2048):
    """Return the pass for a panorama's full window, and the shape of each of its inputs."""
    offsets = [offset for offset in range(-model.radius, model.radius + 1) if offset]
    formats = (
        FrameFormat(size, PixelFormat()),
        FrameFormat(Size(*(length * model.scale for length in size)), PixelFormat()),
    )
    options = {
        "frame_offsets": (0, *offsets),
        "wraps": True,
        "from_rgb": False,
        "tile_size": tile_size,
    }
    work, *_ = plan_passes(model, *formats, formats[1].region, **options)
    return work, [(1, len(i.group), i.region.height, i.region.width) for i in work.inputs]
