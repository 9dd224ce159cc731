"""One demuxing pass over an input, which indexes its video packets and detects corruption."""

import hashlib
import re
import zlib
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction

import av
import av.logging
import numpy as np
from av.container import InputContainer

from zoomsr.imaging.arrays import NDArray
from zoomsr.media import log
from zoomsr.media.containers import Packet, demux_packets, get_video_stream, open_input, to_fraction
from zoomsr.media.read.discontinuities import (
    DISCONTINUOUS_DEMUXERS,
    MAX_GAP_SECONDS,
    MIN_GAP_RATIO,
    TimestampDiscontinuities,
)
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.truncation import is_truncated

NO_TIMESTAMP = np.iinfo(np.int64).min
COLUMNS = "pts", "duration", "is_keyframe", "is_discarded"
ROW_DTYPE = np.dtype([(name, np.int64) for name in COLUMNS])
ZERO_BASED_DEMUXERS = {"mov", "matroska"}  # a start offset is intended here, arbitrary elsewhere
LOOK_AHEAD_SECONDS = 2
TRAILERLESS_DEMUXERS = {"yuv4mpegpipe", "dv"}
CONSTANT_RATE_CODECS = {"mpeg1video", "mpeg2video"}  # they cannot pause within a GOP
JOIN_RADIUS_PACKETS = 30  # how far from a join the other streams' continuity counters may break
MIN_REPORTED_GAP_SECONDS = 1
DATA_LOSS_MESSAGE = re.compile(
    "Packet corrupt|Continuity check failed|CRC mismatch|Packet mismatch|checksum mismatch"
    "|must have been damaged|asf bad header|invalid packet_length|packet_obj_size"
    r"|asf skip \d+ \(unknown stream|and no checksum"
)
METADATA_ERROR_MESSAGE = re.compile("spherical|projection|stereo", re.IGNORECASE)
# H.264's recovery point SEI with a nonzero frame count. It is flagged as a keyframe, but decoding
# cannot start there.
GRADUAL_REFRESH_SEI, SEI_SEARCH_BYTES = re.compile(rb"\x06\x06[\x01-\x05][\x00-\x7f]"), 256
# ATSC A/53 captions in an SEI message or in MPEG-2 user data, and DVD captions.
CAPTION_DATA = re.compile(rb"\xb5\x00\x31GA94\x03|\x00\x00\x01\xb2(?:GA94\x03|CC\x01\xf8)")
CAPTION_CODECS, CAPTION_SEARCH_BYTES = {"h264", "hevc", "mpeg2video", "av1"}, 2048
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class PacketScan:
    """Records an input's packets as they are demuxed. `rows` has its video packets, as stored."""

    def __init__(self, metadata: ContainerMetadata, container: InputContainer) -> None:
        self._metadata, self._container, self._values = metadata, container, array("q")
        self._stream = stream = get_video_stream(container, metadata.stream_index)
        self._error_indices: set[int] = set()  # the index of the next video packet
        self._jumps: list[tuple[int, Fraction, bool]] = []  # packet index, seconds, is_keyframe
        self._bad_checksum_indices: list[int] = []
        self._end_seconds, self._video_end_offset, self._has_keyframe = 0.0, 0, False
        self.discontinuities = TimestampDiscontinuities(metadata.demuxer)
        self.packet_count = 0  # of all streams
        self.caption_indices: list[int] = []  # of the video packets with closed captions
        self.corruption: list[str] = []
        self.notices: list[str] = []
        self.is_complete = False  # the input was read to its end, and is not truncated
        self.time_base = to_fraction(stream.time_base)
        is_zero_based = metadata.demuxer in ZERO_BASED_DEMUXERS
        self.origin = Fraction(0) if is_zero_based else _get_start_seconds(container)
        self.declared_end = (stream.start_time or 0) + (stream.duration or 0)
        self.has_reordering = stream.codec_context.reorder_depth > 0
        self.digest = hashlib.sha256(stream.codec_context.extradata or b"")

    @property
    def rows(self) -> NDArray:
        """A view of the table, which cannot grow while the view exists."""
        return np.frombuffer(self._values, ROW_DTYPE)

    @property
    def video_packet_count(self) -> int:
        return len(self._values) // len(COLUMNS)

    def read_packets(self, log_records: list[log.LogRecord]) -> Iterator[Packet]:
        """Record and yield every packet. Only the video stream's timestamps are corrected."""

        def record_error() -> None:
            self._error_indices.add(self.video_packet_count)

        def check_log() -> None:
            if any(map(_reports_data_loss, log_records)):
                record_error()
            log_records.clear()

        for packet in demux_packets(self._container, on_error=record_error):
            check_log()
            if packet.is_corrupt and self._metadata.demuxer == "mpegts":
                record_error()
            self.packet_count += 1
            if packet.stream is self._stream:
                self._record_video_packet(packet)
            if (timestamp := _get_timestamp(packet)) is not None:
                end_seconds = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                self._end_seconds = max(self._end_seconds, end_seconds)
            yield packet
        check_log()

    def report_corruption(self, byte_count: int | None) -> None:
        """Fill `corruption` and `notices`. `byte_count` is None unless the whole input was read."""
        if byte_count is not None:
            truncation = self._describe_truncation(byte_count)
            self.is_complete = not truncation
            self.corruption += [truncation] if truncation else []
        self._classify_jumps()
        if self._error_indices and not self.corruption:
            self.corruption.append(f"a part of the input cannot be demuxed{self._locate_error()}")
        if 0 < (count := len(self._bad_checksum_indices)) < len(self.rows):  # all: no checksums
            time = self._format_time(self._bad_checksum_indices[0])
            self.corruption.append(f"frames that fail their checksum: {count}, from {time}")

    def find_leading_packets(self) -> NDArray:
        """Return the packets stored or shown before the first keyframe: they may not decode."""
        keyframes = np.flatnonzero(self.rows["is_keyframe"])
        if not len(keyframes):
            return keyframes
        pts = self.rows["pts"][: keyframes[1] if len(keyframes) > 1 else None]
        is_leading = (pts != NO_TIMESTAMP) & (pts < pts[keyframes[0]])
        is_leading[: keyframes[0]] = True
        return np.flatnonzero(is_leading)

    def _record_video_packet(self, packet: Packet) -> None:
        index, codec = self.video_packet_count, self._metadata.codec
        if jump := self.discontinuities.record_packet(packet):
            self._jumps.append((index, jump, packet.is_keyframe))
        pts = NO_TIMESTAMP if packet.pts is None else packet.pts
        is_keyframe, data = packet.is_keyframe, memoryview(packet)
        if is_keyframe and self._has_keyframe and codec == "h264":
            is_keyframe = not GRADUAL_REFRESH_SEI.search(data[:SEI_SEARCH_BYTES])
        self._has_keyframe |= is_keyframe
        self._values.extend((pts, packet.duration or 0, is_keyframe, packet.is_discard))
        self._video_end_offset = (packet.pos or 0) + packet.size
        self.digest.update(packet)
        if codec in CAPTION_CODECS and CAPTION_DATA.search(data[:CAPTION_SEARCH_BYTES]):
            self.caption_indices.append(index)
        if codec == "ffv1" and not _has_valid_ffv1_checksums(bytes(packet)):
            self._bad_checksum_indices.append(index)

    def _describe_truncation(self, byte_count: int) -> str | None:
        container, demuxer = self._container, self._metadata.demuxer
        declared_seconds = (container.duration or 0) / av.time_base
        if demuxer == "avi":
            declared_seconds = max(declared_seconds, float(self._stream.frames * self.time_base))
        if demuxer == "mov":
            is_short = len(self._stream.index_entries) > len(self.rows)
        else:  # the last frame may last as long as any other, though its packet does not say so
            pts = np.sort(self.rows["pts"][self.rows["pts"] != NO_TIMESTAMP])
            step = float(np.median(np.diff(pts)) * self.time_base) if len(pts) > 1 else 0
            tolerance = step * 1.5 if demuxer == "mxf" else step + 1  # only MXF counts its frames
            is_short = (
                container.duration_estimation_method != "bitrate"
                and demuxer not in DISCONTINUOUS_DEMUXERS
                and 0 < self._end_seconds < declared_seconds - tolerance
            )
        if is_short:
            return f"truncated after {self._end_seconds:.2f} of {declared_seconds:.2f} s"
        has_partial_frame = demuxer in TRAILERLESS_DEMUXERS and byte_count != self._video_end_offset
        if has_partial_frame or is_truncated(self._metadata.path, demuxer, byte_count):
            return f"truncated after {self._end_seconds - float(self.origin):.2f} s"
        return None

    def _classify_jumps(self) -> None:
        """Report each timestamp jump that is a data loss or a join, rather than a pause."""
        for index, jump, is_keyframe in self._jumps:
            neighbours = range(index - JOIN_RADIUS_PACKETS, index + JOIN_RADIUS_PACKETS)
            nearby_errors = self._error_indices.intersection(neighbours)
            message = f"{float(jump):.2f} s are missing at {self._format_time(index - 1)}"
            is_removed = not 0 < jump <= MAX_GAP_SECONDS
            is_invalid = self._metadata.codec in CONSTANT_RATE_CODECS and not is_keyframe
            if is_removed and is_keyframe:
                self._error_indices -= nearby_errors  # a join also breaks the continuity counters
            elif jump >= MIN_REPORTED_GAP_SECONDS and (nearby_errors or is_invalid):
                self.corruption.append(message)
                continue
            if jump > MAX_GAP_SECONDS:
                self.notices.append(f"{message}, where two recordings seem to be joined")

    def _locate_error(self) -> str:
        """Describe the largest PTS gap, if any: an error during opening has no packet index."""
        pts = np.sort(self.rows["pts"])
        if len(pts) > 2 and pts[0] != NO_TIMESTAMP:
            steps = np.diff(pts)
            if steps.max() > MIN_GAP_RATIO * (median_step := np.median(steps)):
                start = float(int(pts[steps.argmax()]) * self.time_base - self.origin)
                missing_seconds = (steps.max() - median_step) * float(self.time_base)
                return f": {missing_seconds:.2f} s are missing at {max(start, 0):.2f} s"
        return f", near {self._format_time(min(self._error_indices))}"

    def _format_time(self, packet_index: int) -> str:
        pts = self.rows["pts"][: packet_index + 1]
        valid_pts = pts[pts != NO_TIMESTAMP]
        seconds = int(valid_pts[-1]) * self.time_base - self.origin if len(valid_pts) else 0
        return f"{max(float(seconds), 0):.2f} s"


def scan_packets(
    metadata: ContainerMetadata, end_seconds: float | None, capture_log: bool
) -> PacketScan:
    """Scan a file up to `end_seconds`. Some corruption is detected only with `capture_log`."""
    with ExitStack() as stack:
        log_records = stack.enter_context(log.capture_log(av.logging.DEBUG)) if capture_log else []
        container = stack.enter_context(open_input(metadata.path))
        if metadata.demuxer in DISCONTINUOUS_DEMUXERS:
            log_records.clear()  # opening seeks to the end of the file, and all is read again
        scan = PacketScan(metadata, container)
        stop_seconds = end_seconds and scan.origin + end_seconds + LOOK_AHEAD_SECONDS
        byte_count: int | None = container.size or 0
        for packet in scan.read_packets(log_records):
            if not stop_seconds or packet.stream_index != metadata.stream_index:
                continue
            if (_get_timestamp(packet) or 0) * packet.time_base > stop_seconds:
                byte_count = None
                break
        scan.report_corruption(byte_count)
    return scan


def _get_timestamp(packet: Packet) -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def _get_start_seconds(container: InputContainer) -> Fraction:
    streams = [*container.streams.video, *container.streams.audio]
    start_times = [
        s.start_time * s.time_base for s in streams if s.start_time is not None and s.time_base
    ]
    return min(start_times, default=Fraction(0))


def _reports_data_loss(record: log.LogRecord) -> bool:
    """Return whether a log record says that the demuxer skipped corrupt data."""
    severity, name, message = record
    if name.startswith("matroska") and severity <= av.logging.ERROR:
        return not METADATA_ERROR_MESSAGE.search(message)
    return bool(DATA_LOSS_MESSAGE.search(message))


def _has_valid_ffv1_checksums(packet: bytes) -> bool:
    """Check the slice CRCs (RFC 9043), which FFmpeg reports only in its log.

    Each slice's CRC leaves no remainder, so neither does the whole packet. zlib uses the same
    polynomial with the bit order reversed.
    """
    return zlib.crc32(packet.translate(REVERSED_BITS), 0xFFFFFFFF) == 0xFFFFFFFF
