"""The timestamp and the packets of every frame, read from the packets and never from a header."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import av
import av.logging
import numpy as np

from zoomsr.errors import InputError
from zoomsr.imaging.arrays import NDArray
from zoomsr.media import log
from zoomsr.media.read.decoders import decode_packet_range
from zoomsr.media.read.discontinuities import TimestampDiscontinuities
from zoomsr.media.read.interlacing import cadence, fields
from zoomsr.media.read.interlacing.measurement import FieldMeter
from zoomsr.media.read.packets import NO_TIMESTAMP, ZERO_BASED_DEMUXERS, PacketScan, scan_packets
from zoomsr.media.read.probe import NO_DECODABLE_FRAME, ContainerMetadata

FULLY_DECODED_DEMUXERS = {"mpegts", "mpeg", "avi"}  # their packets do not map to timed frames
FRAME_PER_PACKET_CODECS = {*("h264", "hevc", "vvc", "av1", "vp9", "ffv1", "apng", "webp_anim")}
LOG_ONLY_CODECS = {"dvvideo", "gif"}  # they report corruption only in the log
ORDER_SAMPLE_PACKETS = 16
MID_GOP_START = "the video starts in the middle of a group of pictures"

ProgressCallback = Callable[[int, int], object]  # frames done, estimated frame count


@dataclass(frozen=True, eq=False)
class Timeline:
    """A video's progressive frames, each made from the fields of one or two stored frames.

    Both kinds of frame are indexed in display order, and packets in stored order.
    """

    time_base: Fraction
    timestamps: NDArray  # the start of each frame, then the end of the last
    field_map: NDArray  # a row of `fields.FIELD_MAP_DTYPE` for each frame
    packet_indices: NDArray  # of each stored frame
    keyframes: NDArray  # packet indices
    intra_only: bool  # every packet is a keyframe
    frame_rate: Fraction  # typical
    origin: Fraction  # the time, in seconds, that players show as zero
    discontinuities: TimestampDiscontinuities
    packet_count: int  # of all streams
    digest: str  # of the video packets and the field map
    corruption: tuple[str, ...]
    notices: tuple[str, ...] = ()
    interlaced: bool = False  # stored as fields, or made from them
    caption_indices: tuple[int, ...] = ()  # of the packets with closed captions

    @classmethod
    def from_constant_rate(cls, frame_count: int, frame_rate: Fraction) -> Timeline:
        """Return the timeline of evenly spaced frames that have no container."""
        indices = np.arange(frame_count)
        return cls(
            time_base=Fraction(1, frame_rate.numerator),
            timestamps=np.arange(frame_count + 1) * frame_rate.denominator,
            field_map=fields.make_identity_map(frame_count),
            packet_indices=indices,
            keyframes=indices,
            intra_only=True,
            frame_rate=frame_rate,
            origin=Fraction(0),
            discontinuities=TimestampDiscontinuities(""),
            packet_count=frame_count,
            digest="",
            corruption=(),
        )

    def __len__(self) -> int:
        return len(self.field_map)

    def get_start_seconds(self, index: int) -> Fraction:
        """Return a frame's start on the file's clock, from which `origin` is not subtracted."""
        return int(self.timestamps[index]) * self.time_base

    def get_frame_range(self, start: float | None, end: float | None) -> range:
        """Return the frames that start between `start` and `end` seconds of playback."""

        def find_frame(seconds: float) -> int:
            ticks = (Fraction(str(seconds)) + self.origin) / self.time_base
            return int(np.searchsorted(self.timestamps[:-1], float(ticks)))

        return range(find_frame(start) if start else 0, find_frame(end) if end else len(self))

    def get_packet_range(self, frames: range) -> range:
        """Return the packets to decode for `frames`, which may exceed the timeline's range."""
        stored = fields.get_stored_range(self.field_map[max(frames.start, 0) : frames.stop])
        required = self.packet_indices[max(stored.start, 0) : stored.stop]
        keyframe_index = int(np.searchsorted(self.keyframes, required.min(), "right")) - 1
        keyframe_index -= 0 if self.intra_only else 1  # an open GOP references the previous GOP
        start = int(self.keyframes[keyframe_index]) if keyframe_index >= 0 else 0
        # A frame's second field may have a packet of its own.
        return range(start, int(required.max()) + (2 if self.interlaced else 1))


class _StoredFrames(NamedTuple):
    """The stored frames in display order. Only a full decode fills the optional fields."""

    packet_indices: NDArray
    timestamps: NDArray
    is_flagged: bool = False  # as interlaced
    repeat_counts: NDArray | None = None  # of fields
    measurements: NDArray | None = None


def scan_timeline(
    metadata: ContainerMetadata,
    end: float | None = None,
    *,
    capture_log: bool = True,
    progress_callback: ProgressCallback = lambda done, total: None,
) -> Timeline:
    """Read the input up to `end` seconds, and return its timeline.

    Some corruption is detected only with `capture_log`. `progress_callback` is called only if
    every frame must be decoded, which can take minutes.
    """
    scan = scan_packets(metadata, end, capture_log)
    rows = scan.rows
    step = max(round(1 / metadata.frame_rate / scan.time_base), 1)
    stored = _index_by_packets(metadata, scan) or _index_by_decoding(
        metadata, scan, step, capture_log, progress_callback
    )
    if not len(stored.packet_indices):
        raise InputError(NO_DECODABLE_FRAME)
    keyframes = np.flatnonzero(rows["is_keyframe"])
    leading = np.flatnonzero(rows["is_discarded"][: keyframes[0] if len(keyframes) else 0] == 0)
    if np.setdiff1d(leading, stored.packet_indices).size:
        scan.corruption.append(MID_GOP_START)

    end_timestamp = stored.timestamps[-1] + _get_last_duration(metadata, scan, stored, step)
    timestamps = np.append(stored.timestamps, end_timestamp)
    candidate_rates = [metadata.frame_rate, metadata.frame_rate / 2]
    timeline = Timeline(
        time_base=scan.time_base,
        timestamps=timestamps,
        field_map=fields.make_identity_map(len(stored.packet_indices)),
        packet_indices=stored.packet_indices,
        keyframes=keyframes,
        intra_only=len(keyframes) == len(rows),
        frame_rate=_estimate_frame_rate(timestamps, scan.time_base, candidate_rates),
        origin=scan.origin,
        discontinuities=scan.discontinuities,
        packet_count=scan.packet_count,
        digest=scan.digest.hexdigest(),
        corruption=tuple(scan.corruption),
        notices=tuple(scan.notices),
        interlaced=stored.is_flagged,
        caption_indices=tuple(scan.caption_indices),
    )
    return _apply_field_matching(timeline, metadata, stored, scan)


def _get_last_duration(
    metadata: ContainerMetadata, scan: PacketScan, stored: _StoredFrames, default: int
) -> int:
    start, steps = int(stored.timestamps[-1]), np.diff(stored.timestamps[-3:]).tolist()
    declared = scan.rows["duration"][stored.packet_indices[-2:]].tolist()
    if metadata.demuxer == "mov" and scan.is_complete and scan.declared_end > start:
        return scan.declared_end - start  # an MP4 packet's duration is a DTS step
    if steps and stored.is_flagged:
        return int(steps[-1])  # the packet may contain only one field
    is_constant = len(steps) == 2 and abs(steps[0] - steps[1]) <= 1
    if is_constant and declared[0] == declared[1] < steps[-1] / 2:
        return int(steps[-1])  # the demuxer only estimated it, as in a low-rate FLV
    return int(declared[-1]) or default


def _apply_field_matching(
    timeline: Timeline, metadata: ContainerMetadata, stored: _StoredFrames, scan: PacketScan
) -> Timeline:
    """Return `timeline` with its stored frames replaced by the pictures that their fields form."""
    measurements, repeat_counts, requested = (
        stored.measurements,
        stored.repeat_counts,
        metadata.requested_fields,
    )
    if measurements is None or repeat_counts is None:
        return timeline
    soft_mask = fields.detect_soft_telecine(repeat_counts)
    phases = cadence.detect_phases(measurements, requested, soft_mask)
    frame_map = fields.build_frame_map(
        phases,
        measurements,
        repeat_counts,
        timeline.timestamps,
        timeline.time_base,
        metadata.frame_rate,
    )
    scan_types = Counter(
        map(fields.get_scan_type, phases, soft_mask & bool(frame_map.film_rates), strict=True)
    )
    if notice := fields.describe_scan_types(scan_types, stored.is_flagged):
        timeline = replace(timeline, notices=(*timeline.notices, notice))
    if set(scan_types) == {"progressive"}:
        return timeline
    scan.digest.update(frame_map.field_map.tobytes())
    rates = [*frame_map.film_rates, 2 * timeline.frame_rate, timeline.frame_rate]
    return replace(
        timeline,
        time_base=frame_map.time_base,
        timestamps=frame_map.timestamps,
        field_map=frame_map.field_map,
        frame_rate=_estimate_frame_rate(frame_map.timestamps, frame_map.time_base, rates),
        digest=scan.digest.hexdigest(),
        interlaced=True,
    )


def _estimate_frame_rate(
    timestamps: NDArray, time_base: Fraction, candidates: list[Fraction]
) -> Fraction:
    """Return the candidate within 5% of the median rate, or else the median rate."""
    measured = 1 / (Fraction(float(np.median(np.diff(timestamps)))) * time_base)
    nearest = min(candidates, key=lambda rate: abs(rate / measured - 1))
    rate = nearest if abs(nearest / measured - 1) < 0.05 else measured.limit_denominator(1001)
    return max(rate, Fraction(1, 1000))


def _index_by_packets(metadata: ContainerMetadata, scan: PacketScan) -> _StoredFrames | None:
    """Return the stored frames, decoding only the first few, or None if all must be decoded."""
    rows = scan.rows
    indices = np.flatnonzero(rows["is_discarded"] == 0)
    pts = rows["pts"][indices]
    if (
        metadata.needs_field_analysis
        or metadata.demuxer in FULLY_DECODED_DEMUXERS
        or metadata.codec in LOG_ONLY_CODECS
        or not (metadata.codec in FRAME_PER_PACKET_CODECS or rows["is_keyframe"].all())
        or not rows["is_keyframe"].any()
        or NO_TIMESTAMP in pts
        or len(np.unique(pts)) < len(pts)
    ):
        return None
    leading = np.intersect1d(indices, scan.find_leading_packets())
    # A stream that was muxed without reordering information has its DTS in place of its PTS.
    may_be_dts = scan.has_reordering and len(pts) > 2 and bool((np.diff(pts) > 0).all())
    if len(leading) or may_be_dts:
        head = range(max(int(leading.max(initial=0)) + 1, ORDER_SAMPLE_PACKETS * may_be_dts))
        frames = decode_packet_range(
            metadata.path, metadata.stream_index, head, conceal_errors=True
        )
        display_order = [frame.packet_index for frame in frames]
        if may_be_dts and display_order != sorted(display_order):
            return None
        indices = np.setdiff1d(indices, np.setdiff1d(leading, display_order))
    indices = indices[np.argsort(rows["pts"][indices])]
    return _StoredFrames(indices, rows["pts"][indices])


def _index_by_decoding(
    metadata: ContainerMetadata,
    scan: PacketScan,
    step: int,
    capture_log: bool,
    progress_callback: ProgressCallback,
) -> _StoredFrames:
    """Return the stored frames from a full decode. `step` is the nominal frame duration."""
    records, measurements, meter, is_flagged = [], [], FieldMeter(), False
    failed_packets: set[int] = set()
    capture_log = capture_log and metadata.codec in LOG_ONLY_CODECS
    frames = decode_packet_range(
        metadata.path,
        metadata.stream_index,
        range(len(scan.rows)),
        conceal_errors=capture_log or bool(scan.corruption),
        failed_packets=failed_packets,
        packet_filter=scan.discontinuities.correct_timestamps,
    )
    with ExitStack() as stack, closing(frames):
        log_records = stack.enter_context(log.capture_log(av.logging.ERROR)) if capture_log else []
        for index, frame, is_corrupt in frames:
            dts = NO_TIMESTAMP if frame.dts is None else frame.dts
            records.append((index, dts, frame.repeat_pict))
            is_flagged |= frame.interlaced_frame
            if metadata.may_have_fields:
                measurements.append(meter.measure_frame(frame))
            if is_corrupt:
                failed_packets.discard(index)  # it is reported when it is upscaled
            elif any(name == metadata.codec for _, name, _ in log_records):
                failed_packets.add(index)
            log_records.clear()
            progress_callback(len(records), len(scan.rows))
    failed_packets -= set(scan.find_leading_packets().tolist())
    if failed_packets:
        scan.corruption.append(f"packets that fail to decode: {len(failed_packets)}")
    indices, dts_values, repeat_counts = np.array(records, np.int64).reshape(-1, 3).T
    durations = step * (2 + repeat_counts) // 2
    timestamps = _make_monotonic(scan.rows["pts"][indices], dts_values, durations, metadata.demuxer)
    measurement_array = np.array(measurements) if measurements else None
    return _StoredFrames(indices, timestamps, is_flagged, repeat_counts, measurement_array)


def _make_monotonic(pts: NDArray, dts: NDArray, durations: NDArray, demuxer: str) -> NDArray:
    """Return increasing timestamps from the better of PTS and DTS, the other, or `durations`."""

    def count_faults(values: NDArray) -> int:
        return int((np.diff(values[values != NO_TIMESTAMP]) <= 0).sum())

    if demuxer in ZERO_BASED_DEMUXERS and NO_TIMESTAMP not in pts:
        pts = np.sort(pts)
    best, other = (pts, dts) if count_faults(pts) <= count_faults(dts) else (dts, pts)
    timestamps: list[int] = []
    previous, estimate = NO_TIMESTAMP, 0
    for *values, duration in zip(best.tolist(), other.tolist(), durations.tolist(), strict=True):
        timestamps.append(next((value for value in values if value > previous), estimate))
        previous, estimate = timestamps[-1], timestamps[-1] + duration
    return np.array(timestamps, np.int64)
