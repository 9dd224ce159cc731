"""The output's upscaled stream: the packets of the chunks, with their final timestamps."""

from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from av.container import OutputContainer

from zoomsr.errors import OutputError
from zoomsr.media.containers import Packet, demux_packets, open_input
from zoomsr.media.write import levels
from zoomsr.media.write.codecs import EncoderConfig
from zoomsr.media.write.encode import CHUNK_TIME_BASE
from zoomsr.media.write.formats import copy_packet
from zoomsr.media.write.stream_plan import StreamPlan

MEZZANINE_TAGS = {"hq": "apch", "4444": "ap4h"}  # by ProRes profile; otherwise DNxHR's "AVdh"


class UpscaledStream:
    """Adds the video stream to `output`, and retimes each chunk's packets for it."""

    def __init__(
        self,
        output: OutputContainer,
        first_chunk: Path,
        config: EncoderConfig,
        plan: StreamPlan,
        time_base: Fraction,
    ) -> None:
        self._config, self._time_base = config, time_base
        with open_input(first_chunk) as container:
            template = container.streams.video[0]
            self._extradata = template.codec_context.extradata
            reorders = config.codec in ("h264", "hevc")
            self._reorder_depth = max(template.codec_context.reorder_depth, 2) if reorders else 0
            self.stream = output.add_stream_from_template(template, opaque=True)
        self._is_y4m = plan.format.muxer == "yuv4mpegpipe"  # it has no timestamps
        self._repeats_frames = has_constant_frame_rate(config, plan)
        self.stream.time_base = (
            1 / config.frame_rate if self._is_y4m or self._repeats_frames else time_base
        )
        context = self.stream.codec_context
        context.framerate = config.frame_rate
        context.sample_aspect_ratio = config.video_metadata.sample_aspect_ratio or Fraction(1)
        if config.codec in ("prores", "dnxhd"):
            context.codec_tag = MEZZANINE_TAGS.get(config.options["profile"], "AVdh")
        elif config.codec == "hevc" and plan.format.is_mp4:
            context.codec_tag = "hvc1"  # Apple's players reject the default, hev1
        self._pending_dts: deque[int] = deque()
        self._first_pts: int | None = None
        self._end_pts = 0
        self._packet_log: list[tuple[float, int]] = []  # DTS in seconds, and size in bytes
        self.frame_count = 0  # read from the chunks

    @property
    def packet_count(self) -> int:
        """The packets so far, which differ from `frame_count` if frames are repeated or dropped."""
        return len(self._packet_log)

    def read_chunk(
        self, path: Path, frame_range: range, timestamps: Sequence[int]
    ) -> Iterator[Packet]:
        """Yield a chunk's packets. `timestamps` has each frame's PTS, then the last frame's end."""
        if self._first_pts is None:  # decoding precedes presentation by the reorder depth
            self._first_pts = timestamps[0]
            duration = max(round(1 / self._config.frame_rate / self._time_base), 1)
            self._pending_dts += (
                timestamps[0] - n * duration for n in range(self._reorder_depth, 0, -1)
            )
        self._end_pts = timestamps[-1]
        with open_input(path) as container:
            stream = container.streams.video[0]
            if stream.codec_context.extradata != self._extradata:
                raise OutputError(f"{self._config.encoder} wrote chunks with different headers")
            for decode_index, packet in enumerate(demux_packets(container, stream)):
                assert packet.pts is not None
                index = round(packet.pts * packet.time_base / CHUNK_TIME_BASE) - frame_range.start
                self._pending_dts.append(timestamps[decode_index])
                packet.time_base, packet.dts = self._time_base, self._pending_dts.popleft()
                packet.pts, packet.duration = (
                    timestamps[index],
                    timestamps[index + 1] - timestamps[index],
                )
                self.frame_count += 1
                for retimed in self._apply_constant_rate(packet, timestamps[index + 1]):
                    retimed.stream = self.stream
                    self._packet_log.append(
                        (float((retimed.dts or 0) * retimed.time_base), retimed.size)
                    )
                    yield retimed

    def check_bit_rate(self) -> str | None:
        """Return a warning if the concatenated chunks exceed the maximum bit rate."""
        config = self._config
        if not (max_bit_rate := config.level_constraints.max_bit_rate):
            return None
        is_explicit = max_bit_rate == config.bitrate
        seconds = (self._end_pts - (self._first_pts or 0)) * self._time_base
        exceeds_mean = 8 * sum(size for _, size in self._packet_log) > max_bit_rate * seconds
        if not (
            levels.has_vbv_underflow(max_bit_rate, self._packet_log)
            or (is_explicit and exceeds_mean)
        ):
            return None
        limit = "--bitrate" if is_explicit else "the bit rate of its level"
        return f"{config.encoder} exceeded {limit}, {max_bit_rate / levels.MEGA:g} Mbit/s"

    def _apply_constant_rate(self, packet: Packet, end_pts: int) -> Iterator[Packet]:
        """Yield `packet` once, or at a constant frame rate once for each frame that it covers."""
        if not (self._is_y4m or self._repeats_frames):
            yield packet
            return
        stop = self.packet_count + 1
        if self._repeats_frames:  # rounding relative to the first frame avoids ties
            first_pts, frames_per_tick = (
                self._first_pts or 0,
                self._time_base * self._config.frame_rate,
            )
            stop = round(first_pts * frames_per_tick) + round(
                (end_pts - first_pts) * frames_per_tick
            )
        for index in range(self.packet_count, max(stop, 1)):
            frame = packet if index == stop - 1 else copy_packet(packet)
            frame.time_base, frame.pts, frame.dts, frame.duration = (
                1 / self._config.frame_rate,
                index,
                index,
                1,
            )
            yield frame


def has_constant_frame_rate(config: EncoderConfig, plan: StreamPlan) -> bool:
    """Return whether frames are repeated or dropped, which requires an intra-only codec."""
    return plan.options.target.constant_frame_rate and config.codec in ("prores", "dnxhd", "ffv1")
