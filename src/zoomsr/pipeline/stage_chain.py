"""Stages in order, and the stream of frames through them."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from pathlib import Path
from typing import Any

from zoomsr.callbacks import Callbacks
from zoomsr.device_spec import DeviceSpec
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.engine.streaming import add_context_frames, upscale_stream
from zoomsr.engine.windows import Window, get_target_frame
from zoomsr.imaging.frames import Frame
from zoomsr.pipeline.protocols import FrameSource, Stage


class _SourceBackend:
    """The start of every chain: it returns a window's target frame unchanged."""

    identity, radius, max_concurrent_frames = "source", 0, 1
    pixels_per_minute = float("inf")

    def upscale_frame(self, window: Window, output_format: OutputFormat) -> Frame:
        return get_target_frame(window)


@dataclass(frozen=True)
class StageChain:
    """Plain data, which any device or machine can load. Methods take the unmapped source."""

    stages: tuple[Stage, ...] = ()

    def map_source(self, source: FrameSource) -> FrameSource:
        """Return `source` as the last stage reads it, which is after any crop."""
        return reduce(lambda source, stage: stage.map_source(source), self.stages, source)

    def prepare(
        self, source: FrameSource, output_format: OutputFormat, callbacks: Callbacks
    ) -> StageChain:
        """Return the chain with each stage's analysis of `source` complete."""
        formats = [output_format]
        for stage in reversed(self.stages[1:]):
            formats.insert(0, stage.get_input_format(formats[0]))
        prepared = []
        for stage, stage_format in zip(self.stages, formats, strict=True):
            source = stage.map_source(source)
            prepared.append(stage.prepare(source, stage_format, callbacks))
        return StageChain(tuple(prepared))

    def select_frames(self, frame_range: range, relocate: Callable[[Path], Path]) -> StageChain:
        """Return the chain with only the files that `frame_range` needs, each one relocated."""
        return StageChain(
            tuple(stage.select_frames(frame_range, relocate) for stage in self.stages)
        )

    def load_backend(self, device: DeviceSpec) -> Backend:
        backend: Backend = _SourceBackend()
        for stage in self.stages:
            backend = stage.load_backend(backend, device)
        return backend

    def process_frames(
        self,
        source: FrameSource,
        frame_range: range,
        backend: Backend,
        get_output_format: Callable[[Frame], OutputFormat],
    ) -> Generator[tuple[Frame, Frame]]:
        """Yield each frame of `frame_range` that decodes, paired with its output frame."""
        # Reading a pipe or an iterable may block, which a signal interrupts only on this thread.
        prefetch = source.is_seekable
        context_range = add_context_frames(frame_range, backend)

        def read_frames() -> Generator[Frame]:
            with closing(self.map_source(source).read_frames(context_range)) as frames:
                for frame in frames:
                    yield replace(frame, seconds=float(source.get_start_seconds(frame.index)))

        with (
            closing(read_frames()) as frames,
            closing(
                upscale_stream(frames, frame_range, backend, get_output_format, prefetch=prefetch)
            ) as pairs,
        ):
            # A pipe's range shrinks when its end is read. Frames after that are only context.
            yield from takewhile(lambda pair: pair[0].index < source.frame_range.stop, pairs)

    def get_key_fields(self) -> list[dict[str, object]]:
        return [stage.get_key_fields() for stage in self.stages]

    def report_result(
        self, statistics: dict[str, float], frame_count: int, callbacks: Callbacks
    ) -> dict[str, Any]:
        results = (stage.report_result(statistics, frame_count, callbacks) for stage in self.stages)
        return {name: value for fields in results for name, value in fields.items()}
