"""Training clips for the field pattern network, more varied than those of `score_fields.py`.

In most clips, the content, the flag and the encoder are independent of the cadence, so a frame
without evidence gets equal likelihoods. The others are progressive clips that resemble fields.
"""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from numpy.random import Generator
from score_fields import draw_graphics, load_video, write_clip

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.pixels import get_luma_8bit
from zoomsr.media.read.interlacing.block_features import (
    BLOCK_COUNT,
    compute_features,
    sample_blocks,
)
from zoomsr.media.read.interlacing.fields import weave_fields
from zoomsr.media.read.interlacing.patterns import CUT_PATTERNS, PATTERNS

SEED_PREFIX = 1, 1  # distinct from every seed of score_fields.py
SIZES = (96, 64), (160, 120), (160, 120), (192, 144), (192, 144), (192, 144), (320, 240)
CADENCE_PROBABILITIES = {"progressive": 0.25, "interlaced": 0.28, "shifted": 0.17, "pulldown": 0.3}
DECOY_PROBABILITY, FLAG_PROBABILITY, CUT_PROBABILITY = 0.2, 0.5, 0.12
Size = tuple[int, int]


class Examples(NamedTuple):
    """The pairs of consecutive frames of one clip."""

    features: NDArray  # [pairs, blocks, features]
    labels: NDArray  # indices into PATTERNS
    is_decoy: bool


def generate_examples(footage: Path, indices: range) -> Iterator[Examples]:
    """Yield the examples of each clip in `indices`, except clips in which nothing changes."""
    with tempfile.TemporaryDirectory() as directory:
        for index in indices:
            rng = np.random.default_rng([*SEED_PREFIX, index, 1])
            size, count = SIZES[rng.integers(len(SIZES))], int(rng.integers(10, 26))
            if is_decoy := rng.random() < DECOY_PROBABILITY:
                frames = make_decoy(footage, rng, size, count)
                labels, is_flagged = np.zeros(count - 1, int), False
            else:
                frames, labels = make_clip(footage, rng, size, count)
                is_flagged = rng.random() < FLAG_PROBABILITY
            decoded = compress_frames(Path(directory), frames, is_flagged, rng)
            samples = [sample_blocks(*pair) for pair in pairwise(decoded)]
            if blocks := [sample[0] for sample in samples if sample]:
                features = compute_features(np.concatenate(blocks, -1), is_flagged)
                features = features.astype(np.float16).reshape(len(blocks), BLOCK_COUNT, -1)
                yield Examples(features, labels[[bool(sample) for sample in samples]], is_decoy)


def make_clip(footage: Path, rng: Generator, size: Size, count: int) -> tuple[NDArray, NDArray]:
    """Return `count` stored frames in a random cadence, and the label of each consecutive pair."""
    kind = rng.choice(list(CADENCE_PROBABILITIES), p=list(CADENCE_PROBABILITIES.values()))
    cadence = {"interlaced": [1], "pulldown": [2, 3]}.get(kind, [2])
    start = {"shifted": 1, "pulldown": 2 * rng.integers(5)}.get(kind, 0)
    cut_probability = CUT_PROBABILITY if kind == "pulldown" else CUT_PROBABILITY / 6
    is_cut = rng.random(count) < cut_probability
    stored_indices = np.cumsum(1 + is_cut * rng.integers(1, 5, count)) - 1
    fields = np.repeat(np.arange(300), np.resize(cadence, 300))[start:]
    pairs = fields[2 * stored_indices[:, None] + np.arange(2)][:, :: rng.choice([1, -1])]
    pairs -= pairs.min()
    pictures = make_pictures(footage, rng, size, pairs.max() + 1)
    if is_cut[1:].any() and rng.random() < 0.4:  # the first cut changes the scene
        first = pairs[is_cut[1:].argmax() + 1].min()
        pictures = np.concatenate([pictures[:first], pictures[first:, ::-1, ::-1]])
    frames = np.array([weave_fields(pictures[top], pictures[bottom]) for top, bottom in pairs])
    if rng.random() < 0.05:
        frames = add_scanlines(frames, rng)
    if rng.random() < 0.03:  # the line jitter of a tape
        shifts = rng.normal(0, rng.uniform(0.05, 0.3), (*frames.shape[:2], 1))
        frames = to_uint8(frames + shifts * np.gradient(frames.astype(np.float32), axis=2))
    if rng.random() < 0.15:  # a repeated field has noise of its own after an analogue transfer
        frames = add_noise(frames, rng)
    labels = [get_label(*pair) for pair in zip(pairs, pairs[1:], is_cut[1:], strict=False)]
    return frames, np.array(labels)


def get_label(previous: NDArray, current: NDArray, is_cut: bool) -> int:
    """Return the index in PATTERNS of two frames, given the pictures in their fields."""
    if is_cut:
        return PATTERNS.index(CUT_PATTERNS[previous[0] != previous[1], current[0] != current[1]])
    return PATTERNS.index(tuple(np.r_[previous, current] - previous.min()))


def make_decoy(footage: Path, rng: Generator, size: Size, count: int) -> NDArray:
    """Return progressive frames whose rows alternate or come in pairs, or that are repeated."""
    kind = rng.choice(["graphics"] * 4 + ["scanlines", "doubled"] * 2 + ["repeated", "scaled"])
    if kind == "graphics":
        return make_graphics(rng, size, count)
    if kind == "scaled":  # interlacing that was scaled vertically cannot be removed
        height = 2 * round(size[1] / 2 * rng.choice([0.5, 0.67, 0.8, 1.25, 1.5]))
        frames = make_clip(footage, rng, (size[0], height), count)[0]
        return np.array([cv2.resize(f, size, interpolation=cv2.INTER_CUBIC) for f in frames])
    frames = make_pictures(footage, rng, size, count)
    if kind == "scanlines":
        return add_scanlines(frames, rng)
    if kind == "repeated":
        return frames[(np.arange(count) * rng.uniform(0.3, 0.9)).astype(int)]
    parities = rng.integers(2) + np.arange(count)[:, None] * (rng.random() < 0.2)  # bobbing
    rows = ((np.arange(size[1]) + parities % 2) // 2 * 2 - parities % 2).clip(0)
    return frames[np.arange(count)[:, None], rows]


def make_pictures(footage: Path, rng: Generator, size: Size, count: int) -> NDArray:
    """Return `count` consecutive pictures, from one source or from two that are composited."""
    sources, probabilities = [crop_video, film_photograph, None], [0.57, 0.33, 0.1]
    source = sources[rng.choice(len(sources), p=probabilities)]
    pictures = source(footage, rng, size, count) if source else make_graphics(rng, size, count)
    if rng.random() < 0.12:
        pictures = add_sprites(pictures, make_graphics(rng, size, count), rng)
    if rng.random() < 0.15:  # the vertical filter of a camera or an interlacer
        pictures = np.array([cv2.GaussianBlur(picture, (1, 3), 0) for picture in pictures])
    if rng.random() < 0.12:
        gains = np.linspace(*rng.uniform(0.2, 1.1, 2), count, dtype=np.float32)
        pictures = to_uint8(pictures * gains[:, None, None])
    return pictures


def crop_video(footage: Path, rng: Generator, size: Size, count: int) -> NDArray:
    """Return a crop of a video, at a random scale, speed and orientation."""
    video = load_video(rng.choice(np.array(sorted((footage / "videos").iterdir()))))
    video = video[:: rng.choice([1, 1, 1, 1, -1, 2, 3])]
    video = video.transpose(0, 2, 1) if rng.random() < 0.25 else video
    scale = rng.choice([1, 1, 1, 1, 0.6, 1.5, 2.5])
    shape = count, round(size[1] / scale), round(size[0] / scale)
    if (slack := np.subtract(video.shape, shape)).min() < 0:
        return film_photograph(footage, rng, size, count)
    # The largest change among several crops, since most of a video is static.
    corners = rng.integers(slack + 1, size=(rng.choice([1, 1, 4]), 3))
    crops = (video[tuple(map(slice, corner, corner + shape, strict=True))] for corner in corners)
    crop = max(crops, key=lambda crop: cv2.norm(crop[0], crop[3], cv2.NORM_L1))
    return np.array([cv2.resize(picture, size, interpolation=cv2.INTER_CUBIC) for picture in crop])


def film_photograph(footage: Path, rng: Generator, size: Size, count: int) -> NDArray:
    """Return views of a photograph from a camera that pans, and may zoom, roll or shake."""
    path = rng.choice(np.array(sorted((footage / "photos").glob("*.jpg"))))
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert image is not None
    speed = np.exp(rng.uniform(np.log(0.05), np.log(10)))
    velocity, shake = rng.normal(size=2) * [speed, speed / 2], speed * (rng.random() < 0.15)
    if rng.random() < 0.2:  # scrolling by whole pixels
        velocity, shake = rng.choice([0, 0, 1, -1, 2, -2, 3, 4], 2), 0
        image = add_scanlines(image[None], rng)[0] if rng.random() < 0.2 else image
    zoom, roll = rng.normal(0, min(speed, 2) / 200, 2) * (rng.random() < 0.25)
    centre, views = (rng.uniform(0.3, 0.7, 2) * image.shape[::-1]).round(), []
    for time in np.arange(count) - count // 2:
        matrix = cv2.getRotationMatrix2D(
            np.divide(size, 2), np.degrees(roll * time), np.exp(zoom * time)
        )
        matrix[:, 2] += centre - np.divide(size, 2) + velocity * time + rng.normal(0, shake / 2, 2)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        views.append(cv2.warpAffine(image, matrix, size, None, flags, cv2.BORDER_REFLECT))
    return add_noise(np.array(views), rng) if rng.random() < 0.75 else np.array(views)


def make_graphics(rng: Generator, size: Size, count: int) -> NDArray:
    """Return scrolling text, random cells or a ramp, with or without moving shapes."""
    kind = rng.choice(["text", "cells", "ramp"], p=[0.6, 0.15, 0.25])
    rows, columns = np.ogrid[: size[1], : size[0]]
    times = np.arange(count)[:, None, None]
    if kind == "text":
        pictures = draw_graphics(rng, size, count)
    elif kind == "cells":
        cells = rng.integers(256, size=(count, 128, 128), dtype=np.uint8)
        cells = np.where(cells > rng.integers(256), *cells[0, 0, :2]) if rng.integers(2) else cells
        (x_speed, y_speed), cell_size = rng.integers(-3, 4, 2), rng.choice([1, 1, 2, 3, 4, 8])
        y, x = (rows + y_speed * times) // cell_size, (columns + x_speed * times) // cell_size
        pictures = cells[times * (rng.random() < 0.3), y % 128, x % 128]
    else:
        x_slope, y_slope, speed = rng.normal(size=3) * np.exp(rng.uniform(-2, 3, 3))
        ramp = x_slope * columns + y_slope * rows + speed * times
        pictures = to_uint8(ramp % 256 if rng.integers(2) else 128 + 100 * np.sin(ramp / 20))
    if rng.random() < (0.3 if kind == "text" else 0.6):
        pictures = add_sprites(pictures, np.full_like(pictures, rng.integers(256)), rng)
    return pictures


def add_sprites(background: NDArray, foreground: NDArray, rng: Generator) -> NDArray:
    """Return `background`, with `foreground` in boxes, discs and lines that move."""
    count, height, width = background.shape
    masks = np.zeros_like(background)
    for _ in range(rng.integers(1, 5)):
        start, extent = rng.uniform(0, 1, 2) * (width, height), rng.integers(2, 60, 2)
        velocity = rng.normal(0, 2, 2) * rng.integers(2, size=2)
        velocity = velocity.round() if rng.integers(2) else velocity
        grid_size, shape = rng.choice([1, 1, 2]), rng.integers(3)
        for time, mask in enumerate(masks):
            position = ((start + velocity * (time - count // 2)) // grid_size * grid_size).astype(
                int
            )
            corners = position.tolist(), (position + extent).tolist()
            if shape == 0:
                cv2.rectangle(mask, *corners, 1, cv2.FILLED)
            elif shape == 1:
                cv2.circle(mask, corners[0], int(extent[0]) // 2, 1, cv2.FILLED)
            else:
                cv2.line(mask, *corners, 1, int(grid_size))
    return np.where(masks, foreground, background)


def add_scanlines(frames: NDArray, rng: Generator) -> NDArray:
    """Return `frames` with every second row darkened."""
    is_dark = (np.arange(frames.shape[1]) + rng.integers(2)) % 2
    return to_uint8(frames * (1 - rng.uniform(0.02, 0.8) * is_dark[:, None]).astype(np.float32))


def add_noise(frames: NDArray, rng: Generator) -> NDArray:
    """Return `frames` with white noise, which is occasionally as strong as coarse grain."""
    deviation = rng.uniform(0, 4 if rng.random() < 0.9 else 16)
    return to_uint8(frames + rng.standard_normal(frames.shape, np.float32) * deviation)


def to_uint8(values: NDArray) -> NDArray:
    return (values + 0.5).clip(0, 255).astype(np.uint8)


def compress_frames(directory: Path, frames: NDArray, is_flagged: bool, rng: Generator) -> NDArray:
    """Return `frames` after a random encoder, which codes fields separately if `is_flagged`."""
    codec = rng.choice(["libx264", "mpeg2video", "mpeg4", "none"], p=[0.68, 0.22, 0.04, 0.06])
    if codec == "none":
        return frames
    quantizer, keyframe_interval = str(rng.integers(2, 10)), rng.choice(["1", "5"] + ["15"] * 6)
    options = {"qmin": quantizer, "qmax": quantizer, "bf": rng.choice(["0", "2", "2"])}
    options["g"] = keyframe_interval
    if codec == "libx264":
        preset = rng.choice(["ultrafast", "veryfast", "medium"], p=[0.1, 0.75, 0.15])
        options = {"crf": str(round(rng.triangular(8, 25, 32))), "preset": preset}
    path = directory / "clip.nut"
    write_clip(path, frames, rng.choice(["tff", "bff"]) if is_flagged else "none", codec, options)
    with av.open(path) as container:
        return np.array([get_luma_8bit(frame) for frame in container.decode(video=0)])
