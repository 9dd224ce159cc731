"""Running a job to completion, from whatever chunks an earlier run stored."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from zoomsr.cache import compute_cache_key
from zoomsr.callbacks import Callbacks, Progress
from zoomsr.engine.protocols import Backend
from zoomsr.engine.streaming import add_context_frames
from zoomsr.errors import InputError
from zoomsr.files import PIPE
from zoomsr.pipeline.chunk_store import CHUNK_NAME, Chunk, ChunkStore, open_chunk_store
from zoomsr.pipeline.excerpts import limit_chunk_frames
from zoomsr.pipeline.job import Job, ProgressCounter, get_library_versions, split_into_chunks
from zoomsr.pipeline.publisher import Publisher
from zoomsr.pipeline.runners import Runner

JOB_VERSION = 3  # raise it when the same job would give other frames
INPUT_DIGEST = "input_digest"  # a key of `Chunk.extra`


class JobSummary(NamedTuple):
    frame_count: int  # that were written
    errors: list[str]  # of the input
    statistics: dict[str, float]  # the sums of the output frames'


def run_job(
    job: Job,
    runner: Runner,
    callbacks: Callbacks,
    *,
    chunk_frames: int | None = None,
    overwrite: bool = False,
    model_name: str | None = None,
) -> JobSummary:
    """Encode the chunks that are not stored yet, and publish the output."""
    source, sink = job.mapped_source, job.sink
    backend = job.stages.load_backend(runner.local_device)
    with open_chunk_store(job.output_path, sink.chunk_suffix) as store:
        length = runner.choose_chunk_frames(job, backend)
        if not source.is_seekable:  # resuming holds a chunk's frames while it compares them
            length = limit_chunk_frames(job.source, length, 0)
        length = sink.choose_chunk_frames(length, chunk_frames)
        if job.output_path != PIPE:
            key = _compute_job_key(job, backend, runner, chunk_frames)
            length = _validate_store(store, key, length, model_name, callbacks)
        job = replace(job, sink=sink.with_chunking(length, len(source.frame_range)))
        missing: list[int] = []
        corrupt: list[int] = []
        statistics = Counter[str]()

        def record_chunks(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
            for chunk in chunks:
                missing.extend(chunk.missing)
                corrupt.extend(chunk.corrupt)
                statistics.update(chunk.statistics)
                live = source.live_timeline
                yield chunk._replace(packets=live.pop_packets()) if live else chunk
            if len(missing) == len(source.frame_range):
                store.delete_entries(CHUNK_NAME)  # they are empty
                reason = source.describe_errors(missing, corrupt)[0]
                is_still = len(missing) == 1
                raise InputError(reason if is_still else f"no frame can be decoded ({reason})")

        input_paths = [source.name, *source.files]
        publisher = Publisher(job.output_path, store, overwrite, input_paths, source.has_changed)
        iterate_chunks = _iterate_chunks if source.is_seekable else _iterate_live_chunks
        with closing(iterate_chunks(job, backend, runner, length, store, callbacks)) as chunks:
            job.sink.publish(source, record_chunks(chunks), publisher, callbacks)
    return JobSummary(
        len(source.frame_range) - len(missing),
        source.describe_errors(missing, corrupt),
        dict(statistics),
    )


def _compute_job_key(job: Job, backend: Backend, runner: Runner, chunk_frames: int | None) -> str:
    """Return a hash of everything on which the chunks' contents depend."""
    source = job.mapped_source
    return compute_cache_key(
        "job",
        JOB_VERSION,
        source=source.digest if source.is_seekable else None,
        video_metadata=source.video_metadata,
        frame_range=source.frame_range if source.is_seekable else source.frame_range.start,
        stages=job.stages.get_key_fields(),
        backend=backend.identity,
        sink=job.sink.get_key_fields(),
        output_format=job.sink.output_format,
        # Any CUDA device may finish another's job, but two `gpu` ones may be of different vendors.
        devices=sorted({d.kind if d.kind == "cuda" else str(d) for d in runner.devices}),
        chunk_frames=chunk_frames,
        versions=get_library_versions(),
    )


def _validate_store(
    store: ChunkStore, key: str, chunk_frames: int, model_name: str | None, callbacks: Callbacks
) -> int:
    """Discard the chunks of any other job, and return the chunk length to go on with."""
    if stored_frames := store.read_chunk_frames(key):
        return stored_frames
    if store.list_entries(CHUNK_NAME):
        callbacks.inform(
            "starting again: stored chunks are corrupt, or from another input, setting or device"
        )
    store.reset(key, chunk_frames, model_name)
    return chunk_frames


def _iterate_chunks(
    job: Job,
    backend: Backend,
    runner: Runner,
    chunk_frames: int,
    store: ChunkStore,
    callbacks: Callbacks,
) -> Generator[Chunk]:
    """Yield every chunk in order, encoding those that are not stored."""
    frame_range = job.source.frame_range
    ranges = split_into_chunks(frame_range, chunk_frames)
    stored = {indices: store.load_chunk(indices) for indices in ranges}
    absent = [indices for indices, chunk in stored.items() if not chunk]
    if corrupt_count := sum(store.get_chunk_path(indices).exists() for indices in absent):
        callbacks.warn(
            f"encoding {corrupt_count} stored chunks again: their checksums do not match"
        )
    if done := len(frame_range) - sum(map(len, absent)):
        callbacks.inform(f"resuming after {done} of {len(frame_range)} frames")
    advance = _start_progress(done, len(frame_range), callbacks)
    for is_stored, group in groupby(stored, lambda indices: stored[indices] is not None):
        run = list(group)
        if is_stored:
            yield from filter(None, map(stored.get, run))
        else:
            indices = range(run[0].start, run[-1].stop)
            yield from runner.encode_chunks(job, backend, indices, chunk_frames, store, advance)


def _iterate_live_chunks(
    job: Job,
    backend: Backend,
    runner: Runner,
    chunk_frames: int,
    store: ChunkStore,
    callbacks: Callbacks,
) -> Generator[Chunk]:
    """Yield every chunk of a pipe, reusing stored ones for as long as the same frames arrive."""
    source, start = job.source, job.source.frame_range.start

    def read_digest(indices: range) -> str:
        return source.read_digest(add_context_frames(indices, backend))

    for indices in job.iterate_chunk_ranges(source.frame_range, chunk_frames):
        chunk = store.load_chunk(indices)
        if not chunk or chunk.extra.get(INPUT_DIGEST) != read_digest(indices):
            break
        if indices.stop > source.frame_range.stop:
            break
        start = indices.stop
        yield chunk
    if done := start - source.frame_range.start:
        callbacks.inform(f"resuming after {done} frames")
    advance = _start_progress(done, 0, callbacks)
    remaining = range(start, source.frame_range.stop)
    with closing(
        runner.encode_chunks(job, backend, remaining, chunk_frames, store, advance)
    ) as chunks:
        for chunk in chunks:
            if job.output_path != PIPE:
                extra = chunk.extra | {INPUT_DIGEST: read_digest(chunk.frame_range)}
                store.add_chunk(chunk._replace(extra=extra))
            yield chunk


def _start_progress(done: int, total: int, callbacks: Callbacks) -> ProgressCounter:
    """Report that `done` of `total` frames are encoded, and return the function that adds more."""

    def advance(frame_count: int) -> None:
        nonlocal done
        done += frame_count
        callbacks.progress(Progress("enlarging", done, total))

    advance(0)
    return advance
