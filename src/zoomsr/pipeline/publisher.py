"""Moving finished files to the output path, without losing or exposing the user's data."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from zoomsr.errors import InputError, OutputError
from zoomsr.files import rename_with_retries, restrict_permissions, stat_files, sync_file
from zoomsr.pipeline.chunk_store import ChunkStore


@dataclass(frozen=True)
class Publisher:
    """What a sink publishes through. An output is no more readable than `input_paths`."""

    output_path: Path
    store: ChunkStore
    overwrite: bool
    input_paths: list[Path]
    has_input_changed: Callable[[], bool]

    @cached_property
    def staging_path(self) -> Path:
        """An unused, private path on the output's file system, at which to build the output."""
        return self.store.make_temporary_path()

    def publish_file(self, path: Path) -> None:
        """Atomically move `path` to the output path, or to its target if that is a symlink."""
        target = self.output_path.resolve()
        replaced = [target] if target.exists() else []
        self._check_replaceable(replaced)
        restrict_permissions([path], stat_files([*self.input_paths, *replaced]))
        sync_file(path)
        rename_with_retries(path, target)

    def publish_files(
        self, files: Mapping[str, Path], directory: Path, is_stale: Callable[[str], bool]
    ) -> None:
        """Move `files` into `directory` under their keys. On failure, every move is undone.

        A new directory appears in one step. In an existing one, files of the same name are
        replaced, those whose name `is_stale` are deleted, and no other entry is ever moved.
        """
        target = directory.resolve()
        if target.exists() and not target.is_dir():
            raise OutputError(f"{directory} is a file, not a directory")
        entries = list(target.iterdir()) if target.exists() else []
        replaced = [path for path in entries if is_stale(path.name) and path.is_file()]
        # By `exists`, so that a file system that ignores letter case is handled too.
        replaced += [
            target / name for name in files if (target / name).exists(follow_symlinks=False)
        ]
        self._check_replaceable(replaced)
        limits = stat_files([*self.input_paths, *replaced])
        restrict_permissions(files.values(), limits)
        temporary = self.store.make_temporary_path()
        temporary.mkdir()
        with ExitStack() as rollback:

            def move(old: Path, new: Path) -> None:
                rename_with_retries(old, new)
                rollback.callback(rename_with_retries, new, old)

            for path in replaced:
                if path.exists(follow_symlinks=False):  # it may be listed twice
                    move(path, temporary / path.name)
            is_new = not target.exists()
            for name, path in files.items():
                move(path, (temporary if is_new else target) / name)
            if is_new:
                restrict_permissions([temporary], limits)
                move(temporary, target)
            rollback.pop_all()

    def _check_replaceable(self, paths: list[Path]) -> None:
        """Repeat the checks that preceded the job, as hours may have passed since."""
        if self.has_input_changed():
            raise InputError("it changed while it was being upscaled; run again")
        inputs = {(status.st_dev, status.st_ino) for status in stat_files(self.input_paths)}
        for path in paths:
            if path.is_dir():
                raise OutputError(f"{path} is a directory, not a file")
            if any((status.st_dev, status.st_ino) in inputs for status in stat_files([path])):
                raise OutputError(f"its output, {path}, would replace the input")
            if not self.overwrite:
                raise OutputError(f"{path} exists; use --overwrite or --skip-existing")
