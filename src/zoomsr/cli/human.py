"""`zoomsr human`."""

from typing import Any, get_args

import click

from zoomsr.cli import options
from zoomsr.cli.upscale import run_batch
from zoomsr.settings import Blend


@click.command("human")
@options.declare_person_options()
@click.option(
    "--blend",
    type=click.Choice(get_args(Blend)),
    default="detail",
    help="Add the reference's detail where it matches the video, or paste the textured mesh.",
)
@options.batch
def command(**values: Any) -> None:
    """Upscale video, and restore a person from reference images.

    Runs `fit` first, unless its result is cached.
    """
    person_settings = options.pop_person_settings(values)
    run_batch(person_settings=person_settings, **values)
