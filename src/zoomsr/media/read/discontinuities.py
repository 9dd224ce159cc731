"""Timestamp discontinuities in MPEG streams, which are joined by plain concatenation."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

from zoomsr.media.containers import Packet, to_fraction

DISCONTINUOUS_DEMUXERS = {"mpegts", "mpeg"}
MAX_GAP_SECONDS = 10  # as in FFmpeg; a shorter gap is kept
MIN_GAP_RATIO = 4  # of a gap to the preceding timestamp step


class Discontinuity(NamedTuple):
    previous_offset: int  # the byte offset of the last video packet before it
    next_offset: int  # the byte offset of the first video packet after it
    jump_seconds: Fraction
    shift_seconds: Fraction  # the correction to add from here on


class TimestampDiscontinuities:
    """Detects discontinuities in the video stream, and removes them from every stream."""

    def __init__(self, demuxer: str) -> None:
        self._is_enabled = demuxer in DISCONTINUOUS_DEMUXERS
        self._discontinuities: list[Discontinuity] = []
        self._previous: tuple[int, int] | None = None  # a DTS, and the step that led to it
        self._byte_offset = 0

    def __len__(self) -> int:
        return len(self._discontinuities)

    def record_packet(self, packet: Packet) -> Fraction:
        """Correct the next video packet's timestamps, and return their jump in seconds."""
        if not self._is_enabled:
            return Fraction(0)
        jump, byte_offset = Fraction(0), max(packet.pos or 0, self._byte_offset)
        if packet.dts is not None:
            step = packet.duration or 1
            if self._previous:
                previous_dts, step = self._previous
                gap = packet.dts - previous_dts
                if gap < 0 or gap > MIN_GAP_RATIO * step:
                    jump = (gap - step) * to_fraction(packet.time_base)
                if gap < 0 or jump > MAX_GAP_SECONDS:
                    shift = self._get_shift(len(self)) - jump
                    discontinuity = Discontinuity(self._byte_offset, byte_offset, jump, shift)
                    self._discontinuities.append(discontinuity)
                else:
                    step = gap or step  # a packet's duration is only the demuxer's estimate
            self._previous = packet.dts, step
        self._byte_offset = byte_offset
        shift_timestamps(packet, self._get_shift(len(self)))
        return jump

    def correct_timestamps(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Yield `packets`, of any streams, without the discontinuities recorded so far."""
        states: dict[int, tuple[int, Fraction]] = {}  # by stream: discontinuities passed, last DTS
        for packet in packets:
            passed_count, previous_time = states.get(packet.stream_index, (0, None))
            if self._is_enabled and packet.dts is not None:
                time, offset = packet.dts * to_fraction(packet.time_base), packet.pos or 0
                by_offset = bisect_right(
                    self._discontinuities, offset, key=attrgetter("next_offset")
                )
                passed_count = max(passed_count, by_offset)
                if previous_time is not None:
                    passed_count += self._crosses_early(passed_count, offset, time - previous_time)
                states[packet.stream_index] = passed_count, time
            if passed_count:
                shift_timestamps(packet, self._get_shift(passed_count))
            yield packet

    def _crosses_early(self, index: int, byte_offset: int, step: Fraction) -> bool:
        """Return whether a stream's own jump shows that it crossed discontinuity `index` first."""
        if index == len(self):
            return False
        previous_offset, _, jump, _ = self._discontinuities[index]
        return byte_offset > previous_offset and (step < 0 or step > jump / 2 > 0)

    def _get_shift(self, passed_count: int) -> Fraction:
        if not passed_count:
            return Fraction(0)
        return self._discontinuities[passed_count - 1].shift_seconds


def shift_timestamps(packet: Packet, seconds: Fraction) -> None:
    """Add `seconds` to the PTS and DTS of `packet`."""
    ticks = round(seconds / packet.time_base)
    if packet.pts is not None:
        packet.pts += ticks
    if packet.dts is not None:
        packet.dts += ticks
