"""Add an input stream to the output, and create the function that converts its packets."""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from io import BytesIO
from typing import NamedTuple

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.codeccontext import SubtitleCodecContext
from av.subtitles.stream import SubtitleStream
from av.video.frame import PictureType

from zoomsr.media.boxes import mp4_boxes
from zoomsr.media.containers import Packet, open_output
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.write import adts, ambisonics, audio, mp4, subtitles
from zoomsr.media.write.formats import ContainerFormat, copy_packet, get_codec_name, is_timecode
from zoomsr.media.write.options import OutputOptions
from zoomsr.media.write.output_timeline import TimeRange

LOSSLESS_OPTIONS = {"libx264": {"qp": "0", "preset": "superfast"}, "libvpx-vp9": {"lossless": "1"}}
VIDEO_PROPERTIES = (
    *("width", "height", "pix_fmt", "sample_aspect_ratio", "chroma_sample_location"),
    *("color_range", "colorspace", "color_primaries", "color_trc"),
)


class StreamAction(Enum):
    """How a stream is transferred to the output."""

    COPY = auto()
    COPY_OPAQUE = auto()  # muxed under a placeholder codec, whose header is then replaced
    TRANSCODE = auto()
    ATTACH = auto()  # cover art, as a Matroska attachment


class Conversion(NamedTuple):
    """The plan for one stream."""

    action: StreamAction
    encoder: str | None = None  # for copied audio, the encoder to use if the copy is faulty
    downmix: bool = False  # from ambisonics to stereo
    audio_parameters: audio.AudioParameters | None = None  # replaces those in the input's header


@dataclass(frozen=True)
class RemuxContext:
    """The input and the output between which streams are converted."""

    source: ContainerMetadata
    output: OutputContainer
    container_format: ContainerFormat
    options: OutputOptions
    time_range: TimeRange


class Converter(NamedTuple):
    """An output stream, and the function that maps an input packet to its packets."""

    stream: Stream
    convert: Callable[[Packet | None], list[Packet]]  # None flushes it
    audio_decoder: audio.AudioDecoder | None = None


def add_converted_stream(
    stream: Stream, conversion: Conversion, context: RemuxContext
) -> Converter:
    """Add the counterpart of `stream` to `context.output`, and return its converter."""
    if conversion.action is StreamAction.COPY_OPAQUE:
        return _add_placeholder_stream(stream, context)
    if conversion.action is StreamAction.COPY:
        if isinstance(stream, av.AudioStream) and stream.codec_context:
            return _add_copied_audio(stream, context)
        return _add_copied_stream(stream, context)
    assert conversion.encoder
    if isinstance(stream, av.AudioStream):
        return _add_transcoded_audio(stream, conversion, context)
    if isinstance(stream, av.VideoStream):
        return _add_lossless_video(stream, conversion.encoder, context)
    return _add_text_subtitles(stream, conversion.encoder, context)


def _pass_packet(packet: Packet | None) -> list[Packet]:
    return [] if packet is None else [packet]


def _add_copied_stream(stream: Stream, context: RemuxContext) -> Converter:
    source = context.source
    if stream.type == "subtitle" and not stream.codec_context:  # PyAV rejects it as a template
        added = context.output.add_mux_stream(str(stream.name), time_base=stream.time_base)
        return Converter(added, _pass_packet)
    added = context.output.add_stream_from_template(stream, opaque=True)
    if stream.type == "subtitle" and added.codec_context:
        old_header, codec = (
            added.codec_context.extradata or b"",
            str(get_codec_name(stream, source)),
        )
        canvas_size = mp4.get_track_size(source.moov, stream.id) or source.video_metadata.size
        header = subtitles.add_canvas_size(codec, old_header, source.path, canvas_size)
        if header != old_header:
            added.codec_context.extradata = header
    return Converter(added, _pass_packet)


def _add_copied_audio(stream: av.AudioStream, context: RemuxContext) -> Converter:
    added = context.output.add_stream_from_template(stream, opaque=True)
    decoder, splicer = audio.AudioDecoder(stream, context.time_range), None
    is_adts = get_codec_name(stream, context.source) == "aac" and not added.codec_context.extradata
    if is_adts and context.container_format.muxer != "mpegts":
        splicer = adts.AdtsSplicer()
    if is_adts and context.container_format.is_matroska:
        # The muxer would seek back to write this, which is impossible in a pipe.
        added.codec_context.extradata = adts.read_audio_specific_config(
            context.source, stream.index
        )

    def convert(packet: Packet | None) -> list[Packet]:
        timed_frames = decoder.decode(packet)
        return splicer.convert(packet, timed_frames) if splicer else _pass_packet(packet)

    return Converter(added, convert, decoder)


def _add_transcoded_audio(
    stream: av.AudioStream, conversion: Conversion, context: RemuxContext
) -> Converter:
    assert conversion.encoder
    target, mixer = context.options.target, None
    parameters = conversion.audio_parameters or audio.AudioParameters.from_audio(
        stream.codec_context
    )
    parameters = parameters._replace(sample_rate=target.audio_sample_rate or parameters.sample_rate)
    if conversion.downmix and (
        channels := ambisonics.find_ambisonic_channels(stream, context.source)
    ):
        mixer = ambisonics.create_stereo_mixer(channels, context.options.view_yaw)
        parameters = parameters._replace(channel_count=2, layout="stereo")
    added = audio.add_audio_stream(
        context.output, conversion.encoder, stream.codec_context, parameters
    )
    decoder = audio.AudioDecoder(stream, context.time_range)
    encoder = audio.AudioEncoder(
        added.codec_context, context.time_range, starts_at_origin=not target.edit_lists, mixer=mixer
    )

    def convert(packet: Packet | None) -> list[Packet]:
        packets = [new for item in decoder.decode(packet) for new in encoder.encode(*item)]
        return packets + encoder.flush() if packet is None else packets

    return Converter(added, convert, decoder)


def _add_text_subtitles(stream: Stream, encoder_name: str, context: RemuxContext) -> Converter:
    codec = str(get_codec_name(stream, context.source))
    decoder = stream.codec_context or av.CodecContext.create(codec, "r")
    assert isinstance(decoder, SubtitleCodecContext)
    decoder.open(strict=False)
    added = context.output.add_stream(encoder_name, time_base=stream.time_base)
    assert isinstance(added, SubtitleStream)
    encoder = added.codec_context
    encoder.subtitle_header = decoder.subtitle_header

    def convert(packet: Packet | None) -> list[Packet]:
        with suppress(av.InvalidDataError):
            if packet is not None and (subtitle := decoder.decode2(packet)):
                return [copy_packet(packet, bytes(encoder.encode_subtitle(subtitle)))]
        return []

    return Converter(added, convert)


def _add_lossless_video(stream: av.VideoStream, encoder: str, context: RemuxContext) -> Converter:
    options, (origin, _, end) = LOSSLESS_OPTIONS.get(encoder, {}), context.time_range
    added = context.output.add_stream(
        encoder, stream.guessed_rate, options, time_base=stream.time_base
    )
    assert isinstance(added, av.VideoStream)
    for name in VIDEO_PROPERTIES:
        setattr(added.codec_context, name, getattr(stream.codec_context, name))
    if matrix := stream.codec_context.coded_side_data.get("display_matrix"):
        added.set_display_matrix(struct.unpack("9i", matrix))

    def is_in_range(frame: av.VideoFrame) -> bool:
        if frame.pts is None:
            return False
        start, stop = (pts * stream.time_base for pts in (frame.pts, frame.pts + frame.duration))
        return (start >= origin or stop > origin) and not (end and start >= end)

    def convert(packet: Packet | None) -> list[Packet]:
        frames, packets = [], []
        with suppress(av.FFmpegError):
            frames = stream.decode(packet)
        for frame in filter(is_in_range, frames):
            frame.pict_type = PictureType.NONE
            packets += added.encode(frame)
        return packets + added.encode(None) if packet is None else packets

    return Converter(added, convert)


def _add_placeholder_stream(stream: Stream, context: RemuxContext) -> Converter:
    moov, time_range = context.source.moov, context.time_range
    added = _add_data_stream(context.output) if moov else context.output.add_mux_stream("subrip")
    added.time_base = stream.time_base
    trak = mp4.get_traks(moov).get(stream.id)
    if not (trak and is_timecode(stream) and time_range.is_start_trimmed):
        return Converter(added, _pass_packet)
    timescale, frame_duration = struct.unpack_from(">2I", mp4_boxes.get_sample_entry(trak).body, 16)
    skipped_frames = round(time_range.origin * timescale / (frame_duration or 1))

    def advance_timecode(packet: Packet | None) -> list[Packet]:
        if packet is None:
            return []
        frame_number = (int.from_bytes(bytes(packet)[:4]) + skipped_frames) % 2**32
        return [copy_packet(packet, frame_number.to_bytes(4))]

    return Converter(added, advance_timecode)


def _add_data_stream(output: OutputContainer) -> Stream:
    """Add a data stream. The MOV muxer accepts one only from a template, so this muxes one."""
    with open_output(template_file := BytesIO(), "mp4") as container:
        packet: Packet = av.Packet(b"none")
        packet.stream = container.add_data_stream("bin_data")
        packet.stream.time_base = packet.time_base = Fraction(1, 1000)
        packet.pts, packet.dts, packet.duration = 0, 0, 1
        container.mux(packet)
    with av.open(BytesIO(template_file.getvalue()), "r") as template:
        return output.add_stream_from_template(template.streams[0])
