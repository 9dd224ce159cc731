"""The command line. It only parses and prints; commands import heavy modules when they run."""

import signal
import sys
from typing import Any

import click

from zoomsr.cli import bench, evaluate, fit, human, info, models, preview, streams, train, upscale
from zoomsr.cli.terminal import print_message
from zoomsr.errors import SettingsError, ZoomsrError

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130


class _ErrorReportingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and convert an expected error to one line and an exit status."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            print_message("error", error.format_message())
            ctx.exit(EXIT_USAGE)
        except (ZoomsrError, OSError) as error:
            print_message("error", str(error))
            ctx.exit(EXIT_USAGE if isinstance(error, SettingsError) else EXIT_FAILURE)
        except KeyboardInterrupt:
            print_message("error", "interrupted; run the same command to resume")
            ctx.exit(EXIT_INTERRUPTED)


@click.group(
    cls=_ErrorReportingGroup,
    commands=[
        module.command
        for module in (upscale, human, fit, preview, info, train, evaluate, bench, models)
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.version_option(package_name="zoomsr", prog_name="zoomsr")
def cli() -> None:
    """Upscale 360° and flat video."""


def main() -> None:
    # SystemExit unwinds the stack, so that temporary files and locks are released.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    streams.configure_streams()
    try:
        cli(prog_name="zoomsr")
    finally:
        streams.flush_or_discard_stdout()
