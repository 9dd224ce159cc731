"""Single-pass reading of a pipe, in constant memory and with a bounded look-ahead."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av

from zoomsr.imaging.frames import Frame
from zoomsr.media.colour_override import NO_OVERRIDE, ColourOverride
from zoomsr.media.containers import Packet, get_video_stream, open_input
from zoomsr.media.read import format_changes, stream_metadata
from zoomsr.media.read.decode import FrameBuilder
from zoomsr.media.read.decoders import DecodedFrame, decode_with_concealment
from zoomsr.media.read.interlacing import fields
from zoomsr.media.read.interlacing.field_stream import StreamingFieldMatcher
from zoomsr.media.read.interlacing.fields import Picture
from zoomsr.media.read.keyframe_formats import FormatReader, StreamFormat, may_change_format
from zoomsr.media.read.letterbox import GeometryChange
from zoomsr.media.read.packets import PacketScan
from zoomsr.media.read.pipe_buffer import BufferedPipe
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import MID_GOP_START, scan_timeline
from zoomsr.settings import Fields

MAX_REORDER_PACKETS = 128
# Audio may cross a timestamp discontinuity before the video that reveals it.
TS_DELAY_FRAMES = 8
FILM_TICKS_PER_FRAME = 20  # so that every cadence's period is a whole number of ticks


class TimedFrame(NamedTuple):
    frame: Frame
    start: Fraction  # in seconds on the input's clock
    end: Fraction


class PipeInput:
    """An open pipe, to be either streamed with `open_reader` or spooled with `copy_to`."""

    def __init__(self, pipe: BufferedPipe, fields: Fields, colour_override: ColourOverride) -> None:
        self._pipe, self._fields, self._colour_override = pipe, fields, colour_override
        self.is_streamable = pipe.demuxer is not None

    def copy_to(self, path: Path) -> None:
        """Write the whole input to `path`."""
        self._pipe.copy_to(path)

    def open_reader(self) -> PipeReader:
        """Probe the buffered head, and return the reader. Requires `is_streamable`."""
        return PipeReader(self._pipe, self._fields, self._colour_override)


@contextmanager
def open_pipe(
    file: BufferedIOBase, fields: Fields = "auto", colour_override: ColourOverride = NO_OVERRIDE
) -> Iterator[PipeInput]:
    """Buffer the first frames of `file` in memory, and yield it."""
    yield PipeInput(BufferedPipe(file), fields, colour_override)


class PipeReader:
    """Decodes a pipe's video, and queues its other streams' packets in `packets`.

    `metadata` describes the buffered head, which `metadata.path` contains. `corruption`, `notices`
    (warnings) and `remarks` are complete once `read_frames` ends.
    """

    def __init__(self, pipe: BufferedPipe, fields: Fields, colour_override: ColourOverride) -> None:
        metadata = probe_container(pipe.head, fields, colour_override)
        head = scan_timeline(metadata, capture_log=False)
        metadata = format_changes.unify_formats(metadata, head, range(len(head)))
        self.metadata = replace(metadata, duration_seconds=None, output_frame_rate=head.frame_rate)
        self.frame_rate, self.origin = head.frame_rate, head.origin
        self.packets: deque[Packet] = deque()
        self.corruption: list[str] = []
        self.notices: list[str] = []
        self.remarks: list[str] = []
        # The container is closed when it is freed, because queued packets refer to its streams.
        head_seconds = head.get_start_seconds(len(head)) - head.get_start_seconds(0)
        self._pipe, self._scan = (
            pipe,
            PacketScan(metadata, pipe.open_container(float(head_seconds))),
        )
        self._scan.origin = head.origin
        self.time_base = _choose_time_base(self._scan.time_base, metadata.frame_rate)
        self._packet_times: dict[int, tuple[int | None, int]] = {}  # PTS and duration by index
        self._geometry_changes: list[GeometryChange] = []
        self._end_ticks = 0

    def read_frames(self) -> Generator[TimedFrame]:
        """Yield every progressive frame, indexed from 0. It can be called once."""
        metadata, failed_packets = self.metadata, set[int]()
        queue: deque[tuple[int, DecodedFrame]] = deque()  # decoded, but not yet built into frames
        builder = FrameBuilder(metadata, _drain_queue(queue), self._geometry_changes)
        with open_input(metadata.path) as head:
            stream = get_video_stream(head, metadata.stream_index)
            stored_frames = self._decode_stored_frames(stream, failed_packets, queue)
            frame_count = 0
            for picture, start, end in self._assign_end_times(self._match_fields(stored_frames)):
                if frame := builder.build_frame(frame_count, picture[:3]):
                    yield TimedFrame(frame, start * self.time_base, end * self.time_base)
                    frame_count += 1
        self._report_errors(failed_packets)

    def _demux_video_packets(self) -> Iterator[tuple[int, Packet]]:
        """Yield the indexed video packets, and move all others to `packets`."""
        delayed: deque[tuple[int, Packet]] = deque()
        delay = TS_DELAY_FRAMES if self.metadata.demuxer == "mpegts" else 0
        scan = self._scan
        corrected = scan.discontinuities.correct_timestamps(p for _, p in _drain_queue(delayed))
        for packet in scan.read_packets([]):
            if packet.stream_index != self.metadata.stream_index:
                delayed.append((scan.video_packet_count + delay, packet))
            while delayed and delayed[0][0] <= scan.video_packet_count:
                self.packets.append(next(corrected))
            if packet.stream_index == self.metadata.stream_index:
                index = scan.video_packet_count - 1
                self._packet_times[index] = packet.pts, packet.duration or 0
                self._packet_times.pop(index - MAX_REORDER_PACKETS, None)
                yield index, packet
        self.packets.extend(corrected)

    def _decode_stored_frames(
        self,
        stream: av.VideoStream,
        failed_packets: set[int],
        queue: deque[tuple[int, DecodedFrame]],
    ) -> Iterator[tuple[av.VideoFrame, int, int]]:
        """Append each stored frame to `queue`, and yield it with its start and end in ticks."""
        packets = self._demux_video_packets()
        if may_change_format(self.metadata):
            packets = self._watch_formats(packets)
        frames = decode_with_concealment(self.metadata.path, stream, packets, failed_packets)
        scale = round(self._scan.time_base / self.time_base)
        nominal_duration = max(round(1 / self.metadata.frame_rate / self.time_base), 1)
        previous: tuple[av.VideoFrame, int] | None = None
        duration = nominal_duration
        for index, decoded in enumerate(frames):
            frame = decoded.frame
            if decoded.is_corrupt:
                failed_packets.discard(decoded.packet_index)  # it is reported when it is upscaled
            pts, packet_duration = self._packet_times.get(decoded.packet_index, (None, 0))
            candidates = [value * scale for value in (pts, frame.dts) if value is not None]
            if previous:
                start = next((t for t in candidates if t > previous[1]), previous[1] + duration)
            else:
                start = next(iter(candidates), 0)
            queue.append((index, decoded))
            if previous:
                yield *previous, start
            is_field = previous and frame.interlaced_frame  # the packet may be only one field
            duration = start - previous[1] if previous and is_field else packet_duration * scale
            previous, duration = (frame, start), duration or nominal_duration
        if previous:
            self._end_ticks = previous[1] + duration
            yield *previous, self._end_ticks

    def _watch_formats(self, packets: Iterable[tuple[int, Packet]]) -> Iterator[tuple[int, Packet]]:
        """Yield `packets`, and record each keyframe that starts a new format."""
        with open_input(self.metadata.path) as head:
            reader = FormatReader(self.metadata, get_video_stream(head, self.metadata.stream_index))
            current_format = None
            for index, packet in packets:
                new_format = reader.read_format(packet) if packet.is_keyframe else None
                if new_format and new_format != current_format:
                    current_format = new_format
                    self._record_format(new_format, index, (packet.pts or 0) * self._scan.time_base)
                yield index, packet

    def _record_format(self, new_format: StreamFormat, packet_index: int, start: Fraction) -> None:
        """Warn of a format that the head lacks. Raises InputError if it mixes SDR and HDR."""
        video, new_video = self.metadata.video_metadata, new_format.video_metadata
        format_changes.reject_mixed_dynamic_range(
            {video.dynamic_range: Fraction(0)} | {new_video.dynamic_range: start - self.origin}
        )
        self._geometry_changes.append(new_format.to_geometry_change(packet_index))
        warnings = list(new_format.warnings)
        old, new = map(format_changes.describe_geometry, (video, new_video))
        if new != old:
            warnings.append(
                f"frames of {new} are fitted into {old}, the format at the start of the pipe;"
                " read the input from a file to size the output for all of its frames"
            )
        if new_video.bit_depth > video.bit_depth:
            warnings.append(
                f"frames of {new_video.bit_depth} bits are reduced to {video.bit_depth}, the bit"
                " depth at the start of the pipe; read the input from a file to keep them"
            )
        self._add_warnings(warnings)

    def _match_fields(self, frames: Iterable[tuple[av.VideoFrame, int, int]]) -> Iterator[Picture]:
        metadata = self.metadata
        if not metadata.may_have_fields:
            for index, (_, start, _) in enumerate(frames):
                yield Picture(index, index, True, 2 * index, None, start)
            return
        matcher = StreamingFieldMatcher(
            metadata.requested_fields, metadata.frame_rate, self.time_base
        )
        yield from matcher.match_frames(frames)
        if remark := fields.describe_scan_types(matcher.scan_types, matcher.is_flagged):
            self.remarks.append(remark)

    def _assign_end_times(self, pictures: Iterable[Picture]) -> Iterator[tuple[Picture, int, int]]:
        """Yield each picture with its start and end, dropping any that is not after the last."""
        previous, start, duration = None, 0, 0
        for picture in pictures:
            next_start = round(picture.start)
            if previous and next_start <= start:
                continue
            if previous:
                duration = next_start - start
                yield previous, start, next_start
            previous, start = picture, next_start
        if previous:
            is_film = previous.film_field_count and duration
            yield previous, start, start + duration if is_film else max(self._end_ticks, start + 1)

    def _report_errors(self, failed_packets: set[int]) -> None:
        scan = self._scan
        scan.report_corruption(self._pipe.byte_count)
        self.corruption += scan.corruption
        self.remarks += scan.notices
        if not scan.rows["is_keyframe"][0]:
            self.corruption.append(MID_GOP_START)
        if failed_packets := failed_packets.difference(scan.find_leading_packets().tolist()):
            self.corruption.append(f"packets that fail to decode: {len(failed_packets)}")
        if scan.caption_indices:
            self._add_warnings([stream_metadata.DROPPED_SIDE_DATA["A53_CC"]])

    def _add_warnings(self, warnings: list[str]) -> None:
        self.notices += [w for w in warnings if w not in chain(self.metadata.notices, self.notices)]


def _choose_time_base(stream_time_base: Fraction, frame_rate: Fraction) -> Fraction:
    """Return a time base that also represents fields and film frames exactly."""
    return fields.find_common_time_base(
        stream_time_base / 2, 1 / (FILM_TICKS_PER_FRAME * frame_rate)
    )


def _drain_queue[T](queue: deque[T]) -> Iterator[T]:
    """Pop items until the queue is empty. The producer must stay ahead of the consumer."""
    while queue:
        yield queue.popleft()
