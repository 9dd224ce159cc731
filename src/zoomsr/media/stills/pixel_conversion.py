"""An image's pixel arrays: decoding above 8 bits, and conversion to sRGB and to frames."""

from contextlib import suppress
from functools import lru_cache
from io import BytesIO

import cv2
import numpy as np
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import TiffImageFile

from zoomsr.errors import InputError
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import LUMA, Frame, PixelFormat
from zoomsr.media.stills import tiff


def swap_red_and_blue(pixels: NDArray) -> NDArray:
    """Return `pixels` converted between Pillow's channel order and OpenCV's."""
    if pixels.ndim == 2:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if pixels.shape[2] == 4 else cv2.COLOR_BGR2RGB)


def decode_with_opencv(image: Image.Image, data: bytes, bit_depth: int) -> tuple[NDArray, int]:
    pixels: NDArray | None = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise InputError(f"cannot decode the {bit_depth}-bit {image.format} image")
    if pixels.ndim == 2 and "transparency" in image.info:  # OpenCV ignores a grey PNG's colour key
        alpha = (pixels != image.info["transparency"]) * np.uint16(0xFFFF)
        pixels = np.dstack([pixels, pixels, pixels, alpha])
    if isinstance(image, TiffImageFile) and tiff.has_premultiplied_alpha(image):
        gain = np.float32(0xFFFF) / np.maximum(pixels[..., 3:], 1)
        pixels[..., :3] = np.rint(pixels[..., :3] * gain).clip(0, 0xFFFF)
    return swap_red_and_blue(pixels), bit_depth if pixels.itemsize == 2 else 8


def make_frame(index: int, pixels: NDArray, bit_depth: int) -> Frame:
    if pixels.ndim == 2:
        return Frame(index, {LUMA: pixels}, PixelFormat(bit_depth, None, full_range=True))
    return colour.frame_from_rgb(index, pixels, bit_depth)


def convert_to_srgb(image: Image.Image, icc_profile: bytes) -> Image.Image:
    transform = get_srgb_transform(icc_profile, image.mode)
    return transform.apply(image) if transform else image


@lru_cache(maxsize=8)
def get_srgb_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `icc_profile` is empty, is sRGB, or does not match `mode`."""
    with suppress(OSError, ImageCms.PyCMSError):
        if icc_profile and "sRGB" not in ImageCms.getProfileDescription(BytesIO(icc_profile)):
            return ImageCms.buildTransform(
                BytesIO(icc_profile),
                ImageCms.createProfile("sRGB"),
                mode,
                "RGBA" if mode == "RGBA" else "RGB",
                flags=ImageCms.Flags.NOCACHE,  # the cache is not thread-safe
            )
    return None
