"""Telling stills, animations and videos apart, and reading the frames of any of them."""

from collections.abc import Iterator
from pathlib import Path

from zoomsr.errors import InputError
from zoomsr.files import list_visible_files
from zoomsr.imaging.frames import Frame
from zoomsr.media.containers import open_input
from zoomsr.media.read.decode import decode_frames
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline
from zoomsr.media.stills.png_chunks import iterate_chunks
from zoomsr.settings import STILL_SUFFIXES

ANIMATION_SUFFIXES = frozenset((".gif", ".png", ".apng", ".webp", ".avif"))
HEADER_BYTES = 1 << 20
WEBP_ANIMATION_FLAG = 2


def is_still(path: Path) -> bool:
    return path.suffix.lower() in STILL_SUFFIXES and not is_animation(path)


def is_animation(path: Path) -> bool:
    """Return whether `path` is a GIF, or an animated PNG, WebP or AVIF."""
    header = _read_header(path)
    if header[8:16] == b"WEBPVP8X":
        return bool(int.from_bytes(header[20:21]) & WEBP_ANIMATION_FLAG)
    frame_counts = (chunk.body[:4] for chunk in iterate_chunks(header) if chunk.type == b"acTL")
    is_apng = int.from_bytes(next(frame_counts, b"")) > 1
    return is_apng or header.startswith(b"GIF8") or is_avif_animation(path)


def is_avif_animation(path: Path) -> bool:
    return _read_header(path)[4:12] == b"ftypavis"


def has_audio(video_path: Path) -> bool:
    with open_input(video_path) as container:
        return bool(container.streams.audio)


def count_frames(video_path: Path) -> int:
    try:
        return len(scan_timeline(probe_container(video_path), capture_log=False))
    except InputError as error:
        raise InputError(f"{video_path}: {error}") from error


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield the frames of a video, a still or a directory of stills, as they are stored."""
    current_path = path
    try:
        if path.is_dir() or is_still(path):
            from zoomsr.media.stills.image_files import read_images

            paths = list_visible_files(path, STILL_SUFFIXES) if path.is_dir() else [path]
            for index, current_path in enumerate(paths):
                yield read_images(current_path)[0].decode_frame(index)
        else:
            metadata = probe_container(path)
            timeline = scan_timeline(metadata, capture_log=False)
            yield from decode_frames(metadata, timeline, range(len(timeline)))
    except (InputError, OSError) as error:
        raise InputError(f"{current_path}: {getattr(error, 'strerror', None) or error}") from error


def _read_header(path: Path) -> bytes:
    """Return the first bytes of `path`, or b"" unless it has the suffix of an animation format."""
    if path.suffix.lower() not in ANIMATION_SUFFIXES or not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(HEADER_BYTES)
    except OSError:
        return b""  # the decoder reports the cause
