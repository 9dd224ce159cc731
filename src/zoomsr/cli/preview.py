"""`zoomsr preview`."""

from pathlib import Path
from typing import Any

import click

from zoomsr.cli import options, terminal
from zoomsr.settings import Settings


@click.command("preview")
@click.argument("video", type=options.PATH)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    help="An .html page, or a .png contact sheet.  [default: NAME_preview.html beside the input]",
)
@options.declare_person_options(required=False)
@options.combine_options(options.output_content, options.device)
@options.combine_options(options.overwrite, options.quiet, options.as_json)
def command(video: Path, output: Path | None, quiet: bool, as_json: bool, **values: Any) -> None:
    """Compare models on a few frames, and estimate the job's cost.

    Shows three samples of VIDEO before and after, with the time and the file size that the whole
    job would take.
    """
    person_settings = options.pop_person_settings(values)
    settings = Settings(**values)
    from zoomsr.preview.build import write_preview

    with terminal.report_job(video, quiet, "models") as callbacks:
        output, preview = write_preview(video, output, settings, person_settings, callbacks)
    if as_json:
        terminal.print_json(
            {
                "input": video,
                "output": output,
                "model": preview.model,
                "device": preview.device,
                "moments": [round(sample.seconds, 3) for sample in preview.samples],
                "estimates": {
                    result.name: {"seconds": round(result.seconds, 1), "bytes": result.byte_count}
                    for result in preview.model_results
                },
            }
        )
    if not quiet:
        for result in preview.model_results:
            terminal.print_message(None, f"{result.name}: {result.cost}")
        terminal.print_message(None, f"{video} -> {output} (on {preview.device})")
