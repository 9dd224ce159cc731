"""Small interlaced, telecined and concatenated videos, and ways to read them."""

from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from helpers import load_courtyard_image

from zoomsr.media.colour_override import NO_OVERRIDE
from zoomsr.media.read.decode import decode_frames
from zoomsr.media.read.filter_graph import create_filter_graph
from zoomsr.media.read.format_changes import unify_formats
from zoomsr.media.read.interlacing.fields import weave_fields
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline

NTSC_RATE, FILM_RATE = Fraction(30000, 1001), Fraction(24000, 1001)
X264_FLAGS = {"top": "tff=1", "bottom": "bff=1", "none": "bframes=3"}


@cache
def make_pictures(count=16, top=220):
    """Return the luma of a pan of 2 pixels per picture."""
    strip = load_courtyard_image().convert("L").resize((400, 64), box=(0, top, 800, top + 128))
    return tuple(np.asarray(strip)[:, 2 * n : 2 * n + 96] for n in range(count))


def apply_cadence(pictures, cadence, is_top_first=True, skipped_fields=0):
    """Return the stored frames in which each picture fills its cadence's count of fields."""
    fields = [p for n, p in enumerate(pictures) for _ in range(cadence[n % len(cadence)])]
    pairs = zip(fields[skipped_fields::2], fields[skipped_fields + 1 :: 2], strict=False)
    return [weave_fields(a, b) if is_top_first else weave_fields(b, a) for a, b in pairs]


def flag_top_first(frame):
    """FFmpeg gives x264 the field order of each frame, whatever `x264-params` says."""
    graph = create_filter_graph(frame, "setfield", "tff")
    graph.vpush(frame)
    return graph.vpull()


def write_luma_video(
    name, frames, flag="none", codec="libx264", rate=NTSC_RATE, edit_packets=iter, **options
):
    if codec == "libx264":
        options = {"crf": "4", "g": "5", "x264-params": X264_FLAGS[flag]} | options
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate, options, pix_fmt="yuv420p")
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        packets = []
        for index, luma in enumerate(frames):
            chroma = np.full((len(luma) // 2, luma.shape[1]), 128, np.uint8)
            frame = av.VideoFrame.from_ndarray(np.vstack([luma, chroma]), "yuv420p")
            frame = flag_top_first(frame) if flag == "top" else frame
            frame.pts, frame.time_base = index, 1 / Fraction(rate)
            packets += stream.encode(frame)
        container.mux(list(edit_packets(packets + stream.encode(None))))
    return Path(name)


def concatenate_files(name, *paths):
    Path(name).write_bytes(b"".join(path.read_bytes() for path in paths))
    return Path(name)


def read_video(path, fields="auto", colour_override=NO_OVERRIDE, start=None, end=None):
    """Return the metadata, the timeline and the frames, as a job reads them."""
    metadata = probe_container(Path(path), fields, colour_override)
    timeline = scan_timeline(metadata, end)
    frame_range = timeline.get_frame_range(start, end)
    metadata = unify_formats(metadata, timeline, frame_range)
    return metadata, timeline, list(decode_frames(metadata, timeline, frame_range))
