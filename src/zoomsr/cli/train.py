"""`zoomsr train`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from zoomsr.cli import options, terminal
from zoomsr.errors import OutputError, require_extra
from zoomsr.settings import MODEL_SCALES
from zoomsr.smfn.architecture import SIZES
from zoomsr.training.recipe import RECIPES

PARTS = "attention", "alignment", "dual", "fusion", "single-frame"
DEFAULT = RECIPES["zoomsr"]


@click.command("train", short_help="Train or fine-tune SMFN on your own footage.")
@click.argument("footage", nargs=-1, required=True, type=options.PATH)
@click.option("-o", "--output", required=True, type=options.PATH, help="The weights file to write.")
@click.option(
    "--size",
    type=click.Choice(list(SIZES)),
    help="The architecture. Default: that of --from, or else balanced.",
)
@click.option(
    "-x",
    "--scale",
    type=click.Choice(MODEL_SCALES),
    help="The network's scale. Default: that of --from, or else 4.",
)
@click.option(
    "--from", "start", metavar="NAME|PATH", help="Fine-tune these weights, or grow them to --size."
)
@click.option(
    "--colour-from",
    "chroma_start",
    metavar="NAME|PATH",
    help="Initialize the layers that restore chroma from these weights.",
)
@click.option(
    "--detail",
    type=click.Choice((0, 1)),
    default=0,
    show_default=True,
    help="0 trains the fidelity weights. 1 adds perceptual weights to those of --from.",
)
@click.option("--teacher", metavar="NAME|PATH", help="Distil these larger weights.")
@click.option(
    "--recipe",
    "recipe_name",
    type=click.Choice(list(RECIPES)),
    default="zoomsr",
    show_default=True,
    help="The data, losses and optimiser, and the defaults of the options below.",
)
@click.option(
    "--steps", type=click.IntRange(1), help=f"The budget in steps. Default: {DEFAULT.steps}."
)
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="The budget in minutes.")
@click.option(
    "--clips",
    type=click.IntRange(1),
    help="The number of distinct clips to cut. Default: fresh clips for the whole run.",
)
@click.option(
    "--batch", type=click.IntRange(1), help=f"Patches per step. Default: {DEFAULT.batch}."
)
@click.option(
    "--patch",
    type=click.IntRange(8, 96),
    help=f"The patch size, in input pixels. Default: {DEFAULT.patch}.",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    help=f"The peak learning rate. Default: {DEFAULT.learning_rate}.",
)
@click.option(
    "--loss",
    type=click.Choice(["log", "rms", "mse"]),
    help=f"The function of each patch's mean squared error. Default: {DEFAULT.loss}.",
)
@click.option("--seed", type=click.IntRange(0), help=f"The random seed. Default: {DEFAULT.seed}.")
@click.option(
    "--without", multiple=True, type=click.Choice(PARTS), help="Omit a part, as an ablation."
)
@options.plot
@options.overwrite
@options.single_device
@options.quiet
def command(
    footage: Sequence[Path],
    output: Path,
    size: str | None,
    scale: int | None,
    start: str | None,
    chroma_start: str | None,
    detail: int,
    teacher: str | None,
    recipe_name: str,
    without: Sequence[str],
    plot: Path | None,
    overwrite: bool,
    device: str,
    quiet: bool,
    **overrides: Any,
) -> None:
    """Train or fine-tune SMFN on directories of sharp videos and stills.

    After an interruption, the same command resumes from its last checkpoint.
    """
    if output.is_dir() or (output.exists() and not overwrite):
        raise OutputError(f"{output} exists; name a new file, or use --overwrite")
    require_extra("train", "torch", "huggingface_hub")
    from zoomsr.devices.torch_selection import resolve_torch_device
    from zoomsr.planning.model_selection import find_model
    from zoomsr.smfn import weights
    from zoomsr.training.pretrained import select_size
    from zoomsr.training.run import PretrainedWeights, train_model

    def read_model(model: str | None) -> weights.Weights | None:
        return weights.read_weights(find_model(model, scale or 4)) if model else None

    def print_message(text: str) -> None:
        if not quiet:
            terminal.print_message(None, text)

    initial, chroma = read_model(start), read_model(chroma_start)
    base = initial.architecture if initial and not size else select_size(size, initial or chroma)
    scale = scale or base.scale
    ablations: dict[str, Any] = {p.replace("-", "_"): False for p in without if p != "dual"}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if "minutes" in overrides:
        overrides.setdefault("steps", 10**9)
    if "dual" in without:
        overrides["dual_weight"] = 0
    recipe = RECIPES[recipe_name].make_perceptual() if detail else RECIPES[recipe_name]
    with terminal.display_progress(quiet, "steps") as update_progress:
        history = train_model(
            footage,
            output,
            replace(base, scale=scale, **ablations),
            replace(recipe, **overrides),
            PretrainedWeights(initial, chroma, read_model(teacher)),
            device=resolve_torch_device(device, print_message),
            on_progress=update_progress,
            on_message=print_message,
        )
    if plot:
        from zoomsr.evaluation.plots import draw_curves

        curves = {
            name: [(row["step"], row[name]) for row in history]
            for name in history[0]
            if name != "step"
        }
        draw_curves(plot, curves, "step", "dB over interpolation, in validation")
