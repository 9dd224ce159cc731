"""The marker segment structure of a JPEG file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

SOI = b"\xff\xd8"
EOI, SOS, COM = 0xD9, 0xDA, 0xFE
APP0, APP1, APP2, APP11, APP13, APP14, APP15 = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xEF
MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
MAX_BODY_BYTES = 0xFFFF - 2


class Segment(NamedTuple):
    marker: int
    body: bytes
    byte_offset: int  # of the marker


def iterate_segments(data: bytes) -> Iterator[Segment]:
    """Yield the segments of the first image, up to and including EOI."""
    offset = len(SOI)
    while match := MARKER.search(data, offset):
        marker, offset = match[1][0], match.end()
        if marker == EOI:
            yield Segment(marker, b"", match.start())
            return
        length = int.from_bytes(data[offset : offset + 2])
        yield Segment(marker, data[offset + 2 : offset + length], match.start())
        offset += length


def build_segment(marker: int, body: bytes) -> bytes:
    """Return a serialized segment. `body` has at most MAX_BODY_BYTES."""
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body
