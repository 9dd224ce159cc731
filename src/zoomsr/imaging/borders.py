"""Detection of letterbox and pillarbox bars, tape borders and head-switching noise."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import LUMA, Frame, Size
from zoomsr.imaging.regions import Region

# Luma differences are on the 8-bit scale, and lengths are in lines or in fractions of the frame.
MIN_FRAME_SIZE = 32
MAX_BAR_LEVEL = 24  # above black; an analogue capture's pedestal adds 16
MAX_LEVEL_DRIFT = 8
MAX_MEAN_EXCESS, MAX_PEAK_EXCESS = 3, 24  # of a bar's line, above the darkest line
# A bar ends in a straight edge: a step within a few lines, along much of the frame.
MIN_EDGE_STEP, EDGE_LINES, MIN_EDGE_FRACTION = 4, 4, 0.4
RINGING_LINES, MAX_RINGING = 8, 0.25  # a codec's, beside an edge, relative to the edge's step
OVERLAY_MARGIN = 4  # lines kept beyond a subtitle, for its dark outline
SEGMENT_COUNT = 16  # of a line, whose means must agree
MAX_BAR_FRACTION = 0.4
MAX_BORDER_FRACTION = 0.03  # a thinner bar needs no straight edge, and no opposite bar

MAX_TAPE_HEIGHT = 608  # a PAL capture with its vertical blanking lines
MAX_NOISE_FRACTIONS = 0.01, 0.035  # at the top (time code and captions) and at the bottom
REFERENCE_LINES = 8  # inside the noise, which must look like an image
MIN_IMAGE_CORRELATION = 0.25  # between lines; the next two are relative to the image's
MAX_NOISE_CORRELATION, MIN_DISPLACED_CORRELATION = 0.3, 0.7
MIN_NOISE_ENERGY = 4.0
MIN_DISPLACEMENT = 4


class _Statistics(NamedTuple):
    """Maxima over time."""

    pixels: NDArray
    row_means: NDArray
    column_means: NDArray
    negated_rows: NDArray  # minus the row means, which gives their minima
    negated_columns: NDArray


class _Bar(NamedTuple):
    empty_lines: int  # that are black in every frame
    straight_edge: int  # the line at which the image proper starts, or 0

    @property
    def is_complete(self) -> bool:
        """Whether it is empty up to its straight edge."""
        return self.straight_edge > 0 and abs(self.straight_edge - self.empty_lines) <= EDGE_LINES


def detect_active_region(frames: Iterable[Frame], samples: Sequence[Frame], size: Size) -> Region:
    """Return the region of a `size` frame that is left without its bars and tape noise.

    It includes everything that shows in any of `samples`, or in two consecutive `frames`.
    """
    full_region = Region(0, size.height, 0, size.width)
    if min(size) < MIN_FRAME_SIZE or not samples:
        return full_region
    lumas = [_get_luma(frame, size) for frame in samples]
    if not (statistics := _accumulate_statistics(lumas, (_get_luma(f, size) for f in frames))):
        return full_region
    top, bottom = _count_noise_lines(lumas) if size.height <= MAX_TAPE_HEIGHT else (0, 0)
    pixels, rows = statistics.pixels, slice(top, size.height - bottom)
    black = samples[0].pixel_format.get_black_value(LUMA)
    # A bar keeps its level. A line that brightens for one scene is that scene's sky or wall.
    row_limits, column_limits = (
        np.minimum(np.maximum(-negated, black) + MAX_LEVEL_DRIFT, black + MAX_BAR_LEVEL)
        for negated in (statistics.negated_rows, statistics.negated_columns)
    )
    above, below = _measure_bars(pixels[rows], statistics.row_means[rows], row_limits[rows])
    top, bottom = top + above, size.height - bottom - below
    left, right = _measure_bars(pixels[top:bottom].T, statistics.column_means, column_limits)
    return Region(top, bottom, left, size.width - right)


def _get_luma(frame: Frame, size: Size) -> NDArray:
    luma, code_scale = frame.planes[LUMA], frame.pixel_format.get_code_scale(LUMA)
    luma = luma if code_scale == 1 else cv2.convertScaleAbs(luma, alpha=1 / code_scale)
    return luma if frame.size == size else cv2.resize(luma, size)


def _accumulate_statistics(samples: list[NDArray], lumas: Iterable[NDArray]) -> _Statistics | None:
    """Return None if every frame is uniform, as in a fade or on a recorder's blue screen."""
    maxima = None
    # The minimum of two frames suppresses tape dropouts, which a long video is sure to have.
    for luma in chain(samples, (cv2.min(*pair) for pair in pairwise(lumas))):
        rows, columns = (
            cv2.reduce(luma, axis, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel() for axis in (1, 0)
        )
        if max(np.ptp(rows), np.ptp(columns)) > MAX_MEAN_EXCESS or luma.mean() < 2 * MAX_BAR_LEVEL:
            current = _Statistics(luma, rows, columns, -rows, -columns)
            maxima = _Statistics(*map(np.maximum, maxima or current, current, strict=True))
    return maxima


def _measure_bars(pixels: NDArray, means: NDArray, max_levels: NDArray) -> tuple[int, int]:
    """Return the number of lines to remove from the start and from the end of the first axis."""
    is_dark = means <= max_levels
    if not (is_dark[:3].any() or is_dark[-3:].any()):
        return 0, 0
    pixels = cv2.blur(np.ascontiguousarray(pixels), (4, 1)).astype(np.float32)
    first, last = (_measure_bar(pixels[::step], means[::step], is_dark[::step]) for step in (1, -1))
    max_border = MAX_BORDER_FRACTION * len(means)

    def limit_bar(bar: _Bar, opposite: _Bar) -> int:
        # Without a straight edge and an opposite bar, the black may be a night sky or a backdrop.
        if bar.is_complete and bar.empty_lines <= max_border:
            return bar.empty_lines
        if not (bar.is_complete or opposite.is_complete):
            return 0
        mirrored = opposite.empty_lines if opposite.is_complete else opposite.straight_edge
        is_symmetric = bar.is_complete and bar.empty_lines <= mirrored + max_border
        return bar.empty_lines if is_symmetric else min(bar.empty_lines, mirrored)

    return limit_bar(first, last), limit_bar(last, first)


def _measure_bar(pixels: NDArray, means: NDArray, is_dark: NDArray) -> _Bar:
    """Measure the bar at the start of the first axis."""
    limit, peaks = int(MAX_BAR_FRACTION * len(means)), pixels.max(1)
    darkest = means[:3].argmin()
    # A dark scene may be as dark as a bar, but it is not as flat.
    segments = cv2.resize(pixels, (SEGMENT_COUNT, len(pixels)), interpolation=cv2.INTER_AREA)
    excess = np.maximum(means - means[darkest], np.ptp(segments, axis=1) / 2)
    peak_excess = peaks - peaks[darkest]
    if not is_dark[darkest] or excess.max() <= MAX_MEAN_EXCESS:
        return _Bar(0, 0)
    start = int((excess > MAX_MEAN_EXCESS).argmax())
    ramp = excess[start : start + RINGING_LINES]
    start += int((ramp >= MAX_RINGING * ramp.max()).argmax())
    has_overlay = peak_excess > min(MAX_PEAK_EXCESS, MAX_RINGING * peak_excess.max())
    start = min(start, int(has_overlay.argmax()), limit)
    # For each line, the fraction of it that is lit, yet is black `EDGE_LINES` lines further out.
    is_lit = pixels > np.median(pixels[darkest]) + max(MIN_EDGE_STEP, excess.max() / 16)
    outer = np.pad(is_lit, ((EDGE_LINES, 0), (0, 0)))[:limit]
    steps = (is_lit[:limit] & ~outer).sum(1) / max(is_lit.any(0).sum(), 1)
    if steps.max() < MIN_EDGE_FRACTION:
        return _Bar(start, 0)
    edge = int((steps >= 0.9 * steps.max()).argmax())
    is_overlay = start < edge - RINGING_LINES
    return _Bar(max(start - OVERLAY_MARGIN, 0) if is_overlay else start, edge)


def _count_noise_lines(lumas: list[NDArray]) -> tuple[int, int]:
    """Return the number of lines of tape noise at the top and at the bottom."""
    height = len(lumas[0])
    counts = []
    for step, fraction in zip((-1, 1), MAX_NOISE_FRACTIONS, strict=True):
        band_height = int(fraction * height) + REFERENCE_LINES + 2
        bands = np.array([luma[::step][-band_height:] for luma in lumas], np.float32)
        counts.append(_count_trailing_noise(bands))
    return counts[0], counts[1]


def _count_trailing_noise(bands: NDArray) -> int:
    """Return how many last lines of `bands` [frames, lines, width] do not continue the image.

    Such lines are either unrelated to each other, or displaced horizontally as a block.
    """
    width = bands.shape[2]
    lines = bands.reshape(-1, width)
    detail = (cv2.blur(lines, (3, 1)) - cv2.blur(lines, (15, 1))).reshape(bands.shape)
    detail = detail[..., width // 16 : -(width // 16)]  # side borders would correlate
    energy = np.square(detail).mean((0, 2)) + 1e-6
    # Each line against the previous one of its own field, at every horizontal shift.
    spectra = np.fft.rfft(detail)
    products = np.fft.irfft((spectra[:, 2:] * spectra[:, :-2].conj()).mean(0), detail.shape[2])
    correlation = products / detail.shape[2] / np.sqrt(energy[2:] * energy[:-2])[:, None]
    aligned, energy = correlation[:, 0], energy[2:]
    displaced = correlation[:, MIN_DISPLACEMENT : 1 - MIN_DISPLACEMENT].max(1)
    for line in range(REFERENCE_LINES, len(aligned) - 1):
        reference = slice(line - REFERENCE_LINES, line)
        follows_bar = energy[reference].max() < energy[line] / 10
        expected = 1 if follows_bar else aligned[reference].min()
        is_break = (aligned < MAX_NOISE_CORRELATION * expected) & (energy > MIN_NOISE_ENERGY)
        is_displaced = displaced[line] > MIN_DISPLACED_CORRELATION * expected and not follows_bar
        is_noise = is_break[line:].mean() > 0.7
        starts_here = expected > MIN_IMAGE_CORRELATION and is_break[line : line + 2].all()
        if starts_here and (is_noise or is_displaced):
            return len(aligned) - line
    return 0
