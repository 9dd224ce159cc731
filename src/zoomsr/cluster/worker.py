"""What runs on a worker: the driver's stages and sink, on one chunk's excerpt of the source."""

import socket
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from zoomsr.cache import get_cache_directory
from zoomsr.callbacks import Callbacks, Notice
from zoomsr.device_spec import DeviceSpec
from zoomsr.errors import ClusterError
from zoomsr.files import PIPE, write_bytes_atomically
from zoomsr.pipeline.chunk_store import Chunk, open_chunk_store
from zoomsr.pipeline.job import Job, get_library_versions
from zoomsr.pipeline.protocols import FrameSink, FrameSource
from zoomsr.pipeline.runners import encode_excerpt
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.stages.upscale import WorkloadEstimate


class WorkerRequest(NamedTuple):
    """What a worker needs to load the stages for `frame_range`. Paths are keys of `files`."""

    library_versions: str
    requested_device: DeviceSpec
    workload: WorkloadEstimate
    stages: StageChain
    frame_range: range
    files: dict[str, Any]  # references into Ray's object store

    def fetch_files(self) -> tuple[WorkloadEstimate, StageChain]:
        """Return the workload and the stages with local paths, fetching any that are not cached."""
        import ray

        if self.library_versions != get_library_versions():
            raise ClusterError(
                f"the worker on {socket.gethostname()} has {get_library_versions()}, but this"
                f" machine has {self.library_versions}; their chunks might not concatenate"
            )

        def fetch_file(name: Path) -> Path:
            if not (path := get_cache_directory("received") / name).exists():
                write_bytes_atomically(path, ray.get(self.files[str(name)]))
            return path

        upscale_stage = self.workload.stage.select_frames(self.frame_range, fetch_file)
        stages = self.stages.select_frames(self.frame_range, fetch_file)
        return replace(self.workload, stage=upscale_stage), stages


def choose_device(request: WorkerRequest) -> tuple[DeviceSpec, list[Notice]]:
    """Return the device that this worker uses for the job, and the notices about that choice."""
    return _choose_device(request.requested_device, request.fetch_files()[0])


def measure_gpu_frame_rate(request: WorkerRequest) -> float:
    """Return the model's 1080p frames per second on this worker's GPU."""
    return request.fetch_files()[0].measure_gpu_frame_rate([request.requested_device], Callbacks())


def encode_chunk(
    request: WorkerRequest, source: FrameSource, sink: FrameSink
) -> tuple[Chunk, bytes]:
    """Return the chunk of all of `source`'s frames, and its file's content."""
    workload, stages = request.fetch_files()
    device, _ = _choose_device(request.requested_device, workload)
    with open_chunk_store(PIPE, sink.chunk_suffix) as store:
        chunk = encode_excerpt(Job(source, stages, sink, PIPE), stages.load_backend(device), store)
        return chunk, chunk.path.read_bytes()


@lru_cache(maxsize=8)
def _choose_device(
    requested_device: DeviceSpec, workload: WorkloadEstimate
) -> tuple[DeviceSpec, list[Notice]]:
    """Return a validated device. The cache keeps a worker on it for the whole job."""
    notices: list[Notice] = []
    return workload.choose_device(requested_device, Callbacks(notice=notices.append)), notices
