"""Encode chunks: short files whose timestamps, in milliseconds, are frame indices."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
from av.video.frame import PictureType

from zoomsr.imaging import colour
from zoomsr.imaging.frames import Frame
from zoomsr.media import pixels
from zoomsr.media.containers import open_input, open_output
from zoomsr.media.write.codecs import EncoderConfig

CHUNK_TIME_BASE = Fraction(1, 1000)
MAX_REORDER_DEPTH = 16
COLOUR_PROPERTIES = "colorspace", "color_range", "color_primaries", "color_trc"


def write_chunk(
    path: Path, frames: Iterable[Frame], config: EncoderConfig, keyframe_index: int | None
) -> None:
    """Encode `frames` to `path`, which is left empty if there are none.

    The frame with `keyframe_index` becomes a keyframe, so that it is not reordered.
    """
    path.touch()
    muxer = "mov" if config.codec == "dnxhd" else "matroska"  # Matroska has no codec ID for it
    with open_output(path, muxer, avoid_negative_ts="disabled") as container:
        stream = container.add_stream(config.encoder, config.frame_rate, bit_rate=0)
        assert isinstance(stream, av.VideoStream)
        context, packet_indices = stream.codec_context, count()
        config.configure_context(context)
        stream.time_base = CHUNK_TIME_BASE

        def encode(av_frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(av_frame):
                # The muxer recomputes the DTS. x265's is invalid in a chunk of one frame.
                packet.dts = (
                    packet.pts if muxer == "mov" else next(packet_indices) - MAX_REORDER_DEPTH
                )
                packet.time_base, packet.duration = CHUNK_TIME_BASE, 1
                container.mux(packet)

        for frame in frames:
            if config.limited_range and frame.pixel_format.full_range:
                frame = colour.convert_pixel_format(frame, config.coded_format)
            av_frame = pixels.to_av_frame(frame, config.video_metadata.rgb_bit_depth)
            av_frame.pts = frame.index
            av_frame.pict_type = (
                PictureType.I if frame.index == keyframe_index else PictureType.NONE
            )
            for name in COLOUR_PROPERTIES:  # the ProRes encoder reads them from each frame
                setattr(av_frame, name, getattr(context, name))
            encode(av_frame)
        if context.is_open:
            encode(None)


def get_packet_sizes(chunk: Path) -> list[int]:
    """Return the size in bytes of each packet of `chunk`."""
    with open_input(chunk) as container:
        return [packet.size for packet in container.demux() if packet.size]


def write_lossless_video(path: Path, frames: Iterable[Frame], frame_rate: Fraction) -> None:
    """Write `frames`, which share one format, as FFV1 in NUT."""
    with open_output(path, "nut", fflags="bitexact") as container:
        stream = container.add_stream("ffv1", frame_rate, options={"level": "3"})
        context = stream.codec_context
        for frame in frames:
            av_frame = pixels.to_av_frame(frame, None)
            if not context.is_open:
                context.width, context.height = frame.size
                context.pix_fmt = av_frame.format.name
            container.mux(stream.encode(av_frame))
        container.mux(stream.encode(None))
