"""Runs a job's stages and encoder on three short segments of its source."""

import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from zoomsr.callbacks import NO_CALLBACKS
from zoomsr.device_spec import DeviceSpec
from zoomsr.engine.clip_benchmark import measure_seconds
from zoomsr.engine.protocols import Backend
from zoomsr.errors import InputError
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame
from zoomsr.media.write.encode import get_packet_sizes
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.runners import estimate_chunk_frames
from zoomsr.pipeline.sources.memory import MemorySource
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.preview.contents import ModelResult
from zoomsr.settings import Settings

SEGMENT_POSITIONS = 0.1, 0.45, 0.8  # as fractions of the selected duration
SEGMENT_PIXELS = 4_000_000  # of input, within the next two limits
MIN_SEGMENT_FRAMES, MAX_SEGMENT_FRAMES = 8, 32
GOP_FRAMES = 250  # the encoders' default keyframe interval


class SegmentSampler:
    """Decodes the segments once, and upscales them with any stages."""

    def __init__(self, job: Job, settings: Settings, *, from_first_frame: bool) -> None:
        """With `from_first_frame`, the first segment starts where the job does, as --box needs."""
        source, self._start_seconds = job.source, settings.start or 0
        self._job, self._frame_rate = job, source.frame_rate
        if not (duration := source.container and source.container.duration_seconds):
            timeline = source.scan(NO_CALLBACKS).timeline
            duration = float(len(timeline or ()) / source.frame_rate)
        self._selected_seconds = min(settings.end or duration, duration) - self._start_seconds
        if self._selected_seconds <= 0:
            raise InputError(f"no frame is between --start and --end; it lasts {duration:.2f} s")
        positions = (0, *SEGMENT_POSITIONS[1:]) if from_first_frame else SEGMENT_POSITIONS
        frames, start_seconds = list[Frame](), dict[int, Fraction]()
        self._segments: list[range] = []
        for position in positions:
            first_index = len(frames)
            for frame in self._decode_segment(position, duration):
                start_seconds[len(frames)] = frame.index / source.frame_rate
                frames.append(replace(frame, index=len(frames)))
            self._segments += filter(None, [range(first_index, len(frames))])
        if not frames:
            raise InputError("none of the sampled frames decodes")
        memory_source = MemorySource.from_frames(frames, source.video_metadata, source.frame_rate)
        self.source = replace(memory_source, name=source.name, start_seconds=start_seconds)

    def read_middle_frames(self) -> Iterator[tuple[Frame, float]]:
        """Yield each segment's middle frame, after any crop, and its time in seconds."""
        source = self._job.stages.map_source(self.source)
        for segment in self._segments:
            (frame,) = source.read_frames(_select_middle(segment))
            yield frame, float(source.get_start_seconds(frame.index))

    def render_outputs(self, stages: StageChain, device: DeviceSpec) -> list[NDArray]:
        """Return the output image of each segment's middle frame."""
        backend = stages.load_backend(device)
        return [
            self.render_frame(output)
            for segment in self._segments
            for output in self._upscale(stages, backend, segment, _select_middle(segment))
        ]

    def measure_model(self, name: str, stages: StageChain, device: DeviceSpec) -> ModelResult:
        """Upscale and encode every segment, and extrapolate its time and size to the whole job."""
        backend = stages.load_backend(device)
        list(self._upscale(stages, backend, self._segments[0], range(1)))  # warm-up
        seconds, packet_sizes, images = zip(
            *(self._encode_segment(stages, backend, segment) for segment in self._segments),
            strict=True,
        )
        frame_count = max(round(self._selected_seconds * self._frame_rate), 1)
        chunk_frames = estimate_chunk_frames(self._job, backend.pixels_per_minute)
        keyframe_count = math.ceil(frame_count / min(GOP_FRAMES, chunk_frames))
        inter_sizes = [size for sizes in packet_sizes for size in sizes[1:]] or [0]
        byte_count = keyframe_count * np.mean([sizes[0] for sizes in packet_sizes])
        byte_count += (frame_count - keyframe_count) * np.mean(inter_sizes)
        if container := self._job.source.container:
            byte_count += container.audio_bit_rate * self._selected_seconds / 8
        total_seconds = frame_count * sum(seconds) / len(self.source.frames)
        return ModelResult(name, total_seconds, round(byte_count), list(images))

    def render_frame(self, frame: Frame) -> NDArray:
        """Return the first eye of an input or output frame, as upright RGB."""
        geometry = self._job.sink.geometry
        top, bottom, left, right = geometry.projection.get_eye_regions(frame.size)[0]
        rgb = colour.frame_to_rgb24(frame)[top:bottom, left:right]
        return np.ascontiguousarray(np.rot90(rgb, geometry.video_metadata.rotation_quadrants))

    def _decode_segment(self, position: float, duration: float) -> list[Frame]:
        source = self._job.source
        size = source.video_metadata.size
        count = min(max(SEGMENT_PIXELS // math.prod(size), MIN_SEGMENT_FRAMES), MAX_SEGMENT_FRAMES)
        seconds = self._start_seconds + position * self._selected_seconds
        max_skipped_frames = GOP_FRAMES if position else sys.maxsize  # the first frame is exact
        return source.sample_frames(seconds / duration, count, max_skipped_frames)

    def _upscale(
        self, stages: StageChain, backend: Backend, segment: range, frame_range: range
    ) -> Iterator[Frame]:
        """Yield the outputs of `frame_range`, with only the frames of `segment` as context."""
        source = replace(self.source, frames=self.source.frames[segment.start : segment.stop])
        get_format = self._job.sink.get_output_format
        return (pair[1] for pair in stages.process_frames(source, frame_range, backend, get_format))

    def _encode_segment(
        self, stages: StageChain, backend: Backend, segment: range
    ) -> tuple[float, list[int], NDArray]:
        """Return the seconds taken, the size of each packet, and the middle frame's image."""
        middle_outputs = []

        def iterate_outputs() -> Iterator[Frame]:
            for output in self._upscale(stages, backend, segment, segment):
                if output.index in _select_middle(segment):
                    middle_outputs.append(output)
                yield output

        with tempfile.TemporaryDirectory(prefix="zoomsr-") as directory:
            path = Path(directory, "chunk")
            seconds = measure_seconds(lambda: self._job.sink.encode_chunk(iterate_outputs(), path))
            return seconds, get_packet_sizes(path), self.render_frame(middle_outputs[0])


def _select_middle(segment: range) -> range:
    return segment[len(segment) // 2 :][:1]
