"""Decoding an animated AVIF, whose colour and alpha are separate tracks, and its play count."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from zoomsr.errors import InputError
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame
from zoomsr.media import pixels
from zoomsr.media.boxes import mp4_boxes
from zoomsr.media.containers import demux_packets, get_video_stream, open_input, to_fraction
from zoomsr.media.video_metadata import VideoStreamMetadata

DURATION_FIELD = slice(28, 36)  # of a version 1 `tkhd` box, which libavif writes


class AvifTracks(NamedTuple):
    path: Path
    stream_indices: tuple[int, ...]  # colour, then alpha if there is one
    start_seconds: tuple[Fraction, ...]  # of each frame, then the end of the last


def probe_avif_tracks(path: Path, has_alpha: bool) -> AvifTracks:
    """Return the tracks of the animation. FFmpeg lists the cover image's items before them."""
    with open_input(path) as container:
        streams = container.streams.video[-2 if has_alpha else -1 :]
        if not streams:
            raise InputError("the AVIF file has no video track")
        durations = [
            (packet.duration or 1) * to_fraction(packet.time_base)
            for packet in demux_packets(container, streams[0])
        ]
        stream_indices = tuple(stream.index for stream in streams)
    return AvifTracks(path, stream_indices, tuple(accumulate(durations, initial=Fraction(0))))


def decode_avif_frames(
    tracks: AvifTracks, video_metadata: VideoStreamMetadata, frame_range: range
) -> Generator[Frame]:
    """Yield the frames of `frame_range`, up to the first that does not decode."""
    start, bit_depth = max(frame_range.start, 0), video_metadata.bit_depth
    with (
        closing(_decode_track(tracks.path, tracks.stream_indices[0])) as colour_frames,
        closing(_decode_track(tracks.path, tracks.stream_indices[-1])) as alpha_frames,
    ):
        layers: list[Iterator[av.VideoFrame]] = [colour_frames, alpha_frames]
        decoded = zip(*layers[: len(tracks.stream_indices)], strict=False)
        for index, (frame, *alpha) in islice(enumerate(decoded), start, frame_range.stop):
            rgb = frame.to_ndarray(format="rgb48le" if bit_depth > 8 else "rgb24")
            rgba = np.dstack([rgb, *(_get_alpha_plane(each, rgb) for each in alpha)])
            result = colour.frame_from_rgb(index, rgba, 8 * rgba.itemsize)
            yield colour.convert_pixel_format(result, video_metadata.pixel_format)


def read_avif_play_count(path: Path) -> int:
    """Return how many times the animation plays, or 0 for an endless loop."""
    with path.open("rb") as file:
        moov = mp4_boxes.read_moov(file)
    trak = moov and moov.find(b"trak")
    if not (trak and (edits := trak.find(b"edts")) and (header := trak.find(b"tkhd"))):
        return 0
    edit_list = edits.body[8:]
    if not int.from_bytes(edit_list[1:4]) & 1:  # the repeat flag
        return 1
    is_64_bit = header.body[:1] == b"\1"
    total = int.from_bytes(header.body[DURATION_FIELD if is_64_bit else slice(20, 24)])
    once = int.from_bytes(edit_list[8 : 16 if edit_list[:1] == b"\1" else 12])
    play_count = -(-total // once) if once else 0
    return play_count if play_count <= 0xFFFF else 0


def set_avif_play_count(path: Path, play_count: int) -> None:
    """Limit an endless animation that libavif wrote to `play_count` plays, in place."""
    data = bytearray(path.read_bytes())
    header_end, offset = data.index(b"mdat"), 0
    while play_count and (offset := data.find(b"tkhd", offset, header_end) + 4) > 4:
        edit_list = data.index(b"elst", offset) + 4
        once = int.from_bytes(data[edit_list + 8 : edit_list + 16])
        field = slice(offset + DURATION_FIELD.start, offset + DURATION_FIELD.stop)
        data[field] = (once * play_count).to_bytes(8)
    path.write_bytes(data)


def _decode_track(path: Path, stream_index: int) -> Generator[av.VideoFrame]:
    with open_input(path) as container, suppress(av.FFmpegError):
        yield from container.decode(get_video_stream(container, stream_index))


def _get_alpha_plane(frame: av.VideoFrame, rgb: NDArray) -> NDArray:
    """Return the full-range samples of `frame`, scaled to the data type of `rgb`."""
    bit_depth = frame.format.components[0].bits
    gain = np.iinfo(rgb.dtype).max / (2**bit_depth - 1)
    alpha: NDArray = np.rint(pixels.get_plane_view(frame.planes[0], bit_depth) * gain).astype(
        rgb.dtype
    )
    return alpha
