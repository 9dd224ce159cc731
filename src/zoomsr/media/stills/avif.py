"""The AVIF properties that Pillow and OpenCV neither report nor set."""

import re
import struct

from zoomsr.media.stills.cicp import ColourTags

NCLX_BOX = re.compile(rb"(?<=\0\0\0\x13colrnclx).{4}(?=(..))", re.DOTALL)
AV1_CONFIGURATION_BOX = re.compile(rb"av1C\x81.(.)", re.DOTALL)
METADATA_ITEM_TYPE = re.compile(rb"(infe\x02.{7})(?:Exif|mime)", re.DOTALL)
SEQUENCE_HEADER_OBU = re.compile(rb"\x12\x00\x0a([\x04-\x20])")  # after a temporal delimiter


def read_bit_depth(data: bytes) -> int:
    match = AV1_CONFIGURATION_BOX.search(data)
    flags = match[1][0] if match else 0
    return 12 if flags & 0x20 else 10 if flags & 0x40 else 8


def read_colour_tags(data: bytes) -> ColourTags:
    match = NCLX_BOX.search(data)
    return ColourTags(*struct.unpack(">2H", match[0])) if match else ColourTags()


def mask_metadata_items(data: bytes) -> bytes:
    """Return the file with its EXIF and XMP items renamed, so that decoders skip them.

    libavif refuses a file with malformed EXIF, and OpenCV one whose EXIF follows the pixel data.
    """
    header, separator, media_data = data.partition(b"mdat")
    return METADATA_ITEM_TYPE.sub(rb"\1skip", header) + separator + media_data


def set_colour_tags(data: bytes, tags: ColourTags) -> bytes:
    """Return a file that libavif wrote, with `tags` in its `colr` boxes and its AV1 bitstream.

    Some decoders read the box and others the sequence header, so the two must agree.
    """
    header, separator, media_data = data.partition(b"mdat")
    box = NCLX_BOX.search(header)
    if tags.is_srgb_compatible or not box:
        return data
    matrix = int.from_bytes(box[1])
    old_bits, new_bits = (
        f"1{primaries:08b}{transfer:08b}{matrix:08b}"  # after color_description_present_flag
        for primaries, transfer in (read_colour_tags(header), tags)
    )
    bitstream = bytearray(media_data)
    for match in SEQUENCE_HEADER_OBU.finditer(media_data):
        payload = media_data[match.end() : match.end() + match[1][0]]
        # color_config() is not byte-aligned, and is the last structure of the header.
        before, found, after = f"{int.from_bytes(payload):0{8 * len(payload)}b}".rpartition(
            old_bits
        )
        if found:
            payload = int(before + new_bits + after, 2).to_bytes(len(payload))
            bitstream[match.end() : match.end() + len(payload)] = payload
    header = NCLX_BOX.sub(lambda _: struct.pack(">2H", *tags), header)
    return header + separator + bitstream
