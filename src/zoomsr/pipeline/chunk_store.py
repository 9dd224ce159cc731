"""Encoded chunks, stored beside the output until it is published, so that a job can resume."""

import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from zoomsr.cache import compute_cache_key, compute_file_digest
from zoomsr.errors import OutputError
from zoomsr.files import PIPE, rename_with_retries, sync_file, write_bytes_atomically
from zoomsr.media.containers import Packet

FORMAT_VERSION = 3
LOCK, MANIFEST = "lock", "plan.json"
CHUNK_NAME = re.compile(r"\d+-[0-9a-f]+\.\w+")
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}\.part")


class Chunk(NamedTuple):
    """Consecutive frames, encoded into one file."""

    frame_range: range
    path: Path
    missing: list[int]  # the indices of frames that did not decode
    corrupt: list[int]  # and of those that decoded only in part
    extra: dict[str, Any]  # JSON, from `FrameSink.encode_chunk`
    statistics: dict[str, float]  # the sums of its frames'
    packets: Sequence[Packet] = ()  # of a pipe's other streams; they are not stored

    @property
    def frame_count(self) -> int:
        return len(self.frame_range) - len(self.missing)


class ChunkStore:
    """A directory of chunks. There is no ledger: a chunk is complete if its checksum matches."""

    def __init__(self, directory: Path, chunk_suffix: str) -> None:
        self.directory, self._chunk_suffix = directory, chunk_suffix

    def read_chunk_frames(self, key: str) -> int | None:
        """Return the length of the stored chunks, or None if they belong to another `key`."""
        manifest = _read_json(self.directory / MANIFEST)
        chunk_frames = manifest.get("chunk_frames")
        manifest.pop("model", None)
        if isinstance(chunk_frames, int) and manifest == _make_manifest(key, chunk_frames):
            return chunk_frames
        return None

    def reset(self, key: str, chunk_frames: int, model_name: str | None = None) -> None:
        """Delete every chunk, and record the arguments for the new ones."""
        (self.directory / MANIFEST).unlink(missing_ok=True)
        self.delete_entries(CHUNK_NAME)
        manifest = json.dumps(_make_manifest(key, chunk_frames) | {"model": model_name})
        write_bytes_atomically(self.directory / MANIFEST, manifest.encode())

    def make_temporary_path(self) -> Path:
        """Return an unused path in the store. Whatever is left there is deleted."""
        return self.directory / f".{secrets.token_hex(8)}.part"

    def get_chunk_path(self, frame_range: range) -> Path:
        return self.directory / f"{frame_range.start:09}-{frame_range.stop:09}{self._chunk_suffix}"

    def add_chunk(self, chunk: Chunk) -> Chunk:
        """Move `chunk` from its temporary path into the store, and return it at its new path."""
        path = self.get_chunk_path(chunk.frame_range)
        record = {
            "missing": chunk.missing,
            "corrupt": chunk.corrupt,
            "extra": chunk.extra,
            "statistics": chunk.statistics,
        }
        checksum = _compute_checksum(chunk.frame_range, chunk.path, record)
        path.with_suffix(".json").write_text(json.dumps(record | {"checksum": checksum}))
        sync_file(chunk.path)
        rename_with_retries(chunk.path, path)
        return chunk._replace(path=path)

    def load_chunk(self, frame_range: range) -> Chunk | None:
        """Return the stored chunk, or None if it is absent or its checksum does not match."""
        path = self.get_chunk_path(frame_range)
        record = _read_json(path.with_suffix(".json"))
        with suppress(OSError):
            if record.pop("checksum", None) == _compute_checksum(frame_range, path, record):
                names = "missing", "corrupt", "extra", "statistics"
                return Chunk(frame_range, path, *(record[name] for name in names))
        return None

    def list_entries(self, name_pattern: re.Pattern[str]) -> list[Path]:
        return [path for path in self.directory.iterdir() if name_pattern.fullmatch(path.name)]

    def delete_entries(self, name_pattern: re.Pattern[str]) -> None:
        """Delete by name, so that nothing that zoomsr did not write is ever deleted."""
        for path in self.list_entries(name_pattern):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def delete_chunk(chunk: Chunk) -> None:
    chunk.path.unlink()
    chunk.path.with_suffix(".json").unlink()


@contextmanager
def open_chunk_store(output_path: Path, chunk_suffix: str) -> Iterator[ChunkStore]:
    """Lock and yield the store of `output_path`, which only its owner can read.

    It is deleted on exit, unless the block fails and leaves chunks to resume from.
    """
    if output_path == PIPE:
        with tempfile.TemporaryDirectory(prefix="zoomsr-") as directory:
            yield ChunkStore(Path(directory), chunk_suffix)
        return
    store = ChunkStore(_get_store_directory(output_path), chunk_suffix)
    store.directory.mkdir(parents=True, exist_ok=True)
    # Not `mkdir(0o700)`: on Windows that sets an ACL, which the output would inherit.
    with suppress(OSError):  # some file systems have no permissions
        store.directory.chmod(store.directory.stat().st_mode & ~0o077)
    try:
        lock = FileLock(store.directory / LOCK).acquire(timeout=0)
    except Timeout:
        raise OutputError(f"another zoomsr is writing {output_path}") from None
    keep = True
    try:
        with lock:
            try:
                store.delete_entries(TEMPORARY_NAME)
                yield store
                keep = False
            finally:
                with suppress(OSError):
                    store.delete_entries(TEMPORARY_NAME)
                    keep = keep and bool(store.list_entries(CHUNK_NAME))
                    if not keep:
                        store.delete_entries(CHUNK_NAME)
                        (store.directory / MANIFEST).unlink(missing_ok=True)
                        _delete_directory(store.directory)
    finally:
        if not keep and os.name == "nt":  # Windows cannot delete a lock file that is open
            with suppress(OSError):
                _delete_directory(store.directory)


def read_stored_model(output_path: Path) -> str | None:
    """Return the name of the model that made the stored chunks of `output_path`, if any."""
    return _read_json(_get_store_directory(output_path) / MANIFEST).get("model")


def _get_store_directory(output_path: Path) -> Path:
    target = output_path.resolve()  # a rename cannot cross file systems, but a symlink can
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]
    return target.with_name(f".{target.name[:48]}.{digest}.zoomsr")


def _delete_directory(directory: Path) -> None:
    (directory / LOCK).unlink(missing_ok=True)
    directory.rmdir()


def _make_manifest(key: str, chunk_frames: int) -> dict[str, Any]:
    checksum = compute_cache_key("store", FORMAT_VERSION, job=key, chunk_frames=chunk_frames)
    return {"chunk_frames": chunk_frames, "key": checksum}


def _compute_checksum(frame_range: range, path: Path, record: dict[str, Any]) -> str:
    digest = compute_file_digest(path)
    return compute_cache_key("chunk", FORMAT_VERSION, at=frame_range, digest=digest, record=record)


def _read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if the file is absent or malformed."""
    try:
        value = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return value if isinstance(value, dict) else {}
