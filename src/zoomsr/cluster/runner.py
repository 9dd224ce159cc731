"""Encoding chunks on a Ray cluster. Ray schedules and retries; only the driver stores chunks."""

import socket
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from logging import ERROR
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from zoomsr.cache import KEY_DIGITS, compute_file_digest
from zoomsr.callbacks import Callbacks
from zoomsr.cluster import private_ray, worker
from zoomsr.cluster.worker import WorkerRequest
from zoomsr.device_spec import CPU, DeviceSpec
from zoomsr.engine.protocols import Backend
from zoomsr.errors import ClusterError, ZoomsrError, require_extra
from zoomsr.pipeline.chunk_store import Chunk, ChunkStore
from zoomsr.pipeline.excerpts import extract_chunk_sources
from zoomsr.pipeline.job import Job, ProgressCounter, get_library_versions
from zoomsr.pipeline.runners import choose_shared_chunk_frames
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.stages.upscale import WorkloadEstimate
from zoomsr.threads import get_cpu_count

CONNECT_TIMEOUT_SECONDS = 3
TASKS_PER_WORKER = 2  # in flight: one that is running, and one in transit
MAX_RETRIES = 5
GPU_SPEED_UP = 4
MAX_LEAD_IN = 1200  # packets that a worker may decode to reach its chunk; frames cost more to send


@cache
def connect(address: str) -> None:
    """Join the cluster at `address`, or start a private one if that is "local"."""
    require_extra("cluster", "ray")
    is_private = address == "local"
    address = private_ray.start_head() if is_private else address
    _check_reachable(address)
    with private_ray.configure_ray(is_private=is_private):
        import ray

        private_ray.silence_notices()
        try:
            ray.init(address, logging_level=ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            reason = _get_last_line(error)
            raise ClusterError(f"cannot join the cluster at {address}: {reason}") from error


class ClusterRunner:
    """One worker per GPU, of any vendor. With no GPUs, one per node, on all of its cores."""

    local_device = CPU

    def __init__(
        self, address: str, requested_device: DeviceSpec, workload: WorkloadEstimate
    ) -> None:
        connect(address)
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        if not (cpu_counts := [node["CPU"] for node in nodes if node.get("CPU")]):
            raise ClusterError("the cluster has no worker nodes")
        cpus_per_worker = min(cpu_counts)
        gpu_count = 0 if requested_device == CPU else int(sum(n.get("GPU", 0) for n in nodes))
        resources = {"num_gpus": 1, "num_cpus": 1} if gpu_count else {"num_cpus": cpus_per_worker}
        self._worker_count = gpu_count or int(sum(count // cpus_per_worker for count in cpu_counts))
        self._speed_up: float = (GPU_SPEED_UP if gpu_count else cpus_per_worker) / get_cpu_count()
        # `max_calls=0` keeps a GPU's process, and so its model, from one chunk to the next.
        self._remote = ray.remote(max_retries=MAX_RETRIES, max_calls=0, **resources)
        self._requested_device, self._workload = requested_device, workload
        self._upload_file = lru_cache(maxsize=64)(_upload_file)
        gpu_types = {
            name for node in nodes for name in node if name.startswith("accelerator_type:")
        }
        self._gpu_count, self._gpu_types = gpu_count, gpu_types if gpu_count else set()
        self.devices: list[DeviceSpec] = []

    def choose_chunk_frames(self, job: Job, backend: Backend) -> int:
        speed = backend.pixels_per_minute * self._speed_up
        return choose_shared_chunk_frames(job, speed, self._worker_count, MAX_LEAD_IN)

    def encode_chunks(
        self,
        job: Job,
        backend: Backend,
        frame_range: range,
        chunk_frames: int,
        store: ChunkStore,
        advance: ProgressCounter,
    ) -> Generator[Chunk]:
        import ray

        encode = self._remote(worker.encode_chunk)
        excerpts = extract_chunk_sources(job, backend, frame_range, chunk_frames, MAX_LEAD_IN)
        running: set[Any] = set()
        unyielded, stored = deque[range](), dict[range, Chunk]()
        try:
            with _translate_errors(), closing(excerpts):
                while True:
                    for excerpt in islice(
                        excerpts, TASKS_PER_WORKER * self._worker_count - len(running)
                    ):
                        request = self._make_request(job.stages, excerpt.frame_range)
                        running.add(encode.remote(request, excerpt, job.sink))
                        unyielded.append(excerpt.frame_range)
                    if not running:
                        return
                    (task,), _ = ray.wait(list(running))
                    running.remove(task)
                    chunk, data = ray.get(task)
                    (path := store.make_temporary_path()).write_bytes(data)
                    stored[chunk.frame_range] = store.add_chunk(chunk._replace(path=path))
                    advance(len(chunk.frame_range))
                    while unyielded and unyielded[0] in stored:
                        yield stored.pop(unyielded.popleft())
        finally:
            for task in running:
                ray.cancel(task)

    def measure_gpu_frame_rate(self) -> float:
        """Return the model's 1080p frames per second on the slowest GPU type, or 0 without one."""
        return min(self._query_workers(worker.measure_gpu_frame_rate)) if self._gpu_count else 0

    def select_devices(self, callbacks: Callbacks) -> None:
        """Set `devices` to those that the workers choose. Call it first: chunks depend on them."""
        answers = self._query_workers(worker.choose_device)
        for _, notices in answers:
            for notice in notices:
                callbacks.notice(notice._replace(text=f"on a worker: {notice.text}"))
        self.devices = sorted({device for device, _ in answers}, key=str)

    def _query_workers[T](self, function: Callable[[WorkerRequest], T]) -> list[T]:
        """Return the results of `function` on one worker of each GPU type."""
        import ray

        request, task = self._make_request(StageChain(), range(0)), self._remote(function)
        placements = [{gpu_type: 0.001} for gpu_type in self._gpu_types] or [{}]
        with _translate_errors():
            return ray.get([task.options(resources=p).remote(request) for p in placements])

    def _make_request(self, stages: StageChain, frame_range: range) -> WorkerRequest:
        files = {}

        def attach_file(path: Path) -> Path:
            name, files[name] = self._upload_file(path)
            return Path(name)

        upscale_stage = self._workload.stage.select_frames(frame_range, attach_file)
        return WorkerRequest(
            get_library_versions(),
            self._requested_device,
            replace(self._workload, stage=upscale_stage),
            stages.select_frames(frame_range, attach_file),
            frame_range,
            files,
        )


def _upload_file(path: Path) -> tuple[str, Any]:
    """Return a name that identifies the file's content, and its reference in the object store."""
    import ray

    return f"{compute_file_digest(path)[:KEY_DIGITS]}-{path.name}", ray.put(path.read_bytes())


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise a worker's `ZoomsrError` as it is, and any other error of Ray's as `ClusterError`."""
    import ray

    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, ZoomsrError):
            raise cause from None
        raise ClusterError(f"the cluster failed: {_get_last_line(cause)}") from error


def _check_reachable(address: str) -> None:
    """Raise `ClusterError` if nothing listens at `address`. Ray would retry for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    try:
        socket.create_connection((url.hostname, url.port or 0), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot reach a cluster at {address}: {error}") from error


def _get_last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2]
