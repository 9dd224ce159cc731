"""`zoomsr eval`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from zoomsr.cli import options, terminal
from zoomsr.settings import MODEL_SCALES, Settings

if TYPE_CHECKING:
    from zoomsr.evaluation.scoring import ScoresByMethod

CONDITION_NAMES = "clean", "h264", "aliased", "soft", "camera", "night", "dvd", "web"
MODEL_OPTIONS = "scale", "condition", "halve", "model", "detail", "device"
COLUMNS = {
    "ws_psnr": ("WS-PSNR", ".2f"),
    "ws_ssim": ("WS-SSIM", ".4f"),
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "chroma_psnr": ("Chroma PSNR", ".2f"),
    "flicker": ("Flicker", ".2f"),
    "vmaf": ("VMAF", ".1f"),
}


@click.command("eval")
@click.argument("clips", nargs=-1, required=True, type=options.PATH)
@click.option("--truth", type=options.PATH, help="Score CLIPS as outputs, against this original.")
@click.option(
    "-x", "--scale", type=click.Choice((1, *MODEL_SCALES)), default=4, help="The scale factor."
)
@click.option(
    "--condition",
    type=click.Choice(CONDITION_NAMES),
    default="clean",
    help="The degradation that is applied as each clip is downscaled.",
)
@click.option("--halve", is_flag=True, help="Halve each clip first, as the SMFN paper does.")
@click.option("--frames", type=click.IntRange(1), help="The frames to score.  [default: all]")
@options.plot
@options.model
@click.option(
    "--detail",
    type=float,
    metavar="0..1",
    default=0,
    help="0 gives the highest fidelity, and 1 the sharpest look.",
)
@options.combine_options(options.single_device, options.quiet, options.as_json)
def command(
    clips: Sequence[Path],
    truth: Path | None,
    condition: str,
    halve: bool,
    frames: int | None,
    plot: Path | None,
    quiet: bool,
    as_json: bool,
    **values: Any,
) -> None:
    """Score a model, or a finished output, against ground truth.

    Downscales each clip, and upscales it again with the model, bicubic and Lanczos. CLIPS are
    videos, images, image sequences, or directories of those.
    """
    settings = Settings(**values)
    if truth:
        _warn_about_model_options()
    from zoomsr.evaluation import plots, protocol, scoring
    from zoomsr.planning.model_selection import select_model

    clips = protocol.find_clips(clips)
    if not truth:
        with terminal.report_job(clips[0], quiet) as callbacks:
            model = select_model(settings, values["scale"], callbacks)
        settings = replace(settings, model=model)
    experiment, frame_scores = protocol.Experiment(settings, condition, halve, frames, truth), {}
    for clip in clips:
        with terminal.report_job(clip, quiet) as callbacks:
            frame_scores[str(clip)] = experiment.score_clip(clip, callbacks)
    if plot:
        plots.plot_frame_scores(plot, {terminal.escape_text(k): v for k, v in frame_scores.items()})
    clip_scores = {name: scoring.average_scores(rows) for name, rows in frame_scores.items()}
    mean_scores = scoring.average_scores(list(clip_scores.values()))
    if as_json:
        model_name = None if truth else settings.model
        terminal.print_json({"model": model_name, "clips": clip_scores, "mean": mean_scores})
    else:
        _print_scores([*clip_scores.items(), *[("mean", mean_scores)] * (len(clip_scores) > 1)])


def _warn_about_model_options() -> None:
    context = click.get_current_context()
    for name in MODEL_OPTIONS:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            terminal.print_message("warning", f"--{name} does not apply with --truth")


def _print_scores(clip_scores: list[tuple[str, ScoresByMethod]]) -> None:
    rows = [
        [name, method, *(terminal.format_number(scores[key], COLUMNS[key][1]) for key in COLUMNS)]
        for name, scores_by_method in clip_scores
        for method, scores in scores_by_method.items()
    ]
    terminal.print_table(["Clip", "Method", *(title for title, _ in COLUMNS.values())], rows)
