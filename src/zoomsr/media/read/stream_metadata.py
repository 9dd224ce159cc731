"""A video stream's metadata, from its container's colour tags and a decoded frame."""

import struct
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import av

from zoomsr.imaging.colour import get_rgb_pixel_format
from zoomsr.imaging.frames import Size
from zoomsr.media import pixels
from zoomsr.media.video_metadata import (
    BT601,
    BT709,
    BT2020,
    CHROMA_SITINGS,
    HDR_TRANSFERS,
    LUMA_COEFFICIENTS,
    RGB,
    UNSPECIFIED,
    MasteringDisplay,
    VideoStreamMetadata,
)

CHROMA_LOCATIONS = {2: "center", 3: "topleft", 4: "top"}  # AVChromaLocation
GUESSED_MATRIX_NAMES = {BT601: "BT.601", BT709: "BT.709", BT2020: "BT.2020"}
DROPPED_SIDE_DATA = {
    "DOVI_RPU_BUFFER": "the Dolby Vision layer is dropped; the HDR base layer is kept",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata is dropped; the HDR10 video is kept",
    "A53_CC": "closed captions inside the video stream are dropped",
}


class ColourTags(NamedTuple):
    """Colour metadata, as FFmpeg's code points."""

    colour_range: int = 0
    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    chroma_location: int = 0

    @classmethod
    def from_decoder(cls, decoder: av.VideoCodecContext) -> ColourTags:
        """Return the container's tags. Call it before decoding, which overwrites them."""
        coding = decoder.colorspace, decoder.color_primaries, decoder.color_trc
        return cls(decoder.color_range, *coding, decoder.chroma_sample_location)

    def merge_frame_tags(self, frame: av.VideoFrame) -> ColourTags:
        """Return these tags, with each one that `frame` specifies replaced."""
        frame_values = frame.colorspace, frame.color_primaries, frame.color_trc
        matrix, primaries, transfer = (
            default if value == UNSPECIFIED else value
            for value, default in zip(frame_values, self[1:4], strict=True)
        )
        colour_range = frame.color_range or self.colour_range
        return ColourTags(colour_range, matrix, primaries, transfer, self.chroma_location)


def build_video_metadata(
    av_format: av.VideoFormat, size: Size, tags: ColourTags
) -> VideoStreamMetadata:
    """Return the metadata of frames in `av_format`, guessing the matrix if `tags` has none."""
    colour_range, matrix, primaries, transfer, chroma_location = tags
    pixel_format, is_grey = pixels.get_planar_format(av_format), pixels.is_grey(av_format)
    if pixels.is_rgb(av_format):
        rgb_format = get_rgb_pixel_format(alpha=pixel_format.alpha)
        return VideoStreamMetadata(
            size, rgb_format, pixel_format.bit_depth, BT709, primaries, transfer
        )
    is_matrix_guessed = matrix in (UNSPECIFIED, RGB)
    if is_matrix_guessed and (primaries == BT2020 or transfer in HDR_TRANSFERS):
        matrix = BT2020
    elif is_matrix_guessed:
        # Players guess the matrix from the size, and would guess differently after upscaling.
        matrix = BT601 if size.width < 1280 and size.height <= 576 else BT709
    pixel_format = replace(
        pixel_format,
        full_range=colour_range == pixels.FULL_RANGE or (not colour_range and is_grey),
        chroma_siting=CHROMA_SITINGS[CHROMA_LOCATIONS.get(chroma_location, "left")],
        matrix=LUMA_COEFFICIENTS.get(matrix, pixel_format.matrix),
    )
    subsampling = 16 // av_format.chroma_width(16), 16 // av_format.chroma_height(16)
    return VideoStreamMetadata(
        size,
        pixel_format,
        None,
        matrix,
        primaries,
        transfer,
        stored_subsampling=None if is_grey else subsampling,
        is_matrix_guessed=is_matrix_guessed and not is_grey,
    )


def describe_guessed_matrix(metadata: VideoStreamMetadata) -> tuple[str, ...]:
    """Return the notice that the matrix was guessed, or () if it was not."""
    if not metadata.is_matrix_guessed:
        return ()
    name = GUESSED_MATRIX_NAMES[metadata.matrix]
    return (f"the video has no colour matrix tag, so {name} is assumed; see --input-matrix",)


def read_side_data(frame: av.VideoFrame) -> dict[str, bytes]:
    """Return the frame's side data by type name."""
    return {kind.name: bytes(frame.side_data[kind]) for kind in frame.side_data}


def list_dropped_side_data(side_data: dict[str, bytes]) -> list[str]:
    """Return a warning for each kind of `side_data` that the output will lack."""
    return [warning for kind, warning in DROPPED_SIDE_DATA.items() if kind in side_data]


def apply_side_data(
    metadata: VideoStreamMetadata, side_data: dict[str, bytes]
) -> VideoStreamMetadata:
    """Return `metadata` with the display matrix and HDR10 metadata from libavutil's structs."""
    if data := side_data.get("DISPLAYMATRIX"):
        metadata = replace(metadata, display_matrix=struct.unpack("9i", data))
    if data := side_data.get("CONTENT_LIGHT_LEVEL"):
        metadata = replace(metadata, content_light_level=struct.unpack_from("2I", data))
    if data := side_data.get("MASTERING_DISPLAY_METADATA"):
        *terms, has_primaries, has_luminance = struct.unpack_from("22i", data)
        if has_primaries and has_luminance:
            values = [Fraction(a, b or 1) for a, b in zip(terms[::2], terms[1::2], strict=True)]
            red, green, blue, white = zip(values[0:8:2], values[1:8:2], strict=True)
            display = MasteringDisplay(red, green, blue, white, values[9], values[8])
            metadata = replace(metadata, mastering_display=display)
    return metadata
