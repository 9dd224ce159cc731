"""Extract the packets that a chunk needs into a self-contained file, for a cluster worker."""

from collections import deque
from collections.abc import Generator, Iterable
from io import BytesIO

import av

from zoomsr.media.containers import Packet, demux_packets, get_video_stream, open_input, open_output
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.read.timeline import Timeline
from zoomsr.media.write.encode import CHUNK_TIME_BASE

# NUT supports any codec. Version 4 also stores side data, such as palettes and WebM's alpha.
NUT_VERSION_4 = {"syncpoints": "timestamped", "strict": "experimental"}


def extract_excerpts(
    source: ContainerMetadata, timeline: Timeline, frame_ranges: Iterable[range]
) -> Generator[tuple[int, bytes]]:
    """Yield the first packet's index and a NUT file for each of the ascending `frame_ranges`."""
    with open_input(source.path) as container:
        stream = get_video_stream(container, source.stream_index)
        packets = enumerate(demux_packets(container, stream))
        buffer: deque[tuple[int, Packet]] = deque()
        for frame_range in frame_ranges:
            packet_range = timeline.get_packet_range(frame_range)
            while (not buffer or buffer[-1][0] < packet_range[-1]) and (
                item := next(packets, None)
            ):
                buffer.append(item)
                if buffer[0][0] < packet_range.start:
                    buffer.popleft()
            while buffer and buffer[0][0] < packet_range.start:
                buffer.popleft()
            with open_output(file := BytesIO(), "nut", **NUT_VERSION_4) as excerpt:
                output_stream = excerpt.add_stream_from_template(stream, opaque=True)
                output_stream.codec_context.codec_tag = _get_codec_tag(stream.codec_context)
                output_stream.time_base = CHUNK_TIME_BASE
                output_stream.metadata.update(stream.metadata)
                for index, packet in buffer:
                    if index in packet_range:
                        packet.stream, packet.time_base = output_stream, CHUNK_TIME_BASE
                        packet.pts, packet.dts, packet.duration = index, index, 1
                        excerpt.mux(packet)
            yield packet_range.start, file.getvalue()


def _get_codec_tag(decoder: av.VideoCodecContext) -> str:
    """Return NUT's tag for raw video, which identifies its pixel format, or else no tag."""
    if decoder.name != "rawvideo":
        return "\0" * 4
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.width, encoder.height = decoder.width, decoder.height
    encoder.pix_fmt = str(decoder.pix_fmt)
    encoder.time_base = CHUNK_TIME_BASE
    encoder.open()
    return encoder.codec_tag
