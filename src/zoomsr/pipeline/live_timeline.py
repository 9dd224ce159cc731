"""The timing of a pipe, which becomes known only as its frames are read."""

from array import array
from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction

from zoomsr.media.containers import Packet
from zoomsr.media.write.output_timeline import TimeRange


@dataclass
class LiveTimeline:
    """The source appends to it, and the sink reads it."""

    time_base: Fraction
    origin: Fraction  # the time, in seconds, that players show as zero
    packets: deque[Packet]  # of the other streams
    end_seconds: Fraction | None = None  # of the last frame before `--end`, if given
    timestamps: array[int] = field(default_factory=lambda: array("q"))  # by frame index

    def get_start_seconds(self, index: int) -> Fraction:
        """Return when frame `index` starts, on the container's clock."""
        return self.timestamps[index] * self.time_base

    def get_time_range(self, first_index: int) -> TimeRange:
        """Return the part of the input that an output starting at frame `first_index` holds."""
        start = self.get_start_seconds(first_index)
        origin = start if first_index else min(start, self.origin)
        return TimeRange(origin, first_index > 0, self.end_seconds)

    def pop_packets(self) -> list[Packet]:
        """Return and forget the other streams' packets that have arrived."""
        return [self.packets.popleft() for _ in range(len(self.packets))]
