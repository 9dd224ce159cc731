"""`zoomsr models`."""

import click

from zoomsr.cli import options, terminal
from zoomsr.errors import require_extra


@click.command("models")
@click.option("--fetch", is_flag=True, help="Download the networks of `human`, for offline use.")
@options.as_json
def command(fetch: bool, as_json: bool) -> None:
    """List the shipped models.

    Shows each one's parameter count, and its PSNR gain over bicubic in validation, in dB.
    """
    from zoomsr.planning.model_selection import describe_shipped_models

    if fetch:
        from zoomsr.humansr.detection import downloads

        require_extra("human", "huggingface_hub")
        for fetch_network in (downloads.fetch_pose_network, downloads.fetch_detector_network):
            fetch_network(lambda text: terminal.print_message(None, text))
        terminal.print_message(None, f"the networks are in {downloads.get_networks_directory()}")
    rows = describe_shipped_models()
    if as_json:
        for row in rows:
            terminal.print_json(row)
    else:
        keys = dict.fromkeys(key for row in rows for key in row)
        cells = [[row.get(key, "") for key in keys] for row in rows]
        terminal.print_table([key.title() for key in keys], cells)
