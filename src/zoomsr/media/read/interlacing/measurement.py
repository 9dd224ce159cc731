"""Measurement of the evidence that each frame's flag and pixels give about its fields."""

import av
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media import pixels
from zoomsr.media.read.filter_graph import create_filter_graph
from zoomsr.media.read.interlacing.block_features import (
    compute_features,
    has_doubled_lines,
    sample_blocks,
)
from zoomsr.media.read.interlacing.pattern_network import compute_log_likelihoods
from zoomsr.media.read.interlacing.patterns import PATTERNS

MEASUREMENT_DTYPE = np.dtype(
    [
        ("costs", "f4", len(PATTERNS)),  # negative log-likelihoods, in nats above the smallest
        ("change", "f4"),  # the largest mean absolute difference of a block, in 8-bit code values
        ("is_flagged", bool),  # as interlaced
        ("is_top_first", bool),  # by the flag
    ]
)
# An encoder freezes or distorts slight motion in the same way in every frame, so weak evidence
# would add up to a wrong cadence. The dead zone, in nats, is subtracted from every cost.
MIN_DEAD_ZONE, STATIC_DEAD_ZONE = 0.3, 4.0
HALF_DEAD_ZONE_CHANGE = 4.0  # the change that halves STATIC_DEAD_ZONE
MAX_COST = 8.0  # so that one flash or corrupt frame decides nothing


class FieldMeter:
    """Measures a video's frames in display order."""

    def __init__(self) -> None:
        self._previous: NDArray | None = None

    def measure_frame(self, frame: av.VideoFrame) -> NDArray:
        """Return the MEASUREMENT_DTYPE record of `frame` and the previous frame."""
        previous, luma = self._previous, pixels.get_luma_8bit(frame)
        self._previous, record = luma, np.zeros((), MEASUREMENT_DTYPE)
        if frame.interlaced_frame:
            record["is_flagged"], record["is_top_first"] = True, is_flagged_top_first(frame)
        if previous is None or previous.shape != luma.shape:
            return record
        if not (sample := sample_blocks(previous, luma)):
            return record
        blocks, record["change"] = sample
        # Doubled lines that move vertically are exactly what interlacing would store.
        if frame.interlaced_frame or not has_doubled_lines(blocks):
            scores = compute_log_likelihoods(compute_features(blocks, frame.interlaced_frame))
            record["costs"] = _compute_costs(scores, record["change"])
        return record


def is_flagged_top_first(frame: av.VideoFrame) -> bool:
    """Return the frame's field order flag, which PyAV exposes only through FFmpeg's filters.

    The stream's `field_order` is no substitute: it can contradict the frames' flags.
    """
    graph = create_filter_graph(frame, "select", "eq(interlace_type,TOPFIRST)")
    graph.vpush(frame)
    try:
        graph.vpull()
    except av.BlockingIOError:
        return False
    return True


def _compute_costs(log_likelihoods: NDArray, change: NDArray) -> NDArray:
    dead_zone = MIN_DEAD_ZONE + STATIC_DEAD_ZONE / (1 + (change / HALF_DEAD_ZONE_CHANGE) ** 2)
    costs: NDArray = (log_likelihoods.max() - log_likelihoods - dead_zone).clip(0, MAX_COST)
    return costs
