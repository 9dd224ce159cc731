"""Cadence detection: how a video's pictures are distributed over its fields.

Each stored frame is at some phase of some cadence, which says which of its fields and the previous
frame's show the same picture. The Viterbi algorithm finds the likeliest sequence of phases with few
changes, so a static scene, which fits every phase, continues the cadence before it.
"""

from collections import deque
from functools import cache
from itertools import islice

import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.interlacing.patterns import CUT_PATTERNS, PATTERNS, PROGRESSIVE_PATTERN
from zoomsr.media.read.interlacing.phases import (
    IS_INTERLACED,
    IS_PROGRESSIVE,
    IS_PULLDOWN,
    IS_RARE,
    IS_TOP_FIRST,
    PHASES,
    Phase,
)
from zoomsr.settings import Fields

# Costs are in nats. They were chosen with scripts/score_fields.py, on seeds 0 and 1.
CUT_COST, CADENCE_CHANGE_COST = 3.0, 25.0
FLAGGED_START_COST, UNFLAGGED_START_COST = 1.2, 4.0  # of every phase but progressive
# Added to start with, or to cut to, shifted fields or a pulldown other than 2:3.
RARE_START_COST, RARE_CUT_COST = 1.0, 5.0
# Per flagged frame that changes, of contradicting the flag and its field order. Only the first
# MAX_FLAG_FRAMES count, so that the sum is too small to end a cadence in a static scene.
FLAG_COST, FLAG_ORDER_COST, MAX_FLAG_FRAMES = 0.15, 0.1, 80
# Per frame that is rebuilt: without a flag, and with a change so clear that fields would show.
UNFLAGGED_REBUILD_COST, CLEAR_REBUILD_COST, CLEAR_CHANGE = 0.05, 0.8, 10

PHASE_NAMES = np.array([phase.name for phase in PHASES])
PHASE_PATTERN_INDICES = [PATTERNS.index(phase.pattern) for phase in PHASES]
FIELD_PATTERN_INDICES = list(set(PHASE_PATTERN_INDICES) - {PATTERNS.index(PROGRESSIVE_PATTERN)})
REBUILT_FRACTIONS = np.where(IS_PULLDOWN, 0.5, ~IS_PROGRESSIVE)


class CadenceDetector:
    """An incremental Viterbi decoder that can backtrack over the last `history_length` frames."""

    def __init__(self, requested: Fields, history_length: int | None = None) -> None:
        masks = {"auto": np.ones(len(PHASES), bool), "telecine": IS_PULLDOWN}
        self._is_allowed = masks.get(requested, np.equal(PHASE_NAMES, requested))
        self._is_forced = requested not in masks
        self._flag_frame_count = 0
        self._path_costs: NDArray | None = None
        self._predecessors: deque[bytes] = deque(maxlen=history_length)

    def add_frame(self, measurement: NDArray, is_soft_telecine: bool) -> None:
        """Add a stored frame. One that `is_soft_telecine` is known to be progressive."""
        pattern_costs = measurement["costs"]
        phase_costs = np.where(self._is_allowed, self._charge_prior_costs(measurement), np.inf)
        if is_soft_telecine and not self._is_forced:
            pattern_costs, phase_costs = 0 * pattern_costs, np.where(IS_PROGRESSIVE, 0, np.inf)
        if self._path_costs is None:
            self._path_costs = phase_costs + _get_start_costs(bool(measurement["is_flagged"]))
            best = np.arange(len(PHASES))
        else:
            transition_costs, pattern_indices = _get_transitions()
            candidates = self._path_costs + transition_costs + pattern_costs[pattern_indices]
            self._path_costs, best = candidates.min(1) + phase_costs, candidates.argmin(1)
        self._predecessors.append(best.astype(np.uint8).tobytes())

    def get_phases(self) -> list[Phase]:
        """Return the phase of each frame in the history, on the best path so far."""
        assert self._path_costs is not None
        path = [int(self._path_costs.argmin())]
        for predecessors in islice(reversed(self._predecessors), len(self._predecessors) - 1):
            path.append(predecessors[path[-1]])
        return [PHASES[index] for index in reversed(path)]

    def _charge_prior_costs(self, measurement: NDArray) -> NDArray:
        """Return each phase's cost by the frame's flag and change, and count a flagged frame."""
        change = measurement["change"]
        costs: NDArray = CLEAR_REBUILD_COST * (change > CLEAR_CHANGE) * REBUILT_FRACTIONS
        if change and not measurement["is_flagged"]:
            costs += UNFLAGGED_REBUILD_COST * REBUILT_FRACTIONS
        elif change and self._flag_frame_count < MAX_FLAG_FRAMES:
            self._flag_frame_count += 1
            is_reversed = (measurement["is_top_first"] != IS_TOP_FIRST) & ~IS_PROGRESSIVE
            costs += FLAG_COST * ~IS_INTERLACED + FLAG_ORDER_COST * is_reversed
        return costs


def detect_phases(
    measurements: NDArray, requested: Fields, is_soft_telecine: NDArray
) -> list[Phase]:
    """Return the phase of each stored frame of a whole video."""
    if requested == "auto" and len(measurements) == 1 and measurements["is_flagged"][0]:
        # The flag is the only evidence.
        requested = "top-first" if measurements["is_top_first"][0] else "bottom-first"
    detector = CadenceDetector(requested)
    for measurement, is_soft in zip(measurements, is_soft_telecine, strict=True):
        detector.add_frame(measurement, is_soft)
    return detector.get_phases()


def compute_progressive_margins(measurements: NDArray) -> NDArray:
    """Return by how many nats each frame fits progressive video better than any other phase."""
    costs = measurements["costs"]
    progressive_costs = costs[..., PATTERNS.index(PROGRESSIVE_PATTERN)]
    margins: NDArray = costs[..., FIELD_PATTERN_INDICES].min(-1) - progressive_costs
    return margins


def may_have_fields(measurements: NDArray) -> bool:
    """Return whether a sample, too short to show a cadence, justifies measuring every frame."""
    return bool(-compute_progressive_margins(measurements).clip(max=0).sum() > UNFLAGGED_START_COST)


def _get_start_costs(is_flagged: bool) -> NDArray:
    start_cost = FLAGGED_START_COST if is_flagged else UNFLAGGED_START_COST
    return np.where(IS_PROGRESSIVE, 0, start_cost + RARE_START_COST * IS_RARE)


@cache
def _get_transitions() -> tuple[NDArray, NDArray]:
    """Return each transition's cost and the index of its pattern, as [next phase, previous phase].

    A transition that breaks the cadence is a cut, across which no picture continues.
    """
    kinds = [(phase.name, phase.fields_per_picture, phase.is_top_first) for phase in PHASES]
    costs = np.array([[CUT_COST if a == b else CADENCE_CHANGE_COST for a in kinds] for b in kinds])
    costs += RARE_CUT_COST * IS_RARE[:, None]
    is_split = [phase.starts_picture(1) for phase in PHASES]
    patterns = np.array([[PATTERNS.index(CUT_PATTERNS[a, b]) for a in is_split] for b in is_split])
    for index, phase in enumerate(PHASES):
        next_index = PHASES.index(phase.get_next())
        costs[next_index, index], patterns[next_index, index] = 0, PHASE_PATTERN_INDICES[next_index]
    return costs, patterns
