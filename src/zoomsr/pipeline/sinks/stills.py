"""One output file for each image file of the input, with that file's metadata."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoomsr.callbacks import Callbacks, Notice
from zoomsr.engine.protocols import OutputFormat
from zoomsr.errors import InputError, OutputError
from zoomsr.files import PIPE
from zoomsr.imaging.frames import Frame
from zoomsr.media.stills import encoding
from zoomsr.media.stills.encoding import FORMATS_BY_SUFFIX, ImageFormat, OutputImage
from zoomsr.media.stills.image_files import ImageHeader, read_images
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.chunk_store import Chunk
from zoomsr.pipeline.directory_records import list_recorded_files, save_directory_record
from zoomsr.pipeline.geometry import FrameSampler, Geometry, resolve_geometry
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.pipeline.publisher import Publisher
from zoomsr.pipeline.sequence_pattern import SequencePattern, make_sequence_matcher
from zoomsr.pipeline.sinks.image_sequence import get_tolerated_losses, publish_numbered_files
from zoomsr.pipeline.sinks.image_sink import (
    ImageSink,
    check_format_support,
    copy_file_times,
    is_fully_supported,
    remove_unsupported_alpha,
)
from zoomsr.settings import Settings

KEY_SETTINGS = (
    *("scale", "width", "height", "size", "projection", "stereo"),
    *("lossless", "drop_unsupported"),
)


class _OutputFile(NamedTuple):
    input_path: Path
    path: Path  # in the chunk store
    suffix: str


class _ImagePlan(NamedTuple):
    geometry: Geometry
    header: ImageHeader  # of the output
    suffix: str
    warnings: list[str]
    is_grouped: bool  # it shares its output file with the input file's other images
    is_discarded: bool  # it is a secondary image that the output format cannot store

    @property
    def image_format(self) -> ImageFormat:
        return FORMATS_BY_SUFFIX[self.suffix.lower()]

    @property
    def output_format(self) -> OutputFormat:
        output_format = self.geometry.make_output_format(self.header.video_metadata.pixel_format)
        return remove_unsupported_alpha(output_format, self.image_format)


@dataclass(frozen=True)
class _ImagePlanner:
    """Decides each image's output size, format and metadata."""

    settings: Settings
    requested_path: Path | None
    source_metadata: VideoStreamMetadata  # of the first image, after any crop

    def plan_image(
        self, path: Path, position: int, frame: Frame | None, sample_frames: FrameSampler
    ) -> _ImagePlan:
        """Plan image `position` of the file `path`. `frame` is that image after any crop."""
        settings, images = self.settings, read_images(path)
        header, is_numbered = images[position].header, SequencePattern.parse(self.requested_path)
        stored, warnings = header.video_metadata, list[str]()
        if settings.crop:
            size = frame.size if frame else self.source_metadata.size
            stored = replace(stored, size=size, spherical=self.source_metadata.spherical)
        geometry = resolve_geometry(path.stem, stored, settings, sample_frames)
        metadata = header.metadata
        if settings.view or stored.size != header.video_metadata.size:
            # Attachments would be misaligned, and would reveal what was cropped away.
            header = replace(header, metadata=metadata.remove_attachments())
            warnings += encoding.describe_dropped(metadata.attachments.kinds)
        header = header.adapt_to_output(geometry.video_metadata)
        suffix = (self.requested_path or path).suffix
        image_format = FORMATS_BY_SUFFIX[suffix.lower()]
        headers = header, *(image.header for image in images[1:])
        if not self.requested_path and not all(
            is_fully_supported(each, image_format, settings.lossless) for each in headers
        ):
            suffix, image_format = ".png", encoding.PNG
        tolerated = get_tolerated_losses(image_format) if is_numbered else ()
        warnings += check_format_support(header, image_format, settings, tolerated)
        if len(images) == 1 or is_numbered:
            return _ImagePlan(geometry, header, suffix, warnings, False, False)
        is_grouped = encoding.can_store_secondary_images(images[0].header, image_format)
        if not is_grouped:
            warnings.append(
                f"keeping only the primary one of its {len(images)} images; an --output such as"
                f" %d{suffix} keeps them all"
            )
        return _ImagePlan(
            geometry, header, suffix, warnings, is_grouped, position > 0 and not is_grouped
        )


@dataclass(frozen=True)
class StillSink(ImageSink):
    """Writes one file, a directory of files that keep their names, or numbered files.

    The images of one HEIF file are frames, and so chunks, of their own. They are stored as raw
    planes and encoded together when the output is published.
    """

    planner: _ImagePlanner
    first_plan: _ImagePlan
    is_directory: bool  # the input is one
    frame_paths: Sequence[Path] = ()  # the input file of each frame
    _pending_plans: dict[int, _ImagePlan] = field(default_factory=dict, compare=False)

    @classmethod
    def create(
        cls, source: FrameSource, requested_path: Path | None, settings: Settings
    ) -> StillSink:
        """Plan the first valid image. `requested_path` is `--output`'s file or pattern."""
        if requested_path == PIPE or (
            requested_path and requested_path.suffix.lower() not in FORMATS_BY_SUFFIX
        ):
            raise OutputError(
                f"a still cannot be written to {requested_path}; --output must end with one of"
                f" {', '.join(FORMATS_BY_SUFFIX)}"
            )
        planner = _ImagePlanner(settings, requested_path, source.video_metadata)
        is_directory = source.name.is_dir()

        def sample_first_frame() -> list[Frame]:
            return source.sample_frames(0, 1)

        errors = []
        for path in source.files:
            try:
                plan = planner.plan_image(path, 0, None, sample_first_frame)
            except InputError as error:
                errors.append(error)
            else:
                return cls(
                    plan.geometry, "" if is_directory else plan.suffix, planner, plan, is_directory
                )
        raise errors[0]

    @property
    def description(self) -> str:
        return "stills"

    @property
    def output_format(self) -> OutputFormat:
        return self.first_plan.output_format

    @property
    def notices(self) -> list[Notice]:
        return [] if self.is_directory else list(map(Notice, self.first_plan.warnings))

    def prepare(self, source: FrameSource) -> StillSink:
        return replace(self, frame_paths=source.files)

    def get_key_fields(self) -> dict[str, object]:
        return {name: getattr(self.planner.settings, name) for name in KEY_SETTINGS}

    def get_output_format(self, frame: Frame) -> OutputFormat:
        plan = self._pending_plans[frame.index] = self._plan_frame(frame)
        return plan.output_format

    def encode_chunk(self, frames: Iterable[Frame], path: Path) -> dict[str, Any]:
        path.touch()
        for frame in frames:
            plan = self._pending_plans.pop(frame.index)
            if plan.is_discarded:
                break
            if plan.is_grouped:
                with path.open("wb") as file:
                    np.save(file, np.stack(list(frame.planes.values())))
            else:
                path.write_bytes(self._encode_images([OutputImage(frame, plan.header)], plan))
            return {"suffix": plan.suffix, "warnings": plan.warnings, "is_grouped": plan.is_grouped}
        return {}

    def publish(
        self,
        source: FrameSource,
        chunks: Iterable[Chunk],
        publisher: Publisher,
        callbacks: Callbacks,
    ) -> None:
        encoded = [chunk for chunk in chunks if chunk.extra]
        self._report_warnings(encoded, callbacks)
        outputs = list(self._assemble_files(source, encoded, publisher))
        for input_path, path, _ in outputs:
            copy_file_times(input_path, path)
        if SequencePattern.parse(self.planner.requested_path):
            publish_numbered_files([path for _, path, _ in outputs], publisher)
        elif self.is_directory:
            self._publish_directory(outputs, publisher, callbacks)
        elif outputs:
            publisher.publish_file(outputs[0].path)
        else:
            raise InputError("its primary image cannot be decoded")

    def _plan_frame(self, frame: Frame) -> _ImagePlan:
        path, position = self.frame_paths[frame.index], self._get_position(frame.index)
        return self.planner.plan_image(path, position, frame, lambda: [frame])

    def _get_position(self, index: int) -> int:
        """Return the position of frame `index` among the images of its file."""
        first = index
        while first and self.frame_paths[first - 1] == self.frame_paths[index]:
            first -= 1
        return index - first

    def _encode_images(self, images: Sequence[OutputImage], plan: _ImagePlan) -> bytes:
        return encoding.encode_images(images, plan.image_format, self.planner.settings.lossless)

    def _report_warnings(self, chunks: Sequence[Chunk], callbacks: Callbacks) -> None:
        """Report each new warning once. In a directory, name the first file that it concerns."""
        reported = {notice.text for notice in self.notices}
        for chunk in chunks:
            prefix = f"{self.frame_paths[chunk.frame_range.start].name}: " * self.is_directory
            for warning in chunk.extra["warnings"]:
                if warning not in reported:
                    reported.add(warning)
                    callbacks.warn(prefix + warning)

    def _assemble_files(
        self, source: FrameSource, chunks: Sequence[Chunk], publisher: Publisher
    ) -> Iterator[_OutputFile]:
        """Yield the finished files, encoding those that contain several images."""
        for input_path, file_chunks in groupby(
            chunks, lambda c: self.frame_paths[c.frame_range.start]
        ):
            group = list(file_chunks)
            suffix = group[0].extra["suffix"]
            if not group[0].extra["is_grouped"]:
                yield from (_OutputFile(input_path, chunk.path, suffix) for chunk in group)
            elif self._get_position(group[0].frame_range.start) == 0:
                images = []
                for chunk in group:
                    (original,) = source.read_frames(chunk.frame_range)
                    plan = self._plan_frame(original)
                    pixel_format = plan.output_format.pixel_format
                    planes = dict(zip(pixel_format.planes, np.load(chunk.path), strict=True))
                    images.append(OutputImage(Frame(0, planes, pixel_format), plan.header))
                path = publisher.store.make_temporary_path()
                path.write_bytes(self._encode_images(images, plan))
                yield _OutputFile(input_path, path, suffix)

    def _publish_directory(
        self, outputs: Sequence[_OutputFile], publisher: Publisher, callbacks: Callbacks
    ) -> None:
        """Publish under the inputs' names, and delete what is left of this input's last run."""
        input_names, directory, files = (
            {path.name for path in self.frame_paths},
            publisher.output_path,
            {},
        )
        for input_path, path, suffix in outputs:
            name = input_path.name  # `a.jpg` and `a.png` must not collide if both become PNG
            while not name.endswith(suffix) or (name != input_path.name and name in input_names):
                name += suffix
            files[name] = path
        existing = {path.name for path in directory.iterdir()} if directory.is_dir() else set()
        extra = set(filter(make_sequence_matcher(existing & files.keys()), existing - files.keys()))
        input_directory = self.frame_paths[0].parent
        stale = extra & list_recorded_files(input_directory, directory)
        publisher.publish_files(files, directory, stale.__contains__)
        save_directory_record(input_directory, directory, files)
        if stale:
            callbacks.inform(f"deleted {len(stale)} frames of an earlier run from {directory}")
        if kept := extra - stale:
            callbacks.warn(
                f"{directory} has {len(kept)} other images that are numbered like these, such as"
                f" {min(kept)}; they were kept, as this input is not known to have given them"
            )
