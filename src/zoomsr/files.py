"""Writing files so that a crash never leaves a partial one, and listing directories."""

import errno
import os
import re
import secrets
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PIPE = Path("-")  # stdin as an input, and stdout as an output
RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
FILE_IN_USE_ERRORS = (errno.EACCES, errno.EPERM, errno.EBUSY)


@contextmanager
def replace_atomically(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that durably replaces `path`, but only if the block succeeds.

    `temporary_directory` must be on the same file system as `path`.
    """
    temporary = (temporary_directory or path.parent) / f".{secrets.token_hex(8)}.part"
    try:
        yield temporary
        sync_file(temporary)
        rename_with_retries(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, data: bytes) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(data)


def write_output_file(path: Path, data: bytes, input_paths: Iterable[Path]) -> None:
    """Write atomically, through any symlink, and no more readably than `input_paths` or `path`."""
    target = path.resolve()
    with replace_atomically(target) as temporary, temporary.open("wb") as file:
        restrict_permissions([temporary], stat_files([*input_paths, target]))
        file.write(data)


def sync_file(path: Path) -> None:
    """Flush `path` to disk. Otherwise a power cut after a rename can leave an empty file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def rename_with_retries(old_path: Path, new_path: Path) -> None:
    """Rename over any `new_path`. On Windows, this fails while a virus scanner has either open."""
    for delay in RETRY_DELAYS_SECONDS:
        try:
            old_path.replace(new_path)
            return
        except OSError as error:
            if error.errno not in FILE_IN_USE_ERRORS and not isinstance(error, PermissionError):
                raise
        time.sleep(delay)
    old_path.replace(new_path)


def get_stat_signature(path: Path) -> tuple[int, int]:
    """Return the size and modification time of `path`, which change when it is rewritten."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def stat_files(paths: Iterable[Path]) -> list[os.stat_result]:
    """Return the status of each regular file or directory. `PIPE` is the file behind stdin."""
    statuses = []
    for path in paths:
        with suppress(OSError, ValueError):  # the file is absent, or stdin is closed
            statuses.append(os.fstat(sys.stdin.fileno()) if path == PIPE else path.stat())
    return [s for s in statuses if stat.S_ISREG(s.st_mode) or stat.S_ISDIR(s.st_mode)]


def restrict_permissions(paths: Iterable[Path], limits: Iterable[os.stat_result]) -> None:
    """Deny access to `paths` to the group, or to others, if they cannot read all of `limits`."""
    private = {(s.st_gid, s.st_mode & stat.S_IRGRP) for s in limits if not s.st_mode & stat.S_IROTH}
    for path in paths if private else ():
        status = path.stat()
        is_group_allowed = private == {(status.st_gid, stat.S_IRGRP)}
        denied = stat.S_IRWXO if is_group_allowed else stat.S_IRWXO | stat.S_IRWXG
        with suppress(PermissionError):  # FAT and some network shares have no permissions
            path.chmod(status.st_mode & ~denied)


def get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a sort key that puts `frame2` before `Frame10`."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def list_visible_entries(directory: Path) -> list[Path]:
    """Return the entries in natural order, except hidden ones such as macOS's `._NAME`."""
    entries = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(entries, key=get_natural_sort_key)


def list_visible_files(directory: Path, suffixes: frozenset[str]) -> list[Path]:
    entries = list_visible_entries(directory)
    return [path for path in entries if path.suffix.lower() in suffixes and path.is_file()]


def list_visible_directories(directory: Path) -> list[Path]:
    return [path for path in list_visible_entries(directory) if path.is_dir()]


def walk_directories(
    root: Path, predicate: Callable[[Path], bool] = lambda _: True
) -> Iterator[Path]:
    """Yield `root` and each subdirectory that satisfies `predicate`, parents first.

    Symlinks are followed, but no directory is yielded twice. One that cannot be listed is yielded
    too, so that the caller encounters its error.
    """
    stack, visited = [root], set()
    while stack:
        directory = stack.pop()
        if (real_path := directory.resolve()) not in visited:
            visited.add(real_path)
            yield directory
            with suppress(OSError):
                stack += filter(predicate, reversed(list_visible_directories(directory)))
