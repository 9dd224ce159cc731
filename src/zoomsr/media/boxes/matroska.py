"""Read and write the Matroska header elements that PyAV does not expose.

An element is edited in place after muxing. A long placeholder in its title reserves the space.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

from zoomsr.media.boxes import ebml, spherical
from zoomsr.media.boxes.ebml import Children
from zoomsr.media.video_metadata import (
    CUBEMAP,
    EQUIRECT,
    MESH,
    DisplayCrop,
    SphericalMetadata,
    VideoStreamMetadata,
)

SEEK_HEAD, SEEK_ID, SEEK_POSITION, CRC32 = 0x114D9B74, 0x53AB, 0x53AC, 0xBF
CHAPTERS, EDITION_ENTRY, EDITION_FLAG_ORDERED = 0x1043A770, 0x45B9, 0x45DD
TRACK_NUMBER, TRACK_UID, TRACK_TYPE, CODEC_ID, CONTENT_ENCODINGS = 0xD7, 0x73C5, 0x83, 0x86, 0x6D80
DEMUXED_TRACK_TYPES = 1, 2, 17, 33  # video, audio, subtitles and metadata
NAME, STEREO_MODE, COLOUR = 0x536E, 0x53B8, 0x55B0
DISPLAY_WIDTH, DISPLAY_HEIGHT, DISPLAY_UNIT, ASPECT_RATIO_UNIT = 0x54B0, 0x54BA, 0x54B2, 3
PIXEL_CROPS = 0x54CC, 0x54DD, 0x54BB, 0x54AA
MAX_CLL, MAX_FALL, MASTERING_METADATA, FIRST_PRIMARY = 0x55BC, 0x55BD, 0x55D0, 0x55D1
PROJECTION, PROJECTION_TYPE, PROJECTION_PRIVATE, POSE_YAW = 0x7670, 0x7671, 0x7672, 0x7673
PROJECTION_TYPES = {EQUIRECT: 1, CUBEMAP: 2, MESH: 3}
STEREO_MODES = {  # by layout, and whether the right eye comes first
    ("side-by-side", False): 1,
    ("top-bottom", True): 2,
    ("top-bottom", False): 3,
    ("side-by-side", True): 11,
}
CUSTOM_STEREO = 15  # from Spherical Video V2
HEADER_BYTES = 1 << 22
RESERVED_BYTES = 1024


def read_track_entries(path: Path) -> dict[int, bytes]:
    """Return the body of each TrackEntry, by FFmpeg's stream index."""
    with path.open("rb") as file:
        tracks = ebml.read_body(file.read(HEADER_BYTES), ebml.SEGMENT, ebml.TRACKS)
    entries = (entry.body for entry in ebml.iter_elements(tracks) if entry.id == ebml.TRACK_ENTRY)
    return dict(
        enumerate(e for e in entries if ebml.read_uint(e, TRACK_TYPE) in DEMUXED_TRACK_TYPES)
    )


def read_chapters(path: Path) -> bytes:
    """Return the body of the Chapters element, or empty bytes if it is not found."""
    with path.open("rb") as file:
        if not (segment := ebml.find_element(file.read(HEADER_BYTES), ebml.SEGMENT)):
            return b""
        if chapters := ebml.read_body(segment.body, CHAPTERS):
            return chapters
        for seek in ebml.iter_elements(ebml.read_body(segment.body, SEEK_HEAD)):
            if ebml.read_uint(seek.body, SEEK_ID) == CHAPTERS:
                file.seek(segment.start + ebml.read_uint(seek.body, SEEK_POSITION) % 2**48)
                return ebml.read_body(file.read(HEADER_BYTES), CHAPTERS)
    return b""


def has_editions(chapters: bytes) -> bool:
    """Return whether a Chapters body has several editions, or an ordered one."""
    editions = [e.body for e in ebml.iter_elements(chapters) if e.id == EDITION_ENTRY]
    return len(editions) > 1 or any(ebml.read_uint(e, EDITION_FLAG_ORDERED) for e in editions)


def apply_crop_and_stereo(video_metadata: VideoStreamMetadata, entry: bytes) -> VideoStreamMetadata:
    """Return `video_metadata` with the crop and the custom stereo flag of a TrackEntry."""
    video = ebml.read_body(entry, ebml.VIDEO)
    crop_pixels = (ebml.read_uint(video, element_id) for element_id in PIXEL_CROPS)
    return replace(
        video_metadata,
        crop=DisplayCrop.from_pixels(video_metadata.size, *crop_pixels),
        custom_stereo=ebml.read_uint(video, STEREO_MODE) == CUSTOM_STEREO,
    )


def parse_spherical_metadata(entry: bytes) -> SphericalMetadata | None:
    """Return a TrackEntry's projection, if any. Raises ValueError if it is invalid."""
    projection = ebml.read_body(entry, ebml.VIDEO, PROJECTION)
    if not (projection_type := ebml.read_uint(projection, PROJECTION_TYPE)):
        return None
    kind = next(
        (kind for kind, value in PROJECTION_TYPES.items() if value == projection_type), None
    )
    angles = [ebml.decode_float(ebml.read_body(projection, POSE_YAW + axis)) for axis in range(3)]
    if not kind or not all(abs(angle) <= 360 for angle in angles):
        raise ValueError(f"invalid ProjectionType {projection_type} or pose {angles}")
    data = ebml.read_body(projection, PROJECTION_PRIVATE)
    if kind != MESH:
        default = spherical.OVERRIDE_METADATA["equirect" if kind == EQUIRECT else "cubemap"].data
        data = data[: len(default)] if len(data) > 4 else default
    yaw, pitch, roll = (round(angle * 65536) for angle in angles)
    return SphericalMetadata(kind, data, (yaw, pitch, roll))


class HeaderEditor:
    """Replaces the placeholders in a header: in a finished file, or as a pipe's `write`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._edits: dict[bytes, Callable[[Children], Children]] = {}  # by placeholder
        self._chapters = b""
        self._buffer: bytearray | None = bytearray()

    def reserve_video(
        self, video_metadata: VideoStreamMetadata, name: str | None, *, is_webm: bool
    ) -> str:
        """Return the placeholder title of a track that gets `video_metadata` and `name`."""
        name_bytes = (name or "").encode(errors="replace")

        def edit_entry(entry: Children) -> Children:
            video = _build_video_element(
                ebml.parse_children(entry[ebml.VIDEO]), video_metadata, is_webm
            )
            return entry | ({NAME: name_bytes} if name_bytes else {}) | {ebml.VIDEO: video}

        projection_bytes = len(video_metadata.spherical.data) if video_metadata.spherical else 0
        return self._reserve_entry(edit_entry, len(name_bytes) + projection_bytes)

    def reserve_copy(self, source_entry: bytes) -> str:
        """Return the placeholder title of a track whose TrackEntry becomes `source_entry`."""
        children = ebml.parse_children(source_entry)
        children.pop(CONTENT_ENCODINGS, None)  # the demuxer has decompressed the packets

        def edit_entry(entry: Children) -> Children:
            return children | {key: entry[key] for key in (TRACK_NUMBER, TRACK_UID)}

        return self._reserve_entry(edit_entry, len(ebml.encode_children(children)))

    def reserve_chapters(self, source_chapters: bytes) -> str:
        """Return the placeholder title of a chapter, so that Chapters becomes `source_chapters`."""
        elements = (e for e in ebml.iter_elements(source_chapters) if e.id != CRC32)
        self._chapters = b"".join(ebml.encode_element(e.id, e.body) for e in elements)
        return "#" * (RESERVED_BYTES + len(self._chapters))

    def write(self, data: bytes) -> int:
        """Write `data` to a pipe, but buffer it until the header is complete and edited."""
        if self._buffer is None:
            self._file.write(data)
        else:
            self._buffer += data
            if header := self._edit_header(bytes(self._buffer)):
                self._file.write(header)
                self._buffer = None
        return len(data)

    def edit_in_place(self) -> None:
        """Edit the header of a finished file."""
        self._file.seek(0)
        header_size = HEADER_BYTES + sum(map(len, self._edits)) + 2 * len(self._chapters)
        header = self._edit_header(self._file.read(header_size))
        assert header
        self._file.seek(0)
        self._file.write(header)

    def _reserve_entry(self, edit: Callable[[Children], Children], byte_count: int) -> str:
        placeholder = str(len(self._edits)).ljust(RESERVED_BYTES + byte_count, "#")
        self._edits[placeholder.encode()] = edit
        return placeholder

    def _edit_header(self, header: bytes) -> bytes | None:
        """Return the edited `header`, or None if an element to edit is still incomplete."""
        tracks = ebml.find_element(header, ebml.SEGMENT, ebml.TRACKS)
        chapters = ebml.find_element(header, ebml.SEGMENT, CHAPTERS)
        if not tracks or (self._chapters and not chapters):
            return None
        edited = bytearray(header)

        def overwrite(start: int, size: int, body: bytes) -> None:
            edited[start : start + size] = body + ebml.encode_void(size - len(body))

        for entry in ebml.iter_elements(tracks.body):
            if edit := self._edits.get(ebml.read_body(entry.body, NAME)):
                children = ebml.parse_children(entry.body)
                del children[NAME]
                overwrite(
                    tracks.start + entry.start,
                    len(entry.body),
                    ebml.encode_children(edit(children)),
                )
        if self._chapters and chapters:
            overwrite(chapters.start, len(chapters.body), self._chapters)
        return bytes(edited)


def _build_video_element(video: Children, metadata: VideoStreamMetadata, is_webm: bool) -> bytes:
    if metadata.crop:
        video |= dict(zip(PIXEL_CROPS, metadata.crop.to_pixels(metadata.size), strict=True))
    if metadata.custom_stereo:
        video[STEREO_MODE] = CUSTOM_STEREO
    elif metadata.stereo != "mono":
        video[STEREO_MODE] = STEREO_MODES[metadata.stereo, metadata.eyes_swapped]
    if metadata.crop or metadata.sample_aspect_ratio not in (None, 1) or metadata.stereo != "mono":
        video.pop(DISPLAY_UNIT, None)
        video |= _get_display_size(metadata, is_webm)
    colour = ebml.parse_children(video.get(COLOUR, b""))
    if metadata.content_light_level:
        colour[MAX_CLL], colour[MAX_FALL] = metadata.content_light_level
    if display := metadata.mastering_display:
        values = *display.red, *display.green, *display.blue, *display.white, *display[4:]
        colour[MASTERING_METADATA] = ebml.encode_children(
            {FIRST_PRIMARY + index: float(value) for index, value in enumerate(values)}
        )
    video[COLOUR] = ebml.encode_children(colour)
    if sphere := metadata.spherical:
        projection: Children = {PROJECTION_TYPE: PROJECTION_TYPES[sphere.kind]}
        projection[PROJECTION_PRIVATE] = sphere.data
        projection |= {POSE_YAW + axis: angle / 65536 for axis, angle in enumerate(sphere.pose)}
        video[PROJECTION] = ebml.encode_children(projection)
    return ebml.encode_children(video)


def _get_display_size(metadata: VideoStreamMetadata, is_webm: bool) -> Children:
    """Return the display size of one eye. Firefox reads it as pixels whatever DisplayUnit is."""
    width, height = (
        metadata.crop.get_visible_size(metadata.size) if metadata.crop else metadata.size
    )
    columns, rows = spherical.EYE_GRIDS[metadata.stereo]
    eye_width = Fraction(width, columns) * (metadata.sample_aspect_ratio or 1)
    eye_height = Fraction(height, rows)
    if is_webm or eye_width.denominator == eye_height.denominator == 1:  # WebM allows only pixels
        return {DISPLAY_WIDTH: max(round(eye_width), 1), DISPLAY_HEIGHT: max(round(eye_height), 1)}
    numerator, denominator = (eye_width / eye_height).as_integer_ratio()
    factor = math.ceil(eye_height / denominator)  # an exact ratio, near the size in pixels
    return {
        DISPLAY_WIDTH: numerator * factor,
        DISPLAY_HEIGHT: denominator * factor,
        DISPLAY_UNIT: ASPECT_RATIO_UNIT,
    }
