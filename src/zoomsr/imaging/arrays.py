"""The image primitives that optical flow, feature extraction and resampling are written over.

Those algorithms exist once and run on any `Ops`: OpenCV here, or a device's. Arrays are float32
and shaped [frames, planes, rows, columns]. Except in a traced graph, `blur`, `downsample_2x` and
`upsample` accept any number of leading axes.
"""

from collections.abc import Callable
from typing import Any, Protocol

import cv2
import numpy as np

# A numpy array, a torch tensor or a value in a graph. Only what they all share is used.
type Array = Any
type NDArray = np.ndarray[Any, np.dtype[Any]]

BINOMIAL_KERNELS = {1: (1 / 4, 2 / 4, 1 / 4), 2: (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)}
BAND_PIXELS = 8192
CENTRAL_DIFFERENCE = (-0.5, 0.0, 0.5)


class Ops(Protocol):
    """Every primitive replicates the edge pixels where it reads outside the image."""

    def __hash__(self) -> int: ...

    @property
    def xp(self) -> Any:
        """The array namespace, for `concatenate`, `floor`, `log`, `sin`, `cos` and `tanh`."""

    def make_constant(self, values: NDArray) -> Array:
        """Return a table of indices or coefficients on the device."""

    def blur(self, planes: Array, radius: int) -> Array:
        """Apply a binomial blur of `radius` 1 or 2."""

    def compute_gradient(self, plane: Array) -> Array:
        """Return the central differences of one plane, as two planes: x and y."""

    def downsample_2x(self, planes: Array) -> Array:
        """Return the mean of each 2x2 block."""

    def upsample(self, planes: Array, factor: int, *, cubic: bool = False) -> Array:
        """Interpolate linearly or cubically, keeping pixel centres aligned."""

    def warp(
        self, planes: Array, flow: Array, top: int, left: int, *, cubic: bool = False
    ) -> Array:
        """Sample each frame at the pixels of a rectangle, displaced by `flow` (x, y).

        The rectangle has the size of `flow`, and its corner is at `top` and `left`.
        """

    def apply_pointwise(self, function: Callable[..., Array], *planes: Array) -> Array:
        """Return `function` of equally sized `planes`. It must treat each pixel independently."""

    def pixel_shuffle(self, planes: Array, factor: int) -> Array:
        """Rearrange each `factor`² planes into one that is `factor` times as large."""

    def pixel_unshuffle(self, planes: Array, factor: int) -> Array:
        """Invert `pixel_shuffle`."""


class OpenCvOps:
    xp = np

    def make_constant(self, values: NDArray) -> NDArray:
        return values

    def quantize_into(self, values: NDArray, destination: NDArray, bit_depth: int) -> None:
        """Round `values` into `destination`, clipped to the range of `bit_depth`."""
        cv_depth = cv2.CV_8U if bit_depth == 8 else cv2.CV_16U
        for index in np.ndindex(values.shape[:-2]):
            plane = values[index]
            cv2.addWeighted(
                plane, 1, plane, 0, 0, destination[index], cv_depth
            )  # rounds and saturates
        if bit_depth not in (8, 16):
            np.minimum(destination, 2**bit_depth - 1, out=destination)

    def blur(self, planes: NDArray, radius: int) -> NDArray:
        return _apply_separable_filter(planes, BINOMIAL_KERNELS[radius], BINOMIAL_KERNELS[radius])

    def compute_gradient(self, plane: NDArray) -> NDArray:
        x_gradient = _apply_separable_filter(plane, CENTRAL_DIFFERENCE, (1,))
        return np.concatenate(
            [x_gradient, _apply_separable_filter(plane, (1,), CENTRAL_DIFFERENCE)], 1
        )

    def downsample_2x(self, planes: NDArray) -> NDArray:
        return _resize_planes(planes, planes.shape[-2] // 2, planes.shape[-1] // 2, cv2.INTER_AREA)

    def upsample(self, planes: NDArray, factor: int, *, cubic: bool = False) -> NDArray:
        kernel = cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
        return _resize_planes(planes, planes.shape[-2] * factor, planes.shape[-1] * factor, kernel)

    def warp(
        self, planes: NDArray, flow: NDArray, top: int, left: int, *, cubic: bool = False
    ) -> NDArray:
        kernel = cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
        result = np.empty((*planes.shape[:2], *flow.shape[2:]), np.float32)
        columns, rows = make_pixel_coordinates(top, left, *flow.shape[2:])
        for frame, (x_flow, y_flow), warped in zip(planes, flow, result, strict=True):
            x, y = columns + x_flow, rows + y_flow
            for plane, destination in zip(frame, warped, strict=True):
                cv2.remap(plane, x, y, kernel, destination, cv2.BORDER_REPLICATE)
        return result

    def apply_pointwise(self, function: Callable[..., NDArray], *planes: NDArray) -> NDArray:
        """Process a few rows at a time, so that intermediate values stay in the CPU cache."""
        _, _, rows, columns = planes[0].shape
        step = max(BAND_PIXELS // columns, 1)
        bands = (np.s_[:, :, top : top + step] for top in range(0, rows, step))
        return np.concatenate([function(*(array[band] for array in planes)) for band in bands], 2)

    def pixel_shuffle(self, planes: NDArray, factor: int) -> NDArray:
        frames, _, rows, columns = planes.shape
        phases = planes.reshape(-1, factor, factor, rows, columns)
        result = np.empty((len(phases), rows, factor, columns, factor), planes.dtype)
        for plane, row in np.ndindex(len(phases), factor):
            cv2.merge(list(phases[plane, row]), result[plane, :, row])
        return result.reshape(frames, -1, rows * factor, columns * factor)

    def pixel_unshuffle(self, planes: NDArray, factor: int) -> NDArray:
        frames, count, rows, columns = planes.shape
        rows, columns = rows // factor, columns // factor
        blocks = planes.reshape(frames * count, rows, factor, columns, factor)
        result = np.empty((frames * count, factor, factor, rows, columns), planes.dtype)
        for plane, row in np.ndindex(frames * count, factor):
            cv2.split(blocks[plane, :, row], list(result[plane, row]))
        return result.reshape(frames, -1, rows, columns)


def make_pixel_coordinates(top: int, left: int, height: int, width: int) -> tuple[NDArray, NDArray]:
    """Return a rectangle's columns and rows, shaped to broadcast against it."""
    columns = np.arange(left, left + width, dtype=np.float32)
    return columns, np.arange(top, top + height, dtype=np.float32)[:, None]


def _apply_separable_filter(
    planes: NDArray, x_kernel: tuple[float, ...], y_kernel: tuple[float, ...]
) -> NDArray:
    taps = np.array(x_kernel, np.float32), np.array(y_kernel, np.float32)
    return _map_planes(
        lambda plane, destination: cv2.sepFilter2D(
            plane, -1, *taps, destination, borderType=cv2.BORDER_REPLICATE
        ),
        planes,
        *planes.shape[-2:],
    )


def _resize_planes(planes: NDArray, rows: int, columns: int, kernel: int) -> NDArray:
    return _map_planes(
        lambda plane, destination: cv2.resize(
            plane, (columns, rows), destination, interpolation=kernel
        ),
        planes,
        rows,
        columns,
    )


def _map_planes(
    write: Callable[[NDArray, NDArray], object], planes: NDArray, rows: int, columns: int
) -> NDArray:
    """Call `write` with each plane and with the array that receives its result."""
    result = np.empty((*planes.shape[:-2], rows, columns), planes.dtype)
    for index in np.ndindex(planes.shape[:-2]):
        write(planes[index], result[index])
    return result


OPENCV_OPS = OpenCvOps()
