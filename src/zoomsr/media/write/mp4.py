"""Read an MP4's `moov`, and restore the boxes that FFmpeg's muxer drops or cannot write."""

import struct
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

from zoomsr.imaging.frames import Size
from zoomsr.media.boxes import mp4_boxes, spherical
from zoomsr.media.boxes.mp4_boxes import GEOMETRY, SAMPLE_DESCRIPTION, Mp4Box
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.video_metadata import CUBEMAP, DisplayCrop, VideoStreamMetadata
from zoomsr.media.write import mp4_extras

DISPLAY_BOXES = b"amve", b"mdcv", b"clli", b"gama"
TRAILING_BOXES = b"clap", b"pasp", b"btrt"  # Spherical V2 requires its boxes to precede these
MEDIA_HEADERS = b"gmhd", b"nmhd", b"smhd", b"vmhd", b"sthd"
INDEX_BYTES_PER_PACKET = 48  # one entry in each sample table
MARGIN_BYTES = 1 << 14
HANDLER_NAME_OFFSET = 24
EMPTY_EDIT = -1


@dataclass
class TrackEdits:
    """The changes to make to the muxer's `moov`, by track ID."""

    video: int = 0
    opaque: set[int] = field(default_factory=set)  # these get the input's sample description
    disabled: set[int] = field(default_factory=set)  # the muxer enables the first of each type
    downmixed: set[int] = field(default_factory=set)
    durations: dict[int, Fraction] = field(default_factory=dict)  # seconds, if frames are hidden
    is_flat_view: bool = False
    has_padded_handler: bool = False  # the video's handler name reserves space for these changes


def estimate_moov_size(
    source: ContainerMetadata | None,
    video_metadata: VideoStreamMetadata,
    packet_count: int,
    metadata_bytes: int,
) -> int:
    """Return an upper bound of the size of the output's `moov`."""
    sphere = video_metadata.spherical
    copied_bytes = len(source.moov.body) if source and source.moov else 0
    copied_bytes += len(sphere.data + sphere.v1_xml) if sphere else 0
    return MARGIN_BYTES + copied_bytes + 3 * metadata_bytes + packet_count * INDEX_BYTES_PER_PACKET


def restore_boxes(
    moov: Mp4Box,
    source: ContainerMetadata | None,
    video_metadata: VideoStreamMetadata,
    edits: TrackEdits,
) -> Mp4Box:
    """Return the muxer's `moov` with `edits`, and with the boxes that are copied from `source`."""
    source_moov = source.moov if source else None
    source_traks, sa3d_boxes = get_traks(source_moov), find_sa3d_boxes(source_moov)
    track_ids = get_traks(moov).keys() - get_chapter_track_ids(moov)
    timescale = _get_timescale(moov)

    def restore_track(trak: Mp4Box) -> Mp4Box:
        track_id = mp4_boxes.get_track_id(trak)
        if track_id not in track_ids:
            return trak
        if source_trak := source_traks.get(track_id):
            trak = _copy_track_metadata(trak, source_trak, track_ids)
            if track_id in edits.opaque:
                trak = _copy_sample_description(trak, source_trak)
            elif track_id in sa3d_boxes and track_id not in edits.downmixed:
                entry = mp4_boxes.get_sample_entry(trak).with_boxes([sa3d_boxes[track_id]])
                trak = mp4_boxes.replace_sample_entry(trak, entry)
        elif track_id in edits.disabled:
            trak = trak.map_boxes((b"tkhd",), lambda b: b.patch_body(3, bytes([b.body[3] & ~1])))
        if track_id in edits.durations:
            trak = _set_track_duration(trak, round(edits.durations[track_id] * timescale))
        if track_id != edits.video:
            return trak
        if edits.has_padded_handler:  # an empty name is valid as a C and as a Pascal string
            trak = trak.map_boxes(
                (b"mdia", b"hdlr"),
                lambda box: Mp4Box(b"hdlr", box.body[:HANDLER_NAME_OFFSET] + b"\0"),
            )
        return _add_video_boxes(trak, source, video_metadata, edits.is_flat_view)

    moov = moov.map_boxes((b"trak",), restore_track)
    duration = max(_get_duration(trak.require(b"tkhd")) for trak in moov.find_all(b"trak"))
    moov = moov.map_boxes((b"mvhd",), partial(_set_duration, duration=duration))
    return _copy_movie_metadata(moov, source_moov, edits.is_flat_view) if source_moov else moov


def get_traks(moov: Mp4Box | None) -> dict[int, Mp4Box]:
    """Return the `trak` boxes by track ID."""
    return {mp4_boxes.get_track_id(trak): trak for trak in moov.find_all(b"trak")} if moov else {}


def get_track_size(moov: Mp4Box | None, track_id: int) -> Size | None:
    """Return the presentation size in a track's header, or None if it has none."""
    if not (trak := get_traks(moov).get(track_id)):
        return None
    size = Size(*struct.unpack(">H2xH2x", trak.require(b"tkhd").body[-8:].ljust(8, b"\0")))
    return size if all(size) else None


def get_edit_end(moov: Mp4Box | None, track_id: int) -> Fraction | None:
    """Return the end of a track's edit list in seconds, unless the file is fragmented."""
    if not moov or moov.find(b"mvex") or not (timescale := _get_timescale(moov)):
        return None
    return Fraction(sum(duration for duration, _ in _get_edits(moov, track_id)), timescale) or None


def has_single_offset_edit(moov: Mp4Box, track_id: int) -> bool:
    """Return whether a track's edit list has one segment, which starts after the first sample."""
    media_times = [time for _, time in _get_edits(moov, track_id) if time != EMPTY_EDIT]
    return len(media_times) == 1 and media_times[0] > 0


def get_chapter_track_ids(moov: Mp4Box | None) -> set[int]:
    """Return the IDs of the text tracks that store chapter titles."""
    references = (trak.find(b"tref", b"chap") for trak in get_traks(moov).values())
    return {track_id for box in references if box for track_id in _parse_track_ids(box)}


def find_sa3d_boxes(moov: Mp4Box | None) -> dict[int, Mp4Box]:
    """Return the ambisonic layout of each audio track that has one, by track ID."""
    return {
        track_id: box
        for track_id, trak in get_traks(moov).items()
        if trak.require(b"mdia", b"hdlr").body[8:12] == b"soun"
        and (box := mp4_boxes.get_sample_entry(trak).find(b"SA3D"))
    }


def keeps_geometry(source: ContainerMetadata | None, video_metadata: VideoStreamMetadata) -> bool:
    """Return whether `source` has projection or stereo boxes that no option has overridden."""
    if not source or not source.trak or video_metadata.has_malformed_tags:
        return False
    old, new = (
        (m.spherical, m.stereo, m.custom_stereo) for m in (source.video_metadata, video_metadata)
    )
    has_v1 = any(map(spherical.is_v1_box, source.trak.children))
    return old == new and (
        has_v1 or bool(mp4_boxes.get_sample_entry(source.trak).find_all(*GEOMETRY))
    )


def _parse_track_ids(reference: Mp4Box) -> tuple[int, ...]:
    return struct.unpack_from(f">{len(reference.body) // 4}I", reference.body)


def _get_time_size(box: Mp4Box) -> int:
    """Return the bytes per time field of a header or an edit list, which its version selects."""
    return 8 if box.body[:1] == b"\1" else 4


def _get_timescale(moov: Mp4Box) -> int:
    header = moov.find(b"mvhd")
    return int.from_bytes(header.body[4 + 2 * _get_time_size(header) :][:4]) if header else 0


def _get_duration_offset(header: Mp4Box) -> int:
    return 2 * _get_time_size(header) + (12 if header.kind == b"tkhd" else 8)


def _get_duration(header: Mp4Box) -> int:
    return int.from_bytes(header.body[_get_duration_offset(header) :][: _get_time_size(header)])


def _set_duration(header: Mp4Box, duration: int) -> Mp4Box:
    return header.patch_body(
        _get_duration_offset(header), duration.to_bytes(_get_time_size(header))
    )


def _copy_dates(header: Mp4Box, source_header: Mp4Box) -> Mp4Box:
    """Return `header` with the flags of `source_header`, and with its dates if they are set."""
    old_size, size = _get_time_size(source_header), _get_time_size(header)
    header = header.patch_body(1, source_header.body[1:4])
    fields = (source_header.body[4 + n * old_size :][:old_size] for n in (0, 1))
    dates = [int.from_bytes(data) % 256**size for data in fields]
    return header.patch_body(4, b"".join(d.to_bytes(size) for d in dates)) if dates[0] else header


def _get_edits(moov: Mp4Box, track_id: int) -> list[tuple[int, int]]:
    trak = get_traks(moov).get(track_id)
    return _parse_edits(elst) if trak and (elst := trak.find(b"edts", b"elst")) else []


def _parse_edits(elst: Mp4Box) -> list[tuple[int, int]]:
    """Return each edit's duration in the movie's timescale, and its start in the track's."""
    entry = struct.Struct(">Qq4x" if _get_time_size(elst) == 8 else ">Ii4x")
    entry_count = min(int.from_bytes(elst.body[4:8]), (len(elst.body) - 8) // entry.size)
    return [entry.unpack_from(elst.body, 8 + n * entry.size) for n in range(entry_count)]


def _set_track_duration(trak: Mp4Box, duration: int) -> Mp4Box:
    def shorten_last_edit(elst: Mp4Box) -> Mp4Box:
        size, delays = _get_time_size(elst), [delay for delay, _ in _parse_edits(elst)[:-1]]
        last_duration = max(duration - sum(delays), 0)
        return elst.patch_body(8 + len(delays) * (2 * size + 4), last_duration.to_bytes(size))

    trak = trak.map_boxes((b"edts", b"elst"), shorten_last_edit)
    return trak.map_boxes((b"tkhd",), partial(_set_duration, duration=duration))


def _copy_movie_metadata(moov: Mp4Box, source_moov: Mp4Box, is_flat_view: bool) -> Mp4Box:
    """Return `moov` with the dates, tags, cover art and vendor boxes of `source_moov`."""
    if source_header := source_moov.find(b"mvhd"):
        moov = moov.map_boxes((b"mvhd",), partial(_copy_dates, source_header=source_header))
    user_data = [
        b for udta in source_moov.find_all(b"udta") for b in udta.children if b.kind != b"chpl"
    ]
    chapters = [box for udta in moov.find_all(b"udta") for box in udta.find_all(b"chpl")]
    udta = Mp4Box.from_children(b"udta", *user_data, *chapters)
    if is_flat_view:
        udta = udta.map_boxes(
            (b"XMP_",),
            lambda box: Mp4Box(box.kind, mp4_extras.remove_spherical_properties(box.body)),
        )
    return moov.with_boxes([udta, *source_moov.find_all(b"meta", b"uuid")])


def _copy_track_metadata(trak: Mp4Box, source_trak: Mp4Box, track_ids: set[int]) -> Mp4Box:
    """Return `trak` with the dates, flags and tags of `source_trak`, and its valid references."""
    for path in ((b"tkhd",), (b"mdia", b"mdhd")):
        trak = trak.map_boxes(path, partial(_copy_dates, source_header=source_trak.require(*path)))
    source_header = source_trak.require(b"tkhd")
    layer_group_volume = source_header.body[20 + 3 * _get_time_size(source_header) :][:6]
    trak = trak.map_boxes(
        (b"tkhd",), lambda box: box.patch_body(20 + 3 * _get_time_size(box), layer_group_volume)
    )
    references = [
        box
        for tref in source_trak.find_all(b"tref")
        for box in tref.children
        if box.kind != b"chap" and track_ids.issuperset(_parse_track_ids(box))
    ]
    copied_boxes = source_trak.find_all(b"udta", b"meta", b"uuid")
    if (tref := (trak.find(b"tref") or Mp4Box(b"tref", b"")).with_boxes(references)).body:
        copied_boxes.insert(0, tref)
    return trak.with_boxes(copied_boxes)


def _copy_sample_description(trak: Mp4Box, source_trak: Mp4Box) -> Mp4Box:
    media_headers = source_trak.require(b"mdia", b"minf").find_all(*MEDIA_HEADERS)

    def replace_media_headers(minf: Mp4Box) -> Mp4Box:
        return minf.with_children([*media_headers, *minf.with_boxes([], *MEDIA_HEADERS).children])

    return (
        trak.map_boxes(SAMPLE_DESCRIPTION, lambda _: source_trak.require(*SAMPLE_DESCRIPTION))
        .map_boxes((b"mdia", b"hdlr"), lambda _: source_trak.require(b"mdia", b"hdlr"))
        .map_boxes((b"mdia", b"minf"), replace_media_headers)
    )


def _add_video_boxes(
    trak: Mp4Box,
    source: ContainerMetadata | None,
    video_metadata: VideoStreamMetadata,
    is_flat_view: bool,
) -> Mp4Box:
    """Return the upscaled `trak` with its HDR, crop, ICC profile, stereo and projection boxes."""
    source_entry = Mp4Box(b"none", b"")
    if source and source.trak:
        source_entry = mp4_boxes.get_sample_entry(source.trak)
    display_boxes = *_build_hdr_boxes(video_metadata), *source_entry.find_all(*DISPLAY_BOXES)
    added = {box.kind: box for box in display_boxes}
    if video_metadata.crop:
        added[b"clap"] = _build_clap_box(video_metadata.crop, video_metadata.size)
    icc_profiles = [b for b in source_entry.find_all(b"colr") if b.body[:4] in (b"prof", b"rICC")]
    geometry, v1_boxes = (
        ([], []) if is_flat_view else _build_geometry_boxes(source, video_metadata, source_entry)
    )
    entry = mp4_boxes.get_sample_entry(trak).with_boxes(added.values())
    children = [*entry.children, *icc_profiles, *geometry]
    entry = entry.with_children(sorted(children, key=lambda box: box.kind in TRAILING_BOXES))
    uuid_boxes = [box for box in trak.find_all(b"uuid") if not spherical.is_v1_box(box)]
    return mp4_boxes.replace_sample_entry(trak, entry).with_boxes([*uuid_boxes, *v1_boxes], b"uuid")


def _build_geometry_boxes(
    source: ContainerMetadata | None, video_metadata: VideoStreamMetadata, source_entry: Mp4Box
) -> tuple[list[Mp4Box], list[Mp4Box]]:
    """Return the stereo and projection boxes of the sample entry, and the track's V1 boxes."""
    sphere = video_metadata.spherical
    if sphere and source:
        sphere = spherical.scale_spherical_metadata(
            sphere, source.video_metadata.size, video_metadata.size
        )
    v1_boxes = [spherical.build_v1_box(sphere.v1_xml)] if sphere and sphere.v1_xml else []
    if source and source.trak and keeps_geometry(source, video_metadata):
        boxes = source_entry.find_all(*GEOMETRY)
        if sphere and sphere.padding:
            path, cubemap = (b"proj", CUBEMAP), Mp4Box(CUBEMAP, sphere.data)
            boxes = [
                b.map_boxes(path, lambda _: cubemap) if b.kind == b"sv3d" else b for b in boxes
            ]
        return boxes, v1_boxes or list(filter(spherical.is_v1_box, source.trak.children))
    stereo_mode = spherical.get_st3d_mode(video_metadata)
    boxes = [spherical.build_st3d_box(stereo_mode)] if stereo_mode else []
    if sphere and sphere.is_vexu_only:
        boxes = source_entry.find_all(b"vexu", b"hfov")
    elif sphere:
        boxes.append(spherical.build_sv3d_box(sphere))
    return boxes, v1_boxes


def _build_hdr_boxes(video_metadata: VideoStreamMetadata) -> list[Mp4Box]:
    boxes = []
    if mastering_display := video_metadata.mastering_display:
        boxes.append(Mp4Box(b"mdcv", struct.pack(">8H2I", *mastering_display.to_sei_values())))
    if video_metadata.content_light_level:
        boxes.append(Mp4Box(b"clli", struct.pack(">2H", *video_metadata.content_light_level)))
    return boxes


def _build_clap_box(crop: DisplayCrop, size: Size) -> Mp4Box:
    """Return a clean aperture: the width, the height and the centre's offsets, as fractions."""
    left, right, top, bottom = crop.to_pixels(size)
    width, height = crop.get_visible_size(size)
    fractions = width, 1, height, 1, left - right, 2, top - bottom, 2
    return Mp4Box(b"clap", struct.pack(">8i", *fractions))
