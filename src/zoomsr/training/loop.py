"""The training loop of every device: seeded, resumable, and on a budget of steps or time.

On CUDA, a step is one captured graph of compiled kernels. The host queues a cycle of steps, then
prepares SOAP's bases and fresh samples while they run.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from zoomsr.errors import ModelError
from zoomsr.smfn.architecture import Architecture, UnetArchitecture
from zoomsr.training.buffer import SampleBuffer, Selection
from zoomsr.training.checkpoint import TrainingProgress
from zoomsr.training.data.shards import PAIRS_PER_CLIP
from zoomsr.training.feeder import Feeder
from zoomsr.training.losses import Objective
from zoomsr.training.model import TrainableModel
from zoomsr.training.recipe import Recipe
from zoomsr.training.soap import Soap

CHECKPOINT_SECONDS = 60
VALIDATION_COUNT = 5
CUDA_CYCLE_STEPS = 64
STEPS_PER_BASIS, FIRST_BASIS_STEP = 40, 5
WARM_UP_STEPS, WARM_UP_CYCLES = 100, 6  # the warm-up is the longer of the two
DECAY_FRACTION = 0.8
WEIGHT_DECAY = 0.02


class Trainer:
    def __init__(self, architecture: Architecture, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.progress, self._device = recipe, TrainingProgress(), device
        torch.manual_seed(recipe.seed)
        self.model = TrainableModel(architecture, device)
        self.objective = Objective(self.model, recipe)
        # Decay would pull the perceptual weights away from the fidelity weights.
        is_soap = recipe.optimiser == "soap"
        decay = WEIGHT_DECAY if is_soap and not recipe.detail else 0
        self.optimiser = Soap(self.objective.parameters, decay, precondition=is_soap)
        self._patch_size = recipe.patch - recipe.patch % architecture.size_multiple
        self._cycle_steps = CUDA_CYCLE_STEPS if device.type == "cuda" else 1
        self._loss = torch.zeros((), device=device)

    @property
    def fraction_done(self) -> float:
        by_time = self.progress.seconds / 60 / self.recipe.minutes if self.recipe.minutes else 0
        return min(max(self.progress.step / self.recipe.steps, by_time), 1)

    def build_step(self, buffer: SampleBuffer) -> Callable[[], None]:
        """Return a function that queues one optimisation step on samples from `buffer`."""
        recipe, parameters = self.recipe, self.objective.parameters

        def compute_loss(selection: Selection, uniform: Tensor) -> Tensor:
            batch = buffer.gather_batch(selection, self._patch_size)
            return self.objective.compute_loss(batch, uniform)

        def run_step() -> None:
            consecutive = bool(recipe.flicker_weight or recipe.detail)
            selection = buffer.draw_selection(
                recipe.batch, self._patch_size, consecutive=consecutive
            )
            loss = compute(selection, torch.rand(3, device=self._device) * 0.99999)
            gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
            self.optimiser.step(dict(zip(parameters, gradients, strict=True)))
            self._loss.copy_(loss.detach())

        compute: Callable[[Selection, Tensor], Tensor] = compute_loss
        if self._device.type != "cuda":
            return run_step
        torch.backends.cudnn.benchmark = True
        if isinstance(self.model.architecture, UnetArchitecture):  # the other has numpy constants
            torch._dynamo.config.suppress_errors = True  # without a compiler, it runs eagerly
            compute = torch.compile(compute_loss, dynamic=False)
        state = self.optimiser.export_state()
        replay = _capture_cuda_graph(run_step)  # at a learning rate of 0
        self.optimiser.load_state(state)
        return replay

    def run(
        self,
        run_step: Callable[[], None],
        feeder: Feeder,
        validate: Callable[[], dict[str, float]],
        save_checkpoint: Callable[[], None],
        report: Callable[[], None],
    ) -> None:
        """Train until the budget ends. Ctrl-C and `kill` take effect after a checkpoint."""
        progress, last_save = self.progress, time.monotonic()
        with _defer_signals() as signals:
            while self.fraction_done < 1 and not signals:
                self.run_cycle(run_step, feeder)
                if (len(progress.history) + 1) / VALIDATION_COUNT <= self.fraction_done < 1:
                    progress.history.append({"step": progress.step, **validate()})
                if time.monotonic() - last_save > CHECKPOINT_SECONDS:
                    save_checkpoint()
                    last_save = time.monotonic()
                report()
            save_checkpoint()
        if not progress.history or progress.history[-1]["step"] != progress.step:
            progress.history.append({"step": progress.step, **validate()})
            report()

    def run_cycle(self, run_step: Callable[[], None], feeder: Feeder) -> None:
        recipe, progress, start_time = self.recipe, self.progress, time.monotonic()
        step_count = min(self._cycle_steps, recipe.steps - progress.step)
        phase = (progress.step - FIRST_BASIS_STEP) % STEPS_PER_BASIS
        is_basis_due = progress.step >= FIRST_BASIS_STEP and phase < step_count
        covariances = self.optimiser.download_covariances() if is_basis_due else None
        torch.manual_seed(hash((recipe.seed, progress.step)))
        self.optimiser.learning_rate.fill_(recipe.learning_rate * self._get_rate_factor())
        for _ in range(step_count):
            run_step()
        feeder.refresh_buffer(progress.step + step_count)
        if covariances:
            self.optimiser.update_bases(covariances)
        if not math.isfinite(self._loss.item()):
            raise ModelError(
                f"training diverged at step {progress.step};"
                f" set --learning-rate below {recipe.learning_rate}"
            )
        progress.step, progress.shard_count = progress.step + step_count, feeder.shard_count
        progress.seconds += time.monotonic() - start_time

    def _get_rate_factor(self) -> float:
        recipe, step = self.recipe, self.progress.step
        if recipe.halving_epochs and recipe.clips:
            epoch = step * recipe.batch // (recipe.clips * PAIRS_PER_CLIP)
            return 0.5 ** (epoch // recipe.halving_epochs)
        warm_up = (step + self._cycle_steps) / max(
            WARM_UP_STEPS, WARM_UP_CYCLES * self._cycle_steps
        )
        return min(warm_up, 1, (1 - self.fraction_done) / DECAY_FRACTION)


def _capture_cuda_graph(function: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # compiling and autotuning cannot be captured
            function()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        function()
    return graph.replay


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Yield a list that SIGINT and SIGTERM are appended to, and raise them after the block."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for signal_number in received:
        signal.raise_signal(signal_number)
