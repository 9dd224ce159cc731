"""Another source's frames, each passed through a function, as a crop does."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from zoomsr.cache import compute_cache_key
from zoomsr.callbacks import Callbacks
from zoomsr.imaging.frames import Frame
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.protocols import FrameSource


@dataclass
class MappedSource:
    """A `FrameSource` that delegates everything but its frames and their metadata."""

    source: FrameSource
    video_metadata: VideoStreamMetadata
    key_fields: dict[str, object]  # everything on which `map_frame` depends
    map_frame: Callable[[Frame], Frame]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    @property
    def digest(self) -> str:
        return compute_cache_key("mapped", 1, source=self.source.digest, **self.key_fields)

    def scan(self, callbacks: Callbacks) -> MappedSource:
        return replace(self, source=self.source.scan(callbacks))

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        frames = self.source.sample_frames(duration_fraction, frame_count, max_skipped_frames)
        return list(map(self.map_frame, frames))

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        with closing(self.source.read_frames(frame_range)) as frames:
            yield from map(self.map_frame, frames)
