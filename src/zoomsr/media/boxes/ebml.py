"""A minimal EBML (RFC 8794) parser and encoder, for the header of a Matroska file."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

SEGMENT, TRACKS, TRACK_ENTRY, VIDEO, VOID = 0x18538067, 0x1654AE6B, 0xAE, 0xE0, 0xEC
MAGIC = bytes.fromhex("1a45dfa3")
SIZE_BYTES = 8

Children = dict[int, bytes | int | float]


class Element(NamedTuple):
    id: int
    body: bytes
    start: int = 0  # the offset of `body` in the parsed data


def iter_elements(data: bytes) -> Iterator[Element]:
    """Yield the complete elements of `data`, and a Segment even if it is truncated."""
    offset = 0
    while offset < len(data):
        size_offset = offset + 9 - data[offset].bit_length()
        if size_offset >= len(data):
            return
        size_bytes = 9 - data[size_offset].bit_length()
        start = size_offset + size_bytes
        size = int.from_bytes(data[size_offset:start]) & ((1 << 7 * size_bytes) - 1)
        element_id = int.from_bytes(data[offset:size_offset])
        if start + size > len(data) and element_id != SEGMENT:
            return
        yield Element(element_id, data[start : start + size], start)
        offset = start + size


def find_element(data: bytes, *path: int) -> Element | None:
    """Return the first element at `path`, with its offset in `data`."""
    element, offset = None, 0
    for element_id in path:
        element = next((child for child in iter_elements(data) if child.id == element_id), None)
        if element is None:
            return None
        data, offset = element.body, offset + element.start
    return element and element._replace(start=offset)


def read_body(data: bytes, *path: int) -> bytes:
    """Return the body of the element at `path`, or empty bytes if it is absent."""
    element = find_element(data, *path)
    return element.body if element else b""


def read_uint(data: bytes, *path: int) -> int:
    """Return the unsigned integer at `path`, or 0 if it is absent."""
    return int.from_bytes(read_body(data, *path))


def parse_children(data: object) -> Children:
    assert isinstance(data, bytes)
    return {element.id: element.body for element in iter_elements(data) if element.id != VOID}


def encode_element(element_id: int, value: bytes | int | float) -> bytes:
    if isinstance(value, float):
        value = struct.pack(">d", value)
    elif isinstance(value, int):
        value = value.to_bytes(max((value.bit_length() + 7) // 8, 1))
    size = (1 << 7 * SIZE_BYTES | len(value)).to_bytes(SIZE_BYTES)
    return element_id.to_bytes((element_id.bit_length() + 7) // 8) + size + value


def encode_children(children: Children) -> bytes:
    return b"".join(encode_element(element_id, value) for element_id, value in children.items())


def encode_void(length: int) -> bytes:
    """Return a Void element of exactly `length` bytes."""
    return encode_element(VOID, bytes(length - 1 - SIZE_BYTES))


def decode_float(body: bytes) -> float:
    return float(struct.unpack(">f" if len(body) == 4 else ">d", body)[0]) if body else 0.0
