"""Statistics of the four fields of two consecutive frames, in a sample of their changing blocks.

A frame contributes BLOCK_COUNT blocks whatever its size, so only the search for them grows with it.
Arrays have the block as their last axis, along which NumPy vectorizes.
"""

from functools import cache, reduce
from itertools import product

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray

BLOCK_COUNT, BLOCK_HEIGHT, BLOCK_WIDTH = 24, 24, 32
MOTION_ROW_STEP = 3  # odd, so that both fields are compared
MOTION_EXPONENT = 1.5  # of a block's sampling weight
GOLDEN_RATIO = (1 + 5**0.5) / 2
NOISE_VARIANCE = 0.01  # squared 8-bit code values; it bounds logarithms and ratios

# Fields 0 and 1 are the previous top and bottom, and 2 and 3 the current ones. These are the four
# weaves of a top and a bottom field, then the two pairs of one parity.
FIRST_FIELDS, SECOND_FIELDS, WEAVE_COUNT = [0, 2, 2, 0, 0, 1], [1, 3, 1, 3, 2, 3], 4
# An orthonormal basis of the differences between fields: between the parities (combing and vertical
# detail), between the frames (motion), and the change of the first between the frames.
DIFFERENCE_BASIS = np.array([[1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32) / 2
PAIR_VECTORS = (DIFFERENCE_BASIS[:, FIRST_FIELDS] - DIFFERENCE_BASIS[:, SECOND_FIELDS]).T
PAIR_WEIGHTS = np.array([np.outer(vector, vector).ravel() for vector in PAIR_VECTORS])
# A vertical binomial filter, whose even and odd taps put both fields on one grid.
FIELD_FILTER = np.array([1, 7, 21, 35, 35, 21, 7, 1]) / 64
MOTION_FEATURE_INDEX = 7  # the log variance of the difference between the frames
MAX_PAIRED_ROW_ENERGY = 0.11  # of the steps within pairs, relative to those between them
COMB_STEPS = 5  # a shorter alternating pattern is often real detail


def sample_blocks(previous: NDArray, current: NDArray) -> tuple[NDArray, float] | None:
    """Return blocks [2 frames, rows, columns, BLOCK_COUNT], and the largest mean change of a block.

    Blocks are drawn in proportion to their change, so that a small moving object is found, but a
    ticker does not displace the rest. Returns None if no block fits in the frame, or none changes.
    """
    row_count, column_count = len(current) // BLOCK_HEIGHT, current.shape[1] // BLOCK_WIDTH
    if not row_count or not column_count:
        return None
    height, width = row_count * BLOCK_HEIGHT, column_count * BLOCK_WIDTH
    frames = previous[:height, :width], current[:height, :width]
    difference = cv2.absdiff(frames[0][::MOTION_ROW_STEP], frames[1][::MOTION_ROW_STEP])
    column_sums = difference.reshape(row_count, -1, width).sum(1, np.uint16)
    block_sums = column_sums.reshape(-1, BLOCK_WIDTH).sum(1)
    changes = block_sums * len(block_sums) / difference.size
    if not changes.any():
        return None
    # Priority sampling, with a low-discrepancy sequence in place of random numbers.
    priorities = changes**MOTION_EXPONENT / (np.arange(1, len(changes) + 1) * GOLDEN_RATIO % 1)
    indices = np.argsort(-priorities, kind="stable")[: np.count_nonzero(changes)]
    rows, columns = np.divmod(np.resize(indices, BLOCK_COUNT), column_count)
    grids = (frame.reshape(row_count, BLOCK_HEIGHT, column_count, -1) for frame in frames)
    blocks = np.array([grid[rows, :, columns] for grid in grids]).transpose(0, 2, 3, 1)
    return blocks, float(changes.max())


def has_doubled_lines(blocks: NDArray) -> bool:
    """Return whether the rows of both frames come in nearly identical pairs."""
    steps = np.square(np.diff(blocks.astype(np.float32), axis=1)).sum((2, 3))
    energies = np.array([steps[:, parity::2].mean(1) for parity in (0, 1)])
    return bool((energies.min(0) < MAX_PAIRED_ROW_ENERGY * energies.max(0)).all())


def compute_features(blocks: NDArray, is_flagged: bool) -> NDArray:
    """Return the features [blocks, features] of the result of `sample_blocks`."""
    luma = blocks.astype(np.int16, order="C")
    sums = luma[:, :, 0::2] + luma[:, :, 1::2]  # of two columns
    filtered = _get_filter_bank() / 2 @ sums.reshape(2 * BLOCK_HEIGHT, -1).astype(np.float32)
    filtered = filtered.reshape(4, -1, *sums.shape[2:])
    differences, image = filtered[:3], filtered[3]
    bands: tuple[NDArray, ...] = (
        differences,
        reduce(np.add, (differences[:, :, start::4] for start in range(4))) / 4,  # less noise
        np.diff(differences, axis=2),  # without flicker and scanlines
        differences / np.sqrt(1 + np.square(differences).sum(0)),  # not dominated by one edge
    )
    features = np.concatenate(
        [
            _describe_covariances(np.array([_compute_moments(band, band) for band in bands])),
            _describe_image_correlations(differences, image),
            _describe_weaves(sums),
            np.arcsinh(differences.mean((1, 2))),
            [image.mean((0, 1)) / 128, np.full(blocks.shape[-1], is_flagged)],
        ],
        dtype=np.float32,
    )
    return features.T


@cache
def _get_filter_bank() -> NDArray:
    """Return the matrix from both frames' rows to the three differences and the fields' mean."""
    starts = np.arange(0, BLOCK_HEIGHT - len(FIELD_FILTER) + 1, 2)
    fields = np.zeros((2, 2, len(starts), 2, BLOCK_HEIGHT))  # frame, parity, row; frame, row
    for frame, (offset, tap) in product(range(2), enumerate(FIELD_FILTER)):
        fields[frame, offset % 2, starts // 2, frame, starts + offset] = tap
    mixed: NDArray = np.vstack([DIFFERENCE_BASIS, np.full(4, 1 / 4)]) @ fields.reshape(4, -1)
    return mixed.reshape(-1, 2 * BLOCK_HEIGHT).astype(np.float32)


def _compute_moments(first: NDArray, second: NDArray) -> NDArray:
    """Return the mean products [first, second, blocks] of two arrays [n, rows, columns, blocks]."""
    sums: NDArray = np.einsum("ircb,jrcb->ijb", first, second)
    return sums / np.float32(first.shape[1] * first.shape[2])


def _describe_covariances(covariances: NDArray) -> NDArray:
    """Return features of the differences' covariances [bands, 3, 3, blocks].

    In steady motion, the slope of the parity difference against the frame difference is 0 for
    progressive frames, 1/2 for interlacing and 1 for shifted fields. Its sign is the field order.
    """
    distances = (PAIR_WEIGHTS @ covariances.reshape(len(covariances), 9, -1)).clip(0)
    variances = np.einsum("niib->nib", covariances) + NOISE_VARIANCE
    first, second = [0, 0, 1], [1, 2, 2]
    products = covariances[:, first, second]
    features = (
        np.log(distances + NOISE_VARIANCE),
        np.log(variances),
        products / np.sqrt(variances[:, first] * variances[:, second]),
        np.arcsinh(2 * products[:, :1] / variances[:, 1:2]),
    )
    return np.concatenate(features, 1).reshape(-1, covariances.shape[-1])


def _describe_image_correlations(differences: NDArray, image: NDArray) -> NDArray:
    """Return how well `image` and its gradients explain the parity and the frame difference.

    Scanlines and fades are proportional to the image, and a translation to its gradient.
    """
    inner = image[1:-1, 1:-1]
    gradients = image[2:, 1:-1] - image[:-2, 1:-1], image[1:-1, 2:] - image[1:-1, :-2]
    signals = np.array([*differences[:2, 1:-1, 1:-1], inner, *gradients])
    signals[:3] -= signals[:3].mean((1, 2), keepdims=True)
    covariances = _compute_moments(signals, signals)
    variances = np.einsum("iib->ib", covariances) + NOISE_VARIANCE
    parity, motion = covariances[:2, 2:] / np.sqrt(variances[:2, None] * variances[2:])
    return np.concatenate([np.log(variances[2:]), parity**2, motion**2, parity * motion])


def _describe_weaves(sums: NDArray) -> NDArray:
    """Return each weave's visible combing, and its steps below even rows and below odd rows.

    The steps differ where lines are doubled. An edge or a single line has no visible combing.
    """
    top, bottom = sums[[0, 1, 1, 0], 0::2], sums[[0, 1, 0, 1], 1::2]
    steps = np.empty((WEAVE_COUNT, BLOCK_HEIGHT - 1, *top.shape[2:]), np.int16)
    steps[:, 0::2], steps[:, 1::2] = top - bottom, top[:, 1:] - bottom[:, :-1]
    row_count = steps.shape[1] - COMB_STEPS + 1
    runs = [steps[:, row : row + row_count] for row in range(COMB_STEPS)]
    combing = np.maximum(reduce(np.minimum, runs), -reduce(np.maximum, runs)).clip(0)
    amplitudes = combing, np.abs(steps[:, 0::2]), np.abs(steps[:, 1::2])
    means = [values.sum(1, np.int16).mean(1) / (2 * values.shape[1]) for values in amplitudes]
    logarithms: NDArray = np.log(np.concatenate(means) + NOISE_VARIANCE**0.5)
    return logarithms
