"""`zoomsr fit`."""

from pathlib import Path
from typing import Any

import click

from zoomsr.cli import options, terminal
from zoomsr.settings import PersonSettings, Settings


@click.command("fit")
@click.argument("video", type=options.PATH)
@options.declare_person_options()
@click.option("--export", type=options.PATH, help="Write the textured mesh to this .glb file.")
@click.option("--overlay", type=options.PATH, help="Write a video with the fit drawn on it.")
@options.combine_options(options.crop, options.input_format, options.time_range, options.device)
@options.combine_options(options.overwrite, options.quiet, options.as_json)
def command(
    video: Path,
    export: Path | None,
    overlay: Path | None,
    quiet: bool,
    as_json: bool,
    **values: Any,
) -> None:
    """Fit a body model to a person in a video, and cache the fit.

    This is the slow part of `human`.
    """
    person_settings = options.pop_person_settings(values) or PersonSettings(())
    settings = Settings(**values)
    from zoomsr.planning.fitting import fit_people

    with terminal.report_job(video, quiet) as callbacks:
        frame_count, people = fit_people(
            video, settings, person_settings, callbacks, export_path=export, overlay_path=overlay
        )
    if as_json:
        records = [person._asdict() for person in people]
        terminal.print_json({"input": video, "frames": frame_count, "people": records})
    elif not quiet:
        for reference, fitted_count in people:
            text = f"{video}: fitted {reference} in {fitted_count} of {frame_count} frames"
            terminal.print_message(None, text)
