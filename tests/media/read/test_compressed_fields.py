"""Field detection where lossy coding has blended the fields, or has frozen slight motion."""

from functools import cache

import cv2
import numpy as np
import pytest
from helpers import load_courtyard_image
from media.read.video_fixtures import apply_cadence, make_pictures, write_luma_video

from zoomsr.media.read.interlacing.fields import MISSING
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline


@cache
def make_pan(count, speed, top=200):
    """Return 160x120 views that move by `speed` pixels per picture, which may be a fraction."""
    image = np.asarray(load_courtyard_image().convert("L"))
    matrices = (
        np.array([[1, 0, 100 + speed * n], [0, 1, top + speed * n / 5]]) for n in range(count)
    )
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return tuple(cv2.warpAffine(image, matrix, (160, 120), flags=flags) for matrix in matrices)


def detect_fields(frames, flag, crf):
    """Return the timeline of `frames` after x264."""
    options = {"crf": str(crf), "preset": "veryfast", "g": "250", "threads": "1"}
    return scan_timeline(probe_container(write_luma_video("in.mp4", frames, flag, **options)))


def list_field_sources(timeline):
    """Return the stored frames of each picture's top and bottom field."""
    return timeline.field_map[["top", "bottom"]].tolist()


@pytest.mark.parametrize("speed", [0.05, 0.15, 0.3])
def test_flag_holds_if_the_encoder_removes_the_combing_of_a_soft_image(speed):
    pictures = [cv2.GaussianBlur(picture, (0, 0), 1) for picture in make_pan(60, speed)]
    assert len(detect_fields(apply_cadence(pictures, (1,)), "top", 26)) == 60


@pytest.mark.parametrize("flag", ["top", "bottom"])
@pytest.mark.parametrize("speed", [0.01, 0.05])
def test_flag_gives_the_field_order_if_the_encoder_freezes_the_motion(flag, speed):
    timeline = detect_fields(apply_cadence(make_pan(60, speed), (1,), flag == "top"), flag, 26)
    assert len(timeline) == 60
    assert f"{flag} field first" in timeline.notices[0]


@pytest.mark.parametrize("flag", ["top", "none"])
@pytest.mark.parametrize("speed", [0.5, 0.8, 1.5])
def test_blended_shifted_fields_are_not_interlacing(flag, speed):
    timeline = detect_fields(apply_cadence(make_pan(25, speed), (2,), skipped_fields=1), flag, 24)
    assert list_field_sources(timeline)[1:24] == [(n + 1, n) for n in range(23)]


@pytest.mark.parametrize("flag", ["top", "none"])
@pytest.mark.parametrize("speed", [0.7, 1.5])
def test_blended_pulldown_is_matched_across_a_break(flag, speed):
    indices = np.arange(48).repeat([2, 3] * 24).reshape(-1, 2)[np.r_[0:17, 19:36]]
    stored = np.array(apply_cadence(make_pan(48, speed), (2, 3)))[np.r_[0:17, 19:36]]
    sources = list_field_sources(detect_fields(stored, flag, 25))
    woven = [(indices[t, 0], indices[b, 1]) for t, b in sources if MISSING not in (t, b)]
    # The last picture is dropped, to end in sync with the audio.
    assert woven == [(index, index) for index in np.intersect1d(*indices.T)[:-1]]


def test_flag_is_overruled_by_clear_progressive_motion():
    timeline = detect_fields(make_pan(30, 1.5), "top", 26)
    assert list_field_sources(timeline) == [(n, n) for n in range(30)]


def test_flag_does_not_end_a_pulldown_in_a_long_static_scene():
    pictures, rng = make_pictures(20), np.random.default_rng(0)
    static = (pictures[-1] + rng.normal(0, 1, (480, 64, 96))).clip(0, 255).astype(np.uint8)
    timeline = detect_fields(apply_cadence([*pictures, *static], (2, 3)), "top", 18)
    assert len(timeline) == 500


def test_small_interlaced_object_is_found_in_a_large_noisy_frame():
    background = np.asarray(load_courtyard_image().convert("L").resize((720, 480)))
    noise = np.random.default_rng(0).normal(0, 2, (16, 480, 720))
    pictures = (background + noise).clip(0, 255).astype(np.uint8)
    pictures[:, 300:364, 500:596] = make_pictures(16)
    assert len(detect_fields(apply_cadence(pictures, (1,)), "none", 18)) == 16
