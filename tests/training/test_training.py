import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import COURTYARD_IMAGE, PANORAMA_VIDEO, ROOT, invoke_cli, load_courtyard_image
from networks import CPU, OPS, create_batch, create_random_model, create_shard, save_model

from zoomsr import ModelError
from zoomsr.smfn import weights
from zoomsr.smfn.architecture import SIZES
from zoomsr.training import feeder, loop, run
from zoomsr.training.buffer import SampleBuffer, Selection, extract_samples
from zoomsr.training.checkpoint import Checkpoint
from zoomsr.training.data import shards
from zoomsr.training.model import TrainableModel
from zoomsr.training.pretrained import load_pretrained_weights
from zoomsr.training.recipe import RECIPES, Recipe

STORED = ROOT / "tests/stored"
DENSE_WEIGHTS = STORED / "format-2/weights.safetensors"  # at x2, with perceptual weights
SMALL = "--clips", 3, "--batch", 4, "--patch", 24, "--device", "cpu", "-q"
QUICK = "--size", "fast", "-x2", *SMALL


def read_shipped(name, scale):
    return weights.read_weights(weights.list_shipped_weights()[name][scale])


def load_model(source, architecture=None):
    model = TrainableModel(architecture or source.architecture, CPU)
    load_pretrained_weights(model, source)
    return model


@pytest.fixture
def footage(tmp_path):
    (tmp_path / "footage/nested").mkdir(parents=True)
    shutil.copy(PANORAMA_VIDEO, tmp_path / "footage")
    shutil.copy(COURTYARD_IMAGE, tmp_path / "footage")
    load_courtyard_image().crop((100, 100, 600, 500)).save(tmp_path / "footage/nested/part.PNG")
    return tmp_path / "footage"


@pytest.fixture(autouse=True)
def generate_on_threads(request, monkeypatch):
    """Starting worker processes takes seconds, so only the test of learning does it."""
    if "learns" not in request.node.name:
        monkeypatch.setattr(run, "start_workers", ThreadPoolExecutor)


def test_training_learns_and_records_its_recipe(footage, tmp_path):
    # With fewer clips or a higher rate, 200 steps overfit the two training files.
    options = "--steps", 200, "--learning-rate", 0.002, "--recipe", "zoomsr", "--clips", 16
    assert invoke_cli("train", footage, "-o", "w", *QUICK, *options).exit_code == 0
    record = weights.read_weights(tmp_path / "w").training
    assert np.mean([gain for name, gain in record["validation"].items() if name != "step"]) > 0.05
    assert record["steps_taken"] == 200
    assert record["clips"] == 16
    assert sorted(path.name for path in tmp_path.iterdir()) == ["footage", "w"]


def test_a_resumed_run_equals_an_uninterrupted_one(footage, tmp_path, monkeypatch):
    # Three shards of one clip pass through two slots, so the run also resumes its data stream.
    monkeypatch.setattr(shards.Dataset, "clips_per_shard", 1)
    monkeypatch.setattr(feeder, "INITIAL_SHARD_COUNT", 1)
    monkeypatch.setattr(feeder, "SAMPLE_REUSE", 0.125)
    monkeypatch.setattr("zoomsr.training.buffer.CPU_BUFFER_BYTES", 90 << 20)
    invoke_cli("train", footage, "-o", "uninterrupted", "--steps", 10, *QUICK)
    run_cycle, steps = loop.Trainer.run_cycle, []

    def interrupt_seventh_cycle(trainer, *arguments):
        steps.append(trainer.progress.step)
        if len(steps) == 7:
            signal.raise_signal(signal.SIGINT)
        run_cycle(trainer, *arguments)

    monkeypatch.setattr(loop.Trainer, "run_cycle", interrupt_seventh_cycle)
    job = "train", footage, "-o", "resumed", *QUICK
    assert invoke_cli(*job, "--steps", 10).exit_code == 130
    assert Checkpoint.load(Path("resumed.checkpoint")).progress.shard_count == 3
    for other in (("--seed", 1), ("--from", "fast"), (COURTYARD_IMAGE,)):
        assert "other settings" in invoke_cli(*job, *other).stderr
    shutil.copy("resumed.checkpoint", "spent.checkpoint")
    assert invoke_cli(*job, "--steps", 10).exit_code == 0
    assert steps == list(range(10))
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()

    assert invoke_cli("train", footage, "-o", "spent", *QUICK, "--steps", 2).exit_code == 0
    assert weights.read_weights(tmp_path / "spent").training["steps_taken"] == 7


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_checkpoint_resumes_with_its_optimiser(tmp_path, version):
    source = STORED / f"format-{version}/training.safetensors.checkpoint"
    stored = Checkpoint.load(shutil.copy(source, tmp_path / "w.checkpoint"))
    assert stored.optimiser["single.0.weight"]["mean"].any()

    job = "train", COURTYARD_IMAGE, "-o", "w", "--clips", 4, "--batch", 2, "--patch", 16
    assert "other settings" in invoke_cli(*job, "--size", "balanced").stderr
    result = invoke_cli(*job, "--size", "fast", "-x4", "--steps", 6, "--device", "cpu")
    assert "earlier release" in result.stderr
    trained = weights.read_weights(tmp_path / "w")
    change = (
        trained.load_tensors()["single.0.weight"] - stored.parameters["single.0.weight"].numpy()
    )
    assert trained.training["steps_taken"] == 6
    assert 0 < np.abs(change).max() < 0.01


def test_a_released_checkpoint_is_refused_with_other_footage(tmp_path):
    shutil.copy(STORED / "format-2/training.safetensors.checkpoint", "w.checkpoint")
    result = invoke_cli("train", PANORAMA_VIDEO, "-o", "w", "--size", "fast", "-x4")
    assert "other settings, footage" in result.stderr


@pytest.mark.parametrize("length", [0, 3, 5000, 500_000, -10])
def test_a_truncated_checkpoint_is_a_clear_error(tmp_path, length):
    content = (STORED / "format-1/training.safetensors.checkpoint").read_bytes()
    (tmp_path / "w.checkpoint").write_bytes(content[:length])
    assert (
        "not a whole checkpoint" in invoke_cli("train", COURTYARD_IMAGE, "-o", "w", *QUICK).stderr
    )


@pytest.mark.parametrize("start", [("--from", DENSE_WEIGHTS), ("--from", "fast")])
def test_fine_tuning_starts_from_the_given_weights_and_stops_on_time(footage, tmp_path, start):
    options = "-x2", "--minutes", 0.002, "--learning-rate", 1e-6
    assert invoke_cli("train", footage, "-o", "w", *start, *options, *SMALL).exit_code == 0
    assert weights.read_weights(tmp_path / "w").training["validation"]["clean"] > 0.5


def test_colour_from_starts_chroma_from_weights_of_another_scale(tmp_path):
    source = create_random_model(SIZES["fast"])
    options = "--colour-from", save_model(source, tmp_path / "x4"), "--learning-rate", 1e-9
    invoke_cli("train", COURTYARD_IMAGE, "-o", "w", "--steps", 1, *options, *QUICK)
    head = weights.read_weights(tmp_path / "w").load_tensors()["head.weight"]
    assert np.abs(head[-8:] - source.export_tensors()["head.weight"][-8:]).max() < 1e-3
    assert np.abs(head[:-8]).max() < 1e-6


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_perceptual_run_leaves_the_fidelity_weights_unchanged(footage, small_vgg, is_dense):
    start = weights.read_weights(DENSE_WEIGHTS) if is_dense else read_shipped("fast", 2)
    job = "train", footage, "-o", "w", "--detail", 1, "--steps", 3, *SMALL
    assert "needs --from" in invoke_cli(*job).stderr
    assert invoke_cli(*job, "--from", start.path).exit_code == 0
    trained = weights.read_weights(Path("w"))
    np.testing.assert_equal(trained.load_tensors(), start.load_tensors())
    changes = [
        np.abs(v - start.load_tensors(1)[name]).max() for name, v in trained.load_tensors(1).items()
    ]
    assert 0 < max(changes) < 0.001


def test_fine_tuning_disables_the_perceptual_offsets_but_keeps_them(tmp_path):
    options = "--from", "fast", "-x2", "--steps", 1, "--learning-rate", 1e-9
    assert invoke_cli("train", COURTYARD_IMAGE, "-o", "w", *options, *SMALL).exit_code == 0
    tuned, expected = weights.read_weights(tmp_path / "w"), read_shipped("fast", 2).load_tensors(1)
    assert not tuned.has_perceptual_weights
    for name, values in tuned.load_tensors(1).items():
        assert values == pytest.approx(expected[name], abs=0.003)


def test_a_teachers_targets_are_nearer_to_its_predictions():
    teacher = read_shipped("fast", 2)
    model, batch = load_model(teacher), create_batch(teacher.architecture)
    taught = feeder.Feeder(None, None, model, Recipe(), teacher).prepare_samples(create_shard())
    prediction = model.predict(batch).luma
    ratio = (prediction - taught["target"]).std() / (prediction - batch["target"]).std()
    assert ratio.item() == pytest.approx(1 - feeder.TEACHER_FRACTION, abs=0.03)


def test_a_teacher_is_recorded_and_must_have_the_students_scale(footage, tmp_path):
    job = "train", footage, "-o", "w", "--steps", 2, *QUICK, "--teacher"
    assert "cannot teach another scale" in invoke_cli(*job, read_shipped("fast", 4).path).stderr
    assert invoke_cli(*job, DENSE_WEIGHTS).exit_code == 0
    assert (
        weights.read_weights(tmp_path / "w").training["teacher"]
        == weights.read_weights(DENSE_WEIGHTS).digest
    )


def test_every_part_can_be_omitted(footage, tmp_path):
    parts = [f"--without={p}" for p in ("attention", "alignment", "dual", "fusion", "single-frame")]
    options = "--recipe", "paper", "--steps", 2, *parts, *QUICK
    assert invoke_cli("train", footage, "-o", "w", *options).exit_code == 0
    trained = weights.read_weights(tmp_path / "w")
    assert {name.partition(".")[0] for name in trained.load_tensors()} == {"multi", "head"}
    assert trained.training["dual_weight"] == 0 < RECIPES["paper"].dual_weight
    # Without alignment the flow is 0, and so are the slopes on its phase.
    assert not create_batch(trained.architecture)["multi"][:, 6:30].any()
    assert create_batch(replace(trained.architecture, alignment=True))["multi"][:, 6:30].any()
    job = "upscale", PANORAMA_VIDEO, "-x2", "--end", 0.1, "--model", "w", "-o", "a.mkv"
    assert invoke_cli(*job).exit_code == 0


def test_the_papers_recipe_trains_every_layer_of_the_papers_network():
    paper = replace(SIZES["paper"], scale=2)
    trainer = loop.Trainer(paper, replace(RECIPES["paper"], batch=1, patch=12), CPU)
    samples = extract_samples(create_shard(2, "clean"), paper, OPS)
    buffer = SampleBuffer(samples, paper, 1)
    buffer.store_shard(0, samples)
    blocks = samples["input"][0, 0].float().view(8, 12, 8, 12).std((1, 3))
    corner = 12 * (blocks == blocks.max()).nonzero()[:1]  # of the patch with the most contrast
    selection = Selection(torch.tensor([0]), torch.tensor([0]), corner)
    buffer.draw_selection = lambda *_, **__: selection
    run_step = trainer.build_step(buffer)
    trainer.optimiser.learning_rate.fill_(RECIPES["paper"].learning_rate)
    for _ in range(30):
        run_step()
    batch = buffer.gather_batch(selection, 12)
    base, luma, _ = trainer.model.predict(batch)
    assert (luma - batch["target"]).square().mean() < 0.9 * (base - batch["target"]).square().mean()
    states = trainer.optimiser.export_state()
    assert "dual.0.weight" in states
    assert [name for name, state in states.items() if not state["mean"].any()] == []


def test_an_empty_directory_is_a_clear_error(tmp_path):
    assert "no videos or stills" in invoke_cli("train", tmp_path, "-o", "w", *QUICK).stderr


def test_a_larger_network_keeps_what_fits_and_starts_at_interpolation(tmp_path):
    small = create_random_model(replace(SIZES["fast"], scale=2))
    source = weights.read_weights(save_model(small, tmp_path / "small"))
    grown = load_model(source, replace(SIZES["best"], scale=2))
    base, luma, _ = grown.predict(create_batch(grown.architecture))
    assert grown.parameters["multi.stem.weight"][:32].equal(small.parameters["multi.stem.weight"])
    assert luma.equal(base)


def test_shipped_weights_can_be_grown_to_a_larger_size(tmp_path):
    options = "--from", "fast", "--colour-from", "balanced", "--size", "balanced", "-x2"
    invoke_cli("train", COURTYARD_IMAGE, "-o", "w", "--steps", 1, *options, *SMALL)
    assert (
        weights.read_weights(tmp_path / "w").architecture
        == read_shipped("balanced", 2).architecture
    )


def test_weights_of_another_variant_cannot_be_grown():
    with pytest.raises(ModelError, match="do not fit this --size"):
        load_model(weights.read_weights(DENSE_WEIGHTS), SIZES["fast"])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.timeout(600)
def test_a_captured_step_learns_on_cuda(footage, tmp_path):
    options = "--steps", 640, "--clips", 16, "--device", "cuda"
    assert invoke_cli("train", footage, "-o", "w", *QUICK, *options).exit_code == 0
    assert weights.read_weights(tmp_path / "w").training["validation"]["noisy"] > 0.3
