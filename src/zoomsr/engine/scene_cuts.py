"""Scene cut detection from two frames alone, so that chunk boundaries cannot affect it."""

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import LUMA, Frame

MIN_THUMBNAIL_SIZE = 16
MIN_MEAN_DIFFERENCE = 5.0  # on the 8-bit scale
MAX_SIMILARITY = 0.4  # a false positive costs little: such dissimilar frames add no detail


def make_thumbnail(frame: Frame) -> NDArray:
    """Return block means of luma. Block sizes divide 16, so a 16-pixel roll only shifts them."""
    luma = frame.planes[LUMA]
    block_size = next((n for n in (16, 8, 4, 2) if min(luma.shape) >= n * MIN_THUMBNAIL_SIZE), 1)
    means = cv2.resize(
        luma, None, fx=1 / block_size, fy=1 / block_size, interpolation=cv2.INTER_AREA
    )
    return means * np.float32(1 / frame.pixel_format.get_code_scale(LUMA))


def is_scene_cut(before: NDArray, after: NDArray) -> bool:
    """Return whether two thumbnails of equal size differ much and have few edges in common."""
    if np.abs(after - before).mean() < MIN_MEAN_DIFFERENCE:
        return False
    a, b = _compute_edge_map(before), _compute_edge_map(after)
    return bool(2 * (a * b).sum() <= MAX_SIMILARITY * (a * a + b * b).sum())


def _compute_edge_map(image: NDArray) -> NDArray:
    gradients = np.vstack([np.diff(image, axis=0), image - np.roll(image, 1, axis=1)])
    return np.asarray(np.tanh(gradients / 16))  # so that one logo or horizon cannot dominate
