"""Section 3.1 of the HumanSR paper: refining periodic motion with the reference's own cycle.

A series is [frames, channels]. The video's cycles are delimited by crossings of its trend, as in
the paper. The reference is then matched to the mean cycle by phase, so it needs no whole period.
"""

from itertools import pairwise

import numpy as np
from scipy import ndimage, signal

from zoomsr.imaging.arrays import NDArray

MIN_PERIOD, MIN_CORRELATION = 8, 0.5
MIN_CYCLE_COUNT = 1.5  # that a series must span for its autocorrelation to show the period
PERIOD_TOLERANCE = 1.4  # the largest ratio between one cycle's length and the period
SMOOTHING_FRAMES = 3
TREND_DEGREE = 2
MAX_NORM_RATIO = 1.25  # of one frame's deviation from the trend, over its 80th percentile
PHASE_COUNT = 64  # samples of a cycle
REFERENCE_PACES = np.geomspace(1 / 2.5, 2.5, 49)  # the reference's phase per frame over the video's
MAX_MISMATCH = 0.5  # of the reference against the mean cycle, over the reference's variance


def estimate_period(series: NDArray) -> int | None:
    """Return the period in frames from the autocorrelation, or None if there is none."""
    frame_count = len(series)
    if frame_count < 2 * MIN_PERIOD:
        return None
    series = ndimage.uniform_filter1d(series, SMOOTHING_FRAMES, axis=0, mode="nearest")
    seasonal = _clip_outliers(series - _fit_trend(series, 1))
    products = signal.fftconvolve(seasonal, seasonal[::-1], axes=0)[frame_count - 1 :].sum(1)
    energies = np.square(seasonal).sum(1)
    overlap_energies = (energies.cumsum() + energies[::-1].cumsum())[::-1] / 2
    correlation = (products / (overlap_energies + 1e-12))[: int(frame_count / MIN_CYCLE_COUNT) + 2]
    lags, _ = signal.find_peaks(correlation, MIN_CORRELATION)
    # Between two repetitions, a periodic motion is anticorrelated with itself.
    periods = (lag for lag in lags.tolist() if correlation[:lag].min() < -MIN_CORRELATION / 2)
    return next((period for period in periods if period >= MIN_PERIOD), None)


def refine_motion(series: NDArray, reference: NDArray) -> NDArray:
    """Return the trend of `series` plus the reference's additive factors at each frame's phase.

    Phases that `reference` lacks use the mean of the video's own cycles. `series` is returned
    unchanged if it is not periodic.
    """
    if not (period := estimate_period(series)):
        return series
    trend = _fit_trend(series, TREND_DEGREE, period)
    seasonal = _clip_outliers(series - trend)
    principal_axis = np.linalg.svd(seasonal, full_matrices=False)[2][0]
    if (phases := _estimate_phases(seasonal @ principal_axis, period)) is None:
        return series
    kernel = _compute_phase_kernel(phases, 1 / period)
    factors = kernel @ seasonal / (kernel.sum(1, keepdims=True) + 1e-12)
    reference = reference - trend.mean(0)
    if (match := _match_reference(reference, factors, period)) is not None:
        # The reference has the higher resolution, so its poses outweigh the mean cycle.
        kernel = 4 * _compute_phase_kernel(*match)
        factors = (factors + kernel @ reference) / (1 + kernel.sum(1, keepdims=True))
    return np.asarray(trend + _sample_cycle(factors, phases))


def _clip_outliers(seasonal: NDArray) -> NDArray:
    """Limit each frame's norm, so that a brief gesture does not outweigh the periodic motion."""
    norms = np.linalg.norm(seasonal, axis=1, keepdims=True) + 1e-12
    return np.asarray(seasonal * np.minimum(MAX_NORM_RATIO * np.quantile(norms, 0.8) / norms, 1))


def _fit_trend(series: NDArray, degree: int, period: int | None = None) -> NDArray:
    """Fit a polynomial, jointly with a sinusoid of `period` so that it does not absorb that."""
    powers = np.polynomial.polynomial.polyvander(np.linspace(-1, 1, len(series)), degree)
    design = powers
    if period:
        angles = 2 * np.pi * np.arange(len(series)) / period
        design = np.column_stack([powers, np.sin(angles), np.cos(angles)])
    return np.asarray(powers @ np.linalg.lstsq(design, series)[0][: degree + 1])


def _estimate_phases(wave: NDArray, period: int) -> NDArray | None:
    """Return each frame's phase in cycles from the upward zero crossings, if any."""
    smoothed = ndimage.uniform_filter1d(
        wave, max(SMOOTHING_FRAMES, period // 8 | 1), mode="nearest"
    )
    indices = np.flatnonzero((smoothed[:-1] < 0) & (smoothed[1:] >= 0))
    crossings: list[float] = []
    for crossing in indices - smoothed[indices] / (smoothed[indices + 1] - smoothed[indices]):
        if not crossings or crossing - crossings[-1] >= period / PERIOD_TOLERANCE:
            crossings.append(crossing)
    if not crossings:
        return None
    # A gap of several periods spans several cycles. Both ends are extrapolated at the mean rate.
    knots = [crossings[0] - 99 * period, *crossings, crossings[-1] + 99 * period]
    cycles = np.cumsum([0, *(max(round((b - a) / period), 1) for a, b in pairwise(knots))])
    return np.asarray(np.interp(np.arange(len(wave)), knots, cycles))


def _match_reference(
    reference: NDArray, factors: NDArray, period: int
) -> tuple[NDArray, float] | None:
    """Return the reference's phases and phase step, or None if it shows another motion."""
    distances = np.square(reference[:, None] - factors).sum(-1)  # [frames, phases]
    frames, offsets = np.arange(len(reference)), np.arange(PHASE_COUNT) / PHASE_COUNT
    phases = offsets[:, None] + REFERENCE_PACES[:, None, None] / period * frames
    costs = distances[frames, np.rint(phases * PHASE_COUNT).astype(int) % PHASE_COUNT].mean(-1)
    pace_index, offset_index = np.unravel_index(costs.argmin(), costs.shape)
    if costs.min() > MAX_MISMATCH * reference.var(0).sum():
        return None
    return phases[pace_index, offset_index], float(REFERENCE_PACES[pace_index] / period)


def _compute_phase_kernel(phases: NDArray, phase_step: float) -> NDArray:
    """Return Gaussian weights [PHASE_COUNT, frames] of each frame at each sample of a cycle."""
    distances = (np.arange(PHASE_COUNT)[:, None] / PHASE_COUNT - phases + 0.5) % 1 - 0.5
    return np.asarray(np.exp(-0.5 * np.square(distances / max(0.6 * phase_step, 1 / PHASE_COUNT))))


def _sample_cycle(cycle: NDArray, phases: NDArray) -> NDArray:
    samples = np.arange(PHASE_COUNT) / PHASE_COUNT
    return np.column_stack([np.interp(phases, samples, values, period=1) for values in cycle.T])
