"""`zoomsr bench`."""

from pathlib import Path
from typing import Any

import click

from zoomsr.cli import options, terminal
from zoomsr.cli.terminal import escape_text, format_number
from zoomsr.errors import SettingsError, require_extra
from zoomsr.settings import STANDARD_SIZES, Settings, parse_size

MIN_DIMENSION, MAX_DIMENSION = 10, 9999


def _parse_clip_size(text: str) -> tuple[int, int]:
    size = parse_size(text)
    size = STANDARD_SIZES[size] if isinstance(size, str) else size
    if not MIN_DIMENSION <= min(size) <= max(size) <= MAX_DIMENSION:
        limits = f"{MIN_DIMENSION} to {MAX_DIMENSION}"
        raise SettingsError(f"--size is {text}, but its width and height must be from {limits}")
    return size


@click.command("bench")
@click.argument("video", required=False, type=options.PATH)
@click.option(
    "--size",
    type=_parse_clip_size,
    metavar="WxH",
    default="512x256",
    help="The size of the synthetic clip.",
)
@click.option("--frames", type=click.IntRange(1, 1000), default=30, help="The frames to time.")
@click.option("--peer", is_flag=True, help="Also time a network of SPANV2's cost, in PyTorch.")
@options.combine_options(options.scale, options.input_format, options.model, options.encoding)
@options.combine_options(options.device, options.as_json)
def command(
    video: Path | None, size: tuple[int, int], frames: int, peer: bool, as_json: bool, **values: Any
) -> None:
    """Validate and time every device, and time a whole job.

    The job runs on the start of VIDEO, or else on a synthetic clip.
    """
    settings = Settings(**values)
    if peer:
        require_extra("torch", "torch", purpose="--peer")
    from zoomsr.evaluation.bench import run_benchmark

    with terminal.report_job(video or Path("bench"), quiet=True) as callbacks:
        report = run_benchmark(video or size, frames, settings, callbacks, with_peer=peer)
    if as_json:
        terminal.print_json(report)
    else:
        click.echo(", ".join(f"{name} {version}" for name, version in report["packages"].items()))
        click.echo(report["system"])
        _print_device_table(report)
        _print_job_table(report)


def _print_device_table(report: dict[str, Any]) -> None:
    devices = report["devices"]
    sizes = max((list(device["ms_per_frame"]) for device in devices), key=len)
    click.echo(f"\nEach device with {escape_text(report['model'])}, copies included, no codec:")
    header = "Device", "Model", "Driver", "RMS error", "Max error", "Start-up, s"
    rows = [
        [
            *(device[key] for key in ("device", "model", "driver")),
            format_number(device["rms_error"], ".2f"),
            format_number(device["worst_error"], ".0f"),
            format_number(device["start_seconds"], ".1f"),
            *(format_number(device["ms_per_frame"].get(size), ".1f") for size in sizes),
        ]
        for device in devices
    ]
    terminal.print_table([*header, *(f"{size}, ms" for size in sizes)], rows)
    for device in devices:
        if device["problem"]:
            click.echo(escape_text("{device} is not used: {problem}".format_map(device)))


def _print_job_table(report: dict[str, Any]) -> None:
    click.echo("\n{input} to {output} on {device}, with {encoder}:".format_map(report))
    stages = report["ms_per_frame"].items()
    rows = [(stage, f"{ms:.1f}", f"{1000 / max(ms, 0.01):.1f}") for stage, ms in stages]
    terminal.print_table(("Stage", "ms per frame", "Frames per second"), rows)
    click.echo(f"The job takes {report['time_over_lanczos']} times as long as with Lanczos.")
    if "speed_over_peer" in report:
        click.echo(f"It is {report['speed_over_peer']} times as fast as the peer alone.")
