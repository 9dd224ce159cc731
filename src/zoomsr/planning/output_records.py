"""Which input each output was made from, and whether that input was damaged.

`--skip-existing` relies on these records. They live in the cache, so that nothing is added to the
output or beside it, and are keyed by content, so that they survive a move or a remount.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zoomsr.cache import get_cache_directory
from zoomsr.files import PIPE, list_visible_files, write_bytes_atomically
from zoomsr.media import dvd
from zoomsr.pipeline.sequence_pattern import SequencePattern
from zoomsr.settings import STILL_SUFFIXES

FORMAT_VERSION = 1
BLOCK_COUNT, BLOCK_BYTES = 16, 1 << 14  # sampled from each file


class InputRecord(NamedTuple):
    name_digest: str  # of the input's file name
    damage: list[str]


def load_input_records(output_path: Path) -> dict[str, InputRecord]:
    """Return the inputs known to give `output_path`'s content, by fingerprint. May be empty."""
    try:
        stored = json.loads(_get_record_path(output_path).read_bytes())
        if stored["version"] == FORMAT_VERSION:
            inputs = stored["inputs"].items()
            return {key: InputRecord(entry["name"], entry["damage"]) for key, entry in inputs}
    except OSError, ValueError, TypeError, KeyError, AttributeError:
        pass
    return {}


def save_input_record(output_path: Path, input_path: Path, damage: list[str]) -> None:
    """Record that `output_path` was made from `input_path`, unless the cache is unwritable."""
    with suppress(OSError):
        records = load_input_records(output_path)
        records[compute_fingerprint(input_path)] = InputRecord(hash_name(input_path), damage)
        inputs = {key: {"name": r.name_digest, "damage": r.damage} for key, r in records.items()}
        data = json.dumps({"version": FORMAT_VERSION, "inputs": inputs}).encode()
        write_bytes_atomically(_get_record_path(output_path), data)


def compute_fingerprint(path: Path) -> str:
    """Hash the size and evenly spaced blocks of a file, a DVD title or an image sequence.

    A pipe cannot be sampled, so all pipes have the same fingerprint.
    """
    digest = hashlib.sha256()
    if path == PIPE:
        files = []
    elif path.is_dir() or (SequencePattern.parse(path) and not path.exists()):
        files = (
            list_visible_files(path, STILL_SUFFIXES) if path.is_dir() else list_existing_paths(path)
        )
        digest.update(repr([file.stat().st_size for file in files]).encode())
        files = files[:: len(files) // BLOCK_COUNT + 1]
    else:
        files = [file for file in dvd.list_input_files(path) if file.is_file()]
    for file in files:
        with file.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            digest.update(size.to_bytes(8))
            for block_index in range(BLOCK_COUNT):
                stream.seek(max(size - BLOCK_BYTES, 0) * block_index // (BLOCK_COUNT - 1))
                digest.update(stream.read(BLOCK_BYTES))
    return digest.hexdigest()


def list_existing_paths(output_path: Path) -> list[Path]:
    """Return the existing files of a pattern such as `%06d.png`, or else the path if it exists."""
    if pattern := SequencePattern.parse(output_path):
        return pattern.list_existing_files()
    return [output_path] if output_path != PIPE and output_path.exists() else []


def hash_name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()


def _get_record_path(output_path: Path) -> Path:
    return get_cache_directory("outputs") / f"{compute_fingerprint(output_path)}.json"
