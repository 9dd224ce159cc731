"""Reading a container's display metadata: projection, stereo mode and crop.

FFmpeg reports a mesh, or a cropped V1 panorama, as a full sphere, and ignores other tags. So the
container's own boxes are parsed too, and take precedence.
"""

import struct
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av

from zoomsr.imaging.frames import Size
from zoomsr.media.boxes import masking, matroska, mp4_boxes, spherical, spherical_xml
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.video_metadata import DisplayCrop, VideoStreamMetadata
from zoomsr.settings import Stereo

STEREO_TYPES: dict[int, Stereo] = {1: "side-by-side", 2: "top-bottom"}  # AVStereo3DType
INTERLEAVED_STEREO = range(3, 8)  # by frame, by pixel, by row or by column
UNREADABLE_TAG_WARNING = "its {} tag cannot be read and is ignored; see --projection and --stereo"
MALFORMED_WARNING = "its 360° tags are malformed; only the valid ones are kept"
INTERLEAVED_WARNING = (
    "its two eyes are interleaved, and upscaling mixes them; export it side by side first"
)


def read_display_metadata(
    video_metadata: VideoStreamMetadata,
    stream: av.VideoStream,
    side_data: dict[str, bytes],
    trak: Mp4Box | None,
    path: Path,
) -> tuple[VideoStreamMetadata, list[str]]:
    """Return `video_metadata` with its tags, and warnings. `side_data` is the first frame's."""
    warnings: list[str] = []
    if data := side_data.get("STEREO3D"):
        stereo_type, flags = struct.unpack_from("2i", data)
        if stereo_type in STEREO_TYPES:
            video_metadata = replace(
                video_metadata, stereo=STEREO_TYPES[stereo_type], eyes_swapped=bool(flags & 1)
            )
        elif stereo_type in INTERLEAVED_STEREO:
            warnings.append(INTERLEAVED_WARNING)
    tags = stream.container.metadata | stream.metadata
    v1_packets = [value.encode() for key, value in tags.items() if key.lower() == spherical.V1_TAG]
    if trak:
        video_metadata = _apply_sample_entry(
            video_metadata, mp4_boxes.get_sample_entry(trak), warnings
        )
        v1_packets += [box.body[16:] for box in trak.children if spherical.is_v1_box(box)]
    elif stream.container.format.name.startswith("matroska"):
        entry = matroska.read_track_entries(path).get(stream.index, b"")
        video_metadata = matroska.apply_crop_and_stereo(video_metadata, entry)
        try:
            video_metadata = replace(
                video_metadata, spherical=matroska.parse_spherical_metadata(entry)
            )
        except ValueError:
            warnings.append(UNREADABLE_TAG_WARNING.format("360°"))
    if video_metadata.spherical and not video_metadata.spherical.is_supported:
        warnings.append(UNREADABLE_TAG_WARNING.format("360°"))
        video_metadata = replace(
            video_metadata,
            spherical=video_metadata.spherical if video_metadata.spherical.is_vexu_only else None,
        )
    if stream.container.name == masking.NAME:
        video_metadata = replace(video_metadata, has_malformed_tags=True)
        warnings = warnings or [MALFORMED_WARNING]
    if v1_packets:
        video_metadata = _apply_v1_xml(video_metadata, v1_packets[-1], warnings)
    return video_metadata, list(dict.fromkeys(warnings))


def _apply_sample_entry(
    video_metadata: VideoStreamMetadata, entry: Mp4Box, warnings: list[str]
) -> VideoStreamMetadata:
    video_metadata = replace(video_metadata, crop=_parse_clean_aperture(entry, video_metadata.size))
    if vexu := entry.find(b"vexu"):
        video_metadata = spherical.apply_vexu(vexu, video_metadata)
    if st3d := entry.find(b"st3d"):
        mode = int.from_bytes(st3d.body[4:5] or b"\xff")
        if mode in spherical.ST3D_MODES:
            stereo, swapped = spherical.ST3D_MODES[mode]
            video_metadata = replace(video_metadata, stereo=stereo, eyes_swapped=swapped)
        elif mode == spherical.ST3D_CUSTOM:
            video_metadata = replace(video_metadata, stereo="mono", custom_stereo=True)
        else:
            warnings.append(UNREADABLE_TAG_WARNING.format("stereo"))
    if sv3d := entry.find(b"sv3d"):
        try:
            video_metadata = replace(video_metadata, spherical=spherical.parse_sv3d(sv3d))
        except ValueError:
            warnings.append(UNREADABLE_TAG_WARNING.format("360°"))
    return video_metadata


def _apply_v1_xml(
    video_metadata: VideoStreamMetadata, xml: bytes, warnings: list[str]
) -> VideoStreamMetadata:
    """Return `video_metadata` with a Spherical Video V1 tag. V2 takes precedence over it."""
    try:
        sphere, stereo = spherical_xml.parse_v1_xml(xml)
    except ValueError:
        warnings.append(UNREADABLE_TAG_WARNING.format("Spherical V1"))
        return video_metadata
    if video_metadata.spherical:
        return replace(video_metadata, spherical=replace(video_metadata.spherical, v1_xml=xml))
    if video_metadata.stereo == "mono" and not video_metadata.custom_stereo:
        video_metadata = replace(video_metadata, stereo=stereo)
    return replace(video_metadata, spherical=sphere)


def _parse_clean_aperture(entry: Mp4Box, size: Size) -> DisplayCrop | None:
    aperture = entry.find(b"clap")
    if not aperture or len(aperture.body) < 32:
        return None
    fractions = struct.iter_unpack(">2i", aperture.body[:32])
    width, height, x_offset, y_offset = (
        Fraction(numerator, denominator or 1) for numerator, denominator in fractions
    )
    x, y = (size.width - width) / 2, (size.height - height) / 2
    return DisplayCrop.from_pixels(size, x + x_offset, x - x_offset, y + y_offset, y - y_offset)
