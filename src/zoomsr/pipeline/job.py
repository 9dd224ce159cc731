"""The one kind of job, and how its frames become chunks."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain, takewhile
from pathlib import Path

from zoomsr.callbacks import Callbacks, Notice
from zoomsr.engine.protocols import Backend
from zoomsr.imaging.frames import Frame
from zoomsr.pipeline.chunk_store import Chunk, ChunkStore
from zoomsr.pipeline.protocols import FrameSink, FrameSource
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.threads import map_ordered

type ProgressCounter = Callable[[int], None]  # is called with the number of newly encoded frames


@dataclass(frozen=True)
class Job:
    source: FrameSource
    stages: StageChain
    sink: FrameSink
    output_path: Path
    notices: tuple[Notice, ...] = ()  # from planning its stages

    @property
    def mapped_source(self) -> FrameSource:
        """The source after any crop, which is what the sink sees."""
        return self.stages.map_source(self.source)

    def prepare_stages(self, callbacks: Callbacks) -> Job:
        """Return the job with each stage's analysis complete."""
        stages = self.stages.prepare(self.source, self.sink.output_format, callbacks)
        return replace(self, stages=stages)

    def iterate_chunk_ranges(self, frame_range: range, chunk_frames: int) -> Iterator[range]:
        """Split `frame_range` into chunks, lazily, as a pipe's length is not known in advance."""
        ranges = split_into_chunks(frame_range, chunk_frames)
        return takewhile(lambda chunk: chunk.start < self.source.frame_range.stop, ranges)

    def clip_to_source(self, frame_range: range) -> range:
        """Return `frame_range` without the frames past the source's end, as far as it is known."""
        return range(frame_range.start, min(frame_range.stop, self.source.frame_range.stop))

    def encode_chunks(
        self,
        backend: Backend,
        frame_range: range,
        chunk_frames: int,
        store: ChunkStore,
        advance: ProgressCounter,
    ) -> Generator[Chunk]:
        """Encode `frame_range` from one stream of frames, and yield each chunk as it is stored."""

        def encode(group: tuple[range, Iterable[tuple[Frame, Frame]]]) -> Chunk:
            is_corrupt: dict[int, bool] = {}
            statistics = Counter[str]()

            def iterate_outputs() -> Iterator[Frame]:
                for original, output in group[1]:
                    is_corrupt[original.index] = original.is_corrupt
                    statistics.update(output.statistics)
                    yield output
                    if chunk_frames > 1:
                        advance(1)

            path = store.make_temporary_path()
            extra = self.sink.encode_chunk(iterate_outputs(), path)
            indices = self.clip_to_source(group[0])
            missing = [index for index in indices if index not in is_corrupt]
            corrupt = [index for index in indices if is_corrupt.get(index)]
            return store.add_chunk(Chunk(indices, path, missing, corrupt, extra, dict(statistics)))

        get_format = self.sink.get_output_format
        pairs = self.stages.process_frames(self.source, frame_range, backend, get_format)
        with closing(pairs):
            ranges = self.iterate_chunk_ranges(frame_range, chunk_frames)
            groups = group_by_chunk(pairs, ranges, lambda pair: pair[0].index)
            if chunk_frames > 1:
                yield from map(encode, groups)
                return
            buffered = ((indices, list(group)) for indices, group in groups)
            with closing(map_ordered(encode, buffered, self.sink.max_concurrent_chunks)) as chunks:
                for chunk in chunks:
                    advance(chunk.frame_count)
                    yield chunk


def get_library_versions() -> str:
    """Return the versions that must match for two chunks to be concatenated."""
    return ", ".join(f"{name} {version(name)}" for name in ("zoomsr", "av"))


def split_into_chunks(frame_range: range, chunk_frames: int) -> Iterator[range]:
    starts = range(0, len(frame_range), chunk_frames)
    return (frame_range[start : start + chunk_frames] for start in starts)


def group_by_chunk[T](
    items: Iterator[T], chunk_ranges: Iterable[range], get_index: Callable[[T], int]
) -> Iterator[tuple[range, Iterator[T]]]:
    """Yield each range with its items, which must be consumed before the next range.

    A group ends with its last item, and reads no further, unless that item is missing.
    """
    overshoot: list[T] = []

    def take_items(chunk_range: range) -> Iterator[T]:
        for item in chain([overshoot.pop()] if overshoot else [], items):
            if get_index(item) >= chunk_range.stop:
                overshoot.append(item)
                return
            yield item
            if get_index(item) == chunk_range[-1]:
                return

    return ((chunk_range, take_items(chunk_range)) for chunk_range in chunk_ranges)
