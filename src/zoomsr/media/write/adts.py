"""AAC in ADTS framing (ISO/IEC 14496-3), whose format may change with any packet."""

from fractions import Fraction
from itertools import islice

import av

from zoomsr.media.containers import Packet, open_input
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.write import audio
from zoomsr.media.write.formats import copy_packet
from zoomsr.media.write.output_timeline import TimeRange

HEADER_BYTES = 7
MAX_SEARCHED_PACKETS = 100
SAMPLE_RATES = 96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000
LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "7.1"}


def parse_header(packet: Packet) -> tuple[int, int, int] | None:
    """Return the profile, sample rate index and channel configuration, if `packet` is ADTS."""
    header = int.from_bytes(bytes(packet)[:4])
    if header >> 16 & 0xFFF6 != 0xFFF0:
        return None
    return header >> 14 & 3, header >> 10 & 15, header >> 6 & 7


def read_audio_specific_config(source: ContainerMetadata, stream_index: int) -> bytes | None:
    """Return the extradata that the stream's first intact header implies."""
    with open_input(source.path) as container:
        if stream_index < len(container.streams):
            packets = islice(container.demux(container.streams[stream_index]), MAX_SEARCHED_PACKETS)
            for profile, rate_index, channels in filter(None, map(parse_header, packets)):
                return ((profile + 1) << 11 | rate_index << 7 | channels << 3).to_bytes(2)
    return None


class AdtsSplicer:
    """Copies the packets that have the stream's first format, and transcodes the others to it.

    Containers other than MPEG-TS declare one format, and a pipe's header cannot be rewritten.
    """

    def __init__(self) -> None:
        self._header: tuple[int, int, int] | None = None
        self._encoder: audio.AudioEncoder | None = None

    def convert(
        self, packet: Packet | None, timed_frames: list[tuple[float, av.AudioFrame]]
    ) -> list[Packet]:
        """Return the packets that replace `packet`, which decodes to `timed_frames`."""
        header = parse_header(packet) if packet is not None else None
        self._header = self._header or header
        if header and header != self._header and (encoder := self._open_encoder()):
            packets = [new for item in timed_frames for new in encoder.encode(*item)]
            return list(map(self._add_header, packets))
        packets = list(map(self._add_header, self._encoder.flush())) if self._encoder else []
        self._encoder = None
        return packets if packet is None else [*packets, packet]

    def _open_encoder(self) -> audio.AudioEncoder | None:
        assert self._header
        _, rate_index, channels = self._header
        if not self._encoder and rate_index < len(SAMPLE_RATES) and channels in LAYOUTS:
            context = av.CodecContext.create("aac", "w")
            context.rate, context.layout = SAMPLE_RATES[rate_index], LAYOUTS[channels]
            context.format, context.time_base = "fltp", Fraction(1, context.rate)
            context.bit_rate = audio.AAC_BIT_RATES.get(channels, audio.SURROUND_AAC_BIT_RATE)
            self._encoder = audio.AudioEncoder(context, TimeRange())
        return self._encoder

    def _add_header(self, packet: Packet) -> Packet:
        assert self._header
        profile, rate_index, channels = self._header
        header = 0xFFF1 << 40 | profile << 38 | rate_index << 34 | channels << 30
        header |= (HEADER_BYTES + packet.size) << 13 | 0x7FF << 2  # the length; variable bit rate
        return copy_packet(packet, header.to_bytes(HEADER_BYTES) + bytes(packet))
