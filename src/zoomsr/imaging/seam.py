"""Detects a full panorama by the seam at which its right edge continues into its left."""

import numpy as np

from zoomsr.imaging.arrays import NDArray

SEAM_COLUMNS = 4  # on each side
MIN_EDGE_DEVIATION = 2  # on the 8-bit scale
# A codec treats the two edges as unrelated, so even a true seam has a step. Each row gives a least
# similarity of the edges, and the largest step at it: a factor on the adjacent steps, plus a floor.
SEAM_LIMITS = (0.5, 2, 3.5), (0.9, 3, 2)


def detect_seam(luma: NDArray) -> bool | None:
    """Return whether the right edge of `luma` (on the 8-bit scale) continues at its left edge.

    Returns None if the edges are too flat to tell, as in a fade from black or around a fisheye.
    """
    strip = np.hstack([luma[:, -SEAM_COLUMNS:], luma[:, :SEAM_COLUMNS]]).astype(np.float32)
    steps = np.abs(np.diff(strip)).mean(axis=0)
    middle = len(steps) // 2
    right, left = strip[:, middle], strip[:, middle + 1]
    if max(right.std(), left.std()) < MIN_EDGE_DEVIATION:
        return None if steps[middle] < MIN_EDGE_DEVIATION else False
    adjacent_step = np.delete(steps, middle).mean()
    similarity = 1 - (right - left).var() / (right.var() + left.var())
    return any(
        similarity > min_similarity and steps[middle] <= factor * adjacent_step + floor
        for min_similarity, factor, floor in SEAM_LIMITS
    )
