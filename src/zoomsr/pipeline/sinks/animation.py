"""An animated GIF, PNG, WebP or AVIF. Its frames are stored as PNG files until all are done."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from zoomsr.callbacks import Callbacks
from zoomsr.errors import OutputError
from zoomsr.media.read.frame_reader import is_animation
from zoomsr.media.stills.animations import ANIMATION_FORMATS, Animation, write_animation
from zoomsr.media.stills.encoding import PNG
from zoomsr.pipeline.chunk_store import Chunk
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.pipeline.publisher import Publisher
from zoomsr.pipeline.sinks.image_sink import (
    DisplayFormat,
    VideoImageSink,
    check_format_support,
    copy_file_times,
    is_fully_supported,
)
from zoomsr.settings import Settings


@dataclass(frozen=True)
class AnimationSink(VideoImageSink):
    @classmethod
    def create(
        cls, source: FrameSource, requested_path: Path | None, settings: Settings
    ) -> AnimationSink:
        """Use the format of `requested_path`, or else the input's, or PNG if that loses less."""
        suffix = (requested_path or source.name).suffix
        image_format = ANIMATION_FORMATS.get(suffix.lower())
        # A video into a plain .png is more likely a mistyped image sequence than an APNG.
        if not image_format or (suffix.lower() == ".png" and not is_animation(source.name)):
            raise OutputError(
                f"{suffix} cannot hold an animation; use .gif, .apng, .webp, .avif or a video, or"
                f" a pattern such as frames/%06d{suffix} for one file a frame"
            )
        display = DisplayFormat.from_source(source, settings)
        if not requested_path and not is_fully_supported(
            display.header, image_format, settings.lossless
        ):
            suffix, image_format = ".png", PNG
        tolerated = "bit depth", "metadata"
        warnings = check_format_support(display.header, image_format, settings, tolerated)
        return cls(display.geometry, suffix, display, PNG, settings.lossless, warnings)

    @property
    def description(self) -> str:
        return "an animation"

    def publish(
        self,
        source: FrameSource,
        chunks: Iterable[Chunk],
        publisher: Publisher,
        callbacks: Callbacks,
    ) -> None:
        frame_paths = {chunk.frame_range.start: chunk.path for chunk in chunks if chunk.frame_count}
        times = map(source.get_start_seconds, [*frame_paths, source.frame_range.stop])
        animation = Animation(
            list(frame_paths.values()),
            [end - start for start, end in pairwise(times)],
            self.display.header,
            source.name if is_animation(source.name) else None,
            self.lossless,
        )
        image_format, path = ANIMATION_FORMATS[self.suffix.lower()], publisher.staging_path
        if dropped_count := write_animation(animation, image_format, path):
            callbacks.warn(
                f"dropping {dropped_count} of {len(frame_paths)} frames, which browsers would show"
                f" too slowly in a {image_format.name}; the duration is unchanged"
            )
        for source_path in source.files[:1]:
            copy_file_times(source_path, path)
        publisher.publish_file(path)
