"""An input's metadata, read from its headers and a few of its frames."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from zoomsr.errors import InputError
from zoomsr.imaging.colour import get_rgb_pixel_format
from zoomsr.imaging.frames import Size
from zoomsr.media import dvd
from zoomsr.media.boxes import mp4_boxes
from zoomsr.media.boxes.display_metadata import read_display_metadata
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.colour_override import NO_OVERRIDE, ColourOverride
from zoomsr.media.containers import (
    MemoryFile,
    demux_packets,
    get_demuxer_name,
    open_input,
    to_fraction,
)
from zoomsr.media.read import stream_metadata
from zoomsr.media.read.decoders import decode_stream
from zoomsr.media.read.frame_probe import FrameProbe, has_motion, probe_frames
from zoomsr.media.read.letterbox import GeometryChange
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.settings import MAX_DIMENSION, MAX_PIXELS, Fields

NO_DECODABLE_FRAME = "no frame of the video stream can be decoded"
NON_VIDEO_DEMUXERS = {"tty", "concat", "hls", "dash"}  # text, and playlists of other files
ANIMATION_DEMUXERS = {"gif", "apng", "webp_anim"}
MAX_INTERLACED_HEIGHT = 1200  # no television standard is taller; above it, a flag is required
STREAM_SAMPLE_PACKETS = 200
MIN_PACKET_FRACTION = 1 / 8  # of the busiest video stream's packets; fewer means still images
FORCED_RATE_FACTORS = {"progressive": Fraction(1), "telecine": Fraction(4, 5)}  # otherwise 2


@dataclass(frozen=True)
class ContainerMetadata:
    """An input, and the video stream in it that is to be upscaled."""

    path: Path
    demuxer: str
    stream_index: int
    codec: str
    video_metadata: VideoStreamMetadata
    duration_seconds: float | None  # as the header declares
    frame_rate: Fraction  # of the stored frames, as the header declares
    output_frame_rate: Fraction  # after field matching, estimated from samples
    file_signature: tuple[int, int]
    moov: Mp4Box | None = None
    trak: Mp4Box | None = None
    notices: tuple[str, ...] = ()  # warnings
    audio_bit_rate: int = 0  # of all audio streams, as the header declares
    fields: Fields = "progressive"  # as requested, or as in most samples
    requested_fields: Fields = "progressive"
    may_have_fields: bool = False  # measure combing if every frame is decoded anyway
    needs_field_analysis: bool = False  # decode every frame to measure combing
    first_packet_index: int = 0  # set in an excerpt
    colour_override: ColourOverride = NO_OVERRIDE
    geometry_changes: tuple[GeometryChange, ...] = ()  # set by `unify_formats`

    @property
    def interlaced(self) -> bool:
        return self.fields in ("top-first", "bottom-first")

    @property
    def remarks(self) -> tuple[str, ...]:
        """The notices that are not warnings."""
        return stream_metadata.describe_guessed_matrix(self.video_metadata)

    def has_changed(self) -> bool:
        """Return whether the input was modified after it was probed."""
        return get_file_signature(self.path) != self.file_signature


def probe_container(
    path: Path,
    fields: Fields = "auto",
    colour_override: ColourOverride = NO_OVERRIDE,
    validate_size: Callable[[Size], object] = lambda size: None,
) -> ContainerMetadata:
    """Return the metadata of the video at `path`, or raise InputError.

    `validate_size` receives the frame size in the header, before any frame is decoded.
    """
    if not (file_signature := get_file_signature(path))[0]:
        raise InputError("the file is empty")
    with open_input(path) as container:
        stream, demuxer = _select_video_stream(container, path), get_demuxer_name(container)
        if all(header_size := _get_header_size(stream)):
            validate_size(header_size)
        moov, trak = _read_mp4_boxes(path, stream) if demuxer == "mov" else (None, None)
        _reject_layered_video(stream, trak)
        container_tags = stream_metadata.ColourTags.from_decoder(stream.codec_context)
        frames = decode_stream(container, stream)
        if (frame := next(frames, None)) is None:
            raise InputError(NO_DECODABLE_FRAME)
        size = Size(frame.width, frame.height)
        duration_seconds = container.duration / av.time_base if container.duration else None
        frame_rate = to_fraction(stream.guessed_rate or stream.average_rate or 25)
        is_animation = demuxer in ANIMATION_DEMUXERS
        is_sampled = frame.interlaced_frame or not (
            is_animation or size.height > MAX_INTERLACED_HEIGHT
        )
        samples = probe_frames(path, stream.index, duration_seconds) if is_sampled else FrameProbe()

        widest_frame = colour_override.tag_frame(samples.widest_frame or frame)
        tags = container_tags.merge_frame_tags(widest_frame)
        side_data = stream_metadata.read_side_data(frame)
        video = stream_metadata.build_video_metadata(widest_frame.format, size, tags)
        video = stream_metadata.apply_side_data(video, side_data)
        if sample_aspect_ratio := stream.sample_aspect_ratio:
            video = replace(video, sample_aspect_ratio=to_fraction(sample_aspect_ratio))
        if is_animation and video.rgb_bit_depth == 8 and _is_opaque(chain([frame], frames)):
            video = replace(video, pixel_format=get_rgb_pixel_format(alpha=False))
        video, warnings = read_display_metadata(video, stream, side_data, trak, path)

        is_auto, is_forced = fields == "auto", fields not in ("auto", "progressive")
        output_frame_rate = samples.get_output_frame_rate(frame_rate)
        if fields not in ("auto", samples.fields):
            output_frame_rate = frame_rate * FORCED_RATE_FACTORS.get(fields, 2)
        audio_decoders = [audio.codec_context for audio in container.streams.audio]
        return ContainerMetadata(
            path=path,
            demuxer=demuxer,
            stream_index=stream.index,
            codec=stream.codec_context.codec.canonical_name,
            video_metadata=video,
            duration_seconds=duration_seconds,
            frame_rate=frame_rate,
            output_frame_rate=output_frame_rate,
            file_signature=file_signature,
            moov=moov,
            trak=trak,
            notices=(*warnings, *stream_metadata.list_dropped_side_data(side_data)),
            audio_bit_rate=sum(decoder.bit_rate or 0 for decoder in filter(None, audio_decoders)),
            fields=samples.fields if is_auto else fields,
            requested_fields=fields,
            may_have_fields=is_forced or (is_auto and is_sampled),
            needs_field_analysis=(
                is_forced or samples.is_flagged or (is_auto and samples.has_fields)
            ),
            colour_override=colour_override,
        )


def get_file_signature(path: Path) -> tuple[int, int]:
    """Return the total size and modification time of a file or a DVD title."""
    if isinstance(path, MemoryFile):
        return len(path.data), 0
    stats = [file_path.stat() for file_path in dvd.list_input_files(path)]
    return sum(stat.st_size for stat in stats), sum(stat.st_mtime_ns for stat in stats)


def _select_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """Return the largest of the video streams that have motion."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams or container.format.name in NON_VIDEO_DEMUXERS:
        raise InputError("the file has no video stream")
    if not (streams := [stream for stream in streams if stream.codec_context]):
        raise InputError("there is no decoder for the video stream's codec")
    for size in map(_get_header_size, streams):
        if max(size) > MAX_DIMENSION or math.prod(size) > MAX_PIXELS:
            limit = f"{MAX_DIMENSION} a side and {MAX_PIXELS // 10**6} megapixels"
            raise InputError(f"the frame size {size} is past the limit of {limit}")
    if len(streams) > 1:
        counts = _count_packets(path, [stream.index for stream in streams])
        threshold = max(counts.values(), default=0) * MIN_PACKET_FRACTION
        streams = [s for s in streams if counts[s.index] > max(threshold, 1)] or streams
    if len(streams) > 1:
        streams = [stream for stream in streams if has_motion(path, stream.index)] or streams
    sizes = [_get_header_size(stream) for stream in streams]
    largest_size = max(sizes, key=math.prod)
    if largest_size.width == largest_size.height and sizes.count(largest_size) == 2:
        raise InputError(
            "the file has a video stream for each of two lenses; export equirectangular video"
            " from the camera's app first"
        )
    return streams[sizes.index(largest_size)]


def _get_header_size(stream: av.VideoStream) -> Size:
    return Size(stream.codec_context.width, stream.codec_context.height)


def _count_packets(path: Path, stream_indices: list[int]) -> Counter[int]:
    with open_input(path) as container:
        packets = demux_packets(container, *(container.streams[index] for index in stream_indices))
        return Counter(packet.stream_index for packet in islice(packets, STREAM_SAMPLE_PACKETS))


def _read_mp4_boxes(path: Path, stream: av.VideoStream) -> tuple[Mp4Box | None, Mp4Box | None]:
    """Return the `moov` box, and the `trak` box of `stream`."""
    with path.open("rb") as file:
        moov = mp4_boxes.read_moov(file)
    traks = moov.find_all(b"trak") if moov else []
    return moov, next((trak for trak in traks if mp4_boxes.get_track_id(trak) == stream.id), None)


def _is_opaque(frames: Iterable[av.VideoFrame]) -> bool:
    """FFmpeg decodes every animation with alpha, which would rule out the common codecs."""
    return all(frame.to_ndarray(format="rgba")[..., 3].min() == 255 for frame in frames)


def _reject_layered_video(stream: av.VideoStream, trak: Mp4Box | None) -> None:
    entry = mp4_boxes.get_sample_entry(trak) if trak else Mp4Box(b"none", b"")
    if entry.find(b"lhvC") or stream.disposition & Disposition.multilayer:
        raise InputError(
            "the second view (MV-HEVC) would be lost; export it as side-by-side video first"
        )
    for box in entry.find_all(b"dvcC", b"dvvC"):
        if int.from_bytes(box.body[2:3]) >> 1 == 5:
            raise InputError(
                "Dolby Vision profile 5 has no backward-compatible base layer;"
                " export it as HDR10 first"
            )
