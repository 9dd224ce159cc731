"""Auxiliary data that cameras store with a photograph: gain maps, motion clips, depth maps.

Each covers the whole image at its own resolution, so it remains valid after upscaling. In a JPEG
they follow the primary image and are copied to a JPEG output. Other formats drop them.
"""

import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.stills.jpeg_segments import APP2, EOI, SOI, Segment, build_segment

GAIN_MAP, MOTION_CLIP, DEPTH_MAP = "gain map", "motion clip", "depth map"
SECOND_VIEW, AUDIO, TRAILER = "second view", "audio", "trailer"
MPF_IDENTIFIER = b"MPF\0"
MP_ENTRY_TAG, MULTI_FRAME_TYPE = 0xB002, 2  # CIPA DC-007, the Multi-Picture Format
GAIN_MAP_PATTERN = re.compile(rb"hdr-gain-map|hdrgainmap|HDRGainMap|ts:21496")
DEPTH_MAP_PATTERN = re.compile(rb"photos/1.0/depthmap|photos/dd/1.0|aux:depth|auxid:2")
CLIP_PATTERN = re.compile(rb"ftyp(?:mp4|isom|iso\d|qt  |avc1)")
PADDING_BYTES = b"\0\xff\r\n "
HEIF_HEADER_BYTES = 1 << 16
BASIC_NAMESPACE = "http://ns.adobe.com/xap/1.0/"
CAMERA_NAMESPACE = "http://ns.google.com/photos/1.0/camera/"
IMAGE_NAMESPACE = "http://ns.google.com/photos/1.0/image/"
AUDIO_NAMESPACE = "http://ns.google.com/photos/1.0/audio/"
ATTACHMENT_NAMESPACES = (  # XMP namespaces that describe or contain attachments
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    "http://ns.apple.com/HDRGainMap/1.0/",
    "http://ns.google.com/photos/1.0/container/",
    "http://ns.google.com/photos/1.0/depthmap/",
    "http://ns.google.com/photos/dd/1.0/device/",
    IMAGE_NAMESPACE,
    AUDIO_NAMESPACE,
)


class Attachments(NamedTuple):
    kinds: tuple[str, ...] = ()
    is_copyable: bool = False  # to a JPEG output
    vendor_segments: bytes = b""  # the JPEG application segments that zoomsr does not parse
    mpf_index: bytes = b""  # the body of the MPF segment, without its identifier
    trailer_offset: int = 0  # relative to the start of `mpf_index`, as MPF offsets are
    trailer: bytes = b""  # everything after the primary image


NO_ATTACHMENTS = Attachments()


def find_jpeg_attachments(
    data: bytes, segments: Sequence[Segment], vendor_segments: bytes, xmp: bytes
) -> Attachments:
    """Return the attachments of the JPEG file `data`."""
    image_end = segments[-1].byte_offset + 2 if segments[-1].marker == EOI else len(data)
    trailer, mpf_index, mpf_origin, entries = data[image_end:], b"", 0, []
    for marker, body, byte_offset in segments:
        if marker == APP2 and body.startswith(MPF_IDENTIFIER):
            mpf_index = body.removeprefix(MPF_IDENTIFIER)
            mpf_origin = byte_offset + 4 + len(MPF_IDENTIFIER)
    with suppress(struct.error, KeyError):
        order, offsets = _locate_mpf_entries(mpf_index)
        entries = [struct.unpack_from(f"{order}3I", mpf_index, offset) for offset in offsets]
    image_types = [attributes >> 16 & 0xFF for attributes, _, _ in entries]
    detected = {
        GAIN_MAP: SOI in trailer and GAIN_MAP_PATTERN.search(xmp + trailer),
        MOTION_CLIP: CLIP_PATTERN.search(trailer),
        DEPTH_MAP: DEPTH_MAP_PATTERN.search(xmp + trailer),
        SECOND_VIEW: SOI in trailer and MULTI_FRAME_TYPE in image_types,
        AUDIO: AUDIO_NAMESPACE.encode() in xmp,
    }
    kinds = tuple(kind for kind, is_present in detected.items() if is_present)
    # Without another attachment, the MPF images are only previews, which are discarded.
    mpf_end = max([image_end, *(mpf_origin + offset + size for _, size, offset in entries[1:])])
    if not kinds and not data[mpf_end:].strip(PADDING_BYTES):
        return Attachments(is_copyable=True, vendor_segments=vendor_segments)
    return Attachments(
        kinds or (TRAILER,),
        SECOND_VIEW not in kinds,  # it would not match the upscaled first view
        vendor_segments,
        mpf_index if entries else b"",
        image_end - mpf_origin,
        trailer,
    )


def find_heif_attachments(data: bytes, info: Mapping[Any, Any]) -> Attachments:
    """Return the attachments of a HEIF or AVIF file, given Pillow's `info` for it."""
    header = data[:HEIF_HEADER_BYTES].partition(b"mdat")[0]
    has_clip = CLIP_PATTERN.search(data, 12)
    detected = {
        GAIN_MAP: GAIN_MAP_PATTERN.search(header) or b"tmap" in header,
        MOTION_CLIP: has_clip,
        DEPTH_MAP: info.get("depth_images"),
        "animation track": b"moov" in header and data[8:12] != b"avis",
        "stereo pairing": any(group["type"] == "ster" for group in info.get("entity_groups", ())),
        TRAILER: data.endswith(b"SEFT") and not has_clip,
    }
    return Attachments(tuple(kind for kind, is_present in detected.items() if is_present))


def join_jpeg(header: bytes, image_data: bytes, attachments: Attachments) -> bytes:
    """Return a JPEG file with `attachments`, whose MPF index is updated for the new layout.

    `header` is SOI and the leading application segments; `image_data` is the rest of the image.
    """
    header += attachments.vendor_segments
    if attachments.mpf_index:
        index = bytearray(attachments.mpf_index)
        origin = len(header) + 4 + len(MPF_IDENTIFIER)
        image_size = origin + len(index) + len(image_data)
        order, entry_offsets = _locate_mpf_entries(attachments.mpf_index)
        struct.pack_into(f"{order}I", index, entry_offsets[0] + 4, image_size)
        for entry_offset in entry_offsets[1:]:
            (offset,) = struct.unpack_from(f"{order}I", index, entry_offset + 8)
            offset = max(offset - attachments.trailer_offset, 0) + image_size - origin
            struct.pack_into(f"{order}I", index, entry_offset + 8, offset % 2**32)
        header += build_segment(APP2, MPF_IDENTIFIER + index)
    return header + image_data + attachments.trailer


def remove_attachment_properties(xmp: bytes) -> bytes:
    """Return `xmp` without the properties that describe attachments."""
    with suppress(ValueError):
        packet = Xmp.parse(xmp)
        for namespace in ATTACHMENT_NAMESPACES:
            packet.remove_properties(namespace)
        packet.remove_properties(BASIC_NAMESPACE, "Thumbnails")
        for name in packet.get_properties(CAMERA_NAMESPACE):
            if name.startswith(("MicroVideo", "MotionPhoto")):
                packet.remove_properties(CAMERA_NAMESPACE, name)
        return bytes(packet)
    return xmp


def _locate_mpf_entries(index: bytes) -> tuple[str, range]:
    """Return the byte order of an MPF index and the offset of each image's entry in it."""
    order = {b"II": "<", b"MM": ">"}[index[:2]]
    (directory,) = struct.unpack_from(f"{order}I", index, 4)
    (count,) = struct.unpack_from(f"{order}H", index, directory)
    tags = (struct.unpack_from(f"{order}2H2I", index, directory + 2 + 12 * n) for n in range(count))
    length, start = {tag: (length, start) for tag, _, length, start in tags}[MP_ENTRY_TAG]
    return order, range(start, start + length, 16)
