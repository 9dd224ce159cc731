"""A small editor for the boxes of MP4 and QuickTime files (ISO/IEC 14496-12)."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from typing import BinaryIO, NamedTuple

from zoomsr.errors import InputError

MAX_MOOV_BYTES = 1 << 30
SAMPLE_DESCRIPTION = b"mdia", b"minf", b"stbl", b"stsd"
GEOMETRY = b"st3d", b"sv3d", b"vexu", b"hfov"  # a sample entry's stereo and projection boxes
STSD_HEADER_SIZE, VISUAL_ENTRY_HEADER_SIZE = 8, 78
HEADER_SIZES = {b"stsd": STSD_HEADER_SIZE}
AUDIO_ENTRY_HEADER_SIZES = {0: 28, 1: 44, 2: 64}  # by QuickTime's version of the entry


class BoxSpan(NamedTuple):
    """The type of a box, and the file offsets of its header, its body and its end."""

    kind: bytes
    start: int
    body: int
    end: int


@dataclass(frozen=True)
class Mp4Box:
    """An immutable box. Its children are parsed lazily, so unknown boxes are preserved."""

    kind: bytes
    body: bytes
    header_size: int = 0  # the bytes of `body` before its first child

    @classmethod
    def from_children(cls, kind: bytes, *children: Mp4Box) -> Mp4Box:
        return cls(kind, b"").with_children(children)

    def __bytes__(self) -> bytes:
        return struct.pack(">I4s", 8 + len(self.body), self.kind) + self.body

    @property
    def children(self) -> list[Mp4Box]:
        return [
            Mp4Box(span.kind, self.body[span.body : span.end], HEADER_SIZES.get(span.kind, 0))
            for span in iter_box_spans(BytesIO(self.body), self.header_size)
        ]

    def find_all(self, *kinds: bytes) -> list[Mp4Box]:
        return [child for child in self.children if child.kind in kinds]

    def find(self, kind: bytes, *subpath: bytes) -> Mp4Box | None:
        """Return the first descendant at this path of box types."""
        child = next(iter(self.find_all(kind)), None)
        return child.find(*subpath) if child and subpath else child

    def require(self, *path: bytes) -> Mp4Box:
        if box := self.find(*path):
            return box
        raise InputError(
            f"the MP4 box {self.kind.decode('latin-1')} has no {path[-1].decode()} box"
        )

    def with_children(self, children: Iterable[Mp4Box]) -> Mp4Box:
        return replace(self, body=self.body[: self.header_size] + b"".join(map(bytes, children)))

    def with_boxes(self, boxes: Iterable[Mp4Box], *removed: bytes) -> Mp4Box:
        """Return the box with `boxes` appended, without children of their or `removed` types."""
        boxes = list(boxes)
        excluded = {*removed, *(box.kind for box in boxes)}
        return self.with_children([*(c for c in self.children if c.kind not in excluded), *boxes])

    def map_boxes(self, path: tuple[bytes, ...], transform: Callable[[Mp4Box], Mp4Box]) -> Mp4Box:
        """Return the box with `transform` applied to every descendant at `path`."""
        if not path:
            return transform(self)
        return self.with_children(
            child.map_boxes(path[1:], transform) if child.kind == path[0] else child
            for child in self.children
        )

    def patch_body(self, offset: int, data: bytes) -> Mp4Box:
        return replace(self, body=self.body[:offset] + data + self.body[offset + len(data) :])


def iter_box_spans(file: BinaryIO, start: int = 0, stop: int | None = None) -> Iterator[BoxSpan]:
    """Yield the boxes from `start` to `stop`. Like FFmpeg, stop silently at an invalid size."""
    end = stop or file.seek(0, os.SEEK_END)
    while start + 8 <= end:
        file.seek(start)
        header = file.read(16)
        size, body = int.from_bytes(header[:4]), start + 8
        if size == 1:
            size, body = int.from_bytes(header[8:]), start + 16
        elif size == 0:
            size = end - start
        if not body <= start + size <= end:
            return
        yield BoxSpan(header[4:8], start, body, start + size)
        start += size


def read_moov(file: BinaryIO) -> Mp4Box | None:
    span = next((span for span in iter_box_spans(file) if span.kind == b"moov"), None)
    if span is None:
        return None
    if span.end - span.body > MAX_MOOV_BYTES:
        raise InputError(f"its moov box has {span.end - span.body} bytes; the limit is 1 GiB")
    file.seek(span.body)
    return Mp4Box(b"moov", file.read(span.end - span.body))


def rewrite_moov(file: BinaryIO, transform: Callable[[Mp4Box], Mp4Box]) -> None:
    """Replace `moov` in place. It may grow into a following `free` box, so no sample moves."""
    moov = read_moov(file)
    assert moov is not None
    spans = list(iter_box_spans(file))
    index = [span.kind for span in spans].index(b"moov")
    span, next_span = spans[index : index + 2]
    data = bytes(transform(moov))
    free_bytes = (next_span if next_span.kind == b"free" else span).end - span.start - len(data)
    assert free_bytes >= 8, "too few bytes were reserved for moov"
    file.seek(span.start)
    file.write(data + struct.pack(">I4s", free_bytes, b"free"))


def get_track_id(trak: Mp4Box) -> int:
    header = trak.require(b"tkhd").body
    return int.from_bytes(header[20:24] if header[:1] == b"\1" else header[12:16])


def get_sample_entry(trak: Mp4Box) -> Mp4Box:
    """Return the first sample entry of a video or audio track."""
    entries = trak.require(*SAMPLE_DESCRIPTION).children
    if not entries:
        raise InputError("an MP4 track has no sample description")
    if trak.require(b"mdia", b"hdlr").body[8:12] == b"soun":
        version = int.from_bytes(entries[0].body[8:10])
        return replace(
            entries[0], header_size=AUDIO_ENTRY_HEADER_SIZES.get(version, len(entries[0].body))
        )
    return replace(entries[0], header_size=VISUAL_ENTRY_HEADER_SIZE)


def replace_sample_entry(trak: Mp4Box, entry: Mp4Box) -> Mp4Box:
    return trak.map_boxes(
        SAMPLE_DESCRIPTION, lambda old: old.with_children([entry, *old.children[1:]])
    )
