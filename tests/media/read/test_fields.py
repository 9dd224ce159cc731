"""The pixels decide how fields are matched, and a flag is only evidence."""

import re

import av
import numpy as np
import pytest
from helpers import read_luma_planes
from hypothesis import given, settings
from hypothesis import strategies as st
from media.read.video_fixtures import (
    FILM_RATE,
    NTSC_RATE,
    X264_FLAGS,
    apply_cadence,
    make_pictures,
    read_video,
    write_luma_video,
)

from zoomsr import upscale
from zoomsr.media.read.decode import decode_frames, sample_frames_at
from zoomsr.media.read.probe import probe_container


def read_luma(path, fields="auto"):
    _, timeline, frames = read_video(path, fields)
    return timeline, [frame.planes["Y"] for frame in frames]


def match_pictures(frames, pictures):
    """Return the index of each frame's nearest picture, and the mean absolute errors."""
    errors = np.abs(np.array(frames, int)[:, None] - np.array(pictures)).mean((2, 3))
    return errors.argmin(1).tolist(), errors.min(1)


def get_durations(timeline):
    return {int(ticks) * timeline.time_base for ticks in np.diff(timeline.timestamps)}


@pytest.mark.parametrize("flag", ["top", "none"])
@pytest.mark.parametrize("scene", ["pan", "static", "grain", "blinds", "rising blinds"])
def test_progressive_frames_are_unchanged(flag, scene):
    first, noise = make_pictures()[0], np.random.default_rng(0).normal(0, 12, (8, 64, 96))
    blinds = np.where(np.arange(64)[:, None] % 2, 1, 3).astype(np.uint8)
    pictures = {
        "pan": make_pictures(8),
        "static": [first // blinds] * 8,
        "grain": (first + noise).clip(0, 255).astype(np.uint8),
        "blinds": [picture // blinds for picture in make_pictures(8)],
        "rising blinds": [np.roll(first // blinds, n, 0) for n in range(8)],
    }[scene]
    path = write_luma_video("in.mkv", pictures, flag)
    timeline, frames = read_luma(path)
    assert np.array_equal(frames, read_luma_planes(path))
    assert timeline.frame_rate == NTSC_RATE
    assert bool(timeline.notices) == (flag == "top")


@pytest.mark.parametrize("gain", [0.3, 0.7, 0.9])
@pytest.mark.parametrize("has_fade", [False, True])
def test_scanlines_are_not_fields(gain, has_fade):
    gains = np.where(np.arange(64)[:, None] % 2, gain, 1)
    pictures = [
        (p * gains * (1 - has_fade * n / 30)).astype("u1") for n, p in enumerate(make_pictures(24))
    ]
    timeline, _ = read_luma(write_luma_video("in.mp4", pictures, crf="20"))
    assert not timeline.notices


@pytest.mark.parametrize("speed", [1, 2, 4])
def test_doubled_lines_that_scroll_are_not_fields(speed):
    doubled = make_pictures()[0].repeat(2, 0)
    pictures = [doubled[speed * n :][:64] for n in range(16)]
    timeline, _ = read_luma(write_luma_video("in.mp4", pictures, crf="20"))
    assert not timeline.notices


@pytest.mark.parametrize("flag", ["top", "none"])
def test_graphics_that_move_by_two_rows_are_not_fields(flag):
    with av.open("testsrc2=s=320x240:r=50:d=0.6", format="lavfi") as container:
        pictures = [frame.to_ndarray()[:240] for frame in container.decode()]
    assert len(read_luma(write_luma_video("in.mkv", pictures, flag, preset="ultrafast"))[1]) == 30


@pytest.mark.parametrize(("is_top_first", "flag"), [(True, "top"), (False, "bottom")])
def test_flag_is_followed_where_motion_is_too_slow_to_comb(is_top_first, flag):
    image = make_pictures()[0].astype(float)
    pictures = [(image + (np.roll(image, 1, 1) - image) * n / 20).astype("u1") for n in range(40)]
    path = write_luma_video("in.mp4", apply_cadence(pictures, (1,), is_top_first), flag, crf="12")
    timeline, _ = read_luma(path)
    assert len(timeline) == 40
    assert f"{flag} field first" in timeline.notices[0]


@pytest.mark.parametrize("flag", X264_FLAGS)
@pytest.mark.parametrize(("is_top_first", "name"), [(True, "top-first"), (False, "bottom-first")])
def test_interlacing_is_removed_in_the_actual_field_order(flag, is_top_first, name):
    path = write_luma_video("in.mp4", apply_cadence(make_pictures(), (1,), is_top_first), flag)
    timeline, frames = read_luma(path)
    assert match_pictures(frames, make_pictures())[0] == list(range(16))
    assert get_durations(timeline) == {1 / (2 * NTSC_RATE)}
    assert probe_container(path).fields == name
    assert probe_container(path).output_frame_rate == 2 * NTSC_RATE
    assert name.replace("-", " field ") in timeline.notices[0]


@pytest.mark.parametrize("is_top_first", [True, False])
@pytest.mark.parametrize("cadence", [(2, 3), (3, 2), (2, 3, 3, 2)])
@pytest.mark.parametrize("name", ["in.mkv", "in.ts"])
def test_hard_telecine_is_inverted(is_top_first, cadence, name):
    path = write_luma_video(name, apply_cadence(make_pictures(), cadence, is_top_first))
    timeline, frames = read_luma(path)
    indices, errors = match_pictures(frames, make_pictures())
    assert indices == list(range(16))
    assert errors.max() < 1
    assert get_durations(timeline) == {1 / FILM_RATE}
    assert timeline.frame_rate == FILM_RATE
    assert probe_container(path).output_frame_rate == FILM_RATE
    samples = [frame.planes["Y"] for frame in sample_frames_at(probe_container(path), 0, 5)]
    assert match_pictures(samples, make_pictures())[0] == list(range(5))


def test_pal_film_in_ntsc_video_gets_its_own_rate():
    pictures = make_pictures(20)
    path = write_luma_video("in.mkv", apply_cadence(pictures, (2, 2, 3, 2, 3)))
    timeline, frames = read_luma(path)
    assert match_pictures(frames, pictures)[0] == list(range(20))
    assert timeline.frame_rate == NTSC_RATE * 5 / 6


def test_shifted_fields_are_paired_again():
    stored = apply_cadence(make_pictures(), (2,), skipped_fields=1)
    timeline, frames = read_luma(write_luma_video("in.mkv", stored, rate=25))
    indices, errors = match_pictures(frames, make_pictures())
    assert indices == list(range(15))
    assert errors[1:].max() < 1
    assert timeline.frame_rate == 25


def add_soft_pulldown(packets):
    """Set repeat_first_field on every second MPEG-2 picture, as on a film DVD."""
    field_index = 0
    for index, original in enumerate(packets):
        data = bytearray(bytes(original))
        for match in re.finditer(b"\0\0\1\xb5", data):
            if data[match.end()] >> 4 == 1:
                data[match.end() + 1] &= ~8  # progressive_sequence
            else:
                data[match.end() + 3] |= 2 * (index % 2)
        packet = av.Packet(bytes(data))
        packet.stream, packet.is_keyframe = original.stream, original.is_keyframe
        packet.time_base, packet.pts, packet.dts = 1 / (2 * NTSC_RATE), field_index, field_index
        field_index += 2 + index % 2
        yield packet


@pytest.mark.parametrize("fields", ["auto", "telecine"])
def test_soft_telecine_gets_constant_durations(fields):
    options = {"codec": "mpeg2video", "edit_packets": add_soft_pulldown, "b": "3M"}
    path = write_luma_video("in.vob", make_pictures(), **options)
    timeline, frames = read_luma(path, fields)
    assert np.array_equal(frames, read_luma_planes(path))
    assert get_durations(timeline) == {1 / FILM_RATE}
    assert timeline.frame_rate == FILM_RATE
    assert probe_container(path).output_frame_rate == FILM_RATE


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(8, 14)), min_size=2, max_size=4))
def test_cadence_breaks_cause_no_combing_and_no_drift(cuts):
    shots = [make_pictures(20, top) for top in (220, 120, 300, 170)[: len(cuts)]]
    stored = [
        frame
        for shot, (start, length) in zip(shots, cuts, strict=True)
        for frame in apply_cadence(shot, (2, 3))[start : start + length]
    ]
    timeline, frames = read_luma(write_luma_video("in.nut", stored, codec="rawvideo"))
    indices, errors = match_pictures(frames, [picture for shot in shots for picture in shot])
    is_interpolated = (timeline.field_map["top"] < 0) | (timeline.field_map["bottom"] < 0)
    assert (errors[~is_interpolated] == 0).all()
    assert is_interpolated.sum() <= 2 * len(cuts)
    assert indices == sorted(indices)
    assert get_durations(timeline) <= {1 / FILM_RATE, 2 / FILM_RATE}
    assert abs(timeline.get_start_seconds(len(timeline)) - len(stored) / NTSC_RATE) < 1 / FILM_RATE


@pytest.mark.parametrize("is_top_first", [True, False])
def test_flag_is_followed_if_irregular_motion_is_combed(is_top_first):
    with av.open("testsrc2=s=128x64:r=50:d=1", format="lavfi") as container:
        pictures = [frame.to_ndarray()[:64] for frame in container.decode()]
    interlaced = apply_cadence(pictures, (1,), is_top_first)
    assert len(read_luma(write_luma_video("in.mkv", interlaced, "top"))[1]) == 50
    assert len(read_luma(write_luma_video("in.mkv", pictures, "top"))[1]) == 50


def test_static_opening_does_not_hide_later_interlacing():
    stored = [make_pictures()[0]] * 20 + apply_cadence(make_pictures(), (1,))
    timeline, _ = read_luma(write_luma_video("in.mp4", stored, g="100"))
    assert get_durations(timeline) == {1 / (2 * NTSC_RATE)}


def test_video_may_change_from_telecine_to_interlacing():
    film, video = make_pictures(32), make_pictures(60, 120)
    stored = apply_cadence(film, (2, 3)) + apply_cadence(video, (1,))
    timeline, frames = read_luma(write_luma_video("in.mkv", stored, "top"))
    indices = match_pictures(frames, film + video)[0]
    assert indices[:32] == list(range(32))
    assert indices[-56:] == list(range(36, 92))
    assert "% of the video is telecined" in timeline.notices[0]


@pytest.mark.parametrize(
    ("fields", "expected_count"), [("progressive", 10), ("top-first", 20), ("telecine", 8)]
)
def test_fields_option_overrides_detection(fields, expected_count):
    stored = apply_cadence(make_pictures(20), (1,), is_top_first=False)
    path = write_luma_video("in.mkv", stored, "bottom")
    timeline, frames = read_luma(path, fields)
    assert len(frames) == expected_count
    assert timeline.digest != read_luma(path)[0].digest
    if fields == "top-first":
        assert match_pictures(frames[2:6], make_pictures())[0] == [3, 2, 5, 4]


@pytest.mark.parametrize("cadence", [(1,), (2, 3)])
def test_frame_does_not_depend_on_where_decoding_starts(cadence):
    stored = apply_cadence(make_pictures(), cadence, skipped_fields=2)
    metadata, timeline, expected_frames = read_video(write_luma_video("in.mp4", stored, "top"))
    for index, expected in enumerate(expected_frames):
        (frame,) = decode_frames(metadata, timeline, range(index, index + 1))
        assert np.array_equal(frame.planes["Y"], expected.planes["Y"])


def test_job_reports_the_scan_type_and_accepts_the_option():
    path, notices = write_luma_video("in.mkv", apply_cadence(make_pictures(8), (2, 3))), []
    options = {"scale": 2, "model": "fast", "lossless": True}
    assert upscale(path, "film.mp4", notice=notices.append, **options).frames == 8
    assert any("telecined" in notice.text for notice in notices)
    assert upscale(path, "stored.mp4", fields="progressive", **options).frames == 10
