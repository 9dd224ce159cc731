"""Which files a job wrote into an output directory, so that a rerun deletes no others."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from zoomsr.cache import compute_cache_key, get_cache_directory
from zoomsr.files import get_stat_signature, write_bytes_atomically

FORMAT_VERSION = 1


def save_directory_record(
    input_directory: Path, output_directory: Path, names: Iterable[str]
) -> None:
    """Record the files that were just published, unless the cache is unwritable."""
    with suppress(OSError):
        signatures = {name: get_stat_signature(output_directory / name) for name in names}
        path = _get_record_path(input_directory, output_directory)
        write_bytes_atomically(path, json.dumps(signatures).encode())


def list_recorded_files(input_directory: Path, output_directory: Path) -> set[str]:
    """Return the files of the last job between these directories that are still unchanged."""
    names = set()
    with suppress(OSError, ValueError):
        path = _get_record_path(input_directory, output_directory)
        for name, signature in json.loads(path.read_bytes()).items():
            with suppress(FileNotFoundError):
                if get_stat_signature(output_directory / name) == tuple(signature):
                    names.add(name)
    return names


def _get_record_path(*directories: Path) -> Path:
    paths = [os.fsencode(directory.resolve()) for directory in directories]
    key = compute_cache_key("directory", FORMAT_VERSION, paths=paths)
    return get_cache_directory("outputs") / f"{key}.json"
