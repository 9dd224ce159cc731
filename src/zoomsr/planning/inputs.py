"""Expands the paths on a command line into the inputs to upscale."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from zoomsr.callbacks import Notice
from zoomsr.files import (
    PIPE,
    list_visible_directories,
    list_visible_entries,
    list_visible_files,
    walk_directories,
)
from zoomsr.media import dvd
from zoomsr.media.read.frame_reader import is_animation
from zoomsr.media.read.probe import probe_container
from zoomsr.settings import STANDARD_SIZES, STILL_SUFFIXES, UNSTITCHED_SUFFIXES, VIDEO_SUFFIXES

# `_h264` in a name is a codec, not a height.
OUTPUT_STEM = re.compile(
    rf"(.+)_(?!h26\d$)(?:x(?:[12348]|1\.5)|[wh]\d+|\d+x\d+|view|{'|'.join(STANDARD_SIZES)})"
)
MOVING_IMAGE_SUFFIXES = VIDEO_SUFFIXES | UNSTITCHED_SUFFIXES
MEDIA_SUFFIXES = MOVING_IMAGE_SUFFIXES | STILL_SUFFIXES


@dataclass
class InputSet:
    """The inputs that a search found, and notices about the files that it skipped."""

    subdirectories: dict[Path, Path] = field(default_factory=dict)  # of --output, by input
    notices: list[tuple[Path, Notice]] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return list(self.subdirectories)


def find_inputs(
    paths: Iterable[Path], recursive: bool = False, output: Path | None = None
) -> InputSet:
    """Expand each directory in `paths` into its files, or into one input if it has only images.

    A recursive search skips the directory `output`.
    """
    search = _InputSearch(recursive, output)
    for path in paths:
        if path != PIPE and path.is_dir():
            search.add_tree(path)
        else:
            search.add_input(path)
    return search.inputs


class _InputSearch:
    def __init__(self, recursive: bool, output: Path | None) -> None:
        self.inputs = InputSet()
        self._recursive, self._output = recursive, output and output.resolve()
        self._stems_by_directory: dict[Path, set[str]] = {}

    def add_input(self, path: Path, subdirectory: Path = Path()) -> None:
        self.inputs.subdirectories.setdefault(path, subdirectory)

    def add_tree(self, root: Path) -> None:
        input_count = len(self.inputs.subdirectories)
        for directory in walk_directories(root, self._is_searched) if self._recursive else [root]:
            try:
                self._add_directory(directory, directory.relative_to(root))
            except OSError:
                self.add_input(directory)  # its job reports the error, and the batch continues
        if len(self.inputs.subdirectories) == input_count:
            self.add_input(root)  # its job reports that it is empty

    def _add_directory(self, directory: Path, subdirectory: Path) -> None:
        titles = dvd.list_titles(directory)
        for title in titles:
            self.add_input(title, subdirectory)
        if _is_video_ts(directory):
            return
        files = list_visible_files(directory, MEDIA_SUFFIXES)
        children = list(filter(self._is_searched, list_visible_directories(directory)))
        if titles or (children and self._recursive) or not _is_image_sequence(files):
            outputs = set(filter(self._is_named_as_output, files))
            for file in files:
                if file not in outputs:
                    self.add_input(file, subdirectory)
            if outputs:
                others = f" and {len(outputs) - 1} more" if len(outputs) > 1 else ""
                text = f"skipping {min(outputs).name}{others}, named like zoomsr's outputs"
                self._add_notice(directory, text)
        elif files:
            self.add_input(directory, subdirectory.parent)
        if not self._recursive and not all(map(_is_empty, children)):
            self._add_notice(directory, "its subdirectories are searched only with --recursive")
        for path in list_visible_entries(directory):
            if path.suffix.lower() not in MEDIA_SUFFIXES and _contains_video(path):
                text = "skipped for its unknown extension; pass it by name to upscale it"
                self._add_notice(path, text, warning=True)

    def _add_notice(self, path: Path, text: str, *, warning: bool = False) -> None:
        self.inputs.notices.append((path, Notice(text, warning)))

    def _is_searched(self, directory: Path) -> bool:
        is_output = directory.resolve() == self._output or self._is_named_as_output(directory)
        return not (is_output or _is_video_ts(directory))

    def _is_named_as_output(self, path: Path) -> bool:
        """Return whether `path` has the name that `OutputResolver` gives a sibling's output."""
        if not (match := OUTPUT_STEM.fullmatch(_get_stem(path))):
            return False
        if (stems := self._stems_by_directory.get(path.parent)) is None:
            siblings = *list_visible_entries(path.parent), *dvd.list_titles(path.parent)
            stems = {*map(_get_stem, siblings), *(f"{p.stem}_{p.suffix[1:]}" for p in siblings)}
            self._stems_by_directory[path.parent] = stems
        return match[1] in stems or re.sub(r"_[2-9]$", "", match[1]) in stems


def _is_video_ts(directory: Path) -> bool:
    """Return whether `directory` contains DVD titles, which are listed from the disc's root."""
    return directory.resolve().name.upper() == "VIDEO_TS" and bool(dvd.list_titles(directory))


def _is_empty(directory: Path) -> bool:
    """Return whether `directory` is known to be empty, as a DVD's `AUDIO_TS` is."""
    return os.access(directory, os.R_OK) and not list_visible_entries(directory)


def _is_image_sequence(files: list[Path]) -> bool:
    has_video = any(file.suffix.lower() in MOVING_IMAGE_SUFFIXES for file in files)
    return not has_video and not any(map(is_animation, files[:1]))


def _get_stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _contains_video(path: Path) -> bool:
    try:
        return path.is_file() and bool(probe_container(path))
    except Exception:  # an arbitrary file that is not even an input must not end the batch
        return False
