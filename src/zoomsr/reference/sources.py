"""Reading reference images from a still, a directory of stills or a video."""

import hashlib
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np

from zoomsr.cache import compute_file_digest
from zoomsr.errors import InputError
from zoomsr.files import list_visible_files
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.decode import decode_frames
from zoomsr.media.read.frame_reader import is_still
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline
from zoomsr.settings import STILL_SUFFIXES

MAX_IMAGES = 64  # a longer directory or video is subsampled at even intervals


def list_reference_files(reference: Path, max_count: int | None = MAX_IMAGES) -> list[Path]:
    if not reference.exists():
        raise InputError("no such file")
    paths = list_visible_files(reference, STILL_SUFFIXES) if reference.is_dir() else [reference]
    return paths[:: -(-len(paths) // max_count)] if max_count and paths else paths


def compute_reference_digest(reference: Path) -> str:
    digests = (bytes.fromhex(compute_file_digest(path)) for path in list_reference_files(reference))
    return hashlib.sha256(b"".join(digests)).hexdigest()


def read_reference_images(reference: Path) -> Iterator[tuple[str, NDArray | str]]:
    """Yield each image's name with its upright RGB pixels, or with the error that it raised."""
    for path in list_reference_files(reference):
        if not is_still(path):
            yield from ((f"frame {index}", rgb) for index, rgb in read_file_images(path))
            continue
        try:
            yield from ((path.name, rgb) for _, rgb in read_file_images(path))
        except InputError as error:
            yield path.name, str(error)


def read_file_images(
    path: Path, indices: Container[int] | None = None
) -> Iterator[tuple[int, NDArray]]:
    """Yield (index, upright 8-bit RGB) for a still, or for evenly spaced frames of a video."""
    if is_still(path):
        from zoomsr.media.stills import image_files

        yield 0, image_files.read_upright_rgb(path)
        return
    metadata = probe_container(path)
    timeline = scan_timeline(metadata)
    stride = -(-len(timeline) // MAX_IMAGES)
    for frame in decode_frames(metadata, timeline, range(len(timeline))):
        if frame.index % stride == 0 and (indices is None or frame.index in indices):
            rgb = np.rot90(colour.frame_to_rgb24(frame), metadata.video_metadata.rotation_quadrants)
            yield frame.index, np.ascontiguousarray(rgb)
