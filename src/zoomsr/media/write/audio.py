"""Decode, resample and encode audio streams that cannot be copied."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.containers import Packet
from zoomsr.media.write.output_timeline import TimeRange

# Maps samples [count, channels] and their times in seconds to samples of another layout.
type Mixer = Callable[[NDArray, NDArray], NDArray]

ENCODERS = {"aac": "aac", "opus": "libopus", "flac": "flac"}
EXACT_PCM_ENCODERS = {"u8": "pcm_s16le", "s16": "pcm_s16le", "flt": "pcm_f32le", "dbl": "pcm_f64le"}
AAC_BIT_RATES = {1: 128_000, 2: 384_000}  # by channel count, as YouTube recommends
SURROUND_AAC_BIT_RATE, OPUS_BIT_RATE_PER_CHANNEL = 512_000, 96_000
DEFAULT_SAMPLE_RATE = 48000
STANDARD_LAYOUTS = "mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"  # by channel count
BACK_CHANNELS = {"SL": "BL", "SR": "BR"}
MAX_JITTER_SECONDS = 0.1  # a larger timestamp error is a gap or an overlap
MIN_FORMAT_SECONDS = 0.5  # a shorter format change is attributed to corruption


class AudioParameters(NamedTuple):
    """The properties of a stream that a container declares once."""

    channel_count: int
    sample_rate: int
    layout: str

    @classmethod
    def from_audio(cls, audio: av.AudioFrame | av.AudioCodecContext) -> AudioParameters:
        return cls(audio.layout.nb_channels, audio.sample_rate, audio.layout.name)

    def __str__(self) -> str:
        return f"{self.layout} at {self.sample_rate} Hz"


class AudioDecoder:
    """Decodes a stream, and measures the duration of each of its formats within `time_range`."""

    def __init__(self, stream: av.AudioStream, time_range: TimeRange | None = None) -> None:
        self._stream = stream
        self._start = float(time_range.origin) if time_range else -np.inf
        self._end = float(time_range.end) if time_range and time_range.end else np.inf
        self._next_seconds = 0.0
        self._previous_pts: int | None = None
        self._durations = defaultdict[AudioParameters, float](float)

    @property
    def duration_seconds(self) -> float:
        """The total duration of the samples that were decoded so far."""
        return sum(self._durations.values())

    @property
    def formats(self) -> list[AudioParameters]:
        """The formats that last a significant time, in order of appearance."""
        threshold = min(MIN_FORMAT_SECONDS, self.duration_seconds / 10)
        return [key for key, seconds in self._durations.items() if seconds > threshold]

    def decode(self, packet: Packet | None) -> list[tuple[float, av.AudioFrame]]:
        """Return each frame of `packet` with its start in seconds. None flushes the decoder."""
        frames, timed_frames = [], []
        with suppress(av.FFmpegError):
            frames = self._stream.decode(packet)
        if frames and (pts := frames[0].pts) is not None and pts != self._previous_pts:
            seconds = pts * float(self._stream.time_base)
            if self._previous_pts is None or abs(seconds - self._next_seconds) > MAX_JITTER_SECONDS:
                self._next_seconds = seconds
            self._previous_pts = pts
        for frame in frames:
            start = self._next_seconds
            self._next_seconds += frame.samples / frame.sample_rate
            if (overlap := min(self._next_seconds, self._end) - max(start, self._start)) > 0:
                self._durations[AudioParameters.from_audio(frame)] += overlap
            timed_frames.append((start, frame))
        return timed_frames


class AudioEncoder:
    """Resamples frames to the format of `context`, cuts them to `time_range` and encodes them.

    With `starts_at_origin`, the first sample is at `time_range.origin`, after any leading silence.
    """

    def __init__(
        self,
        context: av.AudioCodecContext,
        time_range: TimeRange,
        *,
        starts_at_origin: bool = False,
        mixer: Mixer | None = None,
    ) -> None:
        assert context.format
        self._context, self._mixer, self._sample_format = context, mixer, context.format.packed.name
        is_cut = time_range.is_start_trimmed or starts_at_origin
        self._first_sample = round(time_range.origin * context.rate) if is_cut else None
        self._end_sample = round(time_range.end * context.rate) if time_range.end else None
        self._needs_padding = starts_at_origin
        self._position: int | None = None  # of the next sample
        self._resampler = av.AudioResampler()
        self._input_format: tuple[str, AudioParameters] | None = None

    def encode(self, start_seconds: float, frame: av.AudioFrame) -> list[Packet]:
        """Return the packets that `frame` completes."""
        context, packets = self._context, []
        input_format = frame.format.name, AudioParameters.from_audio(frame)
        if input_format != self._input_format:
            packets += self._drain_resampler()
            # Channels without speaker positions keep their order, and are only relabelled.
            is_discrete = frame.layout.nb_channels == context.channels and _is_discrete(
                frame.layout
            )
            layout = frame.layout if self._mixer or is_discrete else context.layout
            sample_format = "flt" if self._mixer else self._sample_format
            self._resampler = av.AudioResampler(sample_format, layout, context.rate)
            self._input_format = input_format
        position = round(start_seconds * context.rate)
        if (
            self._position is None
            or abs(position - self._position) > MAX_JITTER_SECONDS * context.rate
        ):
            self._position = position
        frame.pts = None
        for resampled in self._resampler.resample(frame):
            packets += self._encode_resampled(resampled)
        return packets

    def flush(self) -> list[Packet]:
        """Return the remaining packets."""
        return self._drain_resampler() + self._context.encode(None) if self._input_format else []

    def _drain_resampler(self) -> list[Packet]:
        frames = self._resampler.resample(None) if self._input_format else []
        return [packet for frame in frames for packet in self._encode_resampled(frame)]

    def _encode_resampled(self, frame: av.AudioFrame) -> list[Packet]:
        assert self._position is not None
        samples, position = frame.to_ndarray().reshape(frame.samples, -1), self._position
        self._position += frame.samples
        if self._end_sample is not None:
            samples = samples[: max(self._end_sample - position, 0)]
        if self._first_sample is not None and position < self._first_sample:
            samples, position = samples[self._first_sample - position :], self._first_sample
        if not len(samples):
            return []
        sample_rate, packets = self._context.rate, []
        if self._mixer:
            samples = self._mixer(samples, (position + np.arange(len(samples))) / sample_rate)
        if self._needs_padding and self._first_sample is not None:
            silence = np.zeros((sample_rate, samples.shape[1]), samples.dtype)
            for start in range(self._first_sample, position, sample_rate):
                packets += self._encode_samples(silence[: position - start], start, frame.format)
            self._needs_padding = False
        return packets + self._encode_samples(samples, position, frame.format)

    def _encode_samples(
        self, samples: NDArray, position: int, sample_format: av.AudioFormat
    ) -> list[Packet]:
        context = self._context
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), sample_format, context.layout)
        frame.sample_rate, frame.pts, frame.time_base = (
            context.rate,
            position,
            Fraction(1, context.rate),
        )
        return context.encode(frame)


def select_audio_encoder(decoder: av.AudioCodecContext, codec: str, *, exact: bool = False) -> str:
    """Return FFmpeg's encoder for a value of --audio-codec.

    PCM has 16 or 24 bits, or with `exact` the decoder's sample format, so that nothing is clipped.
    """
    if codec != "pcm":
        return ENCODERS[codec]
    sample_format = _get_sample_format(decoder)
    if not exact:
        return "pcm_s16le" if sample_format in ("u8", "s16") else "pcm_s24le"
    is_24_bit = 0 < decoder.bits_per_raw_sample <= 24
    return EXACT_PCM_ENCODERS.get(sample_format, "pcm_s24le" if is_24_bit else "pcm_s32le")


def add_audio_stream(
    output: OutputContainer,
    encoder: str,
    decoder: av.AudioCodecContext,
    parameters: AudioParameters,
) -> av.AudioStream:
    """Add a stream whose sample rate and layout are the nearest to `parameters` in `encoder`."""
    sample_rate, layout = parameters.sample_rate, parameters.layout
    if sample_rate not in (av.Codec(encoder, "w").audio_rates or [sample_rate]):
        sample_rate = DEFAULT_SAMPLE_RATE
    if encoder in ENCODERS.values():
        layout = _select_standard_layout(av.AudioLayout(layout))
    if (encoder, layout) == ("aac", "quad") and _is_discrete(av.AudioLayout(parameters.layout)):
        layout = "4.0"  # AAC's only predefined layout of four channels
    stream = output.add_stream(encoder, sample_rate, layout=layout)
    assert isinstance(stream, av.AudioStream)
    context = stream.codec_context
    if encoder == "aac":
        context.bit_rate = AAC_BIT_RATES.get(context.channels, SURROUND_AAC_BIT_RATE)
    elif encoder == "libopus":
        context.bit_rate, context.format = OPUS_BIT_RATE_PER_CHANNEL * context.channels, "flt"
    elif encoder == "flac" and _get_sample_format(decoder) not in ("u8", "s16"):
        context.format = "s32"  # encoded as 24 bits
    return stream


def _get_sample_format(decoder: av.AudioCodecContext) -> str:
    return decoder.format.packed.name if decoder.format else "flt"


def _is_discrete(layout: av.AudioLayout) -> bool:
    """Return whether the channels of `layout` are unlabelled or ambisonic.

    FFmpeg reports first-order ambisonics in AAC as 4.0.
    """
    return layout.name == "4.0" or layout.channels[0].name.startswith(("NONE", "AMBI"))


def _select_standard_layout(layout: av.AudioLayout) -> str:
    """Return the smallest standard layout that has every channel of `layout`, or else 7.1."""

    def list_positions(layout: av.AudioLayout) -> set[str]:
        return {BACK_CHANNELS.get(channel.name, channel.name) for channel in layout.channels}

    candidates = STANDARD_LAYOUTS[layout.nb_channels - 1 :]
    if _is_discrete(layout):
        return candidates[0] if candidates else layout.name
    supersets = (
        n for n in candidates if list_positions(av.AudioLayout(n)) >= list_positions(layout)
    )
    return next(supersets, STANDARD_LAYOUTS[-1])
