"""Messages and progress on stderr, and tables and JSON on stdout. User text is always escaped."""

import json
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import click

from zoomsr.callbacks import Callbacks, Notice, Progress

LOG_INTERVAL_SECONDS = 10
STAGE_LABELS = {"enlarging": "upscaling"}  # the values of `Progress.stage` are fixed by the API
LEVEL_COLOURS = {"error": "red", "warning": "yellow"}

type ProgressUpdate = Callable[[str, int, int], None]  # label, done, total (0 if unknown)


def escape_text(text: object) -> str:
    """Return `text` with control characters and undecodable bytes as backslash escapes."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs") else character
        for character in str(text)
    )


def format_number(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)


def print_message(level: str | None, text: str) -> None:
    """Print one line on stderr. `level` is "error", "warning", or None for information."""
    prefix = click.style(f"{level}: ", LEVEL_COLOURS[level]) if level else ""
    click.echo(prefix + escape_text(text), file=sys.stderr)


def print_notice(path: Path, notice: Notice, quiet: bool) -> None:
    if notice.warning or not quiet:
        print_message("warning" if notice.warning else None, f"{path}: {notice.text}")


def print_json(record: object) -> None:
    click.echo(json.dumps(record, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = Column(header[0]), *(Column(name, justify="right") for name in header[1:])
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(escape_text, row))
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def report_job(path: Path, quiet: bool, unit: str = "frames") -> Iterator[Callbacks]:
    """Yield callbacks that print the progress and the notices of the job on `path`."""
    with display_progress(quiet, unit) as update:

        def report_progress(event: Progress) -> None:
            label = STAGE_LABELS.get(event.stage, event.stage)
            update(f"{label} {path.name}", event.done, event.total)

        yield Callbacks(report_progress, lambda notice: print_notice(path, notice, quiet))


@contextmanager
def display_progress(quiet: bool, unit: str = "frames") -> Iterator[ProgressUpdate]:
    """Yield a function that updates a progress bar on a terminal, or logs lines elsewhere."""
    if quiet:
        yield lambda *_: None
    elif sys.stderr.isatty():
        with _display_progress_bar(unit) as update:
            yield update
    else:
        yield _ProgressLogger(unit).update


@contextmanager
def _display_progress_bar(unit: str) -> Iterator[ProgressUpdate]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TextColumn("{task.fields[speed]}"),
        rich.TimeRemainingColumn(),
    )
    with rich.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:

        def update(label: str, done: int, total: int) -> None:
            if not bar.tasks or bar.tasks[0].description != escape_text(label):
                for task_id in bar.task_ids:
                    bar.remove_task(task_id)
                bar.add_task(escape_text(label), completed=done, total=total or None, speed="")
            task = bar.tasks[0]
            speed = f"{task.speed:.1f} {unit}/s" if task.speed else ""
            bar.update(task.id, completed=done, total=total or None, speed=speed)

        yield update


class _ProgressLogger:
    def __init__(self, unit: str) -> None:
        self._unit, self._label = unit, ""
        self._start_time = self._last_log_time = 0.0
        self._initial_count = 0

    def update(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if label != self._label:
            self._label, self._initial_count = label, done
            self._start_time = self._last_log_time = now
        if now - self._last_log_time >= LOG_INTERVAL_SECONDS and done > self._initial_count:
            self._last_log_time = now
            speed = (done - self._initial_count) / (now - self._start_time)
            remaining = timedelta(seconds=round((total - done) / speed))
            count, eta = (f"{done} of {total}", f", {remaining} left") if total else (done, "")
            print_message(None, f"{label}: {count}, {speed:.1f} {self._unit}/s{eta}")
