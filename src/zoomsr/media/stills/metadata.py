"""The metadata of an image, independent of the file format that stores it."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.stills.attachments import (
    NO_ATTACHMENTS,
    Attachments,
    remove_attachment_properties,
)

COMMENT_KEYWORD = "Comment"
XMP_IDENTIFIER = b"http://ns.adobe.com/xap/1.0/\0"  # the prefix of a JPEG APP1 segment
NOTE_NAMESPACE = "http://ns.adobe.com/xmp/note/"
RESOURCE_SIGNATURE = b"8BIM"
IPTC_RESOURCE_ID, THUMBNAIL_RESOURCE_IDS = 0x404, (0x409, 0x40C)


class TextEntry(NamedTuple):
    """A PNG text chunk, or a JPEG or GIF comment."""

    keyword: str
    value: bytes  # UTF-8 if from a PNG; a comment declares no encoding
    png_chunk: bytes = b""  # the original, which also has a language tag

    def to_comment(self) -> bytes:
        """Return the text for a format that has no keywords."""
        prefix = "" if self.keyword == COMMENT_KEYWORD else f"{self.keyword}: "
        return prefix.encode() + self.value


@dataclass(frozen=True)
class ImageMetadata:
    exif: bytes = b""
    xmp: bytes = b""
    extended_xmp: bytes = b""  # a JPEG's second packet, for what exceeds one segment
    icc_profile: bytes = b""
    dpi: tuple[float, float] | None = None
    iptc: bytes = b""  # IPTC-IIM datasets
    photoshop_resources: bytes = b""  # other than IPTC: clipping paths, print settings
    text: tuple[TextEntry, ...] = ()
    png_colour_chunks: bytes = b""
    heif_properties: Mapping[str, Any] = field(default_factory=dict)  # pillow-heif's `info` keys
    attachments: Attachments = NO_ATTACHMENTS
    malformed: tuple[str, ...] = ()  # the names of the blocks that could not be parsed

    def report_malformed(self, name: str) -> ImageMetadata:
        """Return a copy that lists the block `name` as malformed."""
        return replace(self, malformed=tuple(dict.fromkeys((*self.malformed, name))))

    def remove_attachments(self) -> ImageMetadata:
        """Return a copy without attachments, whose single XMP packet does not refer to them."""
        xmp = remove_attachment_properties(self.merge_xmp())
        return replace(self, xmp=xmp, extended_xmp=b"", attachments=NO_ATTACHMENTS)

    def merge_xmp(self) -> bytes:
        """Return one packet with the properties of both the standard and the extended XMP."""
        with suppress(ValueError):
            packet = Xmp.parse(self.xmp)
            packet.remove_properties(NOTE_NAMESPACE, "HasExtendedXMP")
            packet.merge_packet(Xmp.parse(self.extended_xmp))
            return bytes(packet)
        return self.xmp

    def add_photoshop_resources(self, data: bytes) -> ImageMetadata:
        """Return a copy with the image resource blocks in `data`, less Photoshop's thumbnail."""
        iptc, blocks, offset = self.iptc, [self.photoshop_resources], 0
        with suppress(struct.error):
            while data.startswith(RESOURCE_SIGNATURE, offset):
                resource_id, name_length = struct.unpack_from(">HB", data, offset + 4)
                size_offset = offset + 6 + (name_length + 2) // 2 * 2
                (size,) = struct.unpack_from(">I", data, size_offset)
                if (end := size_offset + 4 + size) > len(data):
                    break
                if resource_id == IPTC_RESOURCE_ID:
                    iptc = data[end - size : end]
                elif resource_id not in THUMBNAIL_RESOURCE_IDS:
                    blocks.append(data[offset:end] + bytes(size % 2))
                offset = end + size % 2
        result = replace(self, iptc=iptc, photoshop_resources=b"".join(blocks))
        return result.report_malformed("IPTC") if data[offset:].strip(b"\0") else result

    def build_photoshop_resources(self) -> bytes:
        """Return all image resource blocks, with the IPTC datasets as the first."""
        if not self.iptc:
            return self.photoshop_resources
        header = RESOURCE_SIGNATURE + struct.pack(">H2xI", IPTC_RESOURCE_ID, len(self.iptc))
        return header + self.iptc + bytes(len(self.iptc) % 2) + self.photoshop_resources
