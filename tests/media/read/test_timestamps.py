"""Every frame keeps its timestamp, however the job is split into chunks."""

import av
import numpy as np
import pytest
from helpers import (
    decode_video,
    make_panning_frames,
    open_container,
    read_luma_planes,
    read_packets,
    read_timestamps_ms,
    write_video,
)
from media.read.video_fixtures import concatenate_files

from zoomsr import InputError, upscale

VARIABLE_TIMESTAMPS_MS = [0, 40, 51, 300, 340, 391, 400, 440]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mov", "hevc"), ("a.mkv", "av1"), ("a.webm", "vp9")]
)
@pytest.mark.parametrize("chunk_frames", [None, 1, 7])
def test_variable_frame_rate_is_kept_for_every_codec_and_chunk_length(name, codec, chunk_frames):
    input_path = write_video("in.mp4", timestamps_ms=VARIABLE_TIMESTAMPS_MS)
    output_path = upscale(input_path, name, codec=codec, chunk_frames=chunk_frames).output
    assert read_timestamps_ms(output_path) == VARIABLE_TIMESTAMPS_MS


def test_start_offset_and_long_last_frame_are_kept():
    timestamps = list(range(400, 720, 40))
    input_path = write_video(
        "in.mp4",
        timestamps_ms=timestamps,
        last_duration_ms=500,
        options={"bf": "0"},
        audio_codec="aac",
    )
    output_path = upscale(input_path).output
    assert read_timestamps_ms(output_path) == timestamps
    with open_container(output_path) as container:
        stream = container.streams.video[0]
        assert float(stream.duration * stream.time_base) == pytest.approx(0.78)
    assert read_packets(output_path, audio=0) == read_packets(input_path, audio=0)


def test_frames_hidden_by_an_edit_list_stay_hidden():
    input_path = write_video("in.mp4", timestamps_ms=range(-120, 200, 40))
    assert read_timestamps_ms(upscale(input_path).output) == [0, 40, 80, 120, 160]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("in.h264", "libx264", {}),
        ("in.avi", "mpeg4", {"bf": "2"}),
        ("in.mpg", "mpeg2video", {"bf": "2"}),
    ],
)
def test_stream_with_missing_timestamps_keeps_every_frame_in_order(name, codec, options):
    frames = make_panning_frames(14)
    input_path = write_video(name, frames, codec=codec, options=options | {"g": "4"})
    result = upscale(input_path, scale=2, chunk_frames=3)
    assert result.status == "done"
    assert set(np.diff(read_timestamps_ms(result.output))) == {40}
    downscaled = read_luma_planes(result.output).reshape(14, 32, 2, 64, 2).mean((2, 4))
    distances = np.abs(downscaled[:, None] - read_luma_planes(input_path)).mean((2, 3))
    assert distances.argmin(1).tolist() == list(range(14))


def test_concatenated_transport_streams_are_continuous_and_take_the_larger_size():
    first = write_video("a.ts", audio_codec="aac")
    second = write_video("b.ts", make_panning_frames(size=(96, 48)), audio_codec="aac")
    result = upscale(concatenate_files("in.ts", first, second), scale=2)
    assert result.status == "done"
    assert np.diff(read_timestamps_ms(result.output)).tolist() == [40] * 15
    assert {(frame.width, frame.height) for frame in decode_video(result.output)} == {(192, 96)}
    assert "8 frames of 64x32, 8 frames of 96x48" in result.warnings[0]
    audio_times = [time for time, _ in read_packets(result.output, audio=0)]
    assert len(audio_times) == len(read_packets("in.ts", audio=0))
    assert audio_times[-1] == pytest.approx(640, abs=45)


@pytest.mark.parametrize("chunk_frames", [1, 5])
def test_chunk_length_does_not_change_the_frames(chunk_frames):
    input_path = write_video("in.mp4", make_panning_frames(12), options={"g": "4"})
    expected = upscale(input_path, "full.mkv", lossless=True).output
    chunked = upscale(input_path, "chunked.mkv", lossless=True, chunk_frames=chunk_frames).output
    assert np.array_equal(read_luma_planes(chunked), read_luma_planes(expected))


def test_frames_do_not_depend_on_frames_across_a_scene_cut():
    def upscale_frames(name, frames):
        input_path = write_video(name, frames, codec="ffv1")
        return read_luma_planes(upscale(input_path, lossless=True).output)

    first, second = make_panning_frames(4), make_panning_frames(4, left=600, top=150)
    expected = np.concatenate([upscale_frames("a.mkv", first), upscale_frames("b.mkv", second)])
    assert np.array_equal(upscale_frames("both.mkv", first + second), expected)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_trimmed_output_has_the_same_frames_and_audio_as_the_full_output(suffix):
    options = {"g": "6", "x264-params": "open-gop=1"}
    input_path = write_video("in.mp4", make_panning_frames(25), audio_codec="aac", options=options)
    full = upscale(input_path, "full.mkv", lossless=True).output
    trimmed = upscale(input_path, f"trimmed{suffix}", lossless=True, start=0.6, end=0.8).output
    assert read_timestamps_ms(trimmed) == [0, 40, 80, 120, 160]
    assert np.array_equal(read_luma_planes(trimmed), read_luma_planes(full)[15:20])
    input_times = {data: time for time, data in read_packets(input_path, audio=0)}
    audio = read_packets(trimmed, audio=0)
    assert all(abs(input_times[data] - 600 - time) <= 1 for time, data in audio)
    assert audio[0][0] <= 0
    assert 200 - 22 <= audio[-1][0] < 200


def test_start_after_the_end_reports_the_duration():
    with pytest.raises(InputError, match=r"0\.32 s"):
        upscale(write_video("in.mp4"), start=5)


def test_interlaced_video_gives_one_frame_per_field():
    fields = [np.full((32, 64, 3), 30 + 15 * n, np.uint8) for n in range(12)]
    frames = [bottom.copy() for bottom in fields[::2]]
    for frame, top in zip(frames, fields[1::2], strict=True):
        frame[::2] = top[::2]
    input_path = write_video("in.mp4", frames, options={"x264-params": "bff=1:keyint=2"})
    assert decode_video(input_path)[0].interlaced_frame
    full = upscale(input_path, "full.mkv", lossless=True).output
    assert read_timestamps_ms(full) == list(range(0, 240, 20))
    assert not any(frame.interlaced_frame for frame in decode_video(full))
    expected = [av.VideoFrame.from_ndarray(f).to_ndarray(format="yuv420p")[0, 0] for f in fields]
    assert read_luma_planes(full).mean((1, 2))[1:-1] == pytest.approx(expected[1:-1], abs=2)
    trimmed = upscale(input_path, "trimmed.mkv", lossless=True, start=0.14, end=0.18).output
    assert np.array_equal(read_luma_planes(trimmed), read_luma_planes(full)[7:9])
