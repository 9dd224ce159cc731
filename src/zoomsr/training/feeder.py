"""Moves shards from a stream into a sample buffer, at the rate that training uses them."""

from collections.abc import Callable
from concurrent.futures import Executor

import torch

from zoomsr.smfn.layers import load_checked_tensors
from zoomsr.smfn.weights import Weights
from zoomsr.training.buffer import Batch, SampleBuffer, extract_samples
from zoomsr.training.data.pairs import TARGET_COUNT
from zoomsr.training.data.shards import PAIRS_PER_SHARD, Dataset, Shard, ShardStream
from zoomsr.training.edges import steepen_edges
from zoomsr.training.model import TrainableModel
from zoomsr.training.recipe import Recipe

INITIAL_SHARD_COUNT = 8
SAMPLE_REUSE = 8  # draws per generated sample; it has as many symmetries
MAX_SHARDS_PER_CALL = 8
TEACHER_FRACTION = 0.7  # of a distilled target; the rest is the ground truth


class Feeder:
    def __init__(
        self,
        dataset: Dataset,
        executor: Executor,
        model: TrainableModel,
        recipe: Recipe,
        teacher: Weights | None = None,
    ) -> None:
        self._dataset, self._executor, self._model, self._recipe = dataset, executor, model, recipe
        self._teacher = teacher and TrainableModel(teacher.architecture, model.ops.device)
        if teacher and self._teacher:
            self._teacher.load_tensors(load_checked_tensors(teacher, 0))

    @property
    def shard_count(self) -> int:
        """The number of shards that have been read, which a checkpoint stores."""
        return self._stream.next_index

    def fill_buffer(self, shard_count: int, report: Callable[[int, int], None]) -> SampleBuffer:
        """Return the buffer as it was after `shard_count` shards, or with its initial ones."""
        dataset, limit = self._dataset, self._dataset.shard_count
        stop = max(shard_count, min(INITIAL_SHARD_COUNT, limit or INITIAL_SHARD_COUNT))
        stream = ShardStream(dataset, self._executor, 0, min(stop, INITIAL_SHARD_COUNT))
        example = self.prepare_samples(stream.read_shard())
        self._buffer = SampleBuffer(example, self._model.architecture, limit)
        start = max(stop - self._buffer.slot_count, 0)
        fits_whole = limit == self._buffer.slot_count
        self._stream = ShardStream(dataset, self._executor, start, limit if fits_whole else None)
        while self.shard_count < stop:
            report(self.shard_count - start, stop - start)
            self._store_next_shard()
        return self._buffer

    def refresh_buffer(self, step: int) -> None:
        """Store the shards that are due at `step`.

        A CPU waits for them, so that its run is reproducible. A GPU takes those that are ready.
        """
        draws_per_shard = SAMPLE_REUSE * PAIRS_PER_SHARD * TARGET_COUNT
        due_count = INITIAL_SHARD_COUNT + int(step * self._recipe.batch / draws_per_shard)
        for _ in range(min(due_count - self.shard_count, MAX_SHARDS_PER_CALL)):
            must_wait = self._model.ops.device.type == "cpu" and not self._stream.is_exhausted
            if must_wait or self._stream.is_ready:
                self._store_next_shard()

    @torch.no_grad()
    def prepare_samples(self, shard: Shard) -> Batch:
        """Return the samples of `shard`, with the targets that the recipe and the teacher give."""
        ops = self._model.ops
        samples = extract_samples(shard, self._model.architecture, ops)
        if self._teacher:
            taught = self._teacher.predict(extract_samples(shard, self._teacher.architecture, ops))
            samples["target"] = _quantize(
                samples["target"].float().lerp(taught.luma, TEACHER_FRACTION)
            )
        if self._recipe.detail:
            parts = torch.split(
                samples["target"].float(), 16
            )  # bounds the memory at 4 times the pixels
            steepened = [steepen_edges(part, self._recipe.edge_gain, ops) for part in parts]
            samples["steepened"] = _quantize(torch.cat(steepened))
        return samples

    def _store_next_shard(self) -> None:
        index = self._stream.next_index
        self._buffer.store_shard(index, self.prepare_samples(self._stream.read_shard()))


def _quantize(values: torch.Tensor) -> torch.Tensor:
    return values.round().clamp(0, 255).byte()
