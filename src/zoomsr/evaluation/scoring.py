"""Scores each method's frames against the ground truth."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from zoomsr.evaluation.metrics import (
    compute_psnr,
    compute_squared_error,
    compute_ssim_map,
    compute_weighted_mean,
)
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect
from zoomsr.media import vmaf
from zoomsr.threads import get_cpu_count, map_ordered

type Scores = dict[str, float | None]  # by metric
type ScoresByMethod = dict[str, Scores]


class ScoredPlanes(NamedTuple):
    """One frame's planes, on the scale of 8-bit code values."""

    luma: NDArray
    chroma: list[NDArray]  # empty for a grey frame

    @property
    def size(self) -> Size:
        return Size(*self.luma.shape[::-1])


class FrameComparison(NamedTuple):
    ground_truth: ScoredPlanes
    outputs: dict[str, ScoredPlanes]  # by method


def score_frames(comparisons: Iterable[FrameComparison]) -> list[ScoresByMethod]:
    """Return the scores of each frame."""
    segments = groupby(comparisons, lambda comparison: comparison.ground_truth.size)
    return [scores for size, segment in segments for scores in _score_segment(segment, size)]


def average_scores(rows: list[ScoresByMethod]) -> ScoresByMethod:
    """Return each method's mean of each metric, over the `rows` in which it is not None."""

    def average_metric(method: str, metric: str) -> float | None:
        values = [value for row in rows if (value := row[method][metric]) is not None]
        return float(np.mean(values)) if values else None

    return {
        method: {metric: average_metric(method, metric) for metric in scores}
        for method, scores in rows[0].items()
    }


def _score_segment(segment: Iterable[FrameComparison], size: Size) -> list[ScoresByMethod]:
    """Score consecutive frames of one size, which VMAF and flicker both require."""
    scorers: dict[str, vmaf.VmafScorer] = {}

    def pair_with_previous() -> Iterator[deque[FrameComparison]]:
        pair: deque[FrameComparison] = deque(maxlen=2)
        for comparison in segment:
            ground_truth, outputs = comparison
            if not pair and vmaf.can_score(size):
                scorers.update({method: vmaf.VmafScorer(size) for method in outputs})
            for method, scorer in scorers.items():
                scorer.add_frame(_quantize_luma(outputs[method]), _quantize_luma(ground_truth))
            pair.append(comparison)
            yield pair.copy()

    def score_last(pair: deque[FrameComparison]) -> ScoresByMethod:
        ground_truth, outputs = pair[-1]
        return {
            method: _compute_spatial_metrics(output, ground_truth)
            | {"flicker": _compute_flicker(pair, method), "vmaf": None}
            for method, output in outputs.items()
        }

    rows = list(map_ordered(score_last, pair_with_previous(), get_cpu_count()))
    for method, scorer in scorers.items():
        for row, value in zip(rows, scorer.compute_scores(), strict=True):
            row[method]["vmaf"] = value
    return rows


def _compute_spatial_metrics(output: ScoredPlanes, ground_truth: ScoredPlanes) -> Scores:
    row_weights = Equirect().compute_area_weights(ground_truth.size)[:, 0]
    squared_error = compute_squared_error(output.luma, ground_truth.luma)
    ssim_map = compute_ssim_map(output.luma, ground_truth.luma)
    chroma_errors = [
        compute_weighted_mean(compute_squared_error(*planes))
        for planes in zip(output.chroma, ground_truth.chroma, strict=True)
    ]
    return {
        "ws_psnr": compute_psnr(compute_weighted_mean(squared_error, row_weights)),
        "ws_ssim": compute_weighted_mean(ssim_map, row_weights),
        "psnr": compute_psnr(compute_weighted_mean(squared_error)),
        "ssim": compute_weighted_mean(ssim_map),
        "chroma_psnr": compute_psnr(float(np.mean(chroma_errors))) if chroma_errors else None,
    }


def _compute_flicker(pair: deque[FrameComparison], method: str) -> float | None:
    """Return the RMS error of the difference between two consecutive frames."""
    if len(pair) < 2:
        return None
    errors = (outputs[method].luma.astype(np.float32) - truth.luma for truth, outputs in pair)
    return float(compute_weighted_mean(compute_squared_error(*errors)) ** 0.5)


def _quantize_luma(planes: ScoredPlanes) -> NDArray:
    return planes.luma.round().clip(0, 255).astype(np.uint8)
