"""The time range that the output covers, and the timestamps of its frames."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.timeline import Timeline

ROUNDING_SECONDS = 0.00101  # the error between two timestamps that are rounded to milliseconds
MIN_TIMESCALE = 10_000
NTSC_FACTOR = Fraction(1000, 1001)


class TimeRange(NamedTuple):
    """The part of the input that the output covers, in seconds on the input's clock."""

    origin: Fraction = Fraction(0)  # becomes time 0 of the output
    is_start_trimmed: bool = False
    end: Fraction | None = None

    @classmethod
    def from_timeline(cls, timeline: Timeline, frame_range: range) -> TimeRange:
        """Return the range that `frame_range` of `timeline` covers."""
        start = timeline.get_start_seconds(frame_range.start)
        origin = start if frame_range.start else min(start, timeline.origin)  # MP4 hides PTS < 0
        is_end_trimmed = frame_range.stop < len(timeline)
        end = timeline.get_start_seconds(frame_range.stop) if is_end_trimmed else None
        return cls(origin, frame_range.start > 0, end)

    @property
    def is_trimmed(self) -> bool:
        return self.is_start_trimmed or self.end is not None


@dataclass(frozen=True, eq=False)
class OutputTimeline:
    """The timestamps of consecutive output frames."""

    time_base: Fraction
    timestamps: NDArray  # the PTS of each frame, then the end of the last frame
    frame_rate: Fraction

    def snap_to_constant_rate(self) -> OutputTimeline:
        """Return the timeline at an exact frame rate, if it differs from one only by rounding.

        Matroska stores 23.976 fps as durations of 41 and 42 ms, which editors treat as a variable
        frame rate in an MP4. Gaps are preserved.
        """
        seconds = (self.timestamps - self.timestamps[0]) * float(self.time_base)
        integer_rate = Fraction(round(self.frame_rate))
        ntsc_rate = round(self.frame_rate / NTSC_FACTOR) * NTSC_FACTOR
        for rate in filter(None, (self.frame_rate, integer_rate, ntsc_rate)):
            indices = np.rint(seconds * float(rate)).astype(np.int64)
            errors = np.abs(indices / float(rate) - seconds)
            if errors[:-1].max() > ROUNDING_SECONDS or np.diff(indices).min() < 1:
                continue
            time_base = get_exact_time_base(rate)
            timestamps = indices * int(1 / rate / time_base)
            if errors[-1] > 2 * ROUNDING_SECONDS:  # the last frame has a duration of its own
                timestamps[-1] = round(seconds[-1] / time_base)
            first_pts = round(int(self.timestamps[0]) * self.time_base / time_base)
            return OutputTimeline(time_base, timestamps + first_pts, rate)
        return self


def get_exact_time_base(frame_rate: Fraction) -> Fraction:
    """Return a time base of at most 1 / MIN_TIMESCALE that divides the frame duration."""
    return Fraction(1, frame_rate.numerator * -(-MIN_TIMESCALE // frame_rate.numerator))


def snap_to_frame(seconds: Fraction, frame_rate: Fraction) -> Fraction:
    """Return the nearest multiple of the frame duration, if `seconds` differs only by rounding."""
    exact_seconds = round(seconds * frame_rate) / frame_rate
    return exact_seconds if abs(exact_seconds - seconds) <= ROUNDING_SECONDS else seconds
