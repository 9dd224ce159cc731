"""What the sinks that write images share: each chunk is one frame, encoded as an image file."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoomsr.callbacks import Notice
from zoomsr.engine.protocols import OutputFormat
from zoomsr.errors import InputError, OutputError
from zoomsr.imaging.frames import Frame, Size
from zoomsr.media.read.frame_reader import has_audio, is_animation
from zoomsr.media.stills import encoding, exif
from zoomsr.media.stills.encoding import ImageFormat, OutputImage
from zoomsr.media.stills.image_files import ImageHeader, read_images
from zoomsr.media.stills.metadata import ImageMetadata
from zoomsr.pipeline.geometry import Geometry, resolve_geometry, sample_evenly
from zoomsr.pipeline.protocols import FrameSink, FrameSource
from zoomsr.settings import Settings
from zoomsr.threads import get_cpu_count

MAX_WRITER_THREADS = 4
VIDEO_OPTIONS = (
    *("codec", "crf", "bitrate", "preset", "pixel_format", "audio_codec", "target"),
    *("chunk_frames", "cluster"),
)


@dataclass(frozen=True)
class ImageSink(FrameSink):
    geometry: Geometry
    suffix: str

    @property
    def max_concurrent_chunks(self) -> int:
        return min(get_cpu_count(), MAX_WRITER_THREADS)

    @property
    def unused_options(self) -> tuple[str, ...]:
        return VIDEO_OPTIONS


class DisplayFormat(NamedTuple):
    """How a video's frames become images: cropped, upright and with square pixels."""

    geometry: Geometry  # of the frames before they are cropped and rotated
    output_format: OutputFormat
    header: ImageHeader  # of the images
    warnings: tuple[str, ...]

    @classmethod
    def from_source(cls, source: FrameSource, settings: Settings) -> DisplayFormat:
        stored, warnings = source.video_metadata, list[str]()
        header = ImageHeader(stored, ImageMetadata(), not stored.pixel_format.subsampling)
        if is_animation(source.name):
            with suppress(InputError):  # the source reports a truncated file
                header = read_images(source.name, allow_animation=True)[0].header
            display_matrix = stored.display_matrix or header.video_metadata.display_matrix
            stored = replace(stored, display_matrix=display_matrix)
        geometry = _make_pixels_square(
            resolve_geometry(
                source.name.stem, stored, settings, lambda: sample_evenly(source.sample_frames)
            )
        )
        output, pixel_format = geometry.video_metadata, stored.pixel_format
        if pixel_format.subsampling:  # the model then upsamples chroma, and RGB is rounded once
            pixel_format = replace(pixel_format, bit_depth=16, subsampling=(1, 1))
        size = output.crop.get_visible_size(output.size) if output.crop else output.size
        size = Size(*size[::-1]) if output.rotation_quadrants % 2 else size
        displayed = replace(output, size=size, crop=None, display_matrix=None)
        if source.container and has_audio(source.container.path):
            warnings.append("dropping its audio, which images cannot store")
        if output.stereo != "mono" or (output.spherical and not output.spherical.bounds):
            warnings.append("dropping its stereo mode or projection, which images cannot store")
            displayed = replace(displayed, spherical=None)
        header = replace(header, video_metadata=replace(stored, spherical=None))
        return cls(
            geometry,
            geometry.make_output_format(pixel_format, bool(stored.rgb_bit_depth)),
            header.adapt_to_output(displayed),
            tuple(warnings),
        )


@dataclass(frozen=True)
class VideoImageSink(ImageSink):
    """Encodes each frame of a video in `chunk_format`, as a player shows it."""

    display: DisplayFormat
    chunk_format: ImageFormat
    lossless: bool
    warnings: Sequence[str]

    @property
    def output_format(self) -> OutputFormat:
        return remove_unsupported_alpha(self.display.output_format, self.chunk_format)

    @property
    def notices(self) -> list[Notice]:
        return [Notice(text) for text in (*self.display.warnings, *self.warnings)]

    def get_key_fields(self) -> dict[str, object]:
        return {
            "video_metadata": self.geometry.video_metadata,
            "metadata": repr(self.display.header.metadata),
            "lossless": self.lossless,
        }

    def encode_chunk(self, frames: Iterable[Frame], path: Path) -> dict[str, Any]:
        path.touch()
        for frame in frames:
            image = OutputImage(self._crop_and_rotate(frame), self.display.header)
            path.write_bytes(encoding.encode_images([image], self.chunk_format, self.lossless))
        return {}

    def _crop_and_rotate(self, frame: Frame) -> Frame:
        output = self.geometry.video_metadata
        left, right, top, bottom = output.crop.to_pixels(frame.size) if output.crop else (0,) * 4
        visible = slice(top, frame.size.height - bottom), slice(left, frame.size.width - right)
        planes = {
            name: np.ascontiguousarray(exif.orient_pixels(plane[visible], output.display_matrix))
            for name, plane in frame.planes.items()
        }
        return replace(frame, planes=planes)


def remove_unsupported_alpha(
    output_format: OutputFormat, image_format: ImageFormat
) -> OutputFormat:
    """Return `output_format` without alpha, unless `image_format` stores it."""
    alpha = output_format.pixel_format.alpha and image_format.has_alpha
    return replace(output_format, pixel_format=replace(output_format.pixel_format, alpha=alpha))


def check_format_support(
    header: ImageHeader,
    image_format: ImageFormat,
    settings: Settings,
    tolerated: Collection[str] = (),
) -> list[str]:
    """Return warnings for what `image_format` drops from the image that `header` describes.

    Raises OutputError for a loss that PNG would avoid, unless it is `tolerated` or
    `--drop-unsupported` is set.
    """
    name, size = image_format.name, header.video_metadata.size
    if not encoding.can_store_size(size, image_format):
        raise OutputError(
            f"{name} cannot hold {size}, only {image_format.max_dimension} pixels a side; .png can"
        )
    features = encoding.find_unsupported_features(header, image_format, settings.lossless)
    refused = [feature for feature in features if not feature.endswith(tuple(tolerated))]
    if refused and not settings.drop_unsupported:
        raise OutputError(
            f"{name} cannot hold its {', '.join(refused)}; .png can, or use --drop-unsupported"
        )
    warnings = [f"dropping its {', '.join(features)}, which {name} cannot hold"] if features else []
    return warnings + encoding.get_metadata_warnings(header, image_format)


def is_fully_supported(header: ImageHeader, image_format: ImageFormat, lossless: bool) -> bool:
    """Return whether `image_format` stores the image as completely as PNG would."""
    features = encoding.find_unsupported_features(header, image_format, lossless)
    return not features and encoding.can_store_size(header.video_metadata.size, image_format)


def copy_file_times(source_path: Path, path: Path) -> None:
    """Give `path` the times of `source_path`. Photographs are often sorted by nothing else."""
    with suppress(PermissionError):  # as on some network shares
        status = source_path.stat()
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _make_pixels_square(geometry: Geometry) -> Geometry:
    """Return `geometry` with its display width, because viewers ignore a sample aspect ratio."""
    output = geometry.video_metadata
    if not output.sample_aspect_ratio or output.sample_aspect_ratio == 1:
        return geometry
    eye_count = geometry.projection.eyes[0]
    width = max(round(output.size.width * output.sample_aspect_ratio / eye_count), 1) * eye_count
    square = replace(output, size=Size(width, output.size.height), sample_aspect_ratio=Fraction(1))
    return replace(geometry, video_metadata=square)
