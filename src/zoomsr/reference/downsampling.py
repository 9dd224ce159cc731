"""The imaging model that relates an upscaled frame to its input: bicubic downsampling."""

from functools import lru_cache

import cv2
import numpy as np
from PIL import Image

from zoomsr.imaging.arrays import OPENCV_OPS, Array, NDArray, Ops


def downsample_bicubic(planes: Array, factor: int, ops: Ops = OPENCV_OPS) -> Array:
    rows, columns = (_make_matrices(n // factor, factor, ops)[0] for n in planes.shape[-2:])
    return rows @ planes @ columns.T


def invert_downsampling(plane: Array, factor: int, ops: Ops = OPENCV_OPS) -> Array:
    """Return the minimum-norm image that `downsample_bicubic` maps to `plane`."""
    rows, columns = (_make_matrices(length, factor, ops)[1] for length in plane.shape)
    return rows @ (plane @ columns.T)


def apply_antialiasing_filter(image: NDArray, factor: int) -> NDArray:
    """Apply the low-pass filter of `downsample_bicubic` without decimating."""
    x = np.abs(np.arange(1 - 2 * factor, 2 * factor, dtype=np.float32)) / factor
    taps = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) / factor
    return cv2.sepFilter2D(image, -1, taps, taps, borderType=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=64)
def _make_matrices(cell_count: int, factor: int, ops: Ops) -> tuple[Array, Array]:
    """Return the downsampling matrix of one axis and its pseudo-inverse."""
    identity = Image.fromarray(np.eye(cell_count * factor, dtype=np.float32))
    matrix = np.asarray(identity.resize((identity.width, cell_count), Image.Resampling.BICUBIC))
    inverse = np.linalg.solve(matrix @ matrix.T, matrix).T
    inverse = np.where(np.abs(inverse) > 1e-5, inverse, 0)  # denormals are slow
    return ops.make_constant(matrix), ops.make_constant(inverse)
