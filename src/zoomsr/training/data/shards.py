"""A stream of fresh pairs, in shards that worker processes generate while a network trains.

A shard depends only on its dataset and its index. Concurrent runs share shards through the cache,
and a resumed run gets the same ones again.
"""

import inspect
import os
import signal
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.numpy
from filelock import FileLock

from zoomsr.cache import compute_cache_key, get_cache_directory
from zoomsr.errors import InputError
from zoomsr.files import write_bytes_atomically
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import PixelFormat
from zoomsr.media import compress
from zoomsr.media.read.frame_reader import is_still
from zoomsr.threads import get_cpu_count, map_ordered
from zoomsr.training.data import conditions, degrade, footage, graphics, motion, pairs

PAIRS_PER_SHARD = 48
PAIRS_PER_CLIP = 2
CLIPS_PER_STILL, CLIPS_PER_VIDEO = 2, 6  # a file is decoded once for all of its clips
SYNTHETIC_FRACTION = 0.08  # of the clips; they are drawn shapes and lettering
VALIDATION_INTERVAL, MAX_VALIDATION_CLIPS = 12, 64  # every twelfth file is held out
MAX_CACHE_BYTES = 12 << 30
GENERATOR_MODULES = compress, conditions, degrade, footage, graphics, motion, pairs


class Shard(NamedTuple):
    arrays: dict[str, NDArray]  # those of `pairs.create_pair`, stacked
    pixel_format: PixelFormat


@dataclass(frozen=True)
class Dataset:
    files: tuple[Path, ...]
    weights: tuple[float, ...]  # each file's expected fraction of the clips, unnormalized
    digest: str  # of the files' contents
    scale: int
    seed: int
    clip_count: int | None  # None: unlimited
    conditions: tuple[str, ...]  # a clip gives one exact pair of each; if empty, random pairs

    @property
    def clips_per_shard(self) -> int:
        return PAIRS_PER_SHARD // (len(self.conditions) or PAIRS_PER_CLIP)

    @property
    def shard_count(self) -> int | None:
        return self.clip_count and -(-self.clip_count // self.clips_per_shard)


def create_datasets(
    digests: Mapping[Path, str], scale: int, seed: int, clip_count: int | None, degradations: str
) -> tuple[Dataset, Dataset]:
    """Split the files of `digests` into a training and a validation set.

    The sets share no file, unless there is only one.
    """
    all_weights = map_ordered(footage.compute_sampling_weight, digests, get_cpu_count())
    weights = dict(zip(digests, all_weights, strict=True))
    if not (files := [path for path in digests if weights[path]]):
        raise InputError(f"the videos are shorter than {footage.CLIP_LENGTH} frames")
    held_out = files[VALIDATION_INTERVAL // 2 :: VALIDATION_INTERVAL] or files[-1:]

    def create_dataset(paths: list[Path], seed: int, count: int | None, *names: str) -> Dataset:
        digest = compute_cache_key("footage", 1, files=[digests[path] for path in paths])
        return Dataset(
            tuple(paths), tuple(map(weights.__getitem__, paths)), digest, scale, seed, count, names
        )

    training_files = [path for path in files if path not in held_out] or held_out
    validation_count = min(MAX_VALIDATION_CLIPS, (clip_count or 10**9) // 4 + 1)
    fixed = ("clean",) * PAIRS_PER_CLIP if degradations == "bicubic" else ()
    return (
        create_dataset(training_files, seed + 1, clip_count, *fixed),
        # The same clips under every seed, so that runs can be compared.
        create_dataset(held_out, 0, validation_count, *(fixed or conditions.CONDITIONS)),
    )


@contextmanager
def start_workers() -> Iterator[Executor]:
    executor = ProcessPoolExecutor(get_cpu_count(), initializer=_initialize_worker)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


class ShardStream:
    """The shards from `start` to `stop`, in order. A finite dataset repeats."""

    def __init__(self, dataset: Dataset, executor: Executor, start: int, stop: int | None) -> None:
        self._dataset, self._executor, self._stop = dataset, executor, stop
        self._directory, self._pending = get_cache_directory("pairs"), deque[Future[Shard]]()
        self.next_index = start
        self._submit_tasks()

    @property
    def is_exhausted(self) -> bool:
        return not self._pending

    @property
    def is_ready(self) -> bool:
        """Whether `read_shard` would return at once."""
        return bool(self._pending) and self._pending[0].done()

    def read_shard(self) -> Shard:
        shard = self._pending.popleft().result()
        self.next_index += 1
        self._submit_tasks()
        return shard

    def _submit_tasks(self) -> None:
        stop = self.next_index + get_cpu_count()
        for index in range(self.next_index + len(self._pending), min(stop, self._stop or stop)):
            index %= self._dataset.shard_count or index + 1
            task = self._executor.submit(load_shard, self._dataset, index, self._directory)
            self._pending.append(task)


def load_shard(dataset: Dataset, index: int, cache_directory: Path) -> Shard:
    """Return shard `index`, from the cache if this or another process has generated it."""
    rng = np.random.default_rng([dataset.seed, dataset.scale, index])
    pixel_format = PixelFormat() if dataset.conditions else conditions.draw_pixel_format(rng)
    clip_count = dataset.clips_per_shard
    if dataset.clip_count:
        clip_count = min(clip_count, dataset.clip_count - index * clip_count)
    name = compute_cache_key(
        "pairs",
        3,
        code=_compute_code_digest(),
        footage=dataset.digest,
        conditions=dataset.conditions,
        selection=[dataset.seed, dataset.scale, index, clip_count],
    )
    path = cache_directory / f"{name}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        with suppress(FileNotFoundError):
            return Shard(safetensors.numpy.load(path.read_bytes()), pixel_format)
        records = list(_generate_pairs(dataset, clip_count, pixel_format, rng))
        arrays = {name: np.array([record[name] for record in records]) for name in records[0]}
        write_bytes_atomically(path, safetensors.numpy.save(arrays))
    _prune_cache(cache_directory)
    return Shard(arrays, pixel_format)


def _generate_pairs(
    dataset: Dataset, clip_count: int, pixel_format: PixelFormat, rng: np.random.Generator
) -> Iterator[dict[str, NDArray]]:
    sources: list[Path | None] = [*dataset.files, None]
    is_video = np.array([path is not None and not is_still(path) for path in sources])
    counts = np.where(is_video, CLIPS_PER_VIDEO, CLIPS_PER_STILL)
    synthetic_weight = 0 if dataset.conditions else SYNTHETIC_FRACTION * sum(dataset.weights)
    weights = np.array([*dataset.weights, synthetic_weight]) / counts
    while clip_count:
        index = rng.choice(len(sources), p=weights / weights.sum())
        count = min(int(counts[index]), clip_count)
        clip_count -= count
        for clip in footage.generate_clips(
            sources[index], count, pairs.INPUT_SIZE * dataset.scale, rng
        ):
            for condition in dataset.conditions or [None] * PAIRS_PER_CLIP:
                name = condition or conditions.draw_condition(dataset.scale, rng)
                yield pairs.create_pair(
                    clip, name, dataset.scale, pixel_format, rng, exact=bool(condition)
                )


@cache
def _compute_code_digest() -> str:
    """Return a key that changes with the generator's code, so that no stale shard is used."""
    return compute_cache_key(
        "code", 1, sources=[inspect.getsource(module) for module in GENERATOR_MODULES]
    )


def _prune_cache(directory: Path) -> None:
    """Delete the oldest shards beyond `MAX_CACHE_BYTES`."""
    with suppress(FileNotFoundError, PermissionError):  # another process is at the same files
        files = [(path.stat(), path) for path in directory.glob("*.safetensors")]
        total_bytes = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total_bytes += status.st_size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the trainer handles Ctrl-C
    cv2.setNumThreads(1)
    if hasattr(os, "nice"):
        os.nice(19)  # the process that feeds the GPU must never wait for a core
