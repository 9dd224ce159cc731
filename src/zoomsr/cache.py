"""Cache directories, file digests and content-based cache keys."""

import hashlib
import json
import os
from dataclasses import fields, is_dataclass
from enum import Enum
from fractions import Fraction
from pathlib import Path

import platformdirs

KEY_DIGITS = 32


def get_cache_directory(kind: str, root: Path | None = None, *, mode: int = 0o700) -> Path:
    """Return the cache subdirectory `kind`, whose contents are safe to delete.

    It is created with `mode`: by default private, because it may hold copies of the user's images.
    """
    default_root = os.environ.get("ZOOMSR_CACHE") or platformdirs.user_cache_path("zoomsr")
    directory = Path(root or default_root, kind)
    directory.mkdir(mode, parents=True, exist_ok=True)
    return directory


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file's contents in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_cache_key(kind: str, version: int, /, **dependencies: object) -> str:
    """Hash everything that a cached result of this `kind` depends on, keyword names included.

    Increment `version` when the same dependencies would give another result. A value of None
    counts as absent, so a new dependency that defaults to None keeps existing keys. An object with
    a `stored_form` property is hashed as that value, `{"Name": {"field": value}}` by convention,
    and any other dataclass as its field values in order, so no key depends on a Python name.
    """
    text = json.dumps([kind, version, _to_json_value(dependencies)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_DIGITS]


def _to_json_value(value: object) -> object:
    """Convert `value` to JSON types. Paths are rejected: pass the file's digest instead."""
    match value:
        case object(stored_form=stored_form):
            return _to_json_value(stored_form)
        case Enum():
            return value.name
        case float() if value.is_integer():
            return int(value)
        case None | str() | int() | float():
            return value
        case bytes():
            return {"hex": value.hex()}
        case Fraction():
            return {"fraction": [value.numerator, value.denominator]}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case tuple() | list():
            return [_to_json_value(item) for item in value]
        case dict():
            return {name: _to_json_value(item) for name, item in value.items() if item is not None}
    if is_dataclass(value):
        return {"fields": [_to_json_value(getattr(value, field.name)) for field in fields(value)]}
    raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")
