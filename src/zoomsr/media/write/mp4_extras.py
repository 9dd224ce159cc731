"""The data outside an MP4's `moov` that FFmpeg ignores: XMP, and a camera's trailer."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from zoomsr.media.boxes import mp4_boxes, spherical_xml
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.read.probe import ContainerMetadata

XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
MAX_XMP_BYTES = 1 << 26
STANDARD_BOXES = {
    *(b"ftyp", b"styp", b"pdin", b"moov", b"moof", b"mfra", b"mdat", b"sidx", b"ssix", b"prft"),
    *(b"emsg", b"meta", b"uuid", b"free", b"skip", b"wide", b"pnot"),
}
PADDING_PROBE_BYTES = 4096


def read_xmp(source: ContainerMetadata) -> bytes:
    """Return the XMP packet of an MP4 or QuickTime file, or empty bytes if it has none."""
    quicktime_box = source.moov.find(b"udta", b"XMP_") if source.moov else None
    return _read_xmp_box(source.path) or (quicktime_box.body if quicktime_box else b"")


def remove_spherical_properties(xmp: bytes) -> bytes:
    """Return `xmp` without 360° properties. A malformed packet is returned unchanged."""
    with suppress(ValueError):
        parsed = Xmp.parse(xmp)
        for namespace in spherical_xml.PREFIXES:
            parsed.remove_properties(namespace)
        return bytes(parsed) if xmp else xmp
    return xmp


def find_trailer(path: Path) -> int | None:
    """Return the offset of the vendor data after the last standard box, or None if there is none.

    Insta360, Samsung and others append records that are addressed from the end of the file.
    """
    with path.open("rb") as file:
        spans = mp4_boxes.iter_box_spans(file)
        offset = max((span.end for span in spans if span.kind in STANDARD_BOXES), default=0)
        file_size = file.seek(0, os.SEEK_END)
        file.seek(offset)
        is_truncated_box = file_size - offset < 8 or file.read(8)[4:] in STANDARD_BOXES
        file.seek(max(offset, file_size - PADDING_PROBE_BYTES))
        return None if is_truncated_box or not any(file.read()) else offset


def append_extras(source_path: Path, output: BinaryIO, *, trailer: bool, spherical: bool) -> None:
    """Append the XMP box of `source_path` to a finished MP4, and with `trailer` its trailer."""
    output.seek(0, os.SEEK_END)
    if xmp := _read_xmp_box(source_path):
        xmp = xmp if spherical else remove_spherical_properties(xmp)
        output.write(bytes(Mp4Box(b"uuid", XMP_UUID + xmp)))
    if trailer and (offset := find_trailer(source_path)) is not None:
        with source_path.open("rb") as file:
            file.seek(offset)
            shutil.copyfileobj(file, output)


def _read_xmp_box(path: Path) -> bytes:
    with path.open("rb") as file:
        for span in mp4_boxes.iter_box_spans(file):
            file.seek(span.body)
            is_xmp = span.kind == b"uuid" and file.read(len(XMP_UUID)) == XMP_UUID
            if is_xmp and len(XMP_UUID) < span.end - span.body <= MAX_XMP_BYTES:
                return file.read(span.end - file.tell())
    return b""
