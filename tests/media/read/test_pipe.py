"""A pipe yields the frames of the same file, after a bounded look-ahead."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import make_panning_frames, open_container, read_packets, write_video
from media.read.video_fixtures import (
    apply_cadence,
    concatenate_files,
    make_pictures,
    read_video,
    write_luma_video,
)

from zoomsr import InputError
from zoomsr.media.read.pipe import open_pipe

FORMATS = [
    ("in.y4m", "rawvideo", None),
    ("in.nut", "ffv1", "pcm_s16le"),
    ("in.mkv", "libx264", "aac"),
    ("in.mkv", "libx265", "flac"),
    ("in.webm", "libvpx", "libopus"),
    ("in.ts", "libx264", "aac"),
    ("in.ts", "mpeg2video", "mp2"),
    ("in.m2ts", "libx264", "ac3"),
]


class SlowPipe(io.BufferedIOBase):
    """Cannot seek, and returns few bytes per call, so `position` is what the reader needed."""

    def __init__(self, path):
        self.data, self.position = Path(path).read_bytes(), 0

    def read(self, size):
        data = self.data[self.position :][:size]
        self.position += len(data)
        return data

    def read1(self, size):
        return self.read(min(size, 500))


def read_pipe(path, fields="auto"):
    with open_pipe(SlowPipe(path), fields) as pipe:
        reader = pipe.open_reader()
        return reader, list(reader.read_frames())


def assert_matches_file(path, fields="auto"):
    reader, timed_frames = read_pipe(path, fields)
    metadata, timeline, expected_frames = read_video(path, fields)
    assert reader.metadata.video_metadata == metadata.video_metadata
    assert reader.origin == timeline.origin
    assert reader.corruption == list(timeline.corruption)
    assert reader.remarks == list(timeline.notices)
    for (frame, start, end), expected in zip(timed_frames, expected_frames, strict=True):
        assert frame.index == expected.index
        assert all(np.array_equal(frame.planes[n], plane) for n, plane in expected.planes.items())
        assert start == pytest.approx(timeline.get_start_seconds(frame.index), abs=1e-3)
        assert end == pytest.approx(timeline.get_start_seconds(frame.index + 1), abs=1e-3)
    return reader


@pytest.mark.parametrize(("name", "codec", "audio_codec"), FORMATS)
@pytest.mark.parametrize("frame_count", [3, 40])
def test_pipe_yields_the_frames_and_audio_of_the_file(name, codec, audio_codec, frame_count):
    frames = make_panning_frames(frame_count)
    path = write_video(name, frames, codec=codec, audio_codec=audio_codec, options={"g": "12"})
    reader = assert_matches_file(path)
    packets = [(round(p.pts * p.time_base * 1000), bytes(p)) for p in reader.packets]
    assert packets == (read_packets(path, audio=0) if audio_codec else [])
    assert reader.frame_rate == 25


@pytest.mark.parametrize(("name", "codec", "audio_codec"), FORMATS)
def test_look_ahead_is_at_most_32_frames(name, codec, audio_codec):
    path = write_video(name, make_panning_frames(80), codec=codec, audio_codec=audio_codec)
    with open_container(path) as container:
        offsets = [packet.pos for packet in container.demux(video=0) if packet.size]
    with open_pipe(source := SlowPipe(path)) as pipe:
        for frame, _, _ in pipe.open_reader().read_frames():
            delivered_count = sum(offset < source.position - 500 for offset in offsets)
            assert delivered_count <= frame.index + 32


@pytest.mark.parametrize("cadence", [(1,), (2, 3), (2, 3, 3, 2)])
@pytest.mark.parametrize(("name", "flag"), [("in.mkv", "top"), ("in.ts", "none")])
def test_pipe_matches_fields_as_the_file_does(cadence, name, flag):
    assert_matches_file(write_luma_video(name, apply_cadence(make_pictures(64), cadence), flag))


@pytest.mark.parametrize("fields", ["progressive", "bottom-first"])
def test_fields_option_applies_to_a_pipe(fields):
    path = write_luma_video("in.y4m", apply_cadence(make_pictures(60), (1,)), codec="rawvideo")
    assert_matches_file(path, fields)


def test_interlacing_after_the_head_is_deinterlaced():
    stored = [*make_pictures(40), *apply_cadence(make_pictures(60, top=120), (1,))]
    _, timed_frames = read_pipe(write_luma_video("in.mkv", stored, rate=25))
    durations = [end - start for _, start, end in timed_frames]
    assert set(durations[:38]) == {Fraction(1, 25)}
    assert set(durations[-56:]) == {Fraction(1, 50)}


def test_discontinuity_is_removed_from_video_and_audio():
    part = write_video("a.ts", make_panning_frames(40), audio_codec="mp2")
    reader = assert_matches_file(concatenate_files("in.ts", part, part))
    audio_seconds = (reader.packets[-1].pts - reader.packets[0].pts) * reader.packets[0].time_base
    assert float(audio_seconds) == pytest.approx(80 / 25, abs=0.05)


@pytest.mark.parametrize("name", ["in.y4m", "in.ts", "in.mkv"])
def test_truncated_pipe_is_reported(name):
    codec = "rawvideo" if name == "in.y4m" else "libx264"
    path = write_video(name, make_panning_frames(80), codec=codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 | 1])
    assert read_pipe(path)[0].corruption[0].startswith("truncated after")


def test_transport_stream_may_start_within_a_long_gop():
    options = {"x264-params": "keyint=40:scenecut=0:bframes=0"}
    path = write_video("in.ts", make_panning_frames(70), options=options)
    with open_container(path) as container:
        offset = [packet.pos for packet in container.demux()][3]
    path.write_bytes(path.read_bytes()[offset:])
    reader, timed_frames = read_pipe(path)
    assert len(timed_frames) == 30
    assert "middle of a group of pictures" in reader.corruption[0]


def test_later_geometry_is_padded_with_a_warning():
    landscape = write_video("a.ts", make_panning_frames(30))
    portrait = write_video("b.ts", make_panning_frames(4, (32, 64)))
    reader, timed_frames = read_pipe(concatenate_files("in.ts", landscape, portrait))
    assert [frame.size for frame, _, _ in timed_frames] == [(64, 32)] * 30 + [(128, 64)] * 4
    assert "frames of 32x64 are fitted into 64x32" in reader.notices[0]


def test_later_hdr_is_refused():
    parts = write_video("a.ts", make_panning_frames(30)), write_video("b.ts", color_trc=16)
    with pytest.raises(InputError, match=r"PQ frames \(from 1\.200 s\)"):
        read_pipe(concatenate_files("in.ts", *parts))


def add_late_audio(container):
    stream = container.add_stream("mp2", 48000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.int16), "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = 48000, 3 * 48000, Fraction(1, 48000)
    return [*stream.encode(frame), *stream.encode()]


@pytest.mark.parametrize(
    ("name", "add_streams"), [("in.mp4", None), ("in.avi", None), ("in.ts", add_late_audio)]
)
def test_input_that_cannot_stream_is_copied_whole(name, add_streams):
    path = write_video(name, make_panning_frames(90), add_streams=add_streams)
    with open_pipe(SlowPipe(path)) as pipe:
        assert not pipe.is_streamable
        pipe.copy_to(Path("copy"))
    assert Path("copy").read_bytes() == path.read_bytes()
