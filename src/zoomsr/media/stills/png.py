"""Reading and writing the metadata chunks of a PNG file."""

import struct
import zlib
from dataclasses import replace

from zoomsr.media.stills.attachments import TRAILER, Attachments
from zoomsr.media.stills.exif import EXIF_IDENTIFIER
from zoomsr.media.stills.metadata import (
    RESOURCE_SIGNATURE,
    XMP_IDENTIFIER,
    ImageMetadata,
    TextEntry,
)
from zoomsr.media.stills.png_chunks import HEADER_END, SIGNATURE, Chunk, build_chunk, iterate_chunks

DECODER_CHUNKS = b"tRNS", b"acTL", b"fcTL", b"fdAT"  # ancillary, but needed for the pixels
COLOUR_CHUNKS = b"cICP", b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI"
TEXT_CHUNKS = b"tEXt", b"zTXt", b"iTXt"
METADATA_CHUNKS = b"eXIf", b"iCCP", b"pHYs", *COLOUR_CHUNKS, *TEXT_CHUNKS
XMP_KEYWORD, RAW_PROFILE_PREFIX = "XML:com.adobe.xmp", "Raw profile type "

MAX_INFLATED_BYTES = 64 << 20  # of all compressed metadata chunks of a file
METRES_PER_INCH = 0.0254


def split_png(data: bytes) -> tuple[bytes, ImageMetadata]:
    """Return the PNG file without its metadata, on which decoders can fail, and that metadata."""
    decoder_chunks, reader, file_end = [SIGNATURE], _ChunkReader(), len(SIGNATURE)
    for chunk in iterate_chunks(data):
        file_end += len(chunk.serialized)
        if chunk.type[:1].isupper() or chunk.type in DECODER_CHUNKS:
            decoder_chunks.append(chunk.serialized)
        elif chunk.type in METADATA_CHUNKS:
            reader.read_chunk(chunk)
    attachments = Attachments((TRAILER,) if data[file_end:].strip(b"\0\r\n") else ())
    metadata = replace(reader.metadata, text=tuple(reader.text), attachments=attachments)
    return b"".join(decoder_chunks), metadata


def add_png_metadata(data: bytes, metadata: ImageMetadata) -> bytes:
    """Return the PNG file `data` with `metadata` inserted after its IHDR chunk."""
    chunks = [metadata.png_colour_chunks]
    if metadata.icc_profile:
        chunks.append(
            build_chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(metadata.icc_profile))
        )
    if metadata.dpi:
        densities = (round(dpi / METRES_PER_INCH) for dpi in metadata.dpi)
        chunks.append(build_chunk(b"pHYs", struct.pack(">2IB", *densities, 1)))
    if metadata.exif:
        chunks.append(build_chunk(b"eXIf", metadata.exif.removeprefix(EXIF_IDENTIFIER)))
    if metadata.xmp:
        chunks.append(build_chunk(b"iTXt", XMP_KEYWORD.encode() + bytes(5) + metadata.xmp))
    if resources := metadata.build_photoshop_resources():
        profile = f"\niptc\n{len(resources):8}\n{resources.hex('\n', -36)}\n".encode()
        chunks.append(_build_text_chunk(TextEntry(f"{RAW_PROFILE_PREFIX}iptc", profile)))
    chunks += [entry.png_chunk or _build_text_chunk(entry) for entry in metadata.text]
    return data[:HEADER_END] + b"".join(chunks) + data[HEADER_END:]


def _build_text_chunk(entry: TextEntry) -> bytes:
    """Return an iTXt chunk if the value is non-ASCII UTF-8, and otherwise a tEXt chunk."""
    keyword, value = entry.keyword.encode("latin-1"), entry.value.replace(b"\0", b"")
    if not value.isascii() and value.decode(errors="replace").encode() == value:
        return build_chunk(b"iTXt", keyword + bytes(5) + value)
    return build_chunk(b"tEXt", keyword + b"\0" + value)


class _ChunkReader:
    """Accumulates metadata chunks. A malformed chunk is reported and skipped."""

    def __init__(self) -> None:
        self.metadata, self.text = ImageMetadata(), list[TextEntry]()
        self._remaining_bytes = MAX_INFLATED_BYTES

    def read_chunk(self, chunk: Chunk) -> None:
        try:
            if chunk.serialized != build_chunk(chunk.type, chunk.body):
                raise ValueError("CRC mismatch")
            self.metadata = self._apply_chunk(self.metadata, chunk)
        except ValueError, IndexError, struct.error, zlib.error:
            self.metadata = self.metadata.report_malformed(f"{chunk.type.decode()} chunk")

    def _apply_chunk(self, metadata: ImageMetadata, chunk: Chunk) -> ImageMetadata:
        if chunk.type in COLOUR_CHUNKS:
            return replace(
                metadata, png_colour_chunks=metadata.png_colour_chunks + chunk.serialized
            )
        if chunk.type == b"eXIf":
            return replace(metadata, exif=chunk.body)
        if chunk.type == b"iCCP":
            return replace(metadata, icc_profile=self._inflate(chunk.body.partition(b"\0")[2][1:]))
        if chunk.type == b"pHYs":
            x, y, unit = struct.unpack(">2IB", chunk.body)
            return replace(
                metadata, dpi=(x * METRES_PER_INCH, y * METRES_PER_INCH) if unit else None
            )
        entry = self._parse_text(chunk)
        if entry.keyword == XMP_KEYWORD:
            return replace(metadata, xmp=entry.value)
        if entry.keyword.startswith(RAW_PROFILE_PREFIX) and (
            result := _apply_raw_profile(metadata, entry)
        ):
            return result
        self.text.append(entry)
        return metadata

    def _parse_text(self, chunk: Chunk) -> TextEntry:
        keyword, _, value = chunk.body.partition(b"\0")
        if chunk.type == b"iTXt":
            is_compressed, (_, _, value) = value[0], value[2:].split(b"\0", 2)
            value = self._inflate(value) if is_compressed else value
        else:
            value = self._inflate(value[1:]) if chunk.type == b"zTXt" else value
            if keyword != XMP_KEYWORD.encode():  # XMP is UTF-8 in any chunk type
                value = value.decode("latin-1").encode()
        return TextEntry(keyword.decode("latin-1"), value, chunk.serialized)

    def _inflate(self, data: bytes) -> bytes:
        decompressor = zlib.decompressobj()
        result = decompressor.decompress(data, max(self._remaining_bytes, 1))
        self._remaining_bytes -= len(result)
        if not decompressor.eof:
            raise ValueError("truncated, or larger than MAX_INFLATED_BYTES")
        return result


def _apply_raw_profile(metadata: ImageMetadata, entry: TextEntry) -> ImageMetadata | None:
    """Return `metadata` with an ImageMagick raw profile, or None if its type is unknown.

    The text is a name, a length in bytes and hexadecimal digits, on separate lines. A standard
    chunk takes precedence over a profile.
    """
    profile_type = entry.keyword.removeprefix(RAW_PROFILE_PREFIX).lower()
    if profile_type not in ("exif", "app1", "xmp", "icc", "icm", "iptc", "8bim"):
        return None
    length, *lines = entry.value.lstrip(b"\n").partition(b"\n")[2].split()
    profile = bytes.fromhex(b"".join(lines)[: 2 * int(length)].decode())
    if profile_type == "xmp" or profile.startswith(XMP_IDENTIFIER):
        return replace(metadata, xmp=metadata.xmp or profile.removeprefix(XMP_IDENTIFIER))
    if profile_type in ("exif", "app1"):
        return replace(metadata, exif=metadata.exif or profile)
    if profile_type in ("icc", "icm"):
        return replace(metadata, icc_profile=metadata.icc_profile or profile)
    if profile.startswith(RESOURCE_SIGNATURE):
        return metadata.add_photoshop_resources(profile)
    return replace(metadata, iptc=profile)
