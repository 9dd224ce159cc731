"""`zoomsr upscale`, and the reporting of a batch, which `human` shares."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zoomsr.cli import options, terminal
from zoomsr.cli.terminal import print_message
from zoomsr.errors import SettingsError
from zoomsr.settings import PersonSettings, Settings

if TYPE_CHECKING:
    from zoomsr.pipeline.results import Failure, Result


@click.command("upscale")
@options.batch
def command(**values: Any) -> None:
    """Upscale 360° or flat video, or images.

    INPUTS are videos, images, directories of them, or - for stdin. A directory that contains only
    images is one image sequence.
    """
    run_batch(**values)


def run_batch(
    inputs: Sequence[Path],
    output: str | None,
    recursive: bool,
    quiet: bool,
    as_json: bool,
    person_settings: PersonSettings | None = None,
    blend: str = "detail",
    **values: Any,
) -> None:
    """Upscale `inputs`, print each outcome, and exit with 1 if any failed or was damaged."""
    settings = Settings(**values)
    if as_json and output == "-":
        raise SettingsError("--json and --output - cannot share stdout")
    from zoomsr.planning.batch import Batch

    batch = Batch(inputs, output, settings, person_settings, blend, recursive=recursive)
    for path, notice in batch.notices:
        terminal.print_notice(path, notice, quiet)
    status_counts = Counter[str]()
    for path in batch.paths:
        with terminal.report_job(path, quiet) as callbacks:
            outcome = batch.try_upscale(path, callbacks)
        status_counts[outcome.status] += 1
        _print_outcome(outcome, quiet)
        if as_json:
            terminal.print_json(_to_json_record(outcome))
    has_errors = bool(status_counts["failed"] or status_counts["damaged"])
    if status_counts.total() > 1 and (has_errors or not quiet):
        summary = ", ".join(f"{count} {status}" for status, count in status_counts.items())
        print_message(None, f"{status_counts.total()} inputs: {summary}")
    raise click.exceptions.Exit(int(has_errors))


def _to_json_record(outcome: Result | Failure) -> dict[str, Any]:
    if outcome.status == "failed":
        return {"input": outcome.input, "status": outcome.status, "error": str(outcome.error)}
    record: dict[str, Any] = asdict(outcome) | {"seconds": round(outcome.seconds, 3)}
    record["width"], record["height"] = record.pop("size") or (None, None)
    optional_values = {
        "reason": outcome.reason,
        "people": [person._asdict() for person in outcome.people],
        "scene": {name: round(fraction, 3) for name, fraction in outcome.scene.items()},
    }
    record |= optional_values
    return {key: value for key, value in record.items() if value or key not in optional_values}


def _print_outcome(outcome: Result | Failure, quiet: bool) -> None:
    if outcome.status == "failed":
        print_message("error", str(outcome.error))
    elif outcome.status == "damaged":
        action = f"were upscaled on {outcome.device}" if outcome.device else "are already upscaled"
        text = f"{'; '.join(outcome.damage)}. The frames that decode {action}, in {outcome.output}"
        print_message("error", f"{outcome.input}: damaged: {text}")
    elif outcome.status == "skipped" and not quiet:
        print_message(None, f"{outcome.input}: skipped, {outcome.reason}")
    elif not quiet:
        frames = f"{outcome.frames} frames, " if outcome.frames > 1 else ""
        run = f"{outcome.seconds:.1f} s with {outcome.model} on {outcome.device}"
        print_message(None, f"{outcome.input} -> {outcome.output} ({outcome.size}, {frames}{run})")
