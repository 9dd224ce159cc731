"""An animated AVIF. FFmpeg presents its colour, its alpha and its cover as unrelated streams."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from zoomsr.cache import compute_file_digest
from zoomsr.imaging.frames import Frame
from zoomsr.media.stills.avif_animation import AvifTracks, decode_avif_frames, probe_avif_tracks
from zoomsr.media.stills.image_files import read_images
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.pipeline.sources.images import COLOUR_OPTIONS, select_frame_range
from zoomsr.settings import Settings


@dataclass(frozen=True)
class AvifAnimationSource(FrameSource):
    name: Path
    video_metadata: VideoStreamMetadata
    frame_rate: Fraction
    frame_range: range
    _tracks: AvifTracks
    _digest: str

    @classmethod
    def open(cls, path: Path, settings: Settings) -> AvifAnimationSource:
        metadata = read_images(path, allow_animation=True)[0].header.video_metadata
        if metadata.rgb_bit_depth and metadata.rgb_bit_depth > 8:
            metadata = replace(metadata, rgb_bit_depth=16)
        tracks = probe_avif_tracks(path, metadata.pixel_format.alpha)
        frame_count = len(tracks.start_seconds) - 1
        frame_range = select_frame_range(frame_count, tracks.start_seconds.__getitem__, settings)
        frame_rate = (frame_count / tracks.start_seconds[-1]).limit_denominator(1001)
        return cls(path, metadata, frame_rate, frame_range, tracks, compute_file_digest(path))

    @property
    def description(self) -> str:
        return "an animated AVIF"

    @property
    def digest(self) -> str:
        return self._digest

    @property
    def files(self) -> list[Path]:
        return [self.name]

    @property
    def unused_options(self) -> tuple[str, ...]:
        return "fps", "fields", *COLOUR_OPTIONS

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        start = int(duration_fraction * max(self.frame_range.stop - frame_count, 0))
        return list(self.read_frames(range(start, start + frame_count)))

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        return decode_avif_frames(self._tracks, self.video_metadata, frame_range)

    def get_start_seconds(self, index: int) -> Fraction:
        return self._tracks.start_seconds[index]

    def has_changed(self) -> bool:
        return compute_file_digest(self.name) != self._digest
