"""Concatenate encoded chunks, mux them with the input's other streams, and verify the output."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
from av.stream import Discard, Stream

from zoomsr.errors import InputError, OutputError
from zoomsr.media.containers import Packet, demux_packets, open_input, to_fraction
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.read.timeline import Timeline
from zoomsr.media.write import mp4
from zoomsr.media.write.audio import AudioDecoder
from zoomsr.media.write.codecs import EncoderConfig
from zoomsr.media.write.conversions import StreamAction
from zoomsr.media.write.muxer import Muxer, MuxerConfig, open_muxer
from zoomsr.media.write.output_timeline import (
    OutputTimeline,
    TimeRange,
    get_exact_time_base,
    snap_to_frame,
)
from zoomsr.media.write.stream_plan import StreamPlan
from zoomsr.media.write.video_stream import has_constant_frame_rate

MAX_INTERLEAVE_SECONDS = 30  # the assumed maximum by which one stream lags another in the input
MAX_LATE_PACKETS = 100
MAX_AUDIO_PACKETS_PER_SECOND = 100  # of a transcoded stream, beyond the input's own packets
NO_FRAMES_MESSAGE = "no frame of its video can be decoded"


@dataclass(frozen=True)
class MuxJob:
    """An output whose timeline is known. `source` is None if the frames have no container."""

    source: ContainerMetadata | None
    timeline: Timeline
    frame_range: range
    encoder_config: EncoderConfig
    stream_plan: StreamPlan


class LiveChunk(NamedTuple):
    """An encoded chunk of an input that is read only once."""

    frame_range: range  # may be empty
    path: Path
    timestamps: Sequence[Fraction]  # each frame's start, then the last one's end, in input seconds
    packets: Iterable[Packet]  # those of the other streams that were demuxed since the last chunk


def concatenate_and_mux(
    job: MuxJob,
    chunks: Iterable[tuple[range, Path]],
    destination: Path | BinaryIO,
    warn: Callable[[str], None],
) -> int:
    """Write the output to a file or a pipe, and return the number of frames in `chunks`.

    A pipe consumes `chunks` lazily. A file is read back, and is muxed again with transcoded audio
    if a stream's format changed or its audio does not decode to the input's duration.
    """
    chunks = ((frame_range, path) for frame_range, path in chunks if path.stat().st_size)
    if not isinstance(destination, Path):
        return _report_warnings(_mux_file(job, chunks, destination), {}, job.stream_plan, warn)
    chunks = list(chunks)
    muxer = _mux_file(job, chunks, destination)
    missing_audio = _verify_output(muxer, destination, job.stream_plan)
    repairs = {
        index: repair
        for index, stream in muxer.passthrough.items()
        if (index in missing_audio or stream.has_unsupported_format_change)
        and (repair := stream.plan_audio_repair())
    }
    if repairs:
        for index in repairs.keys() & missing_audio.keys():
            if not muxer.passthrough[index].has_unsupported_format_change:
                warn(
                    f"{job.stream_plan.descriptions[index]} does not decode once it is copied to"
                    f" {job.stream_plan.suffix}, so it is encoded as {repairs[index].encoder}"
                )
        plan = replace(job.stream_plan, conversions=job.stream_plan.conversions | repairs)
        muxer = _mux_file(replace(job, stream_plan=plan), chunks, destination)
        missing_audio = _verify_output(muxer, destination, plan)
    return _report_warnings(muxer, missing_audio, job.stream_plan, warn)


def mux_live(
    source: ContainerMetadata,
    time_range: TimeRange,
    encoder_config: EncoderConfig,
    stream_plan: StreamPlan,
    chunks: Iterable[LiveChunk],
    destination: Path | BinaryIO,
    warn: Callable[[str], None],
) -> int:
    """Write each of `chunks` as it arrives, and return the number of frames in them."""
    chunks, early_chunks = iter(chunks), []
    for chunk in chunks:  # the header needs an encoded frame
        early_chunks.append(chunk)
        if _has_frames(chunk):
            break
    else:
        raise InputError(NO_FRAMES_MESSAGE)
    frame_rate, skipped_seconds = encoder_config.frame_rate, Fraction(0)
    if time_range.is_start_trimmed:
        with open_input(source.path) as container:
            video = container.streams[source.stream_index]
            skipped_seconds = time_range.origin - (video.start_time or 0) * to_fraction(
                video.time_base
            )
    time_base = get_exact_time_base(frame_rate)
    config = MuxerConfig(
        source, encoder_config, stream_plan, time_range, time_base, skipped_seconds, None
    )
    pending: list[tuple[float, int, Packet]] = []  # a heap of passthrough packets, by DTS
    sequence_numbers = count()

    def enqueue(packets: Iterable[Packet]) -> None:
        for packet in packets:
            heapq.heappush(pending, (_get_dts_seconds(packet), next(sequence_numbers), packet))

    def dequeue(until_seconds: float) -> Iterator[Packet]:
        while pending and pending[0][0] <= until_seconds:
            yield heapq.heappop(pending)[2]

    with open_muxer(config, early_chunks[-1].path, destination) as muxer:
        for chunk in chain(early_chunks, chunks):
            for packet in chunk.packets:
                if stream := muxer.passthrough.get(packet.stream_index):
                    enqueue(stream.remux_packet(packet))
            if _has_frames(chunk):
                seconds = (
                    snap_to_frame(t - time_range.origin, frame_rate) for t in chunk.timestamps
                )
                timestamps = [round(value / time_base) for value in seconds]
                for packet in muxer.video.read_chunk(chunk.path, chunk.frame_range, timestamps):
                    muxer.write_packets(chain(dequeue(_get_dts_seconds(packet)), [packet]))
            if not isinstance(destination, Path):
                destination.flush()
        for stream in muxer.passthrough.values():
            enqueue(stream.flush())
        muxer.write_packets(dequeue(math.inf))
    missing_audio = (
        _verify_output(muxer, destination, stream_plan) if isinstance(destination, Path) else {}
    )
    return _report_warnings(muxer, missing_audio, stream_plan, warn)


def _has_frames(chunk: LiveChunk) -> bool:
    return bool(chunk.frame_range and chunk.path.stat().st_size)


def _get_dts_seconds(packet: Packet) -> float:
    return (packet.dts or 0) * float(packet.time_base)


def _mux_file(
    job: MuxJob, chunks: Iterable[tuple[range, Path]], destination: Path | BinaryIO
) -> Muxer:
    """Write the output of a seekable input, and return the closed muxer."""
    chunks = iter(chunks)
    if (first_chunk := next(chunks, None)) is None:
        raise InputError(NO_FRAMES_MESSAGE)
    config, timeline = _build_muxer_config(job)

    def read_chunks() -> Iterator[Packet]:
        for frame_range, path in chain([first_chunk], chunks):
            offset = frame_range.start - job.frame_range.start
            timestamps = timeline.timestamps[offset : offset + len(frame_range) + 1].tolist()
            yield from muxer.video.read_chunk(path, frame_range, timestamps)
            if not isinstance(destination, Path):
                destination.flush()

    with open_muxer(config, first_chunk[1], destination) as muxer:
        passthrough_packets = _list_passthrough_readers(muxer, job, config.time_range)
        muxer.write_packets(heapq.merge(read_chunks(), *passthrough_packets, key=_get_dts_seconds))
    return muxer


def _build_muxer_config(job: MuxJob) -> tuple[MuxerConfig, OutputTimeline]:
    source, timeline, frame_range, plan = job.source, job.timeline, job.frame_range, job.stream_plan
    time_range = TimeRange.from_timeline(timeline, frame_range)
    if not plan.options.target.edit_lists:  # nothing could delay the first frame
        time_range = time_range._replace(origin=timeline.get_start_seconds(frame_range.start))
    timestamps = timeline.timestamps[frame_range.start : frame_range.stop + 1]
    timestamps = timestamps - round(time_range.origin / timeline.time_base)
    output_timeline = OutputTimeline(timeline.time_base, timestamps, timeline.frame_rate)
    if plan.format.is_mp4 and not (source and source.moov):  # an MP4's timestamps are already exact
        output_timeline = output_timeline.snap_to_constant_rate()
    transcoded_count = sum(c.action is StreamAction.TRANSCODE for c in plan.conversions.values())
    packet_rate = Fraction(MAX_AUDIO_PACKETS_PER_SECOND * transcoded_count)
    if has_constant_frame_rate(job.encoder_config, plan):
        packet_rate += job.encoder_config.frame_rate
    added_packets = math.ceil(packet_rate * int(timestamps[-1]) * timeline.time_base)
    skipped_seconds = time_range.origin - timeline.get_start_seconds(0)
    config = MuxerConfig(
        source,
        job.encoder_config,
        plan,
        time_range,
        output_timeline.time_base,
        skipped_seconds if time_range.is_start_trimmed else Fraction(0),
        timeline.packet_count + len(frame_range) + added_packets,
    )
    return config, output_timeline


def _list_passthrough_readers(
    muxer: Muxer, job: MuxJob, time_range: TimeRange
) -> list[Iterator[Packet]]:
    """Return iterators that together yield the remuxed packets of every passthrough stream."""
    source, container = job.source, muxer.container
    if not source or not container:
        return []

    def read_interleaved(streams: list[Stream]) -> Iterator[Packet]:
        packets = job.timeline.discontinuities.correct_timestamps(
            demux_packets(container, *streams)
        )
        for packet in _take_until(time_range.end, packets):
            yield from muxer.passthrough[packet.stream_index].remux_packet(packet)
        for stream in streams:
            yield from muxer.passthrough[stream.index].flush()

    def read_without_edit_list(index: int) -> Iterator[Packet]:
        with open_input(source.path, advanced_editlist="0") as separate:
            stream = separate.streams[index]
            if stream.discard == Discard.all:
                stream.discard = Discard.default
                separate.seek(-1, stream=stream)  # probing consumed its first samples
            for other in separate.streams:  # the demuxer then skips their samples
                other.discard = Discard.default if other.index == index else Discard.all
            for packet in demux_packets(separate, stream):
                yield from muxer.passthrough[index].remux_packet(packet)

    streams = [container.streams[index] for index in muxer.passthrough]
    indices = [stream.index for stream in streams if _needs_separate_demuxer(stream, source)]
    interleaved = [stream for stream in streams if stream.index not in indices]
    return [
        *([read_interleaved(interleaved)] if interleaved else []),
        *map(read_without_edit_list, indices),
    ]


def _needs_separate_demuxer(stream: Stream, source: ContainerMetadata) -> bool:
    """Return whether FFmpeg's edit list handling would corrupt an MP4 data or subtitle track.

    It discards a track whose samples have no duration, as GoPro's can. If an edit starts inside a
    sample, as after a trim on a phone, it shifts the later samples.
    """
    if not source.moov or stream.type in ("audio", "video"):
        return False
    return stream.discard == Discard.all or mp4.has_single_offset_edit(source.moov, stream.id)


def _take_until(end: Fraction | None, packets: Iterable[Packet]) -> Iterator[Packet]:
    """Yield `packets` until many in a row are well past `end`, so that one bad DTS is ignored."""
    late_count = 0
    for packet in packets:
        yield packet
        if end is not None and packet.dts is not None:
            is_late = packet.dts * packet.time_base > end + MAX_INTERLEAVE_SECONDS
            late_count = late_count + 1 if is_late else 0
            if late_count > MAX_LATE_PACKETS:
                return


def _verify_output(muxer: Muxer, path: Path, plan: StreamPlan) -> dict[int, float]:
    """Read `path` back, and return the decodable seconds of each incomplete audio stream.

    The keys are input stream indices. Raises OutputError if a video packet is missing.
    """
    with open_input(path) as container:
        streams = {s.id if plan.format.is_mp4 else s.index: s for s in container.streams}
        video, packet_count = streams[muxer.video_id], 0
        decoders = {s.index: AudioDecoder(s) for s in container.streams.audio if s.codec_context}
        for packet in demux_packets(container):
            packet_count += packet.stream_index == video.index
            if decoder := decoders.get(packet.stream_index):
                decoder.decode(packet)
        if packet_count != muxer.video.packet_count:
            raise OutputError(
                f"the output has {packet_count} of {muxer.video.packet_count} video frames"
            )
        incomplete = {}
        for index, passthrough in muxer.passthrough.items():
            stream = streams.get(muxer.output_ids[index])
            decoder = decoders.get(stream.index) if stream else None
            seconds = decoder.duration_seconds if decoder else 0
            if not passthrough.is_audio_complete(seconds):
                incomplete[index] = seconds
        return incomplete


def _report_warnings(
    muxer: Muxer, missing_audio: dict[int, float], plan: StreamPlan, warn: Callable[[str], None]
) -> int:
    """Pass each loss and audio format change to `warn`, and return the muxer's frame count."""
    for index, stream in muxer.passthrough.items():
        description = plan.descriptions[index]
        if stream.has_unsupported_format_change:
            changes = " and ".join(map(str, stream.audio_formats))
            context = stream.stream.codec_context
            assert isinstance(context, av.AudioCodecContext)
            warn(
                f"{description} switches between {changes}; the output's audio is"
                f" {context.codec.canonical_name}, {context.layout.name} at {context.rate} Hz"
            )
        if index in missing_audio:
            warn(
                f"{description} has {stream.audio_seconds:.2f} s of audio, but only"
                f" {missing_audio[index]:.2f} s decode in the output; try --audio-codec flac"
            )
    for warning in muxer.list_warnings():
        warn(warning)
    return muxer.video.frame_count
