"""A video in a file or on stdout: encoded chunks, concatenated and muxed with the other streams."""

import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from zoomsr.callbacks import Callbacks, Notice
from zoomsr.engine.protocols import OutputFormat
from zoomsr.errors import OutputError
from zoomsr.files import PIPE
from zoomsr.imaging.frames import Frame
from zoomsr.media.read.timeline import Timeline
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.media.write import codecs
from zoomsr.media.write.codecs import EncoderConfig
from zoomsr.media.write.encode import write_chunk
from zoomsr.media.write.mux import LiveChunk, MuxJob, concatenate_and_mux, mux_live
from zoomsr.media.write.options import OutputOptions
from zoomsr.media.write.output_config import OutputConfig, get_size_alignment, select_output_config
from zoomsr.pipeline.chunk_store import Chunk, delete_chunk
from zoomsr.pipeline.geometry import Geometry, resolve_geometry, sample_evenly
from zoomsr.pipeline.live_timeline import LiveTimeline
from zoomsr.pipeline.protocols import FrameSink, FrameSource
from zoomsr.pipeline.publisher import Publisher
from zoomsr.settings import Settings

PIPE_CHUNK_FRAMES = 60
# From a pipe to a pipe. With the reader's and the model's look-ahead, it stays under 60 frames.
LIVE_CHUNK_FRAMES = 20


@dataclass(frozen=True)
class VideoSink(FrameSink):
    geometry: Geometry
    suffix: str
    output_config: OutputConfig
    from_rgb: bool
    is_pipe: bool
    is_live: bool  # the source is a pipe
    needs_constant_rate: bool
    keyframe_index: int | None = None

    @classmethod
    def create(
        cls, source: FrameSource, requested_path: Path | None, settings: Settings
    ) -> VideoSink:
        """Choose the size, the container and the codec. `requested_path` is `--output`'s file."""
        metadata, container = source.video_metadata, source.container
        options = OutputOptions.from_settings(settings)
        has_format = settings.lossless or settings.pixel_format or settings.target
        to_yuv420 = source.name.is_dir() and not (has_format or metadata.pixel_format.alpha)
        geometry = resolve_geometry(
            source.name.stem,
            metadata,
            settings,
            lambda: sample_evenly(source.sample_frames),
            (2, 2) if to_yuv420 else get_size_alignment(metadata, options),
            source.frame_rate,
        )
        if geometry.view:
            options = replace(options, view_yaw=geometry.view.path.sample_yaw())
        suffix = requested_path.suffix.lower() if requested_path else None
        if is_pipe := requested_path == PIPE:
            is_y4m = container and container.demuxer == "yuv4mpegpipe" and settings.codec == "auto"
            suffix = ".y4m" if is_y4m or settings.codec == "y4m" else ".mkv"
        output = _to_yuv420(geometry.video_metadata) if to_yuv420 else geometry.video_metadata
        config = select_output_config(container, output, source.frame_rate, suffix, options)
        is_raw = config.encoder_config.encoder == "rawvideo"
        return cls(
            geometry,
            config.stream_plan.suffix,
            config,
            from_rgb=bool(metadata.rgb_bit_depth),
            is_pipe=is_pipe,
            is_live=not source.is_seekable,
            needs_constant_rate=is_raw and not options.drop_unsupported,
        )

    @property
    def encoder_config(self) -> EncoderConfig:
        return self.output_config.encoder_config

    @property
    def description(self) -> str:
        return "a video"

    @property
    def output_format(self) -> OutputFormat:
        encoded = self.encoder_config.video_metadata
        # RGB video is rendered or captured from a screen. Sharp luma on soft chroma would tint it.
        from_rgb = self.from_rgb and encoded.pixel_format.subsampling == (1, 1)
        return self.geometry.make_output_format(encoded.pixel_format, from_rgb)

    @property
    def chunk_suffix(self) -> str:
        return ".mkv"

    @property
    def notices(self) -> list[Notice]:
        information = (Notice(text, warning=False) for text in self.output_config.notices)
        return [*information, *map(Notice, self.output_config.warnings)]

    def describe(self) -> dict[str, Any]:
        config, encoder = self.output_config, self.encoder_config
        is_tagged = "360° projection" not in config.unsupported_features
        return {
            "other_tracks": list(config.stream_plan.descriptions.values()),
            "output_rate": round(float(encoder.frame_rate), 3),
            "encoder": f"{encoder.encoder}, {encoder.pixel_format}",
            "plays_as_360": bool(self.geometry.video_metadata.spherical and is_tagged),
        }

    def validate(self) -> None:
        codecs.check_encoder_opens(self.encoder_config)

    def prepare(self, source: FrameSource) -> VideoSink:
        sink = self._with_encoder(replace(self.encoder_config, frame_rate=source.frame_rate))
        if not (timeline := source.timeline):
            return sink
        start, stop = source.frame_range.start, source.frame_range.stop
        self._check_frame_rate(np.diff(timeline.timestamps[start : stop + 1]).tolist())
        # In MP4, a last frame of unusual duration keeps it only if it is also stored last.
        durations = np.diff(timeline.timestamps[max(stop - 4, 0) : stop + 1])
        is_unusual = durations.max() > durations.min() + 1
        return replace(sink, keyframe_index=stop - 1 if is_unusual else None)

    def choose_chunk_frames(self, preferred: int, requested: int | None) -> int:
        if requested:
            return requested
        if self.is_pipe and self.is_live:
            return min(preferred, LIVE_CHUNK_FRAMES)
        chunk_frames = min(preferred, PIPE_CHUNK_FRAMES) if self.is_pipe else preferred
        return max(chunk_frames, self.encoder_config.min_chunk_frames)

    def with_chunking(self, chunk_frames: int, frame_count: int) -> VideoSink:
        return self._with_encoder(self.encoder_config.with_chunking(chunk_frames, frame_count))

    def get_key_fields(self) -> dict[str, object]:
        encoder = self.encoder_config
        return {
            "encoder": encoder.key_fields,
            "video_metadata": encoder.video_metadata,
            "keyframe": self.keyframe_index,
        }

    def encode_chunk(self, frames: Iterable[Frame], path: Path) -> dict[str, Any]:
        write_chunk(path, frames, self.encoder_config, self.keyframe_index)
        return {}

    def publish(
        self,
        source: FrameSource,
        chunks: Iterable[Chunk],
        publisher: Publisher,
        callbacks: Callbacks,
    ) -> None:
        destination = sys.stdout.buffer if self.is_pipe else publisher.staging_path
        if self.is_pipe:
            chunks = _delete_after_use(chunks)
        encoder, plan = self.encoder_config, self.output_config.stream_plan
        if (live := source.live_timeline) and source.container:
            time_range = live.get_time_range(source.frame_range.start)
            live_chunks = (self._add_timestamps(chunk, live) for chunk in chunks)
            mux_live(
                source.container,
                time_range,
                encoder,
                plan,
                live_chunks,
                destination,
                callbacks.warn,
            )
        else:
            timeline = source.timeline or _build_timeline(source)
            job = MuxJob(source.container, timeline, source.frame_range, encoder, plan)
            files = ((chunk.frame_range, chunk.path) for chunk in chunks)
            concatenate_and_mux(job, files, destination, callbacks.warn)
        if self.is_pipe:
            sys.stdout.buffer.flush()
            return
        path = publisher.staging_path
        if source.files:  # old footage is often sorted by nothing but its modification time
            with suppress(PermissionError):  # as on some network shares
                os.utime(path, ns=(time.time_ns(), source.files[0].stat().st_mtime_ns))
        publisher.publish_file(path)

    def _add_timestamps(self, chunk: Chunk, live: LiveTimeline) -> LiveChunk:
        start, stop = chunk.frame_range.start, chunk.frame_range.stop
        self._check_frame_rate(np.diff(live.timestamps[max(start - 1, 0) : stop + 1]).tolist())
        seconds = [live.get_start_seconds(index) for index in range(start, stop + 1)]
        return LiveChunk(chunk.frame_range, chunk.path, seconds, chunk.packets)

    def _check_frame_rate(self, durations: Sequence[int]) -> None:
        if self.needs_constant_rate and max(durations) > 1.2 * min(durations) + 1:
            raise OutputError(
                ".y4m cannot hold its variable frame rate; .mkv can, or use --drop-unsupported"
            )

    def _with_encoder(self, encoder_config: EncoderConfig) -> VideoSink:
        return replace(
            self, output_config=replace(self.output_config, encoder_config=encoder_config)
        )


def _build_timeline(source: FrameSource) -> Timeline:
    """Return the timeline of a source that has no container. Its frame rate may still vary."""
    frame_count = source.frame_range.stop
    seconds = [source.get_start_seconds(index) for index in range(frame_count + 1)]
    time_base = Fraction(1, math.lcm(*(start.denominator for start in seconds)))
    timestamps = np.array([start // time_base for start in seconds])
    timeline = Timeline.from_constant_rate(frame_count, source.frame_rate)
    return replace(timeline, time_base=time_base, timestamps=timestamps)


def _to_yuv420(metadata: VideoStreamMetadata) -> VideoStreamMetadata:
    """Return the format that players expect of images. Its range and matrix are the frames' own."""
    bit_depth = min(metadata.bit_depth, 10)
    pixel_format = replace(metadata.pixel_format, bit_depth=bit_depth, subsampling=(2, 2))
    return replace(metadata, pixel_format=pixel_format, rgb_bit_depth=None)


def _delete_after_use(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk
        delete_chunk(chunk)
