"""`zoomsr info`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from zoomsr.cli import options, terminal
from zoomsr.settings import Settings

UNITS = {
    "rotation": " degrees clockwise",
    "rate": " frames a second",
    "output_rate": " frames a second",
}


@click.command("info")
@options.batch
def command(
    inputs: Sequence[Path],
    output: str | None,
    recursive: bool,
    quiet: bool,
    as_json: bool,
    **values: Any,
) -> None:
    """Describe each input, and the output that `upscale` would write.

    Takes the same options as `upscale`, and writes nothing.
    """
    settings, has_errors = Settings(**values), False
    from zoomsr.planning.batch import Batch

    batch = Batch(inputs, output, settings, recursive=recursive)
    for path, notice in batch.notices:
        terminal.print_notice(path, notice, quiet)
    for path in batch.paths:
        with terminal.report_job(path, quiet) as callbacks:
            description = batch.try_describe(path, callbacks)
        if error := description.get("error"):
            has_errors = True
            terminal.print_message("error", error)
        if as_json:
            terminal.print_json({"input": path} | description)
        elif not error:
            _print_description(path, description | ({"notices": None} if quiet else {}))
    raise click.exceptions.Exit(int(has_errors))


def _print_description(path: Path, description: dict[str, Any]) -> None:
    click.echo(terminal.escape_text(path))
    for key, value in description.items():
        if value not in (None, []):
            text = terminal.escape_text(_format_value(value)) + UNITS.get(key, "")
            click.echo(f"  {key.replace('_', ' '):17} {text}")


def _format_value(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "; ".join(value) if isinstance(value, list) else value
