"""Reading and writing the metadata segments of a JPEG file."""

import base64
import hashlib
import struct
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from zoomsr.media.boxes.spherical_xml import PHOTO_SPHERE
from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.stills import attachments
from zoomsr.media.stills.attachments import IMAGE_NAMESPACE, MPF_IDENTIFIER
from zoomsr.media.stills.exif import EXIF_IDENTIFIER
from zoomsr.media.stills.jpeg_segments import (
    APP0,
    APP1,
    APP2,
    APP11,
    APP13,
    APP14,
    APP15,
    COM,
    MAX_BODY_BYTES,
    SOI,
    SOS,
    build_segment,
    iterate_segments,
)
from zoomsr.media.stills.metadata import (
    COMMENT_KEYWORD,
    NOTE_NAMESPACE,
    XMP_IDENTIFIER,
    ImageMetadata,
    TextEntry,
)

EXTENDED_XMP_IDENTIFIER = b"http://ns.adobe.com/xmp/extension/\0"
ICC_IDENTIFIER, PHOTOSHOP_IDENTIFIER = b"ICC_PROFILE\0", b"Photoshop 3.0\0"
IDENTIFIERS = {
    APP1: (EXIF_IDENTIFIER, XMP_IDENTIFIER, EXTENDED_XMP_IDENTIFIER),
    APP2: (ICC_IDENTIFIER, MPF_IDENTIFIER),
    APP13: (PHOTOSHOP_IDENTIFIER,),
    COM: (b"",),
}
EXTENDED_XMP_HEADER = struct.Struct(">32s2I")  # MD5 digest, total length, offset
MIN_COLOUR_SEGMENT_BYTES = 12  # of the JFIF and Adobe segments, which identify the colour space
MAX_XMP_BYTES = MAX_BODY_BYTES - len(XMP_IDENTIFIER)
NOTE_BYTES = 300  # reserved for the HasExtendedXMP property


def split_jpeg(data: bytes) -> tuple[bytes, ImageMetadata]:
    """Return the JPEG file without its metadata, on which decoders can fail, and that metadata."""
    segments = list(iterate_segments(data))
    scan_offset = next((segment.byte_offset for segment in segments if segment.marker == SOS), None)
    if scan_offset is None:
        return data, ImageMetadata()
    decoder_segments, vendor_segments = [SOI], []
    blocks = defaultdict[bytes, list[bytes]](list)
    for marker, body, byte_offset in segments:
        identifier = next(filter(body.startswith, IDENTIFIERS.get(marker, ())), None)
        if identifier is not None:
            blocks[identifier].append(body.removeprefix(identifier))
        elif APP0 < marker <= APP15 and marker != APP14:
            if marker != APP11:  # JUMBF and JPEG XT are bound to the original pixel data
                vendor_segments.append(build_segment(marker, body))
        elif byte_offset < scan_offset and (marker < APP0 or len(body) >= MIN_COLOUR_SEGMENT_BYTES):
            decoder_segments.append(build_segment(marker, body))
    metadata = ImageMetadata(
        exif=b"".join(blocks[EXIF_IDENTIFIER]),
        xmp=next(iter(blocks[XMP_IDENTIFIER]), b""),
        icc_profile=b"".join(block[2:] for block in sorted(blocks[ICC_IDENTIFIER])),
        text=tuple(TextEntry(COMMENT_KEYWORD, comment) for comment in blocks[b""]),
    ).add_photoshop_resources(b"".join(blocks[PHOTOSHOP_IDENTIFIER]))
    try:
        metadata = replace(metadata, extended_xmp=_join_extended_xmp(metadata.xmp, blocks))
    except ValueError, struct.error:
        metadata = metadata.report_malformed("extended XMP")
    file_attachments = attachments.find_jpeg_attachments(
        data, segments, b"".join(vendor_segments), metadata.xmp
    )
    decoder_data = b"".join(decoder_segments) + data[scan_offset:]
    return decoder_data, replace(metadata, attachments=file_attachments)


def add_jpeg_metadata(data: bytes, metadata: ImageMetadata) -> bytes:
    """Return the JPEG file `data` with the XMP, IPTC, text and attachments of `metadata`."""
    segments = _build_xmp_segments(metadata)
    resources = metadata.build_photoshop_resources()
    for part in _split_bytes(resources, MAX_BODY_BYTES - len(PHOTOSHOP_IDENTIFIER)):
        segments.append(build_segment(APP13, PHOTOSHOP_IDENTIFIER + part))
    for entry in metadata.text:
        parts = _split_bytes(entry.to_comment(), MAX_BODY_BYTES)
        segments += [build_segment(COM, part) for part in parts]
    offset = next(s.byte_offset for s in iterate_segments(data) if s.marker not in (APP0, APP1))
    header = data[:offset] + b"".join(segments)
    return attachments.join_jpeg(header, data[offset:], metadata.attachments)


def extract_embedded_image(metadata: ImageMetadata) -> bytes:
    """Return the file in XMP's GImage:Data, the right eye of a Cardboard Camera photo, or b"".

    Raises ValueError if it cannot be decoded.
    """
    for packet in (metadata.extended_xmp, metadata.xmp):
        if IMAGE_NAMESPACE.encode() in packet and (
            text := Xmp.parse(packet).get_properties(IMAGE_NAMESPACE).get("Data")
        ):
            return base64.b64decode(text + "==")  # the app omits the padding
    return b""


def replace_embedded_image(metadata: ImageMetadata, jpeg: bytes) -> ImageMetadata:
    """Return `metadata` with `jpeg` as its GImage:Data."""
    standard, extended = Xmp.parse(metadata.xmp), Xmp.parse(metadata.extended_xmp)
    standard.remove_properties(IMAGE_NAMESPACE, "Data")
    standard.set_properties(IMAGE_NAMESPACE, "GImage", {"Mime": "image/jpeg"})
    extended.set_properties(IMAGE_NAMESPACE, "GImage", {"Data": base64.b64encode(jpeg).decode()})
    return replace(metadata, xmp=bytes(standard), extended_xmp=bytes(extended))


def _join_extended_xmp(standard_xmp: bytes, blocks: dict[bytes, list[bytes]]) -> bytes:
    """Return the extended packet whose digest `standard_xmp` cites, or b"" if there is none."""
    parts, total_length = {}, 0
    for block in blocks[EXTENDED_XMP_IDENTIFIER]:
        digest, length, offset = EXTENDED_XMP_HEADER.unpack_from(block)
        if digest in standard_xmp:
            parts[offset], total_length = block[EXTENDED_XMP_HEADER.size :], length
    packet = b"".join(part for _, part in sorted(parts.items()))
    if len(packet) != total_length:
        raise ValueError(f"extended XMP has {len(packet)} of {total_length} bytes")
    return packet


def _build_xmp_segments(metadata: ImageMetadata) -> list[bytes]:
    """Return the APP1 segments. A packet that exceeds one segment becomes extended XMP."""
    standard, extended = metadata.xmp, metadata.extended_xmp
    if len(standard) > MAX_XMP_BYTES - (NOTE_BYTES if extended else 0):
        extended, stub = metadata.merge_xmp(), Xmp.parse(b"")
        with suppress(ValueError):  # panorama viewers read only the standard packet
            panorama = Xmp.parse(extended).get_properties(PHOTO_SPHERE)
            stub.set_properties(PHOTO_SPHERE, "GPano", panorama)
        standard = bytes(stub) if len(bytes(stub)) < MAX_XMP_BYTES - NOTE_BYTES else b""
    digest = hashlib.md5(extended, usedforsecurity=False).hexdigest().upper()
    if extended:
        with suppress(ValueError):
            packet = Xmp.parse(standard)
            packet.set_properties(NOTE_NAMESPACE, "xmpNote", {"HasExtendedXMP": digest})
            standard = bytes(packet)
    segments = [build_segment(APP1, XMP_IDENTIFIER + standard)] if standard else []
    part_size = MAX_BODY_BYTES - len(EXTENDED_XMP_IDENTIFIER) - EXTENDED_XMP_HEADER.size
    for index, part in enumerate(_split_bytes(extended, part_size)):
        header = EXTENDED_XMP_HEADER.pack(digest.encode(), len(extended), index * part_size)
        segments.append(build_segment(APP1, EXTENDED_XMP_IDENTIFIER + header + part))
    return segments


def _split_bytes(data: bytes, part_size: int) -> list[bytes]:
    return [data[start : start + part_size] for start in range(0, len(data), part_size)]
