"""Field matching: from stored frames and their cadence to progressive pictures and timestamps."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.interlacing.patterns import CUT_PATTERNS, PATTERNS
from zoomsr.media.read.interlacing.phases import INTERLACED, Phase
from zoomsr.settings import Fields

MISSING = -1
# A picture is the top field of one stored frame and the bottom field of the same or another.
# A missing field is interpolated, which requires the field order.
FIELD_MAP_DTYPE = np.dtype([("top", np.int32), ("bottom", np.int32), ("is_top_first", bool)])
SOFT_FIELD_COUNTS = Fraction(5, 2), Fraction(12, 5), Fraction(5)  # per picture, by repeat flags
MIN_SOFT_FRAMES = 25  # to distinguish the first two
MIN_CUT_MARGIN = 4  # nats by which an edit must fit better than a picture that spans two frames
NTSC_FIELD_RATE = Fraction(60000, 1001)
MAX_TICKS_PER_SECOND = 2_000_000
DESCRIPTIONS = {
    "top-first": "interlaced, top field first: each field becomes a frame",
    "bottom-first": "interlaced, bottom field first: each field becomes a frame",
    "telecine": "telecined: the film frames are restored",
    "progressive": "progressive",
}


class ProgressiveFrameMap(NamedTuple):
    field_map: NDArray
    timestamps: NDArray  # the start of each frame, then the end of the last
    time_base: Fraction
    film_rates: list[Fraction]


class Picture(NamedTuple):
    """A progressive picture: the stored frames of its two fields, and its position in time."""

    top: int
    bottom: int
    is_top_first: bool
    field_index: int  # of its first field; stored frame n has fields 2n and 2n + 1
    film_field_count: Fraction | None  # its mean duration, if it is to be evenly spaced
    start: float = 0.0

    @property
    def is_single_field(self) -> bool:
        return MISSING in (self.top, self.bottom)


def weave_fields(top: NDArray, bottom: NDArray) -> NDArray:
    """Return the even rows of `top` interleaved with the odd rows of `bottom`."""
    woven = top.copy()
    woven[1::2] = bottom[1::2]
    return woven


def make_identity_map(frame_count: int) -> NDArray:
    """Return the field map in which every stored frame is one picture."""
    field_map = np.zeros(frame_count, FIELD_MAP_DTYPE)
    field_map["top"] = field_map["bottom"] = np.arange(frame_count)
    return field_map


def to_field_map(pictures: Iterable[Picture]) -> NDArray:
    """Return `pictures` as an array of FIELD_MAP_DTYPE."""
    return np.array([picture[:3] for picture in pictures], FIELD_MAP_DTYPE)


def get_stored_range(field_map: NDArray) -> range:
    """Return the stored frames that `field_map` needs. The range may exceed the video's."""
    low, high = (op(field_map["top"], field_map["bottom"]) for op in (np.minimum, np.maximum))
    is_single = low == MISSING  # interpolation reads the frames on both sides
    return range(int(np.where(is_single, high - 1, low).min()), int((high + is_single).max()) + 1)


def detect_soft_telecine(repeat_counts: NDArray) -> NDArray:
    """Return which stored frames are film frames, given the repeated field count of each."""
    if repeat_counts.min() == repeat_counts.max():
        return repeat_counts > 0
    return np.convolve(repeat_counts > 0, np.ones(3))[1:-1] > 0


def get_scan_type(phase: Phase, is_soft_telecine: bool) -> Fields:
    """Return the `--fields` value that describes a stored frame."""
    return "telecine" if is_soft_telecine and phase.is_progressive else phase.name


def describe_scan_types(counts: Counter[Fields], is_flagged: bool) -> str | None:
    """Return the notice for a video with these frame counts, or None if it needs none."""
    if set(counts) <= {"progressive"}:
        flagged = "the video is flagged as interlaced, but its frames are progressive; see --fields"
        return flagged if is_flagged else None
    if len(counts) == 1:
        return f"the video is {DESCRIPTIONS[next(iter(counts))]}; see --fields"
    parts = (
        f"{count / counts.total():.0%} of the video is {DESCRIPTIONS[scan_type]}"
        for scan_type, count in counts.most_common()
    )
    return f"{'; '.join(parts)}; see --fields"


def build_frame_map(
    phases: Sequence[Phase],
    measurements: NDArray,
    repeat_counts: NDArray,
    timestamps: NDArray,
    time_base: Fraction,
    declared_rate: Fraction,
) -> ProgressiveFrameMap:
    """Match the fields of a whole video. `timestamps` ends with the end of the last frame."""
    pictures = list(match_fields(phases, measurements, repeat_counts))
    durations = np.diff(timestamps) * float(time_base)
    field_rate = estimate_field_rate(durations, repeat_counts, declared_rate)
    field_counts = {picture.film_field_count for picture in pictures}
    periods = {count: count / field_rate for count in field_counts if count}
    is_interlaced = any(phase.cadence == INTERLACED for phase in phases)
    unit = find_common_time_base(time_base / 2 if is_interlaced else time_base, *periods.values())
    ticks = timestamps * round(time_base / unit)
    starts = np.interp(np.arange(2 * len(ticks) - 1) / 2, np.arange(len(ticks)), ticks)
    pictures = [picture._replace(start=starts[picture.field_index]) for picture in pictures]

    runs = [list(run) for _, run in groupby(pictures, attrgetter("film_field_count"))]
    ends = [run[0].start for run in runs[1:]] + [starts[-1]]
    timed: list[Picture] = []
    for run, end in zip(runs, ends, strict=True):
        if field_count := run[0].film_field_count:
            period = float(periods[field_count] / unit)
            timed += space_evenly(run, period, end)
            end = timed[-1].start + period
        else:
            timed += run
    new_timestamps = np.rint([*(picture.start for picture in timed), end]).astype(np.int64)
    film_rates = sorted(1 / period for period in periods.values())
    return ProgressiveFrameMap(to_field_map(timed), new_timestamps, unit, film_rates)


def match_fields(
    phases: Sequence[Phase], measurements: NDArray, repeat_counts: NDArray, first_index: int = 0
) -> Iterator[Picture]:
    """Yield the pictures of consecutive stored frames, the first of which is `first_index`."""
    count = len(phases)

    def continues_picture(index: int) -> bool:
        """Return whether the frame's first field belongs to the same picture as the one before."""
        if not 0 < index < count or phases[index].starts_picture(0):
            return False
        if not (is_split[index - 1] and is_split[index]):
            return True
        costs, phase = measurements["costs"][index], phases[index]
        margin = (
            costs[PATTERNS.index(phase.pattern)] - costs[PATTERNS.index(CUT_PATTERNS[True, True])]
        )
        return bool(margin < MIN_CUT_MARGIN and phases[index - 1].get_next() == phase)

    is_split = [phase.starts_picture(1) for phase in phases]
    soft_field_counts = list(_iter_soft_field_counts(repeat_counts))
    for index, phase in enumerate(phases):
        stored = first_index + index
        field_count = phase.fields_per_picture if phase.name == "telecine" else None
        if not is_split[index]:
            field_count = field_count or soft_field_counts[index]
            yield Picture(stored, stored, phase.is_top_first, 2 * stored, field_count)
            continue
        pairs = []  # the stored frames of the first and the second parity, and the field index
        if not continues_picture(index):
            pairs.append((stored, MISSING, 2 * stored))
        if not continues_picture(index + 1):
            pairs.append((MISSING, stored, 2 * stored + 1))
        elif is_split[index + 1]:
            pairs.append((stored + 1, stored, 2 * stored + 1))
        for first, second, field_index in pairs:
            top, bottom = (first, second) if phase.is_top_first else (second, first)
            yield Picture(top, bottom, phase.is_top_first, field_index, field_count)


def space_evenly(run: Iterable[Picture], period: float, end: float = math.inf) -> Iterator[Picture]:
    """Yield a run of film pictures, each starting a multiple of `period` after the first.

    A cadence break gains or loses a field or two, so a picture is occasionally dropped or held to
    keep the audio in sync.
    """
    origin, slot = 0.0, 0
    for picture in run:
        origin = origin if slot else picture.start
        lateness = slot - (picture.start - origin) / period
        overruns = origin + (slot + 0.25) * period > end
        if slot and (overruns or lateness > (0.45 if picture.is_single_field else 1)):
            continue
        slot += max(math.floor(-lateness), 0)
        yield picture._replace(start=origin + slot * period)
        slot += 1


def estimate_field_rate(
    durations_seconds: NDArray, repeat_counts: NDArray, declared_rate: Fraction
) -> Fraction:
    """Return the fields per second. `declared_rate` may be of frames, fields or film frames."""
    is_typical = durations_seconds < 2 * np.median(durations_seconds)
    field_count = (2 + repeat_counts[is_typical]).sum().item()
    measured_rate = Fraction(field_count / durations_seconds[is_typical].sum().item())
    rates = 2 * declared_rate, declared_rate, declared_rate * Fraction(5, 2), NTSC_FIELD_RATE
    matches = (rate for rate in rates if abs(rate / measured_rate - 1) < 0.04)
    return next(matches, measured_rate.limit_denominator(1001))


def _iter_soft_field_counts(repeat_counts: NDArray) -> Iterator[Fraction | None]:
    """Yield each stored frame's mean field count if it is soft-telecined, and otherwise None."""
    frames = zip(detect_soft_telecine(repeat_counts), repeat_counts, strict=True)
    for is_soft, run in groupby(frames, itemgetter(0)):
        counts = [2 + int(repeat_count) for _, repeat_count in run]
        mean = Fraction(sum(counts), len(counts))
        if not is_soft or min(counts) == max(counts):
            yield from [None] * len(counts)
        elif len(counts) < MIN_SOFT_FRAMES and max(counts) == 3:
            yield from [SOFT_FIELD_COUNTS[0]] * len(counts)
        else:
            nearest = min(SOFT_FIELD_COUNTS, key=lambda count: abs(count - mean))
            yield from [nearest if abs(nearest / mean - 1) < 0.05 else None] * len(counts)


def find_common_time_base(time_base: Fraction, *periods: Fraction) -> Fraction:
    """Return the greatest common divisor, or `time_base` if that is too fine for containers."""
    values = time_base, *periods
    divisor = Fraction(
        math.gcd(*(value.numerator for value in values)),
        math.lcm(*(value.denominator for value in values)),
    )
    return divisor if divisor.denominator <= MAX_TICKS_PER_SECOND else time_base
