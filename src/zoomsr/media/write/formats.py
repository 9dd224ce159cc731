"""The containers that zoomsr writes, and the input streams that it remuxes into them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from zoomsr.media.boxes import ebml, matroska
from zoomsr.media.containers import Packet, open_input
from zoomsr.media.read.probe import ContainerMetadata

PROBE_WHOLE_FILE = {"probesize": str(2**62), "analyzeduration": str(2**50), "fflags": "+nobuffer"}


@dataclass(frozen=True)
class ContainerFormat:
    """A muxer, and the codecs that zoomsr encodes for it."""

    muxer: str
    video_codecs: frozenset[str]
    subtitle_codec: str | None = None
    audio_codec: str = "pcm"  # for audio that must be resampled or downmixed

    @property
    def is_mp4(self) -> bool:
        return self.muxer in ("mp4", "mov")

    @property
    def is_matroska(self) -> bool:
        return self.muxer in ("matroska", "webm")

    @property
    def supports_metadata(self) -> bool:
        return self.is_mp4 or self.is_matroska


_MP4 = ContainerFormat("mp4", frozenset(("h264", "hevc", "av1", "vp9", "ffv1")), "mov_text", "aac")
CONTAINER_FORMATS = {
    ".mkv": ContainerFormat("matroska", _MP4.video_codecs | {"prores"}, "subrip"),
    ".mp4": _MP4,
    ".mov": ContainerFormat("mov", frozenset(("h264", "hevc", "prores", "dnxhd")), "mov_text"),
    ".ts": ContainerFormat("mpegts", frozenset(("h264", "hevc")), None, "aac"),
    ".webm": ContainerFormat("webm", frozenset(("vp9", "av1")), "webvtt", "opus"),
    ".y4m": ContainerFormat("yuv4mpegpipe", frozenset(("rawvideo",))),
    ".m4v": _MP4,
}


def list_preferred_suffixes(source: ContainerMetadata | None) -> list[str]:
    """Return every output suffix, starting with that of the input's container or with MP4's."""
    first_suffix = ".mp4"
    if source and source.demuxer == "matroska":
        first_suffix = ".mkv"
    elif source and source.demuxer == "mov" and source.path.suffix.lower() == ".mov":
        first_suffix = ".mov"
    return list(dict.fromkeys([first_suffix, *CONTAINER_FORMATS]))


@contextmanager
def open_all_streams(source: ContainerMetadata) -> Iterator[InputContainer]:
    """Open `source`, and probe the whole file if it is MPEG with streams that may start late."""
    with open_input(source.path) as container:
        has_late_streams = source.demuxer == "mpegts" and any(map(is_empty, container.streams))
        if source.demuxer != "mpeg" and not has_late_streams:
            yield container
            return
    with open_input(source.path, **PROBE_WHOLE_FILE) as container:
        yield container


def get_codec_name(stream: Stream, source: ContainerMetadata) -> str | None:
    """Return FFmpeg's name for the codec of `stream`, or None if it is unknown."""
    if stream.codec_context:
        return stream.codec_context.codec.canonical_name
    if source.demuxer == "matroska":  # FFmpeg recognizes only WebM's codec ID for WebVTT
        entry = matroska.read_track_entries(source.path).get(stream.index, b"")
        if ebml.read_body(entry, matroska.CODEC_ID).rstrip(b"\0") == b"S_TEXT/WEBVTT":
            return "webvtt"
    return stream.name


def is_timecode(stream: Stream) -> bool:
    return stream.type == "data" and "timecode" in stream.metadata


def is_cover_art(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def is_inter_coded(stream: Stream) -> bool:
    """Return whether `stream` is video that can be decoded only from a keyframe."""
    is_intra_only = stream.codec_context and stream.codec_context.codec.intra_only
    return stream.type == "video" and not is_intra_only and not is_cover_art(stream)


def is_empty(stream: Stream) -> bool:
    """Return whether `stream` is declared, but probing found no packet that gives its format."""
    context = stream.codec_context
    if isinstance(context, av.AudioCodecContext):
        return not context.rate
    is_video = isinstance(context, av.VideoCodecContext)
    return is_video and not context.width and not is_cover_art(stream)  # type: ignore[union-attr]


def copy_packet(packet: Packet, data: bytes | None = None) -> Packet:
    """Return a keyframe with the timestamps of `packet`, and with `data` or else its payload."""
    copy: Packet = av.Packet(bytes(packet) if data is None else data)
    copy.time_base, copy.duration = packet.time_base, packet.duration
    copy.pts, copy.dts, copy.is_keyframe = packet.pts, packet.dts, True
    return copy
