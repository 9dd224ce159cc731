"""Frames that are already decoded: in a list, or in an iterator that is read once."""

import hashlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np

from zoomsr.imaging.frames import Frame
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.protocols import UNBOUNDED, FrameSource

NAME = Path("frames")


@dataclass(frozen=True, eq=False)
class MemorySource(FrameSource):
    """`frames` ascend by index. Those outside `frame_range` are temporal context."""

    name: Path
    video_metadata: VideoStreamMetadata
    frame_rate: Fraction
    frame_range: range
    frames: Sequence[Frame]
    start_seconds: Mapping[int, Fraction] = field(default_factory=dict)  # by index, if irregular

    @classmethod
    def from_frames(
        cls, frames: Sequence[Frame], video_metadata: VideoStreamMetadata, frame_rate: Fraction
    ) -> MemorySource:
        frame_range = range(frames[0].index, frames[-1].index + 1)
        return cls(NAME, video_metadata, frame_rate, frame_range, frames)

    @classmethod
    def from_source(
        cls, source: FrameSource, frame_range: range, frames: Sequence[Frame]
    ) -> MemorySource:
        """Return a source of `frames`, which were read from `source`, with their timestamps."""
        seconds = {frame.index: source.get_start_seconds(frame.index) for frame in frames}
        return cls(
            source.name, source.video_metadata, source.frame_rate, frame_range, frames, seconds
        )

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for frame in self.frames:
            digest.update(f"{frame.index} {frame.size}".encode())
            for plane in frame.planes.values():
                digest.update(np.ascontiguousarray(plane).data)
        return digest.hexdigest()

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        start = min(int(duration_fraction * len(self.frames)), len(self.frames) - frame_count)
        return list(self.frames[max(start, 0) :][:frame_count])

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        yield from (frame for frame in self.frames if frame.index in frame_range)

    def get_start_seconds(self, index: int) -> Fraction:
        return self.start_seconds.get(index, index / self.frame_rate)


@dataclass(frozen=True, eq=False)
class IterableSource(FrameSource):
    """`frames` are indexed from 0, and begin with `first_frame`, which has been peeked at."""

    video_metadata: VideoStreamMetadata
    frame_rate: Fraction
    first_frame: Frame
    frames: Iterator[Frame]
    name: Path = NAME
    frame_range: range = UNBOUNDED

    @property
    def is_seekable(self) -> bool:
        return False

    @property
    def digest(self) -> str:
        raise TypeError("an iterable source has no digest")

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        return [self.first_frame]

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        yield from (frame for frame in self.frames if frame.index in frame_range)
