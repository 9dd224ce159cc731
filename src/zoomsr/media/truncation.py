"""Detection of truncated files. FFmpeg's demuxers treat truncation as a normal end of file."""

import os
from pathlib import Path

from zoomsr.media import dvd

READ_BYTES = 1 << 17  # from each end of the file; longer than any Ogg page
TS_PACKET_SIZES = 188, 192, 204
UNKNOWN_RIFF_LENGTH = 0xFFFFFFFF
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
OGG_HEADER_BYTES = 27


def is_truncated(path: Path, demuxer: str, byte_count: int) -> bool:
    """Return whether an input of `byte_count` bytes ends before its own structure does."""
    if demuxer == "mpegts":
        return all(byte_count % packet_size for packet_size in TS_PACKET_SIZES)
    if dvd.is_title(path):
        return False
    with path.open("rb") as file:
        head = file.read(READ_BYTES)
        file.seek(max(file.seek(0, os.SEEK_END) - READ_BYTES, 0))
        tail = file.read()
    match demuxer:
        case "apng":
            return b"IEND" not in tail
        case "avi" | "webp_anim":
            return byte_count - 8 < int.from_bytes(head[4:8], "little") < UNKNOWN_RIFF_LENGTH
        case "asf":  # a broadcast declares a length of 0
            properties = head.partition(ASF_FILE_PROPERTIES)[2]
            return byte_count < int.from_bytes(properties[24:32], "little")
        case "ogg":
            page = tail[tail.rfind(b"OggS\0") :]
            segment_count = int.from_bytes(page[OGG_HEADER_BYTES - 1 : OGG_HEADER_BYTES])
            body_bytes = sum(page[OGG_HEADER_BYTES:][:segment_count])
            return len(page) < OGG_HEADER_BYTES + segment_count + body_bytes
    return False
