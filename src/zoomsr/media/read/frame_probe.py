"""Analysis of a few sampled frames, at a cost that is independent of the video's duration."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media import pixels
from zoomsr.media.containers import open_input
from zoomsr.media.read.decoders import decode_stream_from
from zoomsr.media.read.interlacing import cadence, fields
from zoomsr.media.read.interlacing.measurement import FieldMeter
from zoomsr.settings import Fields

MAX_SAMPLES, MIN_SAMPLE_INTERVAL_SECONDS = 5, 2
MIN_SAMPLE_FRAMES, MAX_SAMPLE_FRAMES, MAX_SAMPLE_PIXELS = 8, 60, 16_000_000
# In nats: the progressive margin that ends an unflagged sample, and that lets a frame vote.
SUFFICIENT_MARGIN, MIN_VOTE_MARGIN = 30, 1
THUMBNAIL_SIZE = 32, 16
MOTION_THRESHOLD = 6  # compression changes a static image's thumbnail by fewer code values
FILM_FIELD_COUNT, FILM_RATE = Fraction(5, 2), 24


class FrameProbe(NamedTuple):
    """What the sampled frames show."""

    fields: Fields = "progressive"  # the most frequent scan type
    fields_per_picture: Fraction = Fraction(2)
    has_fields: bool = False  # some sample may not be progressive
    is_flagged: bool = False  # some frame is flagged as interlaced
    widest_frame: av.VideoFrame | None = None  # the frame with the widest pixel format

    def get_output_frame_rate(self, declared_rate: Fraction) -> Fraction:
        """Return the rate after field matching. Soft telecine may declare the film rate already."""
        if self.fields_per_picture == FILM_FIELD_COUNT and abs(declared_rate - FILM_RATE) < 0.1:
            return declared_rate
        return 2 * declared_rate / self.fields_per_picture


class _Sample(NamedTuple):
    start_pts: int | None
    measurements: NDArray
    repeat_counts: NDArray
    is_flagged: bool
    widest_frame: av.VideoFrame


def probe_frames(path: Path, stream_index: int, duration_seconds: float | None) -> FrameProbe:
    """Decode runs of frames at up to MAX_SAMPLES positions, and return what they show."""
    count = min(max(int((duration_seconds or 0) / MIN_SAMPLE_INTERVAL_SECONDS), 1), MAX_SAMPLES)
    samples: list[_Sample] = []
    for index in range(count):
        with open_input(path) as container:
            frames = _limit_frames(decode_stream_from(container, stream_index, index / count))
            first = next(frames, None)
            if first and first.pts not in (sample.start_pts for sample in samples):
                samples.append(_measure_sample(first, frames))
    votes: Counter[tuple[Fields, Fraction]] = Counter()
    for sample in samples:
        soft_mask = fields.detect_soft_telecine(sample.repeat_counts)
        phases = cadence.detect_phases(sample.measurements, "auto", soft_mask)
        margins = cadence.compute_progressive_margins(sample.measurements)
        for phase, is_soft, margin in zip(phases, soft_mask, margins, strict=True):
            if is_soft:
                votes["telecine", FILM_FIELD_COUNT] += 1
            elif margin > MIN_VOTE_MARGIN or not phase.is_progressive:
                votes[phase.name, phase.fields_per_picture] += 1
    return FrameProbe(
        *max(votes, key=votes.__getitem__, default=FrameProbe()[:2]),
        has_fields=any(name != "progressive" for name, _ in votes)
        or any(cadence.may_have_fields(sample.measurements) for sample in samples),
        is_flagged=any(sample.is_flagged for sample in samples),
        widest_frame=max((s.widest_frame for s in samples), key=_rank_frame, default=None),
    )


def has_motion(path: Path, stream_index: int) -> bool:
    """Return False if every sampled frame of the stream shows the same image."""
    first_thumbnail = None
    for index in range(MAX_SAMPLES):
        with open_input(path) as container:
            frames = decode_stream_from(container, stream_index, index / MAX_SAMPLES)
            for luma in map(pixels.get_luma_8bit, _limit_frames(frames)):
                thumbnail = cv2.resize(luma, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
                first_thumbnail = thumbnail if first_thumbnail is None else first_thumbnail
                if cv2.absdiff(thumbnail, first_thumbnail).max() > MOTION_THRESHOLD:
                    return True
    return False


def rank_pixel_format(av_format: av.VideoFormat) -> tuple[bool, bool, int]:
    """Return a sort key that prefers colour, then alpha, then bit depth."""
    pixel_format = pixels.get_planar_format(av_format)
    return not pixels.is_grey(av_format), pixel_format.alpha, pixel_format.bit_depth


def _rank_frame(frame: av.VideoFrame) -> tuple[bool, bool, int]:
    return rank_pixel_format(frame.format)


def _measure_sample(first: av.VideoFrame, remaining: Iterator[av.VideoFrame]) -> _Sample:
    measurements, repeat_counts, is_flagged, widest, meter = [], [], False, first, FieldMeter()
    for frame in chain([first], remaining):
        measurements.append(meter.measure_frame(frame))
        repeat_counts.append(frame.repeat_pict)
        is_flagged |= frame.interlaced_frame
        widest = max(widest, frame, key=_rank_frame)
        margin = cadence.compute_progressive_margins(np.array(measurements)).sum()
        if not is_flagged and margin >= SUFFICIENT_MARGIN:
            break
    return _Sample(first.pts, np.array(measurements), np.array(repeat_counts), is_flagged, widest)


def _limit_frames(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    for count, frame in enumerate(islice(frames, MAX_SAMPLE_FRAMES), 1):
        yield frame
        if count >= MIN_SAMPLE_FRAMES and count * frame.width * frame.height >= MAX_SAMPLE_PIXELS:
            return
