"""A video's frames as numbered images, such as `frames/%06d.png`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from zoomsr.callbacks import Callbacks
from zoomsr.media.stills.encoding import FORMATS_BY_SUFFIX, TIFF, ImageFormat
from zoomsr.pipeline.chunk_store import Chunk
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.pipeline.publisher import Publisher
from zoomsr.pipeline.sequence_pattern import FIRST_NUMBER, SequencePattern
from zoomsr.pipeline.sinks.image_sink import DisplayFormat, VideoImageSink, check_format_support
from zoomsr.settings import Settings


@dataclass(frozen=True)
class ImageSequenceSink(VideoImageSink):
    @classmethod
    def create(
        cls, source: FrameSource, pattern_path: Path, settings: Settings
    ) -> ImageSequenceSink:
        suffix, display = pattern_path.suffix, DisplayFormat.from_source(source, settings)
        image_format = FORMATS_BY_SUFFIX[suffix.lower()]
        tolerated = get_tolerated_losses(image_format)
        warnings = check_format_support(display.header, image_format, settings, tolerated)
        return cls(display.geometry, suffix, display, image_format, settings.lossless, warnings)

    @property
    def description(self) -> str:
        return "an image sequence"

    def publish(
        self,
        source: FrameSource,
        chunks: Iterable[Chunk],
        publisher: Publisher,
        callbacks: Callbacks,
    ) -> None:
        paths = [chunk.path for chunk in chunks if chunk.frame_count]
        publish_numbered_files(paths, publisher)
        start, end = map(
            source.get_start_seconds, (source.frame_range.start, source.frame_range.stop)
        )
        frame_rate = len(source.frame_range) / float(end - start)
        callbacks.inform(f"images have no timestamps; the mean frame rate is {frame_rate:.5g}")


def get_tolerated_losses(image_format: ImageFormat) -> tuple[str, ...]:
    """Return what a sequence in `image_format` may drop with only a warning.

    A 16-bit TIFF keeps HDR samples intact, and editors let the user assign their colour space.
    """
    return ("bit depth", "colour space") if image_format is TIFF else ("bit depth",)


def publish_numbered_files(paths: Sequence[Path], publisher: Publisher) -> None:
    """Publish `paths` under consecutive numbers, and delete the pattern's other files."""
    pattern = SequencePattern.parse(publisher.output_path)
    assert pattern
    files = {pattern.format_name(number): path for number, path in enumerate(paths, FIRST_NUMBER)}
    publisher.publish_files(files, pattern.directory, pattern.matches_name)
