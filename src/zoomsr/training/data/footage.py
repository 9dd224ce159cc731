"""Ground-truth clips in colour, cut from a user's videos and stills."""

from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, Size
from zoomsr.imaging.projection import Equirect
from zoomsr.imaging.seam import detect_seam
from zoomsr.media.read.frame_reader import count_frames, is_still, read_frames
from zoomsr.training.data import graphics, motion

CLIP_LENGTH = 14
TEXT_PROBABILITY = 0.08
MIN_FACTOR = 0.45  # of the random downscaling of a source


class Clip(NamedTuple):
    planes: NDArray  # 8-bit Y, Cb and Cr, all at full size: [frames, 3, size, size]
    weights: NDArray  # of each row, in the loss


def compute_sampling_weight(path: Path) -> float:
    """Return the relative number of clips to cut from `path`, which grows with its resolution."""
    if not is_still(path):
        # Its frames are much alike: with a higher weight, a network overfits to them.
        return 7.0 if _count_frames(path) >= CLIP_LENGTH else 0.0
    width, height = next(read_frames(path)).size
    return float(np.clip(np.sqrt(width * height) / 400, 1, 5))


def generate_clips(
    path: Path | None, count: int, size: int, rng: np.random.Generator
) -> Iterator[Clip]:
    """Yield `count` clips of `path`, or of synthetic images if it is None."""
    if path is None:
        for _ in range(count):
            image = graphics.draw_shapes(size * 5 // 4, rng)
            yield Clip(*motion.synthesize_clip(image, False, size, CLIP_LENGTH, rng))
    elif is_still(path):
        image = _convert_to_444(next(read_frames(path)), size)
        for _ in range(count):
            yield _cut_from_still(image, size, rng)
    else:
        ends = rng.integers(CLIP_LENGTH, _count_frames(path) + 1, count)
        recent: deque[NDArray] = deque(maxlen=CLIP_LENGTH)
        for frame_number, frame in enumerate(read_frames(path), start=1):
            if ((frame_number <= ends) & (ends < frame_number + CLIP_LENGTH)).any():
                recent.append(_convert_to_444(frame, size))
            for _ in range((ends == frame_number).sum()):
                yield _cut_from_video(list(recent), size, rng)
            if frame_number == ends.max():
                break


_count_frames = cache(count_frames)


def _convert_to_444(frame: Frame, size: int) -> NDArray:
    """Return [3, rows, columns] in 8 bits, mirrored out to `size` if it is smaller."""
    pixel_format, (width, height) = frame.pixel_format, frame.size
    planes = np.full((3, height, width), 128, np.uint8)
    for index, name in enumerate((LUMA, CB, CR)):
        if name not in frame.planes:
            continue
        plane = cv2.convertScaleAbs(frame.planes[name], alpha=1 / pixel_format.get_code_scale(name))
        if plane.shape != (height, width):
            x_step, y_step = pixel_format.get_subsampling(name)
            x_offset, y_offset = pixel_format.get_chroma_offset(name)
            to_luma = [
                [x_step, 0, (x_step - 1) / 2 + x_offset * x_step],
                [0, y_step, (y_step - 1) / 2 + y_offset * y_step],
            ]
            plane = cv2.warpAffine(
                plane, np.array(to_luma), frame.size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
            )
        planes[index] = plane
    padding = (0, 0), (0, max(size - height, 0)), (0, max(size - width, 0))
    return np.pad(planes, padding, "symmetric")


def _cut_from_still(image: NDArray, size: int, rng: np.random.Generator) -> Clip:
    _, height, width = image.shape
    factor, is_panorama = (
        _draw_downscaling_factor(image, size, rng),
        _is_panorama(image),
    )
    rows = round(height * factor)
    image = _resize_image(image, 2 * rows if is_panorama else round(width * factor), rows)
    if rng.random() < TEXT_PROBABILITY:
        image = graphics.add_text_overlay(image, rng)
    return Clip(*motion.synthesize_clip(image, is_panorama, size, CLIP_LENGTH, rng))


def _cut_from_video(images: list[NDArray], size: int, rng: np.random.Generator) -> Clip:
    first = images[0]
    span = round(size / _draw_downscaling_factor(first, size, rng))
    top, left = motion.pick_textured_corner(first[0], span, rng)
    squares = (image[:, top : top + span, left : left + span] for image in images)
    weights = np.ones(size, np.float32)
    if _is_panorama(first):
        all_weights = Equirect().compute_area_weights(Size(*first.shape[:0:-1]))
        weights = all_weights[top + np.arange(size) * span // size, 0]
    return Clip(np.array([_resize_image(square, size, size) for square in squares]), weights)


def _is_panorama(image: NDArray) -> bool:
    return image.shape[2] == 2 * image.shape[1] and bool(detect_seam(image[0]))


def _draw_downscaling_factor(image: NDArray, size: int, rng: np.random.Generator) -> float:
    """Return a random factor. Downscaling removes the source's own blur and artefacts."""
    return rng.uniform(max(MIN_FACTOR, size / min(image.shape[1:])), 1)


def _resize_image(image: NDArray, width: int, height: int) -> NDArray:
    is_mild = height > 0.7 * image.shape[1]
    kernel = Image.Resampling.LANCZOS if is_mild else Image.Resampling.BICUBIC
    return np.array([Image.fromarray(plane).resize((width, height), kernel) for plane in image])
