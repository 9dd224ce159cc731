"""Resolves `--output` to a distinct path for each input, and protects the user's files."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TextIO

from zoomsr.errors import OutputError, SettingsError
from zoomsr.files import PIPE, list_visible_files
from zoomsr.media import dvd
from zoomsr.planning import output_records
from zoomsr.planning.output_records import list_existing_paths
from zoomsr.settings import STILL_SUFFIXES, VIDEO_SUFFIXES, PathLike, Settings

MAX_NAME_BYTES = 255

type Inode = tuple[int, int]  # device and inode number; unaffected by links and letter case


class OutputResolver:
    """The output paths of one command. At most one of `file` and `directory` is set."""

    def __init__(
        self,
        output: PathLike | None,
        input_paths: Iterable[Path],
        settings: Settings,
        protected_paths: Iterable[Path] = (),
        subdirectories: Mapping[Path, Path] | None = None,
    ) -> None:
        """`input_paths`, `protected_paths` and the files in `settings` are never replaced.

        `subdirectories` maps an input to its output's directory, relative to `output`.
        """
        input_paths = list(input_paths)
        self.file, self.directory = _parse_output(output, len(input_paths))
        self._settings, self._subdirectories = settings, subdirectories or {}
        self._assigned_inputs: dict[Path, Path] = {}  # by absolute output path
        self._published_inputs: dict[Inode, Path] = {}  # by the output's inode
        self._protected_names: dict[Inode, str] = {}
        keyframe_paths = [settings.view] if isinstance(settings.view, Path) else []
        for path in (*input_paths, *protected_paths, *settings.scene, *keyframe_paths):
            name = "the input on stdin" if path == PIPE else f"the input {path}"
            for inode in _get_protected_inodes(path):
                self._protected_names.setdefault(inode, name)

    def get_output_path(self, input_path: Path, label: str, suffix: str) -> Path:
        """Return `NAME_{label}{suffix}`, qualified if that is another input's output.

        The qualifier is the input's extension if the two inputs' names differ, and else a number.
        """
        if self.file:
            return self.file
        directory, stem = self._get_directory_and_stem(input_path)
        path, qualifier, numbers = _join_name(directory, stem, f"_{label}{suffix}"), "", count(2)
        while other_names := self._find_other_inputs(path, input_path):
            extension = "" if input_path.is_dir() else input_path.suffix.replace(".", "_")
            if (
                extension
                and not qualifier
                and output_records.hash_name(input_path) not in other_names
            ):
                qualifier = extension
            else:
                qualifier = f"_{next(numbers)}"
            path = _join_name(directory, stem, f"{qualifier}_{label}{suffix}")
        self._assigned_inputs[_make_absolute(path)] = input_path
        return path

    def check_writable(
        self, output_path: Path, input_path: Path | None = None, *, allow_skip: bool = True
    ) -> bool:
        """Return True to write `output_path` and False to skip it, or raise `OutputError`."""
        if output_path == PIPE:
            self._check_stdout()
        if not (existing_paths := list_existing_paths(output_path)):
            return True
        for path in existing_paths:
            if name := self._protected_names.get(_get_inode(path)):
                raise OutputError(f"its output, {path}, would replace {name}")
            if other_input := self._published_inputs.get(_get_inode(path)):
                raise OutputError(f"{path} would replace the output of {other_input}")
            if not (path.is_file() or path.is_dir()):
                raise OutputError(f"{path} is not a regular file; for a pipe, use --output -")
        if self._settings.overwrite:
            return True
        if not (allow_skip and self._settings.skip_existing):
            raise OutputError(f"{existing_paths[0]} exists; use --overwrite or --skip-existing")
        if input_path and self._find_other_inputs(output_path, input_path):
            raise OutputError(
                f"{output_path} exists, but was made from another input; use --overwrite, or"
                " choose another --output"
            )
        return False

    def reserve_path(self, output_path: Path, input_path: Path) -> None:
        """Prevent later inputs from replacing `output_path`."""
        for path in list_existing_paths(output_path):
            self._published_inputs[_get_inode(path)] = input_path

    def record_output(self, output_path: Path, input_path: Path, damage: list[str]) -> None:
        """Reserve a newly published output, and record its origin for `--skip-existing`."""
        self.reserve_path(output_path, input_path)
        if list_existing_paths(output_path):
            output_records.save_input_record(output_path, input_path, damage)

    def load_damage(self, output_path: Path, input_path: Path) -> list[str]:
        """Return the damage that was reported when `output_path` was made from `input_path`."""
        records = output_records.load_input_records(output_path)
        record = records.get(output_records.compute_fingerprint(input_path))
        return record.damage if record else []

    def _get_directory_and_stem(self, input_path: Path) -> tuple[Path, str]:
        subdirectory = self._subdirectories.get(input_path, Path())
        path = _make_named(input_path)
        stem = "stdin" if path == PIPE else path.name if path.is_dir() else path.stem
        default_directory = path.parent
        if dvd.is_title(path):
            default_directory = disc = _make_named(path.parent).parent
            # Every disc has the same title names, so outside its own directory it lends its name.
            if (
                self.directory
                and not subdirectory.name
                and self.directory.resolve() != disc.resolve()
            ):
                stem = f"{_make_named(disc).name}_{stem}"
        return self.directory / subdirectory if self.directory else default_directory, stem

    def _find_other_inputs(self, output_path: Path, input_path: Path) -> set[str]:
        """Return the name digests of the other inputs to which `output_path` belongs, if any."""
        existing_paths = list_existing_paths(output_path)
        owner = self._assigned_inputs.get(_make_absolute(output_path))
        if existing_paths and not owner:  # the file system may ignore letter case
            owner = self._published_inputs.get(_get_inode(existing_paths[0]))
        if owner:
            return set() if owner == input_path else {output_records.hash_name(owner)}
        records = output_records.load_input_records(output_path) if existing_paths else {}
        if not records or output_records.compute_fingerprint(input_path) in records:
            return set()
        names = {record.name_digest for record in records.values()}
        # An input of the same name may be a new version of this one, which --overwrite replaces.
        is_same_name = output_records.hash_name(input_path) in names
        return set() if is_same_name and not self._settings.skip_existing else names

    def _check_stdout(self) -> None:
        if sys.stdout is None:
            raise OutputError("stdout is closed")
        if sys.stdout.isatty():
            raise OutputError("stdout is a terminal; pipe it to a program, or name a file")
        for inode in _get_redirected_inode(sys.stdout):
            if name := self._protected_names.get(inode):
                raise OutputError(f"stdout is redirected to {name}")


def _parse_output(output: PathLike | None, input_count: int) -> tuple[Path | None, Path | None]:
    """Return `output` as a file, or else as a directory."""
    if output is None:
        return None, None
    text, path = os.fspath(output), Path(output)
    if text != "-":
        if text.endswith(("/", os.sep)) or path.is_dir() or not path.suffix:
            return None, path
        if path.suffix.lower() not in VIDEO_SUFFIXES | STILL_SUFFIXES:
            raise SettingsError(
                f"--output is {text}, but zoomsr writes no {path.suffix} files; for a directory,"
                " end it with /"
            )
    if input_count > 1:
        raise SettingsError(f"--output is {text}, but {input_count} inputs need a directory")
    return path, None


def _join_name(directory: Path, stem: str, ending: str) -> Path:
    """Return the path of `stem + ending`, with `stem` truncated to fit a file name."""
    while stem and len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
        stem = stem[:-1]
    return directory / (stem + ending)


def _make_named(path: Path) -> Path:
    """Resolve `.` and `..`, which have no name and no parent of their own."""
    return path.resolve() if path.name in ("", "..") else path


def _make_absolute(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _get_protected_inodes(path: Path) -> Iterator[Inode]:
    """Yield every file and directory whose replacement would destroy a part of `path`."""
    if path == PIPE:
        yield from _get_redirected_inode(sys.stdin)
        return
    with suppress(OSError):  # the input's own job reports the error
        is_directory = path.is_dir()
        files = (
            list_visible_files(path, STILL_SUFFIXES) if is_directory else dvd.list_input_files(path)
        )
        yield from map(_get_inode, filter(Path.exists, (path, *path.resolve().parents, *files)))


def _get_redirected_inode(stream: TextIO | None) -> Iterator[Inode]:
    """Yield the regular file to which the shell has redirected `stream`, if any."""
    with suppress(OSError, ValueError):
        if stream and stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            yield status.st_dev, status.st_ino


def _get_inode(path: Path) -> Inode:
    status = path.stat()
    return status.st_dev, status.st_ino
