"""The colour primaries and transfer function of an image, as code points of ITU-T H.273."""

import struct
from typing import NamedTuple

from zoomsr.media.stills.png_chunks import SIGNATURE, build_chunk, iterate_chunks
from zoomsr.media.video_metadata import BT709, UNSPECIFIED, VideoStreamMetadata

SRGB_TRANSFER = 13
SDR_TRANSFERS = {BT709, UNSPECIFIED, 6, SRGB_TRANSFER}
SDR_PRIMARIES = {BT709, UNSPECIFIED, 5, 6}


class ColourTags(NamedTuple):
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED

    @classmethod
    def from_video_metadata(cls, video_metadata: VideoStreamMetadata) -> ColourTags:
        return cls(video_metadata.primaries, video_metadata.transfer)

    @classmethod
    def from_png_chunks(cls, chunks: bytes) -> ColourTags:
        for chunk_type, body, _ in iterate_chunks(SIGNATURE + chunks):
            if chunk_type == b"cICP" and len(body) == 4:
                return cls(body[0], body[1])
        return cls()

    @property
    def is_srgb_compatible(self) -> bool:
        """Whether a viewer that assumes sRGB shows nearly the right colours."""
        return self.primaries in SDR_PRIMARIES and self.transfer in SDR_TRANSFERS


def build_png_colour_chunks(video_metadata: VideoStreamMetadata) -> bytes:
    """Return the cICP, mDCV and cLLI chunks for full-range RGB, or b"" if sRGB is adequate."""
    tags = ColourTags.from_video_metadata(video_metadata)
    if tags.is_srgb_compatible:
        return b""
    chunks = build_chunk(b"cICP", bytes([*tags, 0, 1]))
    if display := video_metadata.mastering_display:
        values = display.to_sei_values()  # green, blue, red; PNG starts with red
        chunks += build_chunk(b"mDCV", struct.pack(">8H2I", *values[4:6], *values[:4], *values[6:]))
    if levels := video_metadata.content_light_level:
        chunks += build_chunk(b"cLLI", struct.pack(">2I", *(nits * 10_000 for nits in levels)))
    return chunks
