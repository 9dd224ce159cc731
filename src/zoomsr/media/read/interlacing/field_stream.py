"""Field matching for a stream, with a bounded look-ahead in place of the whole video."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

import av
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.interlacing import fields
from zoomsr.media.read.interlacing.cadence import CadenceDetector
from zoomsr.media.read.interlacing.fields import Picture
from zoomsr.media.read.interlacing.measurement import FieldMeter
from zoomsr.settings import Fields

LOOK_AHEAD_FRAMES = 18
WINDOW_FRAMES = 30  # with the frames before, enough to recognize a soft pulldown
SOFT_TELECINE_FRAMES = 3  # every pulldown repeats a field within this many frames


class _StoredFrame(NamedTuple):
    measurement: NDArray
    repeat_count: int
    start: int
    end: int


class StreamingFieldMatcher:
    """Decides each stored frame's phase once LOOK_AHEAD_FRAMES more have been measured."""

    def __init__(self, requested: Fields, declared_rate: Fraction, time_base: Fraction) -> None:
        self._declared_rate, self._time_base = declared_rate, time_base
        self._detector = CadenceDetector(requested, WINDOW_FRAMES)
        self._window: deque[_StoredFrame] = deque(maxlen=WINDOW_FRAMES)
        self._frame_count = 0
        self.is_flagged = False
        self.scan_types: Counter[Fields] = Counter()

    def match_frames(self, frames: Iterable[tuple[av.VideoFrame, int, int]]) -> Iterator[Picture]:
        """Yield the pictures of stored frames, each given with its start and end in ticks."""
        for field_count, run in groupby(
            self._iter_pictures(frames), attrgetter("film_field_count")
        ):
            if not field_count:
                yield from run
                continue
            durations = np.array([frame.end - frame.start for frame in self._window])
            repeat_counts = np.array([frame.repeat_count for frame in self._window])
            field_rate = fields.estimate_field_rate(
                durations * float(self._time_base), repeat_counts, self._declared_rate
            )
            yield from fields.space_evenly(run, float(field_count / field_rate / self._time_base))

    def _iter_pictures(self, frames: Iterable[tuple[av.VideoFrame, int, int]]) -> Iterator[Picture]:
        meter = FieldMeter()
        for frame, start, end in frames:
            self.is_flagged |= frame.interlaced_frame
            measurement = meter.measure_frame(frame)
            recent = islice(reversed(self._window), SOFT_TELECINE_FRAMES - 1)
            is_soft = bool(frame.repeat_pict) or any(previous.repeat_count for previous in recent)
            self._detector.add_frame(measurement, is_soft)
            self._window.append(_StoredFrame(measurement, frame.repeat_pict, start, end))
            self._frame_count += 1
            if self._frame_count > LOOK_AHEAD_FRAMES:
                yield from self._decide_frame(self._frame_count - LOOK_AHEAD_FRAMES - 1)
        for index in range(max(self._frame_count - LOOK_AHEAD_FRAMES, 0), self._frame_count):
            yield from self._decide_frame(index)

    def _decide_frame(self, index: int) -> list[Picture]:
        """Return the pictures that start in stored frame `index`, by the best path so far."""
        phases, first_index = self._detector.get_phases(), self._frame_count - len(self._window)
        measurements = np.array([frame.measurement for frame in self._window])
        repeat_counts = np.array([frame.repeat_count for frame in self._window])
        frame = self._window[index - first_index]
        pictures = [
            picture._replace(
                start=frame.start + picture.field_index % 2 * (frame.end - frame.start) / 2
            )
            for picture in fields.match_fields(phases, measurements, repeat_counts, first_index)
            if picture.field_index // 2 == index
        ]
        is_film = any(picture.film_field_count for picture in pictures)
        self.scan_types[fields.get_scan_type(phases[index - first_index], is_film)] += 1
        return pictures
