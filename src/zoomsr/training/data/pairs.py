"""Training pairs: a run of degraded frames, and the ground truth of the middle two."""

import cv2
import numpy as np
from PIL import Image

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import PixelFormat
from zoomsr.media.compress import Compression
from zoomsr.training.data import conditions
from zoomsr.training.data.footage import Clip

INPUT_SIZE = 96  # pixels
RADIUS = 5  # the largest temporal radius of any network
TARGET_COUNT = 2  # consecutive frames, so that a loss can measure flicker
FRAME_COUNT = 2 * RADIUS + TARGET_COUNT
LONE_FRAME_PROBABILITY = 0.05
SCENE_BOUNDARY_PROBABILITY = 0.35
# The ground truth is less than the network's scale larger, as when x2 weights serve -x1.5.
SMALLER_FACTOR_PROBABILITY = 0.5  # divided by the scale
# Frames that match too well teach a network to rely on neighbours more than real footage allows.
# An H.264 round trip at full size decorrelates them. It is applied to the input alone.
RECORDING_PROBABILITY = 0.3


def create_pair(
    clip: Clip,
    condition: str,
    scale: int,
    pixel_format: PixelFormat,
    rng: np.random.Generator,
    *,
    exact: bool,
) -> dict[str, NDArray]:
    """Degrade `clip` under `condition`. With `exact`, only the condition's own steps are applied.

    Returns these arrays, with images in 8 bits:
      luma [FRAME_COUNT, rows, columns] and chroma [FRAME_COUNT, 2, rows, columns], the input;
      is_present [FRAME_COUNT], false for a frame beyond the scene's boundary;
      target [TARGET_COUNT, rows, columns], the ground truth's luma;
      target_chroma [TARGET_COUNT, 2, rows, columns], at the resolution of the input's luma;
      weights [rows], by latitude; factor, the ratio of resolutions; and condition, an index.
    """
    factor = float(scale)
    if not exact and rng.random() < SMALLER_FACTOR_PROBABILITY / scale:
        factor *= max(rng.uniform(0.35, 0.95), 0.5)
    span = round(INPUT_SIZE * factor / 2) * 2
    truth = source = _randomize_exposure(clip.planes[..., :span, :span], rng)
    if not exact and rng.random() < RECORDING_PROBABILITY:
        source, recording = truth.copy(), Compression("h264", rng.uniform(14, 23), fast_preset=True)
        source[:, 0], _ = recording.apply(truth[:, 0], np.full_like(truth[:, 1:, ::2, ::2], 128))
    degradation = conditions.draw_degradation(condition, scale, rng, pixel_format)
    luma, chroma = degradation.apply(source, INPUT_SIZE, rng)

    margin = 0 if rng.random() < SCENE_BOUNDARY_PROBABILITY else RADIUS
    first = int(rng.integers(margin, len(truth) - TARGET_COUNT - margin + 1))
    indices, targets = np.arange(FRAME_COUNT) + first - RADIUS, truth[first : first + TARGET_COUNT]
    has_neighbours = rng.random() >= LONE_FRAME_PROBABILITY
    return {
        "luma": luma.take(indices, axis=0, mode="clip"),
        "chroma": chroma.take(indices, axis=0, mode="clip"),
        "is_present": (indices >= 0) & (indices < len(truth)) & has_neighbours,
        "target": _resize_planes(targets[:, 0], INPUT_SIZE * scale),
        "target_chroma": np.array([_resize_planes(planes[1:], INPUT_SIZE) for planes in targets]),
        "weights": clip.weights[np.arange(INPUT_SIZE) * span // INPUT_SIZE].astype(np.float32),
        "factor": np.array(span / INPUT_SIZE, np.float32),
        "condition": np.array(conditions.CONDITIONS.index(condition), np.uint8),
    }


def _resize_planes(planes: NDArray, size: int) -> NDArray:
    kernel = Image.Resampling.LANCZOS
    return np.array([Image.fromarray(plane).resize((size, size), kernel) for plane in planes])


def _randomize_exposure(planes: NDArray, rng: np.random.Generator) -> NDArray:
    """Return `planes` dim, low in contrast as HDR is, or beyond video's black and white."""
    gain = rng.uniform(0.3, 0.7) if rng.random() < 0.15 else rng.uniform(0.7, 1.2)
    black = rng.uniform(0, 0.6) * max(255 - 219 * gain, 0)
    saturation = 0 if rng.random() < 0.03 else gain * rng.uniform(0.7, 1.6)
    codes = np.arange(256)
    tables = [black + gain * (codes - 16), *[128 + saturation * (codes - 128)] * 2]
    tables = [table.round().clip(0, 255).astype(np.uint8) for table in tables]
    return np.array([list(map(cv2.LUT, frame, tables, strict=True)) for frame in planes])
