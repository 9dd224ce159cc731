"""The chunk structure of a PNG file."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_END = 33  # byte offset after the signature and IHDR


class Chunk(NamedTuple):
    type: bytes
    body: bytes
    serialized: bytes  # as stored, including the length and the CRC


def iterate_chunks(data: bytes) -> Iterator[Chunk]:
    """Yield the chunks up to and including IEND. `data` may be a prefix of the file."""
    offset = len(SIGNATURE)
    while data.startswith(SIGNATURE) and offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        serialized = data[offset : offset + length + 12]
        yield Chunk(chunk_type, serialized[8 : 8 + length], serialized)
        if chunk_type == b"IEND":
            return
        offset += length + 12


def build_chunk(chunk_type: bytes, body: bytes) -> bytes:
    """Return a serialized chunk with its length and CRC."""
    return len(body).to_bytes(4) + chunk_type + body + zlib.crc32(chunk_type + body).to_bytes(4)
