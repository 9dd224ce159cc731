"""`zoomsr train` from end to end."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path

import torch

from zoomsr.cache import compute_file_digest
from zoomsr.errors import InputError, ModelError, OutputError
from zoomsr.files import list_visible_files, walk_directories
from zoomsr.settings import STILL_SUFFIXES, VIDEO_SUFFIXES
from zoomsr.smfn.architecture import Architecture, parse_architecture, serialize_architecture
from zoomsr.smfn.weights import Weights
from zoomsr.training.checkpoint import BUDGET, Checkpoint, RunInputs, compute_run_key
from zoomsr.training.data.shards import Shard, ShardStream, create_datasets, start_workers
from zoomsr.training.export import export_model
from zoomsr.training.feeder import Feeder
from zoomsr.training.loop import Trainer
from zoomsr.training.pretrained import load_chroma_weights, load_pretrained_weights
from zoomsr.training.recipe import Recipe
from zoomsr.training.validation import validate_model


@dataclass(frozen=True)
class PretrainedWeights:
    start: Weights | None = None
    chroma: Weights | None = None  # the start of the layers that restore chroma
    teacher: Weights | None = None

    def get_digests(self) -> dict[str, str]:
        """Return the digest of each that is given, under its stored name."""
        roles = {"start": self.start, "colour": self.chroma, "teacher": self.teacher}
        return {role: weights.digest for role, weights in roles.items() if weights}


def find_footage(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths`, and the videos and stills under the directories in it."""
    files = []
    for path in paths:
        if path.is_dir():
            for directory in walk_directories(path):
                files += list_visible_files(directory, VIDEO_SUFFIXES | STILL_SUFFIXES)
        elif path.exists():
            files.append(path)
        else:
            raise InputError(f"{path}: no such file")
    return files


def train_model(
    footage: Iterable[Path],
    output: Path,
    architecture: Architecture,
    recipe: Recipe,
    pretrained: PretrainedWeights,
    *,
    device: torch.device,
    on_progress: Callable[[str, int, int], None],
    on_message: Callable[[str], None],
) -> list[dict[str, float]]:
    """Write weights to `output`, and return each validation's scores. A stopped run resumes."""
    if not (files := find_footage(footage)):
        raise InputError("found no videos or stills to train on")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current device
    output.parent.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output.with_name(f"{output.name}.checkpoint")
    digests = {path: compute_file_digest(path) for path in files}
    inputs = RunInputs([digests[path] for path in files], pretrained.get_digests())
    recipe = replace(
        recipe, start=inputs.weights.get("start"), teacher=inputs.weights.get("teacher")
    )
    if checkpoint_path.exists():
        checkpoint = Checkpoint.load(checkpoint_path)
        if not checkpoint.matches(architecture, recipe, inputs):
            raise OutputError(
                f"{checkpoint_path} is from a run with other settings, footage or starting"
                " weights; repeat them or delete it"
            )
        if checkpoint.is_legacy:
            on_message(f"{checkpoint_path} is from an earlier release; the run keeps its settings")
        trainer = _resume_trainer(checkpoint, recipe, pretrained, device)
    else:
        trainer = _create_trainer(architecture, recipe, pretrained, device)
        settings = serialize_architecture(architecture), asdict(recipe)
        checkpoint = Checkpoint(
            compute_run_key(*settings, inputs), *settings, trainer.progress, {}, {}
        )
    model, recipe, progress = trainer.model, trainer.recipe, trainer.progress

    def save_checkpoint() -> None:
        parameters = {
            name: tensor.detach() for name, tensor in trainer.objective.parameters.items()
        }
        state = trainer.optimiser.export_state()
        replace(checkpoint, parameters=parameters, optimiser=state).save(checkpoint_path)

    reported_count = len(progress.history)

    def report_progress() -> None:
        nonlocal reported_count
        on_progress("training", progress.step, round(progress.step / trainer.fraction_done))
        for row in progress.history[reported_count:]:
            gains = ", ".join(f"{name} {gain:+.2f}" for name, gain in row.items() if name != "step")
            on_message(f"step {row['step']}: dB over interpolation: {gains}")
        reported_count = len(progress.history)

    save_checkpoint()  # an unwritable directory should not cost a run
    scale = model.architecture.scale
    training, validation = create_datasets(
        digests, scale, recipe.seed, recipe.clips, recipe.degradations
    )
    with start_workers() as executor:
        feeder = Feeder(training, executor, model, recipe, pretrained.teacher)
        buffer = feeder.fill_buffer(progress.shard_count, partial(on_progress, "degrading footage"))
        held_out = ShardStream(validation, executor, 0, validation.shard_count)

        @cache
        def read_held_out() -> list[Shard]:
            return [held_out.read_shard() for _ in range(validation.shard_count or 0)]

        trainer.run(
            trainer.build_step(buffer),
            feeder,
            lambda: validate_model(model, read_held_out(), recipe.rim),
            save_checkpoint,
            report_progress,
        )
        record = asdict(recipe) | {"steps_taken": progress.step, "validation": progress.history[-1]}
        export_model(output, model, buffer, record, pretrained.start)
        checkpoint_path.unlink()
    return progress.history


def _create_trainer(
    architecture: Architecture, recipe: Recipe, pretrained: PretrainedWeights, device: torch.device
) -> Trainer:
    start, teacher = pretrained.start, pretrained.teacher
    if teacher and teacher.architecture.scale != architecture.scale:
        raise ModelError(
            f"{teacher.path}: an x{teacher.architecture.scale} model cannot teach another scale"
        )
    if recipe.detail and (not start or start.architecture != architecture):
        raise ModelError("--detail 1 needs --from, with weights of the same size and scale")
    trainer = Trainer(architecture, recipe, device)
    is_unet = architecture.variant == "unet"
    if pretrained.chroma and is_unet:
        load_chroma_weights(trainer.model, pretrained.chroma)
    if start:
        load_pretrained_weights(trainer.model, start, recipe.detail)
    if pretrained.chroma and not is_unet:
        load_chroma_weights(trainer.model, pretrained.chroma)
    if start and recipe.detail:
        for name, values in start.load_tensors().items():
            trainer.objective.fidelity_weights[name].copy_(torch.from_numpy(values))
    return trainer


def _resume_trainer(
    checkpoint: Checkpoint, recipe: Recipe, pretrained: PretrainedWeights, device: torch.device
) -> Trainer:
    """Return the trainer as `checkpoint` left it, with the budget of `recipe`."""
    stored = {name: value for name, value in checkpoint.recipe.items() if name not in BUDGET}
    recipe = replace(recipe, **stored)
    pretrained = PretrainedWeights(pretrained.start if recipe.detail else None)
    trainer = _create_trainer(
        parse_architecture(checkpoint.architecture), recipe, pretrained, device
    )
    trainer.progress = checkpoint.progress
    with torch.no_grad():
        for name, parameter in trainer.objective.parameters.items():
            parameter.copy_(checkpoint.parameters[name])
    trainer.optimiser.load_state(checkpoint.optimiser)
    return trainer
