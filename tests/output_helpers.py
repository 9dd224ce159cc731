"""Helpers for the tests of encoding and muxing."""

from fractions import Fraction

import av
import numpy as np
from helpers import open_container

from zoomsr import upscale


def upscale_2x(input_path, output_name=None, **options):
    return upscale(input_path, output_name, **{"scale": 2, "model": "fast"} | options)


def make_tone(seconds, sample_rate=48000, gains=(0.3, 0.3), frequency=1000):
    """Return float samples [channels, count] of a sine wave, with one gain per channel."""
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    return np.outer(gains, np.sin(2 * np.pi * frequency * times)).astype(np.float32)


def encode_audio(container, codec, samples, sample_rate=48000, layout="stereo", start=0):
    """Add an audio stream to `container`, and return its packets. `start` is in samples."""
    stream = container.add_stream(codec, sample_rate, layout=layout)
    frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
    frame.sample_rate, frame.pts, frame.time_base = sample_rate, start, Fraction(1, sample_rate)
    return [*stream.encode(frame), *stream.encode()]


def decode_audio(path, **container_options):
    """Return the float samples [channels, count] of the first audio stream, and its sample rate."""
    resampler = av.AudioResampler("fltp")
    with av.open(str(path), container_options=container_options) as container:
        frames = [new for old in container.decode(audio=0) for new in resampler.resample(old)]
    return np.hstack([frame.to_ndarray() for frame in frames]), frames[0].sample_rate


def list_codecs(path):
    with open_container(path) as container:
        return [
            stream.codec_context.codec.canonical_name if stream.codec_context else stream.name
            for stream in container.streams
        ]
