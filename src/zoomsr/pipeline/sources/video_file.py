"""A video file, an animation or a DVD title, or an excerpt of one's packets."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from zoomsr.callbacks import Callbacks, Notice, Progress
from zoomsr.errors import InputError
from zoomsr.imaging.frames import Frame
from zoomsr.media import dvd
from zoomsr.media.colour_override import ColourOverride
from zoomsr.media.containers import MemoryFile
from zoomsr.media.read.decode import decode_frames, sample_frames_at
from zoomsr.media.read.format_changes import unify_formats
from zoomsr.media.read.probe import ContainerMetadata, probe_container
from zoomsr.media.read.timeline import Timeline, scan_timeline
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.geometry import validate_source_size
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.settings import Settings

ASSUMED_DURATION_SECONDS = 3600  # of a video that states none


@dataclass(frozen=True)
class VideoFileSource(FrameSource):
    name: Path
    video_metadata: VideoStreamMetadata
    frame_rate: Fraction
    frame_range: range
    _container: ContainerMetadata
    _start_seconds: float | None = None
    _end_seconds: float | None = None
    _timeline: Timeline | None = None

    @classmethod
    def open(
        cls, name: Path, settings: Settings, spool_path: Path | None = None
    ) -> VideoFileSource:
        """Probe the file `name`, or `spool_path` if that holds a copy of the pipe `name`."""
        override = ColourOverride.from_settings(settings)
        container = probe_container(
            spool_path or name,
            settings.fields,
            override,
            lambda size: validate_source_size(size, settings),
        )
        duration = container.duration_seconds or ASSUMED_DURATION_SECONDS
        seconds = min(settings.end or duration, duration) - (settings.start or 0)
        rate = container.output_frame_rate
        estimate = range(max(round(seconds * rate), 1))
        selection = settings.start, settings.end
        return cls(name, container.video_metadata, rate, estimate, container, *selection)

    @classmethod
    def from_excerpt(
        cls,
        container: ContainerMetadata,
        timeline: Timeline,
        frame_range: range,
        first_packet_index: int,
        data: bytes,
    ) -> VideoFileSource:
        """Return the source of `frame_range`, whose packets `extract_excerpts` put in `data`."""
        excerpt = replace(
            container,
            path=MemoryFile(data),
            stream_index=0,
            first_packet_index=first_packet_index,
            moov=None,
            trak=None,
        )
        metadata, rate = container.video_metadata, timeline.frame_rate
        return cls(Path("excerpt"), metadata, rate, frame_range, excerpt, _timeline=timeline)

    @property
    def description(self) -> str:
        return "a video, which keeps its own rate"

    @property
    def digest(self) -> str:
        return self._scanned_timeline.digest

    @property
    def container(self) -> ContainerMetadata:
        return self._container

    @property
    def timeline(self) -> Timeline | None:
        return self._timeline

    @property
    def files(self) -> list[Path]:
        return list(dvd.list_input_files(self._container.path))

    @property
    def notices(self) -> list[Notice]:
        remarks = [*self._container.remarks, *(self._timeline.notices if self._timeline else ())]
        information = (Notice(text, warning=False) for text in remarks)
        return [*map(Notice, self._container.notices), *information]

    @property
    def unused_options(self) -> tuple[str, ...]:
        return ("fps",)

    def scan(self, callbacks: Callbacks) -> VideoFileSource:
        def report_progress(done: int, total: int) -> None:
            callbacks.progress(Progress("examining", done, total))

        end = self._end_seconds
        timeline = scan_timeline(self._container, end, progress_callback=report_progress)
        if not (frame_range := timeline.get_frame_range(self._start_seconds, end)):
            duration = float(timeline.get_start_seconds(len(timeline)) - timeline.origin)
            raise InputError(f"no frame lies between --start and --end; it lasts {duration:.2f} s")
        container = unify_formats(self._container, timeline, frame_range)
        return replace(
            self,
            video_metadata=container.video_metadata,
            frame_rate=timeline.frame_rate,
            frame_range=frame_range,
            _container=container,
            _timeline=timeline,
        )

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        return sample_frames_at(self._container, duration_fraction, frame_count, max_skipped_frames)

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        return decode_frames(self._container, self._scanned_timeline, frame_range)

    def get_start_seconds(self, index: int) -> Fraction:
        return self._scanned_timeline.get_start_seconds(index) - self._scanned_timeline.origin

    def describe_errors(self, missing: list[int], corrupt: list[int]) -> list[str]:
        return [*self._scanned_timeline.corruption, *super().describe_errors(missing, corrupt)]

    def has_changed(self) -> bool:
        return self._container.has_changed()

    @property
    def _scanned_timeline(self) -> Timeline:
        assert self._timeline is not None, "call `scan` first"
        return self._timeline
