"""Hide spherical metadata from FFmpeg, which rejects a whole file if it is malformed."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from zoomsr.media.boxes import ebml, matroska, mp4_boxes

NAME = "masked spherical metadata"
UNKNOWN_ELEMENT = (0x767F).to_bytes(2)


class MaskedFile(io.RawIOBase):
    """A read-only file in which `masks` replaces the bytes at some offsets."""

    name = NAME

    def __init__(self, path: Path, masks: dict[int, bytes]) -> None:
        self._file, self._masks = path.open("rb", buffering=0), masks

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        byte_count = self._file.readinto(buffer) or 0
        for offset, mask in self._masks.items():
            for index, byte in enumerate(mask, offset - start):
                if 0 <= index < byte_count:
                    buffer[index] = byte
        return byte_count

    def close(self) -> None:
        self._file.close()
        super().close()


def mask_spherical_metadata(path: Path) -> MaskedFile | None:
    """Return a view of an MP4 or Matroska file without its spherical metadata, if it has any."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        masks = dict.fromkeys(_find_projection_elements(file), UNKNOWN_ELEMENT)
        masks |= dict.fromkeys(_find_geometry_boxes(file), b"free")
    return MaskedFile(path, masks) if masks else None


def _find_geometry_boxes(file: BinaryIO) -> Iterator[int]:
    """Yield the file offset of the type of each stereo or projection box."""

    def list_children(parent: mp4_boxes.BoxSpan, header_size: int = 0) -> list[mp4_boxes.BoxSpan]:
        return list(mp4_boxes.iter_box_spans(file, parent.body + header_size, parent.end))

    boxes = [span for span in mp4_boxes.iter_box_spans(file) if span.kind == b"moov"]
    for kind in (b"trak", *mp4_boxes.SAMPLE_DESCRIPTION):
        boxes = [child for box in boxes for child in list_children(box) if child.kind == kind]
    for description in boxes:
        for entry in list_children(description, mp4_boxes.STSD_HEADER_SIZE):
            for box in list_children(entry, mp4_boxes.VISUAL_ENTRY_HEADER_SIZE):
                if box.kind in mp4_boxes.GEOMETRY:
                    yield box.start + 4


def _find_projection_elements(file: BinaryIO) -> Iterator[int]:
    """Yield the file offset of the ID of each Projection element."""
    header = file.read(matroska.HEADER_BYTES)
    if header.startswith(ebml.MAGIC) and (
        tracks := ebml.find_element(header, ebml.SEGMENT, ebml.TRACKS)
    ):
        for entry in ebml.iter_elements(tracks.body):
            if projection := ebml.find_element(entry.body, ebml.VIDEO, matroska.PROJECTION):
                body = tracks.start + entry.start + projection.start
                yield header.rindex(matroska.PROJECTION.to_bytes(2), 0, body - 1)
