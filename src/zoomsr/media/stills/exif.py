"""Validating and updating EXIF, and its orientation tag."""

import struct
from collections.abc import Mapping
from typing import Any

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.video_metadata import VideoStreamMetadata

EXIF_IDENTIFIER = b"Exif\0\0"
# Pillow validates no tag, so a value of the wrong type fails in any of these ways.
PARSE_ERRORS = (
    SyntaxError,
    OSError,
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    ArithmeticError,
    struct.error,
)
# fmt: off
# The tags that describe a TIFF's pixel data, or hold blocks that ImageMetadata stores separately.
TIFF_STRUCTURE_TAGS = {
    *range(254, 267), 273, 277, 278, 279, 284, 317, *range(320, 326), 330, 338, 339, 347, 700,
    33723, 34377, 34675, 37724,
}
# By EXIF orientation: the displayed direction (x, y) of the stored x axis, then of the y axis.
ORIENTATION_AXES = {
    1: (1, 0, 0, 1), 2: (-1, 0, 0, 1), 3: (-1, 0, 0, -1), 4: (1, 0, 0, -1),
    5: (0, 1, 1, 0), 6: (0, 1, -1, 0), 7: (0, -1, -1, 0), 8: (0, -1, 1, 0),
}
# fmt: on

type DisplayMatrix = tuple[int, ...] | None


def parse_exif(data: bytes) -> Image.Exif:
    """Return the tags in `data`, which may be empty. Raises one of PARSE_ERRORS."""
    exif = Image.Exif()
    exif.load(data)
    return exif


def serialize_valid_tags(source: Image.Exif) -> tuple[bytes, bool]:
    """Return the tags of `source` that can be written, and whether that is all of them."""
    is_complete = True

    def copy_directory(tags: Mapping[int, Any], group: int | None = None) -> dict[int, Any]:
        nonlocal is_complete
        valid_tags = {}
        for tag in set(tags) - (set() if group else TIFF_STRUCTURE_TAGS):
            try:
                if tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop):
                    if tag != group and (group is None) != (tag == ExifTags.IFD.Interop):
                        valid_tags[tag] = copy_directory(source.get_ifd(tag), tag)
                    continue
                directory = ImageFileDirectory_v2(group=group)
                directory[tag] = tags[tag]
                directory.tobytes()
                valid_tags[tag] = tags[tag]
            except PARSE_ERRORS:
                is_complete = False
        return valid_tags

    exif = Image.Exif()
    exif.endian = source.endian  # a maker note is opaque bytes in this byte order
    exif.update(copy_directory(source))
    return exif.tobytes() if exif else b"", is_complete


def update_exif(data: bytes, video_metadata: VideoStreamMetadata) -> bytes:
    """Return the EXIF `data` with the dimensions and orientation of `video_metadata`."""
    exif = parse_exif(data)
    if ExifTags.IFD.Exif in exif:
        tags = exif.get_ifd(ExifTags.IFD.Exif)
        if ExifTags.Base.ExifImageWidth in tags:
            tags[ExifTags.Base.ExifImageWidth] = video_metadata.size.width
            tags[ExifTags.Base.ExifImageHeight] = video_metadata.size.height
    orientation = get_orientation(video_metadata.display_matrix)
    if orientation != 1 or ExifTags.Base.Orientation in exif:
        exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes() if exif else b""


def get_display_matrix(exif: bytes) -> DisplayMatrix:
    """Return FFmpeg's display matrix for the EXIF orientation, or None if it is upright."""
    orientation = parse_exif(exif).get(ExifTags.Base.Orientation, 1)
    if orientation == 1 or orientation not in ORIENTATION_AXES:
        return None
    a, b, c, d = (component << 16 for component in ORIENTATION_AXES[orientation])
    return a, b, 0, c, d, 0, 0, 0, 1 << 30


def get_orientation(display_matrix: DisplayMatrix) -> int:
    """Return the EXIF orientation that is nearest to `display_matrix`."""
    a, b, _, c, d, *_ = display_matrix or (1, 0, 0, 0, 1)
    return max(
        ORIENTATION_AXES,
        key=lambda key: sum(
            x * y for x, y in zip(ORIENTATION_AXES[key], (a, b, c, d), strict=True)
        ),
    )


def orient_pixels(pixels: NDArray, display_matrix: DisplayMatrix) -> NDArray:
    """Return a view of `pixels` [rows, columns, ...] that is rotated and mirrored for display."""
    x_to_x, x_to_y, y_to_x, y_to_y = ORIENTATION_AXES[get_orientation(display_matrix)]
    if x_to_x:
        return pixels[::y_to_y, ::x_to_x]
    return pixels.swapaxes(0, 1)[::x_to_y, ::y_to_x]
