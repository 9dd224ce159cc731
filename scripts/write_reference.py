"""Write `docs/commands.md` from the commands' --help.

Usage: python scripts/write_reference.py
"""

import textwrap
from pathlib import Path

import click

from zoomsr.cli import cli

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

`python scripts/write_reference.py` generates this page from `--help`. An option that several
commands share is described under the first of them.
"""


def render_reference() -> str:
    """Return the page, with each distinct option described once."""
    root = click.Context(cli, info_name="zoomsr", **cli.context_settings)
    sections, described = [INTRODUCTION], set[tuple[str, str]]()
    for name, command in cli.commands.items():
        context = click.Context(command, root, name)
        options = (param for param in command.params if isinstance(param, click.Option))
        records = {option.opts[-1]: option.get_help_record(context) for option in options}
        shared = [f"`{option}`" for option, record in records.items() if record in described]
        formatter = click.HelpFormatter(width=100)
        command.format_usage(context, formatter)
        command.format_help_text(context, formatter)
        if new_records := [record for record in records.values() if record not in described]:
            with formatter.section("Options"):
                formatter.write_dl(new_records)
        sections.append(f"## zoomsr {name}\n\n```text\n{formatter.getvalue()}```\n")
        if shared:
            names = "every option of `upscale`" if "`--recursive`" in shared else ", ".join(shared)
            sections.append(textwrap.fill(f"It also takes {names}.", 100, break_on_hyphens=False))
            sections[-1] += "\n"
        described.update(new_records)
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render_reference(), "utf-8")
