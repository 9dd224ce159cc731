"""Decoding of a frame range: from stored frames to indexed, progressive frames."""

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from operator import attrgetter

import av
import av.filter
import numpy as np

from zoomsr.imaging.frames import Frame
from zoomsr.media import pixels
from zoomsr.media.containers import open_input
from zoomsr.media.read.decoders import DecodedFrame, decode_packet_range, decode_stream_from
from zoomsr.media.read.filter_graph import create_filter_graph
from zoomsr.media.read.interlacing import cadence, fields
from zoomsr.media.read.interlacing.measurement import FieldMeter
from zoomsr.media.read.letterbox import GeometryChange, letterbox_frame
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.read.timeline import Timeline

MIN_CADENCE_FRAMES = 10  # enough to find a pulldown's phase


def decode_frames(
    metadata: ContainerMetadata, timeline: Timeline, frames: range
) -> Generator[Frame]:
    """Yield those of `frames` that decode, in order. `frames` may exceed the timeline's range."""
    frames = range(max(frames.start, 0), min(frames.stop, len(timeline)))
    if not frames:
        return
    field_map = timeline.field_map[frames.start : frames.stop]
    stored_indices = {
        int(timeline.packet_indices[index]): index
        for index in fields.get_stored_range(field_map)
        if 0 <= index < len(timeline.packet_indices)
    }
    decoded_frames = decode_packet_range(
        metadata.path,
        metadata.stream_index,
        timeline.get_packet_range(frames),
        metadata.first_packet_index,
        conceal_errors=bool(timeline.corruption),
    )
    with closing(decoded_frames):
        stored = (
            (stored_indices[decoded.packet_index], decoded)
            for decoded in decoded_frames
            if decoded.packet_index in stored_indices
        )
        builder = FrameBuilder(metadata, stored, metadata.geometry_changes)
        yield from filter(None, map(builder.build_frame, frames, field_map.tolist(), strict=True))


def sample_frames_at(
    metadata: ContainerMetadata,
    duration_fraction: float,
    frame_count: int,
    max_skipped_frames: int = 0,
) -> list[Frame]:
    """Decode up to `frame_count` consecutive frames near `duration_fraction` (0 to 1) of the video.

    Seeks to the preceding keyframe and skips at most `max_skipped_frames` frames, so the cost is
    independent of the duration. Frame indices are estimated from the PTS and the frame rate.
    """
    is_progressive = metadata.fields == "progressive"
    count = frame_count if is_progressive else max(frame_count * 5 // 4 + 2, MIN_CADENCE_FRAMES)
    with open_input(metadata.path) as container:
        stream = container.streams[metadata.stream_index]
        start_pts, tick = stream.start_time or 0, float(stream.time_base or 0)
        decoded = decode_stream_from(container, stream.index, duration_fraction, max_skipped_frames)
        frames = list(islice(decoded, count))
    if not frames:
        earlier_fraction = duration_fraction / 2 if duration_fraction > 0.1 else 0
        return (
            sample_frames_at(metadata, earlier_fraction, frame_count) if duration_fraction else []
        )
    field_map = fields.make_identity_map(len(frames))
    if not is_progressive:
        meter = FieldMeter()
        measurements = np.array([meter.measure_frame(f) for f in frames])
        repeat_counts = np.array([frame.repeat_pict for frame in frames])
        soft_mask = fields.detect_soft_telecine(repeat_counts)
        phases = cadence.detect_phases(measurements, metadata.fields, soft_mask)
        field_map = fields.to_field_map(fields.match_fields(phases, measurements, repeat_counts))
    seconds = ((frames[0].pts or start_pts) - start_pts) * tick
    first = max(round(seconds * metadata.output_frame_rate), 0)
    builder = FrameBuilder(
        metadata, enumerate(DecodedFrame(0, f, f.is_corrupt) for f in frames), ()
    )
    indices = range(first, first + frame_count)
    return list(filter(None, map(builder.build_frame, indices, field_map.tolist(), strict=False)))


class FrameBuilder:
    """Weaves or deinterlaces indexed stored frames, which it reads on demand.

    A frame depends only on its own stored frames, and so not on where a job starts or resumes.
    """

    def __init__(
        self,
        metadata: ContainerMetadata,
        stored_frames: Iterable[tuple[int, DecodedFrame]],
        geometry_changes: Sequence[GeometryChange],
    ) -> None:
        self._metadata, self._geometry_changes = metadata, geometry_changes
        self._stored_frames: Iterator[tuple[int, DecodedFrame]] = iter(stored_frames)
        self._buffer: dict[int, DecodedFrame] = {}
        self._latest_index = -1
        self._deinterlaced: tuple[tuple[int, bool], list[av.VideoFrame]] | None = None

    def build_frame(self, index: int, sources: tuple[int, int, bool]) -> Frame | None:
        """Return the frame of one field map row, or None if neither of its fields was decoded."""
        top, bottom, is_top_first = sources
        required = fields.get_stored_range(np.array([sources], fields.FIELD_MAP_DTYPE))
        self._fill_buffer(required)
        if not (parts := [self._buffer[n] for n in (top, bottom) if n in self._buffer]):
            return None
        if top == bottom:
            frame = self._convert_frame(parts[0].frame, index)
        elif len(parts) == 2 and _have_same_format(parts[0].frame, parts[1].frame):
            frame, other = (self._convert_frame(part.frame, index) for part in parts)
            planes = {
                name: fields.weave_fields(p, other.planes[name]) for name, p in frame.planes.items()
            }
            frame = replace(frame, planes=planes)
        else:
            stored_index = top if top in self._buffer else bottom
            key = stored_index, is_top_first
            if not self._deinterlaced or self._deinterlaced[0] != key:
                neighbours = {n: self._buffer[n].frame for n in required if n in self._buffer}
                self._deinterlaced = key, _deinterlace_frame(neighbours, *key)
            field = self._deinterlaced[1][(stored_index == top) != is_top_first]
            frame = self._convert_frame(field, index)
        if changes := self._geometry_changes:
            position = bisect_right(changes, parts[0].packet_index, key=attrgetter("packet_index"))
            geometry = changes[max(position - 1, 0)]
            frame = letterbox_frame(frame, geometry, self._metadata.video_metadata)
        return replace(frame, is_corrupt=any(part.is_corrupt for part in parts))

    def _fill_buffer(self, required: range) -> None:
        self._buffer = {n: frame for n, frame in self._buffer.items() if n >= required.start - 1}
        while self._latest_index < required[-1] and (item := next(self._stored_frames, None)):
            self._latest_index = max(self._latest_index, item[0])
            self._buffer[item[0]] = item[1]

    def _convert_frame(self, frame: av.VideoFrame, index: int) -> Frame:
        frame = self._metadata.colour_override.tag_frame(frame)
        return pixels.from_av_frame(frame, index, self._metadata.video_metadata)


def _have_same_format(first: av.VideoFrame, second: av.VideoFrame) -> bool:
    return len({(frame.width, frame.height, frame.format.name) for frame in (first, second)}) == 1


def _deinterlace_frame(
    stored: dict[int, av.VideoFrame], index: int, is_top_first: bool
) -> list[av.VideoFrame]:
    """Return the two fields of stored frame `index` as full frames, in display order."""
    frames = {
        n: pixels.to_planar(stored[n])
        for n in (index - 1, index, index + 1)
        if n in stored and _have_same_format(stored[n], stored[index])
    }
    centre, parity = frames[index], "tff" if is_top_first else "bff"
    graph = create_filter_graph(centre, "bwdif", f"mode=send_field:deint=all:parity={parity}")
    for frame_index, frame in frames.items():
        frame.pts, frame.repeat_pict = frame_index, 0
        graph.vpush(frame)
    graph.vpush(None)
    return [graph.vpull() for _ in range(4 if index - 1 in frames else 2)][-2:]
