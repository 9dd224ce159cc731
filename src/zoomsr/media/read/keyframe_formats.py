"""The format that a keyframe starts: its size, aspect ratio, orientation and colour."""

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import av

from zoomsr.imaging.frames import Size
from zoomsr.media.containers import Packet, to_fraction
from zoomsr.media.read import stream_metadata
from zoomsr.media.read.decoders import configure_decoder
from zoomsr.media.read.discontinuities import DISCONTINUOUS_DEMUXERS
from zoomsr.media.read.frame_probe import rank_pixel_format
from zoomsr.media.read.letterbox import GeometryChange
from zoomsr.media.read.probe import ANIMATION_DEMUXERS, ContainerMetadata
from zoomsr.media.video_metadata import VideoStreamMetadata

FIXED_FORMAT_CODECS = {"rawvideo", "ffv1", "huffyuv", "ffvhuff", "utvideo", "v210"}
# They store no tags, so FFmpeg reports those of whichever frames it probed.
UNTAGGED_DEMUXERS = {*DISCONTINUOUS_DEMUXERS, "h264", "hevc", "mpegvideo"}
ANNEX_B_SPS = {  # a start code, and the header of a sequence parameter set
    "h264": re.compile(rb"\x00\x00\x01[\x27\x47\x67]"),
    "hevc": re.compile(rb"\x00\x00\x01\x42\x01"),
}


class StreamFormat(NamedTuple):
    """The properties of a video stream that may change at a keyframe."""

    video_metadata: VideoStreamMetadata
    pixel_format_rank: tuple[bool, bool, int]
    warnings: tuple[str, ...]  # of dropped side data

    def to_geometry_change(self, packet_index: int) -> GeometryChange:
        """Return what `letterbox_frame` needs of this format, which starts at `packet_index`."""
        video = self.video_metadata
        return GeometryChange(packet_index, video.sample_aspect_ratio, video.display_matrix)


def may_change_format(metadata: ContainerMetadata) -> bool:
    """Return whether the bitstream, and not only the container's header, defines the format."""
    return metadata.codec not in FIXED_FORMAT_CODECS and metadata.demuxer not in ANIMATION_DEMUXERS


class FormatReader:
    """Decodes keyframes alone, from the stream's first on. It takes over the stream's decoder."""

    def __init__(self, metadata: ContainerMetadata, stream: av.VideoStream) -> None:
        self._metadata, self._has_tags = metadata, metadata.demuxer not in UNTAGGED_DEMUXERS
        self._tags = stream_metadata.ColourTags.from_decoder(stream.codec_context)
        if not self._has_tags:
            self._tags = stream_metadata.ColourTags(chroma_location=self._tags.chroma_location)
        self._decoder = configure_decoder(stream, thread_count=1, strict=False)
        self._first_aspect_ratio: Fraction | None = None

    def read_format(self, keyframe: Packet) -> StreamFormat | None:
        """Return the format of `keyframe`, or None if it does not decode."""
        sps_pattern = None if self._has_tags else ANNEX_B_SPS.get(self._metadata.codec)
        if sps_pattern and sps_pattern.search(memoryview(keyframe)):
            # A used decoder would apply the previous sequence's tags to an untagged one.
            decoder = av.CodecContext.create(self._metadata.codec, "r")
            assert isinstance(decoder, av.VideoCodecContext)
            self._decoder, decoder.thread_count = decoder, 1
        with suppress(av.FFmpegError):
            self._decoder.flush_buffers()
            if frames := self._decoder.decode(keyframe) or self._decoder.decode(None):
                return self._get_frame_format(frames[0])
        return None

    def _get_frame_format(self, frame: av.VideoFrame) -> StreamFormat:
        tags = self._tags.merge_frame_tags(self._metadata.colour_override.tag_frame(frame))
        size, side_data = Size(frame.width, frame.height), stream_metadata.read_side_data(frame)
        video = stream_metadata.build_video_metadata(frame.format, size, tags)
        video = replace(video, sample_aspect_ratio=self._get_sample_aspect_ratio())
        return StreamFormat(
            stream_metadata.apply_side_data(video, side_data),
            rank_pixel_format(frame.format),
            tuple(stream_metadata.list_dropped_side_data(side_data)),
        )

    def _get_sample_aspect_ratio(self) -> Fraction | None:
        """Return the bitstream's ratio, or the container's while the bitstream's is unchanged."""
        aspect_ratio = to_fraction(self._decoder.sample_aspect_ratio or 0)
        if self._first_aspect_ratio is None:
            self._first_aspect_ratio = aspect_ratio
        if self._has_tags and aspect_ratio == self._first_aspect_ratio:
            return self._metadata.video_metadata.sample_aspect_ratio
        return aspect_ratio or None
