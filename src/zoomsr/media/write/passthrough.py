"""Remux the packets of a stream that is not upscaled onto the output's clock."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
from av.stream import Stream

from zoomsr.media.containers import Packet, open_output, to_fraction
from zoomsr.media.read.discontinuities import shift_timestamps
from zoomsr.media.write import formats, mp4
from zoomsr.media.write.audio import AudioParameters
from zoomsr.media.write.conversions import (
    Conversion,
    RemuxContext,
    StreamAction,
    add_converted_stream,
)
from zoomsr.media.write.metadata import remove_statistics
from zoomsr.media.write.output_timeline import TimeRange

AUDIO_PRE_ROLL = Fraction(1, 10)  # seconds before a cut that a lossy decoder needs
IN_BAND_LAYOUT_CODECS = {"ac3", "eac3", "mp2", "mp3", "dts", "truehd", "aac_latm"}
MAX_MISSING_SECONDS, MAX_MISSING_FRACTION = 0.25, 0.01  # of audio; allows for priming and pre-roll


class PassthroughStream:
    """An input stream, its counterpart in the output, and the statistics of its packets."""

    def __init__(self, stream: Stream, conversion: Conversion, context: RemuxContext) -> None:
        time_range = TimeRange() if formats.is_cover_art(stream) else context.time_range
        edit_end = mp4.get_edit_end(context.source.moov, stream.id)
        self._time_range = time_range._replace(
            end=min(filter(None, (time_range.end, edit_end)), default=None)
        )
        self._type, self._codec = stream.type, formats.get_codec_name(stream, context.source)
        self._conversion, self._container_format = conversion, context.container_format
        self._is_inter_coded = formats.is_inter_coded(stream)
        is_copied = conversion.action is StreamAction.COPY
        needs_pre_roll = context.options.target.edit_lists and not (
            is_copied and stream.codec_context and not stream.codec_context.codec.lossy
        )
        self._pre_roll = AUDIO_PRE_ROLL if needs_pre_roll else 0
        self._cuts_audio = time_range.is_start_trimmed or not context.options.target.edit_lists
        self._gop: list[Packet] | None = [] if time_range.is_start_trimmed else None
        self._previous_dts: Fraction | None = None  # seconds
        self._next_seconds = Fraction(0)
        self.has_hidden_frames = self._is_inter_coded and is_copied  # hidden by an edit list
        self.written_count = self.rejected_count = 0
        self.duration_seconds = Fraction(0)

        self.stream, self._convert, self._audio_decoder = add_converted_stream(
            stream, conversion, replace(context, time_range=self._time_range)
        )
        is_unchanged = conversion.action is not StreamAction.TRANSCODE and not time_range.is_trimmed
        self.stream.metadata.clear()
        self.stream.metadata.update(
            stream.metadata if is_unchanged else remove_statistics(stream.metadata)
        )
        self.stream.disposition = stream.disposition
        is_parsed = is_copied and bool(self._audio_decoder or self._is_inter_coded)
        self._dry_run = (
            DryRunMuxer(self.stream, context.container_format.muxer) if is_parsed else None
        )

    @property
    def audio_formats(self) -> list[AudioParameters]:
        """The formats of the input's audio so far."""
        return self._audio_decoder.formats if self._audio_decoder else []

    @property
    def audio_seconds(self) -> float:
        """The duration of the input's decodable audio so far."""
        return self._audio_decoder.duration_seconds if self._audio_decoder else 0

    @property
    def has_unsupported_format_change(self) -> bool:
        """Whether the audio format changed in a way that the output cannot signal."""
        audio_formats = self.audio_formats
        if self._conversion.action is StreamAction.COPY:
            if self._container_format.muxer == "mpegts":
                return False
            if self._codec in IN_BAND_LAYOUT_CODECS:
                return len({parameters.sample_rate for parameters in audio_formats}) > 1
        return len(audio_formats) > 1

    def is_audio_complete(self, output_seconds: float) -> bool:
        """Return whether `output_seconds` of decodable audio account for the input's."""
        expected = self.audio_seconds
        tolerance = min(max(MAX_MISSING_SECONDS, MAX_MISSING_FRACTION * expected), expected / 2)
        return output_seconds >= expected - tolerance

    def plan_audio_repair(self) -> Conversion | None:
        """Return a transcode to the input's highest sample rate and widest layout, if permitted."""
        if not self._conversion.encoder or not (audio_formats := self.audio_formats):
            return None
        sample_rate = max(parameters.sample_rate for parameters in audio_formats)
        parameters = max(audio_formats)._replace(sample_rate=sample_rate)
        return self._conversion._replace(action=StreamAction.TRANSCODE, audio_parameters=parameters)

    def remux_packet(self, packet: Packet) -> Iterator[Packet]:
        """Yield the output packets that the next input packet completes."""
        if packet.pts is None:
            has_dts = packet.dts is not None
            packet.pts = packet.dts if has_dts else round(self._next_seconds / packet.time_base)
        if packet.dts is None and not self._is_inter_coded:
            packet.dts = packet.pts
        self._next_seconds = _get_interval(packet)[1]
        for needed in self._select_video_packets(packet) if self._is_inter_coded else [packet]:
            yield from self._finalize_packets(self._convert(needed))

    def flush(self) -> Iterator[Packet]:
        """Yield the packets that the converter still buffers."""
        yield from self._finalize_packets(self._convert(None))

    def close(self) -> None:
        if self._dry_run:
            self._dry_run.close()

    def _select_video_packets(self, packet: Packet) -> list[Packet]:
        """Return the packets in the time range, preceded by those since the last keyframe."""
        (start, stop), (origin, _, end) = _get_interval(packet), self._time_range
        if end and packet.dts is not None and packet.dts * packet.time_base >= end:
            return []
        if self._gop is None:
            return [packet]
        if packet.is_keyframe and start <= origin:
            self._gop.clear()
        self._gop.append(packet)
        if start < origin and stop <= origin:
            return []
        packets, self._gop = self._gop, None
        return packets

    def _finalize_packets(self, packets: list[Packet]) -> Iterator[Packet]:
        for packet in filter(self._retime_packet, packets):
            if packet.is_discard and self._type not in ("audio", "video"):
                # FFmpeg sets this flag on a sample that starts before its edit but extends into it.
                packet = formats.copy_packet(packet)
            self._enforce_monotonic_dts(packet)
            if self._dry_run and not self._dry_run.accepts_packet(packet):
                self.rejected_count += 1
                continue
            self.written_count += 1
            packet.stream = self.stream
            yield packet

    def _retime_packet(self, packet: Packet) -> bool:
        """Shift `packet` to the output's clock, and return whether it is in the time range."""
        origin, is_start_trimmed, end = self._time_range
        shift_timestamps(packet, -origin)
        assert packet.pts is not None
        start, stop = packet.pts, packet.pts + max(packet.duration or 0, 0)
        end_pts = stop if end is None else round((end - origin) / packet.time_base)
        if not self.has_hidden_frames:
            if end is not None and start >= end_pts:
                return False
            if self._type == "audio":
                if self._cuts_audio and start < 0 and stop * packet.time_base <= -self._pre_roll:
                    return False
            elif start < 0 and (is_start_trimmed or self._type == "subtitle"):
                if stop <= 0:
                    return False
                packet.pts = packet.dts = start = 0
            packet.duration = min(stop, end_pts) - start
        stop_seconds = min(stop, end_pts) * to_fraction(packet.time_base)
        self.duration_seconds = max(self.duration_seconds, stop_seconds)
        return True

    def _enforce_monotonic_dts(self, packet: Packet) -> None:
        """Raise a decreasing DTS, which muxers reject and corrupt or spliced streams can have."""
        if packet.dts is None or packet.pts is None:
            return
        time_base = to_fraction(packet.time_base)
        if self._previous_dts is not None:
            dts = self._previous_dts
            if not self._container_format.is_matroska:  # only Matroska allows equal timestamps
                dts += to_fraction(self.stream.time_base)
            packet.dts = max(packet.dts, math.ceil(dts / time_base))
        packet.pts = max(packet.pts, packet.dts)
        self._previous_dts = packet.dts * time_base


def _get_interval(packet: Packet) -> tuple[Fraction, Fraction]:
    """Return the start and the end of the presentation of `packet`, in seconds."""
    pts, time_base = packet.pts or 0, to_fraction(packet.time_base)
    return pts * time_base, (pts + (packet.duration or 0)) * time_base


class DryRunMuxer:
    """A single-stream muxer that discards its output, to detect the packets that it rejects.

    Muxers parse some codecs, and fail on a corrupt packet. The real muxer buffers packets to
    interleave them, so it would fail later, and lose other packets too.
    """

    def __init__(self, stream: Stream, muxer: str) -> None:
        self._output = open_output(Path(os.devnull), muxer)
        self._stream = self._output.add_stream_from_template(stream, opaque=True)

    def accepts_packet(self, packet: Packet) -> bool:
        """Mux a copy of `packet`, and return whether that succeeded."""
        copy = formats.copy_packet(packet)
        copy.stream = self._stream
        try:
            self._output.mux(copy)
        except av.FFmpegError:
            return False
        return True

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._output.close()
