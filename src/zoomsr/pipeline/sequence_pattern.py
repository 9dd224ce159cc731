"""Numbered file names, written as in FFmpeg: `frames/%06d.png`."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from zoomsr.settings import STILL_SUFFIXES

FIRST_NUMBER = 1  # as in FFmpeg
PLACEHOLDER = re.compile(r"%(?:0(\d\d?)d|d(?![a-zA-Z]))")  # "100%done.png" is an ordinary name
LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9]*$)")


class SequencePattern(NamedTuple):
    directory: Path
    prefix: str
    digit_count: int
    suffix: str  # everything after the number

    @classmethod
    def parse(cls, path: Path | None) -> SequencePattern | None:
        """Return None unless `path` is an image file name with a `%d` or `%0Nd` placeholder."""
        if not (path and path.suffix.lower() in STILL_SUFFIXES):
            return None
        if not (match := PLACEHOLDER.search(path.name)):
            return None
        prefix, suffix = path.name[: match.start()], path.name[match.end() :]
        return cls(path.parent, prefix, int(match[1] or 1), suffix)

    def format_name(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digit_count}}{self.suffix}"

    def matches_name(self, name: str) -> bool:
        digits = name.removeprefix(self.prefix).removesuffix(self.suffix)
        return digits.isdecimal() and name == self.format_name(int(digits))

    def list_existing_files(self) -> list[Path]:
        entries = self.directory.iterdir() if self.directory.is_dir() else ()
        return sorted(path for path in entries if self.matches_name(path.name))


def make_sequence_matcher(names: Iterable[str]) -> Callable[[str], bool]:
    """Return a test for whether a file name differs from one of `names` only in its last number."""

    def mask_number(name: str) -> tuple[str, str]:
        return LAST_NUMBER.sub("/", Path(name).stem), Path(name).suffix.lower()

    sequences = {mask_number(name) for name in names if LAST_NUMBER.search(Path(name).stem)}
    return lambda name: mask_number(name) in sequences
