"""The block structure of a GIF file, and the corrections that FFmpeg's codec needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import batched
from pathlib import Path

SIGNATURE = b"GIF8"
EXTENSION, IMAGE = b"!", b","
GRAPHIC_CONTROL, COMMENT = b"!\xf9\x04", b"!\xfe"
SCREEN_DESCRIPTOR_END, IMAGE_DESCRIPTOR_BYTES = 13, 10
# Browsers show a frame whose delay is under 2 centiseconds for 10 centiseconds.
MIN_DELAY, DEFAULT_DELAY = 2, 10
DISPOSAL_MASK, RESTORE_BACKGROUND = 0b11100, 2 << 2
TRANSPARENCY_FLAG, RESERVED_TRANSPARENT_INDEX = 1, 255
MAX_SUB_BLOCK_BYTES = 255


def open_normalized_gif(path: Path) -> BytesIO | None:
    """Return the GIF at `path` with the frame delays that browsers use, or None for another file.

    Every image also gains a graphic control extension, which GIF87a lacks: FFmpeg decodes only the
    first of consecutive images without one.
    """
    data = b""
    with suppress(OSError):  # FFmpeg reports the cause
        if path.is_file():
            with path.open("rb") as file:
                data = SIGNATURE + file.read() if file.read(len(SIGNATURE)) == SIGNATURE else b""
    if not data:
        return None
    blocks, has_control = [], False
    for block in _split_blocks(data):
        if block.startswith(IMAGE):
            if not has_control:
                blocks.append(
                    GRAPHIC_CONTROL + b"\0" + DEFAULT_DELAY.to_bytes(2, "little") + bytes(2)
                )
            has_control = False
        elif block.startswith(GRAPHIC_CONTROL):
            has_control = True
            if int.from_bytes(block[4:6], "little") < MIN_DELAY:
                block = block[:4] + DEFAULT_DELAY.to_bytes(2, "little") + block[6:]
        blocks.append(block)
    return BytesIO(b"".join(blocks))


def set_background_disposal(packet: bytes) -> bytes:
    """Return an encoded frame, marked to be cleared before the next one is drawn.

    An opaque frame also declares the transparent index that FFmpeg's `palettegen` reserves, because
    some decoders take the whole file's pixel format from its first frame.
    """
    blocks = list(map(bytearray, _split_blocks(packet)))
    for block in blocks:
        if block.startswith(GRAPHIC_CONTROL):
            block[6] = block[6] if block[3] & TRANSPARENCY_FLAG else RESERVED_TRANSPARENT_INDEX
            block[3] = block[3] & ~DISPOSAL_MASK | RESTORE_BACKGROUND | TRANSPARENCY_FLAG
    return b"".join(blocks)


def insert_comments(packet: bytes, comments: Iterable[bytes]) -> bytes:
    """Return an encoded frame with a comment extension for each of `comments` before it."""
    extensions = b""
    for text in comments:
        parts = batched(text, MAX_SUB_BLOCK_BYTES, strict=False)
        extensions += COMMENT + b"".join(bytes([len(part), *part]) for part in parts) + b"\0"
    return b"".join(
        extensions + block if block.startswith(GRAPHIC_CONTROL) else block
        for block in _split_blocks(packet)
    )


def _split_blocks(data: bytes) -> Iterator[bytes]:
    """Yield any file header, each extension and image, and then the rest of `data` unparsed."""
    start = 0
    if data.startswith(SIGNATURE):
        start = SCREEN_DESCRIPTOR_END + _get_palette_bytes(data[10:11])
        yield data[:start]
    while (introducer := data[start : start + 1]) in (EXTENSION, IMAGE):
        end = start + 2
        if introducer == IMAGE:
            end = start + IMAGE_DESCRIPTOR_BYTES
            end += _get_palette_bytes(data[end - 1 : end]) + 1  # and the LZW code size
        while end < len(data) and data[end]:
            end += data[end] + 1
        yield data[start : end + 1]
        start = end + 1
    yield data[start:]


def _get_palette_bytes(packed_field: bytes) -> int:
    flags = int.from_bytes(packed_field)
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0
