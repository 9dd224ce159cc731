"""Every frame that decodes is kept. Corruption is reported, and never for an intact file."""

import random
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import decode_video, make_panning_frames, open_container, write_video
from media.read.video_fixtures import concatenate_files, read_video

from zoomsr.media.containers import demux_packets, open_input
from zoomsr.media.read import decoders
from zoomsr.media.read.decode import decode_frames

FIXED_GOP = "keyint={0}:min-keyint={0}:scenecut=0:b-adapt=0:bframes=3"
# FFmpeg's testsrc2 through x265 3.5 with FIXED_GOP, open-gop=0 and radl=3. PyAV's ignores radl.
RADL_VIDEO = Path(__file__).with_name("radl.mkv")


def is_reported_corrupt(path):
    _, timeline, frames = read_video(path)
    has_bad_frames = len(frames) < len(timeline) or any(frame.is_corrupt for frame in frames)
    return has_bad_frames or bool(timeline.corruption)


def remux_video(input_path, name, edit_packets):
    with open_container(input_path) as source, av.open(name, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in edit_packets([p for p in source.demux(video=0) if p.size]):
            packet.stream = stream
            output.mux(packet)
    return Path(name)


def read_video_packets(path):
    with open_container(path) as container:
        return [packet for packet in container.demux(video=0) if packet.size]


def corrupt_packet(path, index, fraction=0.5):
    packet_data, data = bytes(read_video_packets(path)[index]), bytearray(path.read_bytes())
    offset = data.index(packet_data) + int(len(packet_data) * fraction)
    data[offset : offset + 24] = random.Random(1).randbytes(24)
    path.write_bytes(data)


def assert_decodes_from_any_frame(path, frame_count):
    metadata, timeline, frames = read_video(path)
    assert len(frames) == frame_count
    assert not is_reported_corrupt(path)
    expected = [frame.to_ndarray()[:32] for frame in decode_video(path)]
    assert np.array_equal([frame.planes["Y"] for frame in frames], expected)
    for index in range(frame_count):
        (frame,) = decode_frames(metadata, timeline, range(index, index + 1))
        assert np.array_equal(frame.planes["Y"], expected[index])


@pytest.mark.parametrize("name", ["cut.mkv", "cut.mp4", "cut.ts"])
@pytest.mark.parametrize("undecodable_count", [0, 3])
def test_leading_pictures_are_kept_if_they_decode(name, undecodable_count):
    def drop_first_gop(packets):
        remaining = packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]
        start = min(packet.pts for packet in remaining)
        for packet in remaining:
            packet.pts, packet.dts = packet.pts - start, packet.dts - start
        return remaining

    full = RADL_VIDEO
    if undecodable_count:
        options = {"x265-params": f"log-level=none:{FIXED_GOP.format(8)}:open-gop=1"}
        full = write_video("full.mp4", make_panning_frames(21), codec="libx265", options=options)
    path = remux_video(full, name, drop_first_gop)
    timestamps = [packet.pts for packet in read_video_packets(path)]
    assert min(timestamps) < timestamps[0]
    assert_decodes_from_any_frame(path, len(timestamps) - undecodable_count)


@pytest.mark.parametrize("hidden_count", [1, 3, 6])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_edit_list_may_start_anywhere_in_an_open_gop(codec, hidden_count):
    log_option = "log-level=none:" if codec == "libx265" else ""
    path = write_video(
        "in.mp4",
        make_panning_frames(12),
        codec=codec,
        options={f"{codec[3:]}-params": f"{log_option}{FIXED_GOP.format(4)}:open-gop=1"},
        timestamps_ms=range(-40 * hidden_count, 40 * (12 - hidden_count), 40),
    )
    assert_decodes_from_any_frame(path, 12 - hidden_count)


def test_intra_refresh_stream_decodes_from_any_frame():
    options = {"x264-params": "intra-refresh=1:keyint=4"}
    path = write_video("in.mp4", make_panning_frames(24), options=options)
    assert_decodes_from_any_frame(path, 24)


def test_stream_with_dts_in_place_of_pts_keeps_every_frame():
    def replace_pts_with_dts(packets):
        for index, packet in enumerate(packets):
            packet.time_base, packet.duration = Fraction(1, 25), 1
            packet.pts = packet.dts = index
        return packets

    options = {"x264-params": FIXED_GOP.format(50)}
    original = write_video("original.mp4", make_panning_frames(9), options=options)
    assert_decodes_from_any_frame(remux_video(original, "in.mp4", replace_pts_with_dts), 9)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "options"),
    [
        ("in.mkv", "ffv1", "yuv420p", {"level": "3", "slicecrc": "1"}),
        ("in.mp4", "libx265", "yuv420p", {"x265-params": "log-level=none:hash=1"}),
        ("in.mov", "png", "rgb24", {}),
        ("in.mkv", "mpeg2video", "yuv420p", {"b": "2M"}),
    ],
)
def test_corrupt_frame_is_reported_and_the_others_are_kept(name, codec, pix_fmt, options):
    frames = make_panning_frames(6, (128, 64))
    path = write_video(name, frames, codec=codec, pix_fmt=pix_fmt, options=options)
    assert not is_reported_corrupt(path)
    corrupt_packet(path, 0 if codec in ("libx265", "mpeg2video") else 2)
    assert is_reported_corrupt(path)
    assert len(read_video(path)[2]) >= 5


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
def test_error_concealment_does_not_depend_on_the_thread_count(codec, monkeypatch):
    options = {"x265-params": "log-level=none:hash=1"} if codec == "libx265" else {}
    frames = make_panning_frames(16, (128, 64))
    path = write_video("in.mp4", frames, codec=codec, options=options | {"g": "8"})
    keyframes = [n for n, packet in enumerate(read_video_packets(path)) if packet.is_keyframe]
    corrupt_packet(path, keyframes[1], 0.7)
    results = []
    for cpu_count in (1, 8):
        monkeypatch.setattr(decoders, "get_cpu_count", lambda count=cpu_count: count)
        frames = read_video(path)[2]
        results.append([(f.index, f.is_corrupt, f.planes["Y"].tobytes()) for f in frames])
    assert results[0] == results[1]
    assert len(results[0]) == 16


def test_dv_tape_dropout_is_reported():
    path = write_video("in.avi", make_panning_frames(2, (720, 576), 0, 0, 0.5), codec="dvvideo")
    assert not is_reported_corrupt(path)
    corrupt_packet(path, 1, 0.3)
    assert is_reported_corrupt(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("in.y4m", "rawvideo"),
        ("in.flv", "libx264"),
        ("in.nut", "ffv1"),
        ("in.avi", "mpeg4"),
        ("in.wmv", "wmv2"),
        ("in.ogv", "libvpx"),
        ("in.apng", "apng"),
        ("in.gif", "gif"),
    ],
)
def test_truncated_last_frame_is_reported(name, codec):
    pix_fmt = {"apng": "rgb24", "gif": "rgb8"}.get(codec, "yuv420p")
    path = write_video(name, codec=codec, pix_fmt=pix_fmt, options={"g": "1"})
    assert not is_reported_corrupt(path)
    path.write_bytes(path.read_bytes()[:-200])
    assert is_reported_corrupt(path)
    assert len(read_video(path)[2]) >= 6


def test_corruption_that_is_skipped_during_opening_is_reported():
    options = {"options": {"g": "10"}, "muxer_options": {"cluster_time_limit": "300"}}
    path = write_video("in.mkv", make_panning_frames(30), **options)
    offset, data = read_video_packets(path)[1].pos - 3, path.read_bytes()
    path.write_bytes(data[:offset] + bytes(64) + data[offset + 64 :])
    assert "s are missing at 0.00 s" in read_video(path)[1].corruption[0]


@pytest.mark.parametrize("name", ["in.flv", "in.mkv", "in.ts", "in.mp4"])
def test_frame_may_last_several_seconds(name):
    times = {"timestamps_ms": range(0, 32_000, 8000), "last_duration_ms": 8000}
    path = write_video(name, make_panning_frames(4), options={"bf": "0"}, **times)
    _, timeline, frames = read_video(path)
    assert len(frames) == 4
    assert not is_reported_corrupt(path)
    assert timeline.frame_rate == Fraction(1, 8)
    assert timeline.get_start_seconds(4) - timeline.get_start_seconds(3) == 8


def test_long_data_loss_is_reported_and_audio_stays_in_sync():
    frames, timestamps = make_panning_frames(20, (32, 16)) * 5, range(0, 20_000, 200)
    path = write_video(
        "in.ts", frames, timestamps_ms=timestamps, audio_codec="mp2", options={"g": "10"}
    )
    packets, data = read_video_packets(path), path.read_bytes()
    path.write_bytes(data[: packets[13].pos] + data[packets[78].pos :])
    timeline = read_video(path)[1]
    assert any(message.startswith("13.00 s are missing") for message in timeline.corruption)
    with open_input(path) as container:
        audio = demux_packets(container, container.streams.audio[0])
        *_, last = timeline.discontinuities.correct_timestamps(audio)
    assert abs(last.pts * last.time_base - timeline.get_start_seconds(len(timeline))) < 0.3


def test_concatenation_is_not_corruption_and_does_not_hide_it():
    first = write_video("a.ts", make_panning_frames(60), audio_codec="mp2")
    second = write_video("b.ts", timestamps_ms=range(60_000, 60_320, 40))
    path = concatenate_files("in.ts", first, second)
    _, timeline, frames = read_video(path)
    assert len(frames) == 68
    assert not is_reported_corrupt(path)
    assert "joined" in timeline.notices[0]
    data = path.read_bytes()
    path.write_bytes(data[: 188 * 8] + data[188 * 10 :])
    assert is_reported_corrupt(path)
