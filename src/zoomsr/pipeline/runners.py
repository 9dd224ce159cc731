"""Where a job's chunks are encoded: on one device or on several. `cluster` adds other machines."""

import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from queue import SimpleQueue
from threading import Event
from typing import Protocol

from zoomsr.device_spec import DeviceSpec
from zoomsr.engine.protocols import Backend
from zoomsr.pipeline.chunk_store import Chunk, ChunkStore
from zoomsr.pipeline.excerpts import MIN_SHARED_FRAMES, extract_chunk_sources, limit_chunk_frames
from zoomsr.pipeline.job import Job, ProgressCounter
from zoomsr.pipeline.protocols import FrameSource
from zoomsr.threads import map_ordered

MIN_CHUNK_FRAMES, MAX_CHUNK_FRAMES = 4, 600
OUTPUT_PIXEL_COST = 1 / 8  # of encoding an output pixel, relative to upscaling an input pixel


class Runner(Protocol):
    @property
    def local_device(self) -> DeviceSpec:
        """The device on which this process loads the backend."""

    @property
    def devices(self) -> list[DeviceSpec]:
        """The devices that upscale the frames."""

    def choose_chunk_frames(self, job: Job, backend: Backend) -> int:
        """Return the chunk length that suits this runner."""

    def encode_chunks(
        self,
        job: Job,
        backend: Backend,
        frame_range: range,
        chunk_frames: int,
        store: ChunkStore,
        advance: ProgressCounter,
    ) -> Generator[Chunk]:
        """Add the chunks of `frame_range` to `store`, and yield them in order."""


@dataclass(frozen=True)
class LocalRunner:
    """On one device, one stream runs through all chunks. Several devices each take whole chunks."""

    device_specs: tuple[DeviceSpec, ...]

    @property
    def local_device(self) -> DeviceSpec:
        return self.device_specs[0]

    @property
    def devices(self) -> list[DeviceSpec]:
        return list(self.device_specs)

    def choose_chunk_frames(self, job: Job, backend: Backend) -> int:
        if len(self.devices) == 1:
            return estimate_chunk_frames(job, backend.pixels_per_minute)
        return choose_shared_chunk_frames(job, backend.pixels_per_minute, len(self.devices), 0)

    def encode_chunks(
        self,
        job: Job,
        backend: Backend,
        frame_range: range,
        chunk_frames: int,
        store: ChunkStore,
        advance: ProgressCounter,
    ) -> Generator[Chunk]:
        if (device_count := len(self.devices)) == 1:
            yield from job.encode_chunks(backend, frame_range, chunk_frames, store, advance)
            return
        idle_backends, cancelled = SimpleQueue[Backend](), Event()
        for device in self.devices:
            idle_backends.put(job.stages.load_backend(device))

        def raise_if_cancelled(_: int) -> None:
            if cancelled.is_set():
                raise InterruptedError

        def encode(excerpt: FrameSource) -> Chunk:
            backend = idle_backends.get()
            try:
                return encode_excerpt(
                    replace(job, source=excerpt), backend, store, raise_if_cancelled
                )
            finally:
                idle_backends.put(backend)

        with (
            closing(extract_chunk_sources(job, backend, frame_range, chunk_frames, 0)) as excerpts,
            closing(map_ordered(encode, excerpts, device_count, device_count)) as chunks,
        ):
            try:
                for chunk in chunks:
                    advance(len(chunk.frame_range))
                    yield chunk
            finally:
                cancelled.set()  # or Ctrl-C would wait for whole chunks


def encode_excerpt(
    job: Job, backend: Backend, store: ChunkStore, advance: ProgressCounter = lambda _: None
) -> Chunk:
    """Encode all frames of `job`'s source as one chunk, and return it."""
    frame_range = job.source.frame_range
    (chunk,) = job.encode_chunks(backend, frame_range, len(frame_range), store, advance)
    return chunk


def estimate_chunk_frames(job: Job, pixels_per_minute: float) -> int:
    """Return the length of a chunk that takes about a minute."""
    input_pixels = math.prod(job.mapped_source.video_metadata.size)
    cost = input_pixels + math.prod(job.sink.output_format.size) * OUTPUT_PIXEL_COST
    return min(max(int(pixels_per_minute / cost), MIN_CHUNK_FRAMES), MAX_CHUNK_FRAMES)


def choose_shared_chunk_frames(
    job: Job, pixels_per_minute: float, worker_count: int, max_lead_in: int
) -> int:
    """Return a length that gives each worker a chunk, and that can be sent decoded if need be."""
    even_share = max(math.ceil(len(job.source.frame_range) / worker_count), MIN_SHARED_FRAMES)
    chunk_frames = min(estimate_chunk_frames(job, pixels_per_minute), even_share)
    return limit_chunk_frames(job.source, chunk_frames, max_lead_in)
