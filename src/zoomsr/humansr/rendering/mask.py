"""The mask of the cells that belong to the person, outside which the frame is not modified."""

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.regions import Region
from zoomsr.reference.eye_view import CELL_MULTIPLE, EyeView

DILATION_CELLS, FEATHER_CELLS = 2, 2
MARGIN_CELLS = DILATION_CELLS + FEATHER_CELLS
SUBPIXEL_BITS = 4


def get_bounding_region(points: NDArray, margin: float, eye: EyeView) -> Region | None:
    """Return the aligned region around `points`, which may cross the seam; None if empty."""
    width, height = eye.size
    left, top = (points.min(0) - margin).astype(int).tolist()
    right, bottom = (points.max(0) + margin).astype(int).tolist()
    if eye.wraps:
        bounds = Region(0, height, left, left + width - 2 * CELL_MULTIPLE * eye.cell_size)
    else:
        bounds = Region(0, height, 0, width)
    return eye.select_region(Region(top, bottom, left, right).intersect_with(bounds))


def fill_contours(contours: list[NDArray], shape: tuple[int, int]) -> NDArray:
    """Return 1 inside `contours`, by the even-odd rule, and 0 elsewhere."""
    polygons = [np.rint(contour * 2**SUBPIXEL_BITS).astype(np.int32) for contour in contours]
    return cv2.fillPoly(np.zeros(shape, np.float32), polygons, 1, shift=SUBPIXEL_BITS)


def feather_mask(mask: NDArray) -> NDArray:
    """Dilate and soften `mask`: an edge has detail on both sides, and contours are a cell off."""
    distance = cv2.distanceTransform((mask == 0).astype(np.uint8), cv2.DIST_L2, 3)
    return np.asarray(((MARGIN_CELLS - distance) / FEATHER_CELLS).clip(0, 1))
