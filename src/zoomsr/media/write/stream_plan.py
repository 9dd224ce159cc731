"""Decide, before any frame is upscaled, how each container would receive the input's streams."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO

import av
from av.container import InputContainer
from av.stream import Stream

from zoomsr.media.boxes import matroska, spherical
from zoomsr.media.containers import open_output
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.media.write import ambisonics, audio, formats, mp4, mp4_extras
from zoomsr.media.write.conversions import (
    Conversion,
    RemuxContext,
    StreamAction,
    add_converted_stream,
)
from zoomsr.media.write.formats import CONTAINER_FORMATS, ContainerFormat
from zoomsr.media.write.options import OutputOptions
from zoomsr.media.write.output_timeline import TimeRange

TEXT_SUBTITLE_CODECS = {"subrip", "webvtt", "mov_text", "text"}
PLAYABLE_MP4_CODECS = {
    "aac",
    "mp3",
    "ac3",
    "eac3",
    "alac",
    "flac",
    "opus",
    "h264",
    "hevc",
    "mov_text",
}
MPEGTS_CODECS = {  # its muxer accepts any other codec too, as private data that nothing reads
    *("aac", "aac_latm", "mp2", "mp3", "ac3", "eac3", "dts", "truehd", "opus", "h264", "hevc"),
    *("mpeg2video", "dvb_subtitle", "dvb_teletext", "klv", "timed_id3", "smpte_2038"),
}
BROADCAST_SIGNALLING_CODECS = {"epg", "scte_35"}
DVD_NAVIGATION_CODEC = "dvd_nav_packet"  # sector addresses, which are invalid in any other file
DISC_PCM_CODECS = {"pcm_dvd", "pcm_bluray"}


@dataclass
class StreamPlan:
    """What becomes of every stream but the upscaled one, and of the metadata, in one container."""

    suffix: str
    options: OutputOptions
    conversions: dict[int, Conversion] = field(default_factory=dict)  # by stream index
    descriptions: dict[int, str] = field(default_factory=dict)  # of unsupported streams too
    unsupported_features: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    fallback_options: str = "--drop-unsupported"  # those that avoid the unsupported features
    is_playable: bool = True  # common players support these streams in this container
    transcodes: bool = False  # the codec of an audio or video stream changes
    copies_trailer: bool = False
    matroska_chapters: bytes = b""  # the input's Chapters element, if it is copied verbatim

    @property
    def format(self) -> ContainerFormat:
        return CONTAINER_FORMATS[self.suffix]


def build_stream_plans(
    source: ContainerMetadata | None,
    video_metadata: VideoStreamMetadata,
    suffixes: list[str],
    options: OutputOptions,
) -> list[StreamPlan]:
    """Return a plan for each of `suffixes`. `video_metadata` describes the upscaled frames."""
    plans = [StreamPlan(suffix, options) for suffix in suffixes]
    if source:
        with formats.open_all_streams(source) as container:
            for plan in plans:
                for stream in container.streams:
                    _plan_stream(plan, stream, source)
                _plan_container_metadata(plan, container, source)
    for plan in plans:
        plan.unsupported_features += _list_unsupported_metadata(source, video_metadata, plan.format)
    return plans


def _plan_stream(plan: StreamPlan, stream: Stream, source: ContainerMetadata) -> None:
    """Add the first conversion of `stream` that the muxer accepts to `plan`, or record its loss."""
    codec, container_format = formats.get_codec_name(stream, source), plan.format
    if stream.index == source.stream_index or codec == DVD_NAVIGATION_CODEC:
        return
    if stream.id in mp4.get_chapter_track_ids(source.moov):
        return
    kind = "cover art" if formats.is_cover_art(stream) else stream.type
    codec_label = codec or stream.metadata.get("handler_name", "unknown").strip()
    description = f"track {stream.index} ({kind}, {codec_label})"
    if codec in BROADCAST_SIGNALLING_CODECS or formats.is_empty(stream):
        reason = "is empty" if formats.is_empty(stream) else "is broadcast signalling"
        plan.notices.append(f"{description} {reason}, so it is omitted")
        return
    plan.descriptions[stream.index] = description
    if source.moov and container_format.is_mp4:
        if formats.is_cover_art(stream):  # it is copied with `udta`
            return
    elif formats.is_timecode(stream) and container_format.supports_metadata:  # it becomes a tag
        return
    for conversion in _list_conversions(stream, source, plan):
        if output_codec := _try_conversion(stream, conversion, source, plan):
            break
    else:
        plan.unsupported_features.append(description)
        if stream.type == "audio" and container_format.muxer in ("webm", "mpegts"):
            plan.fallback_options = (
                f"--audio-codec {container_format.audio_codec} or --drop-unsupported"
            )
        return
    plan.conversions[stream.index] = conversion
    is_transcoded = conversion.action is StreamAction.TRANSCODE and stream.type != "subtitle"
    plan.transcodes |= is_transcoded and output_codec != codec
    if container_format.is_mp4 and (not source.moov or (output_codec != codec and is_transcoded)):
        is_mov_pcm = container_format.muxer == "mov" and output_codec.startswith("pcm_")
        plan.is_playable &= output_codec in PLAYABLE_MP4_CODECS or is_mov_pcm or kind == "cover art"
    has_sa3d = stream.id in mp4.find_sa3d_boxes(source.moov)
    if has_sa3d and not container_format.is_mp4 and not conversion.downmix:
        plan.unsupported_features.append("ambisonic layout")
    if notice := _describe_conversion(stream, conversion, codec, output_codec, plan):
        plan.notices.append(f"{description} {notice}")


def _describe_conversion(
    stream: Stream, conversion: Conversion, codec: str | None, output_codec: str, plan: StreamPlan
) -> str | None:
    """Return the notice for a conversion that the user did not explicitly request."""
    if codec == "dvb_teletext":
        return "is copied without its list of pages; enter the subtitle page in the player"
    if conversion.downmix:
        return "is downmixed from ambisonics to stereo; --audio-codec copy keeps the ambisonics"
    if conversion.action is not StreamAction.TRANSCODE or stream.type == "subtitle":
        return None
    if stream.type == "video":
        reason = (
            "to trim it" if plan.options.is_trimmed else f"because {plan.suffix} cannot hold it"
        )
        return f"is re-encoded without loss {reason}"
    if plan.options.audio_codec or (output_codec == codec and codec.startswith("pcm_")):
        return None
    if plan.options.target.audio_codec:
        return f"is encoded as {output_codec}, as --target requires"
    return f"is decoded without loss, because {plan.suffix} cannot hold it"


def _list_conversions(
    stream: Stream, source: ContainerMetadata, plan: StreamPlan
) -> Iterator[Conversion]:
    """Yield the possible conversions of `stream`, the preferred one first."""
    container_format, decoder = plan.format, stream.codec_context
    if container_format.muxer == "yuv4mpegpipe":
        return
    if formats.is_cover_art(stream):
        if container_format.muxer in ("mp4", "matroska"):
            yield Conversion(StreamAction.COPY if container_format.is_mp4 else StreamAction.ATTACH)
        return
    if isinstance(decoder, av.AudioCodecContext):
        yield from _list_audio_conversions(stream, decoder, source, plan)
        return
    is_copyable = stream.type != "unknown" and (stream.type != "data" or plan.suffix == ".ts")
    # A trimmed copy would retain the frames from the previous keyframe to the cut.
    if is_copyable and not (plan.options.is_trimmed and formats.is_inter_coded(stream)):
        yield Conversion(StreamAction.COPY)
    if stream.type == "video":
        if isinstance(decoder, av.VideoCodecContext):
            for encoder in _list_lossless_encoders(decoder, container_format):
                yield Conversion(StreamAction.TRANSCODE, encoder)
    elif (
        container_format.is_mp4
        if source.moov
        else source.demuxer == container_format.muxer == "matroska"
    ):
        yield Conversion(StreamAction.COPY_OPAQUE)
    elif (
        container_format.subtitle_codec
        and formats.get_codec_name(stream, source) in TEXT_SUBTITLE_CODECS
    ):
        yield Conversion(StreamAction.TRANSCODE, container_format.subtitle_codec)


def _list_audio_conversions(
    stream: Stream, decoder: av.AudioCodecContext, source: ContainerMetadata, plan: StreamPlan
) -> Iterator[Conversion]:
    options, container_format, codec = plan.options, plan.format, decoder.codec.canonical_name
    is_ambisonic = bool(ambisonics.find_ambisonic_channels(stream, source))
    downmix = is_ambisonic and bool(options.view_yaw) and options.audio_codec != "copy"
    holds_pcm = container_format.muxer not in ("mpegts", "webm")
    requested: str | None = options.audio_codec
    # Lossy encoders would treat one of six or more ambisonic channels as LFE.
    if (
        not requested
        and options.target.audio_codec
        and (downmix or not is_ambisonic or decoder.channels == 4)
    ):
        requested = options.target.audio_codec if holds_pcm else container_format.audio_codec
    if requested == "copy":
        encoder = None
    elif requested:
        encoder = audio.select_audio_encoder(decoder, requested)
    else:
        fallback = "pcm" if holds_pcm and not decoder.codec.lossy else container_format.audio_codec
        encoder = audio.select_audio_encoder(decoder, fallback, exact=True)
    is_pcm = codec.startswith("pcm_") and codec not in DISC_PCM_CODECS
    is_requested_codec = requested == ("pcm" if is_pcm else codec) and options.target.edit_lists
    if not downmix and (requested in (None, "copy") or is_requested_codec):
        # PCM is cut at the exact sample, and a DV tape's may change its sample rate.
        if is_pcm and (options.is_trimmed or source.codec == "dvvideo"):
            yield Conversion(StreamAction.TRANSCODE, codec)
        yield Conversion(StreamAction.COPY, encoder)
    if encoder and (requested or downmix):
        yield Conversion(StreamAction.TRANSCODE, encoder, downmix)
    elif encoder and holds_pcm:
        yield Conversion(
            StreamAction.TRANSCODE, audio.select_audio_encoder(decoder, "pcm", exact=True)
        )


def _list_lossless_encoders(
    decoder: av.VideoCodecContext, container_format: ContainerFormat
) -> Iterator[str]:
    """Yield the lossless encoders of `container_format` that accept the decoded pixel format."""
    is_odd = decoder.width % 2 or decoder.height % 2
    for name in ("ffv1", "libvpx-vp9") if is_odd else ("libx264", "ffv1", "libvpx-vp9"):
        codec = av.Codec(name, "w")
        pixel_formats = [pixel_format.name for pixel_format in codec.video_formats or ()]
        if (
            codec.canonical_name in container_format.video_codecs
            and decoder.pix_fmt in pixel_formats
        ):
            yield name


def _try_conversion(
    stream: Stream, conversion: Conversion, source: ContainerMetadata, plan: StreamPlan
) -> str | None:
    """Write a header with the converted stream, and return its codec if the muxer accepts it."""
    codec = formats.get_codec_name(stream, source) or "unknown"
    if conversion.action is StreamAction.ATTACH:
        return codec
    with suppress(av.FFmpegError, ValueError):
        if conversion.action is StreamAction.TRANSCODE:
            codec = av.Codec(str(conversion.encoder), "w").canonical_name
        if plan.format.muxer == "mpegts" and codec not in MPEGTS_CODECS:
            return None
        with open_output(BytesIO(), plan.format.muxer) as output:
            context = RemuxContext(source, output, plan.format, plan.options, TimeRange())
            add_converted_stream(stream, conversion, context)
            output.start_encoding()
        return codec
    return None


def _plan_container_metadata(
    plan: StreamPlan, container: InputContainer, source: ContainerMetadata
) -> None:
    options, container_format, has_chapters = plan.options, plan.format, bool(container.chapters())
    if not container_format.supports_metadata:
        if has_chapters:
            plan.unsupported_features.append("chapters")
        if "creation_time" in container.metadata:
            plan.notices.append(f"{plan.suffix} has no field for its recording date")
        if source.moov and mp4_extras.read_xmp(source):
            plan.warnings.append(f"{plan.suffix} cannot hold its XMP metadata, so it is omitted")
    elif has_chapters and source.demuxer == "matroska":
        chapters = matroska.read_chapters(source.path)
        if container_format.muxer == "matroska" and not options.is_trimmed:
            plan.matroska_chapters = chapters
        elif matroska.has_editions(chapters):
            plan.warnings.append(
                "its editions and ordered chapters become one list of chapters;"
                " only an untrimmed .mkv keeps them"
            )
    if source.moov and mp4_extras.find_trailer(source.path) is not None:
        # A trailer may have thumbnails and sensor data of the whole recording.
        plan.copies_trailer = container_format.is_mp4 and not (
            options.is_trimmed or options.view_yaw
        )
        if not plan.copies_trailer:
            plan.warnings.append(
                "the camera's data after the MP4 is omitted; only an untrimmed .mp4 or .mov of"
                " the whole frame keeps it"
            )


def _list_unsupported_metadata(
    source: ContainerMetadata | None,
    video_metadata: VideoStreamMetadata,
    container_format: ContainerFormat,
) -> list[str]:
    is_mp4, is_untagged = container_format.is_mp4, not container_format.supports_metadata
    sphere, is_stereo = video_metadata.spherical, video_metadata.stereo != "mono"
    has_st3d_mode = spherical.get_st3d_mode(video_metadata) is not None
    is_unsupported = {
        "360° projection": sphere and (not is_mp4 if sphere.is_vexu_only else is_untagged),
        "stereo layout": (is_stereo or video_metadata.custom_stereo) and is_untagged,
        "order of eyes": is_mp4
        and not (has_st3d_mode or mp4.keeps_geometry(source, video_metadata)),
        "crop": video_metadata.crop and is_untagged,
        "rotation": video_metadata.display_matrix and is_untagged,
    }
    return [feature for feature in is_unsupported if is_unsupported[feature]]
