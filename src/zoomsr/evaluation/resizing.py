"""Resizing with Pillow's kernels, which published scores use as baselines."""

import math
from dataclasses import replace

import numpy as np
from PIL import Image
from PIL.Image import Resampling as Kernel

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, PixelFormat, Size


def resize_frame(frame: Frame, size: Size, kernel: Kernel) -> Frame:
    """Return the 8-bit `frame` at `size`."""
    planes = {
        name: resize_plane(frame, name, size, frame.pixel_format, kernel) for name in frame.planes
    }
    return replace(frame, planes=planes)


def resize_plane(
    frame: Frame, name: str, size: Size, pixel_format: PixelFormat, kernel: Kernel
) -> NDArray:
    """Return one plane, sited as in a frame of `size` and `pixel_format`; float if over 8 bits."""
    plane = frame.planes[name]
    old_size, new_size = plane.shape[::-1], pixel_format.get_plane_shape(name, size)[::-1]
    old_offset, new_offset = (f.get_chroma_offset(name) for f in (frame.pixel_format, pixel_format))
    x, y = (new_offset[i] * old_size[i] / new_size[i] - old_offset[i] for i in range(2))
    margin = math.ceil(max(abs(x), abs(y)))  # Pillow's box must be inside the image
    padded = np.pad(plane if plane.dtype == np.uint8 else plane.astype(np.float32), margin, "edge")
    box = margin + x, margin + y, margin + x + old_size[0], margin + y + old_size[1]
    return np.asarray(Image.fromarray(padded).resize(new_size, kernel, box))
