"""Videos whose size, aspect ratio, orientation or colour changes midway."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import islice

import numpy as np

from zoomsr.errors import InputError
from zoomsr.imaging.frames import Size
from zoomsr.media.containers import Packet, demux_packets, get_video_stream, open_input
from zoomsr.media.read import stream_metadata
from zoomsr.media.read.keyframe_formats import FormatReader, StreamFormat, may_change_format
from zoomsr.media.read.letterbox import MAX_STRETCH, get_relative_orientation
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.read.timeline import Timeline
from zoomsr.media.video_metadata import UNSPECIFIED, VideoStreamMetadata

INTRA_SAMPLE_INTERVAL = 12  # packets
MAX_EXHAUSTIVE_PIXELS = 50_000_000  # below it, every packet of intra-only video is decoded
STANDARD_GAMUTS = {1, UNSPECIFIED, 4, 5, 6, 7, 22}  # primaries that are close to BT.709
MAX_LISTED_FORMATS = 4


def unify_formats(
    metadata: ContainerMetadata, timeline: Timeline, frame_range: range
) -> ContainerMetadata:
    """Return `metadata` with one format that contains every frame of `frame_range`.

    Only keyframes are decoded. Raises InputError if the frames mix SDR and HDR.
    """
    if not may_change_format(metadata):
        return metadata
    field_map = timeline.field_map[frame_range.start : frame_range.stop]
    packet_indices = timeline.packet_indices[np.maximum(field_map["top"], field_map["bottom"])]
    warnings = list(metadata.notices)
    if np.isin(timeline.caption_indices, packet_indices).any():
        warnings.append(stream_metadata.DROPPED_SIDE_DATA["A53_CC"])
    changes = dict(_find_format_changes(metadata, timeline, frame_range))
    if changes:
        formats = list(changes.values())
        run_indices = (np.searchsorted(list(changes), packet_indices, "right") - 1).clip(0)
        frame_counts: Counter[StreamFormat] = Counter()
        start_seconds: dict[str, Fraction] = {}
        runs = np.unique(run_indices, return_index=True, return_counts=True)
        for run_index, first_offset, frame_count in zip(*runs, strict=True):
            frame_counts[formats[run_index]] += int(frame_count)
            start = timeline.get_start_seconds(frame_range[first_offset]) - timeline.origin
            start_seconds.setdefault(formats[run_index].video_metadata.dynamic_range, start)
        reject_mixed_dynamic_range(start_seconds)
        video = _merge_formats(metadata.video_metadata, frame_counts)
        warnings += _describe_changes(frame_counts, video)
        geometry_changes = tuple(new.to_geometry_change(index) for index, new in changes.items())
        metadata = replace(metadata, video_metadata=video, geometry_changes=geometry_changes)
    return replace(metadata, notices=tuple(dict.fromkeys(warnings)))


def reject_mixed_dynamic_range(start_seconds: dict[str, Fraction]) -> None:
    """Raise InputError if there are several dynamic ranges, given where each one starts."""
    if len(start_seconds) > 1:
        # Rounded down, so that --start includes that frame and --end excludes it.
        parts = [
            f"{name} frames (from {max(math.floor(seconds * 1000), 0) / 1000:.3f} s)"
            for name, seconds in start_seconds.items()
        ]
        raise InputError(
            f"the video mixes {' and '.join(parts)}, which one output cannot represent; select one"
            " part with --start and --end, or set --input-transfer if the tags are wrong"
        )


def describe_geometry(metadata: VideoStreamMetadata) -> str:
    """Return the size, with the sample aspect ratio and the rotation unless they are trivial."""
    text = str(metadata.size)
    if (ratio := metadata.sample_aspect_ratio or Fraction(1)) != 1:
        text += f" with SAR {ratio.numerator}:{ratio.denominator}"
    if metadata.rotation_quadrants:
        text += f" rotated by {90 * metadata.rotation_quadrants}°"
    return text


def _find_format_changes(
    metadata: ContainerMetadata, timeline: Timeline, frame_range: range
) -> Iterator[tuple[int, StreamFormat]]:
    """Yield each new format that `frame_range` depends on, with the index of its first packet."""
    packet_range = timeline.get_packet_range(frame_range)
    keyframes = {index for index in timeline.keyframes.tolist() if index in packet_range}
    keyframes.update(timeline.keyframes[:1].tolist())  # the container's tags describe this one
    pixel_count = len(keyframes) * math.prod(metadata.video_metadata.size)
    is_sampled = timeline.intra_only and pixel_count > MAX_EXHAUSTIVE_PIXELS
    with open_input(metadata.path) as container:
        stream = get_video_stream(container, metadata.stream_index)
        reader, last_index = FormatReader(metadata, stream), max(keyframes, default=-1)
        current_format = None
        pending: list[tuple[int, Packet]] = []  # skipped, unless the next sample shows a change
        for index, packet in islice(enumerate(demux_packets(container, stream)), last_index + 1):
            has_new_parameters = packet.has_sidedata("new_extradata")
            if index not in keyframes and not has_new_parameters:
                continue
            pending.append((index, packet))
            if is_sampled and current_format and not has_new_parameters:
                if len(pending) < INTRA_SAMPLE_INTERVAL and index < last_index:
                    continue
                if reader.read_format(packet) == current_format:
                    pending.clear()
            for pending_index, pending_packet in pending:
                new_format = reader.read_format(pending_packet)
                if new_format and new_format != current_format:
                    current_format = new_format
                    yield pending_index, new_format
            pending.clear()


def _count_geometries(frame_counts: Counter[StreamFormat]) -> Counter[str]:
    geometry_counts: Counter[str] = Counter()
    for stream_format, frame_count in frame_counts.items():
        geometry_counts[describe_geometry(stream_format.video_metadata)] += frame_count
    return geometry_counts


def _merge_formats(
    probed: VideoStreamMetadata, frame_counts: Counter[StreamFormat]
) -> VideoStreamMetadata:
    """Return the most frequent shape and colour, at the largest size and widest pixel format."""
    formats = [stream_format for stream_format, _ in frame_counts.most_common()]
    geometry_counts = _count_geometries(frame_counts)
    videos = [stream_format.video_metadata for stream_format in formats]
    dominant = max(videos, key=lambda video: geometry_counts[describe_geometry(video)])
    base, size = _choose_size(dominant, videos)
    widest = max(formats, key=lambda stream_format: stream_format.pixel_format_rank).video_metadata
    return replace(
        probed,
        size=size,
        sample_aspect_ratio=base.sample_aspect_ratio,
        display_matrix=base.display_matrix,
        pixel_format=widest.pixel_format,
        rgb_bit_depth=widest.rgb_bit_depth,
        stored_subsampling=widest.stored_subsampling,
        matrix=widest.matrix,
        is_matrix_guessed=widest.is_matrix_guessed,
        primaries=dominant.primaries,
        transfer=dominant.transfer,
        mastering_display=next(filter(None, (v.mastering_display for v in videos)), None),
        content_light_level=next(filter(None, (v.content_light_level for v in videos)), None),
    )


def _choose_size(
    dominant: VideoStreamMetadata, videos: list[VideoStreamMetadata]
) -> tuple[VideoStreamMetadata, Size]:
    """Return the largest format of the dominant shape, and its size grown to contain all others."""

    def get_display_size(video: VideoStreamMetadata, base: VideoStreamMetadata) -> list[Fraction]:
        size = [
            video.size.width * (video.sample_aspect_ratio or Fraction(1)),
            Fraction(video.size.height),
        ]
        is_transposed = get_relative_orientation(video.display_matrix, base.display_matrix)[0, 1]
        return size[::-1] if is_transposed else size

    def has_dominant_shape(video: VideoStreamMetadata) -> bool:
        ratio, dominant_ratio = (
            Fraction(*get_display_size(v, dominant)) for v in (video, dominant)
        )
        return abs(ratio / dominant_ratio - 1) <= MAX_STRETCH

    base = max(filter(has_dominant_shape, [dominant, *videos]), key=lambda v: math.prod(v.size))
    factor = max(
        length / base_length
        for video in videos
        for length, base_length in zip(
            get_display_size(video, base), get_display_size(base, base), strict=True
        )
    )
    if factor <= 1 + MAX_STRETCH:
        return base, base.size
    return base, Size(*(2 * math.ceil(length * factor / 2) for length in base.size))


def _describe_changes(
    frame_counts: Counter[StreamFormat], merged: VideoStreamMetadata
) -> Iterator[str]:
    for stream_format in frame_counts:
        yield from stream_format.warnings
    if len(geometry_counts := _count_geometries(frame_counts)) > 1:
        listed = geometry_counts.most_common(MAX_LISTED_FORMATS)
        parts = [f"{count} frames of {geometry}" for geometry, count in listed]
        parts += ["and others"] * (len(geometry_counts) > MAX_LISTED_FORMATS)
        yield (
            f"the frame geometry changes midway ({', '.join(parts)}); the video is treated as"
            f" {describe_geometry(merged)}, and frames of another shape are padded"
        )
    primaries = {stream_format.video_metadata.primaries for stream_format in frame_counts}
    if len(primaries) > 1 and not primaries <= STANDARD_GAMUTS:
        yield (
            "the colour primaries change midway and are not converted, so a part of the output has"
            " the wrong saturation; select one part with --start and --end"
        )
