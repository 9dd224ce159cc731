"""Decoding packets: multithreaded until the first error, and single-threaded after it.

Frame threading hides some errors and conceals others nondeterministically. So the multithreaded
decoder is strict, and a single-threaded one with error concealment takes over where it fails.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from zoomsr.media.containers import Packet, demux_packets, get_video_stream, open_input
from zoomsr.threads import get_cpu_count

MAX_THREADS = 8
STRICT_ERROR_DETECTION = "crccheck+explode"
STRICT_ONLY_CODECS = {"hevc", "vvc", "mjpeg"}  # they report corruption only in strict mode

PacketFilter = Callable[[Iterator[Packet]], Iterator[Packet]]


class DecodedFrame(NamedTuple):
    """A frame as the file stores it, which may be two fields."""

    packet_index: int
    frame: av.VideoFrame
    is_corrupt: bool = False


def decode_packet_range(
    path: Path,
    stream_index: int,
    packet_range: range,
    first_packet_index: int = 0,
    *,
    conceal_errors: bool = False,
    failed_packets: set[int] | None = None,
    packet_filter: PacketFilter = iter,
) -> Generator[DecodedFrame]:
    """Yield the frames of `packet_range` in display order.

    The file's first packet has index `first_packet_index`. The indices of packets that the decoder
    rejects are added to `failed_packets`.
    """
    yielded_packets: set[int] = set()

    def read_packets(container: InputContainer) -> Iterator[tuple[int, Packet]]:
        packets = packet_filter(demux_packets(container, container.streams[stream_index]))
        start, stop = (n - first_packet_index for n in (packet_range.start, packet_range.stop))
        return islice(enumerate(packets, first_packet_index), start, stop)

    def drop_duplicates(frames: Iterator[DecodedFrame]) -> Iterator[DecodedFrame]:
        for decoded in frames:
            if decoded.packet_index not in yielded_packets:
                yielded_packets.add(decoded.packet_index)
                yield decoded

    if not conceal_errors:
        with open_input(path) as container, suppress(av.FFmpegError):
            stream = get_video_stream(container, stream_index)
            for decoded in drop_duplicates(_decode_multithreaded(stream, read_packets(container))):
                if decoded.is_corrupt:
                    yielded_packets.remove(decoded.packet_index)
                    break
                yield decoded
            else:
                return
    with open_input(path) as container:
        stream, packets = get_video_stream(container, stream_index), read_packets(container)
        failed_packets = set() if failed_packets is None else failed_packets
        yield from drop_duplicates(decode_with_concealment(path, stream, packets, failed_packets))


def decode_with_concealment(
    path: Path,
    stream: av.VideoStream,
    packets: Iterable[tuple[int, Packet]],
    failed_packets: set[int],
) -> Iterator[DecodedFrame]:
    """Decode indexed `packets` on one thread, and add the rejected indices to `failed_packets`.

    For STRICT_ONLY_CODECS, a second, strict decoder is opened from `path` to detect corruption.
    """
    with ExitStack() as stack:
        decoder, validator = configure_decoder(stream, thread_count=1, strict=False), None
        if stream.codec_context.name in STRICT_ONLY_CODECS:
            stream_copy = get_video_stream(stack.enter_context(open_input(path)), stream.index)
            validator = configure_decoder(stream_copy, thread_count=1, strict=True)
        for index, packet in chain(packets, [(-1, None)]):
            frames = []
            try:
                frames = _decode_packet(decoder, index, packet)
                if validator:
                    validator.decode(packet)
            except av.FFmpegError:
                failed_packets.add(index)
            for packet_index, frame, is_corrupt in frames:
                is_corrupt |= packet_index in failed_packets
                yield DecodedFrame(packet_index, frame, is_corrupt)


def get_decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    """Return the stream's decoder, or libvpx for WebM with alpha, which only libvpx decodes."""
    metadata = {key.lower(): value for key, value in stream.metadata.items()}
    library = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(stream.codec_context.name)
    if library and metadata.get("alpha_mode") == "1":
        decoder = av.CodecContext.create(library, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        return decoder
    return stream.codec_context


def configure_decoder(
    stream: av.VideoStream, *, thread_count: int, strict: bool
) -> av.VideoCodecContext:
    """Return the stream's decoder. A `strict` one raises an error instead of concealing it."""
    decoder = get_decoder(stream)
    decoder.thread_type, decoder.thread_count = "AUTO", thread_count
    if strict:
        decoder.options = {"err_detect": STRICT_ERROR_DETECTION}
    return decoder


def decode_stream(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Yield frames from the container's current position, skipping packets that fail."""
    decoder = get_decoder(stream)
    for packet in chain(demux_packets(container, stream), [None]):
        with suppress(av.FFmpegError):
            yield from decoder.decode(packet)


def decode_stream_from(
    container: InputContainer,
    stream_index: int,
    duration_fraction: float,
    max_skipped_frames: int = 0,
) -> Iterator[av.VideoFrame]:
    """Yield frames from near `duration_fraction` (0 to 1) of the video.

    Seeks to the preceding keyframe, and skips at most `max_skipped_frames` frames after it.
    """
    stream = get_video_stream(container, stream_index)
    target = (container.start_time or 0) + round((container.duration or 0) * duration_fraction)
    if duration_fraction and container.duration:
        with suppress(av.FFmpegError):  # a raw bitstream cannot seek
            container.seek(target)
    tick = float(stream.time_base or 0) * av.time_base
    for skipped_count, frame in enumerate(decode_stream(container, stream)):
        if skipped_count >= max_skipped_frames or (frame.pts or 0) * tick >= target:
            yield frame


def _decode_multithreaded(
    stream: av.VideoStream, packets: Iterable[tuple[int, Packet]]
) -> Iterator[DecodedFrame]:
    # Each thread buffers frames, and upscaling needs the other cores.
    thread_count = min(max(get_cpu_count() // 2, 1), MAX_THREADS)
    decoder = configure_decoder(stream, thread_count=thread_count, strict=True)
    for index, packet in chain(packets, [(-1, None)]):
        yield from _decode_packet(decoder, index, packet)


def _decode_packet(
    decoder: av.VideoCodecContext, index: int, packet: Packet | None
) -> list[DecodedFrame]:
    if packet is not None:
        packet.pts = index  # the decoder carries the PTS through frame reordering
    frames = decoder.decode(packet)
    return [DecodedFrame(f.pts, f, f.is_corrupt) for f in frames if f.pts is not None]
