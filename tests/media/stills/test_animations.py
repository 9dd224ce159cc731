"""Animations keep their frames, timing, play count and transparency."""

import re
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import downscale_by_mean, make_panning_frames, read_timestamps_ms, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from zoomsr import OutputError, upscale
from zoomsr.media.stills.animations import quantize_durations

DURATIONS_MS = [50, 200, 30, 500]
FAST_X2 = {"scale": 2, "model": "fast"}


def write_animation(name, frames, durations_ms=DURATIONS_MS, **options):
    first, *others = map(Image.fromarray, frames)
    options |= {"lossless": True, "quality": 100, "subsampling": "4:4:4"}
    first.save(name, save_all=True, append_images=others, duration=durations_ms, **options)
    return name


def read_pixels(path):
    with Image.open(path) as image:
        return np.array([frame.convert("RGBA") for frame in ImageSequence.Iterator(image)], int)


def read_durations_ms(path):
    with Image.open(path) as image:
        return [frame.convert("RGBA").info["duration"] for frame in ImageSequence.Iterator(image)]


def read_loop(path):
    with Image.open(path) as image:
        return image.info.get("loop")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.gif", {}),
        ("a.gif", {"loop": 2}),
        ("a.png", {"loop": 0}),
        ("a.webp", {"loop": 3}),
        ("a.avif", {}),
    ],
)
def test_format_frames_durations_and_loop_count_are_preserved(name, options):
    result = upscale(write_animation(name, make_panning_frames(4), **options), **FAST_X2)
    assert result.status == "done"
    assert result.output.name == f"a_x2{name[1:]}"
    assert Image.open(result.output).format == Image.open(name).format
    assert read_loop(result.output) == read_loop(name)
    assert read_durations_ms(result.output) == DURATIONS_MS
    assert np.abs(downscale_by_mean(read_pixels(result.output), 2) - read_pixels(name)).mean() < 3


@pytest.mark.parametrize("play_count", [0, 1, 3])
def test_play_count_survives_conversion_to_and_from_avif(play_count):
    write_animation("a.webp", make_panning_frames(4, (16, 16)), loop=play_count)
    upscale("a.webp", "b.avif", scale=1, model="fast")
    assert read_loop(upscale("b.avif", "c.webp", **FAST_X2).output) == play_count


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_moving_shape_on_transparency_has_no_trail_or_halo(name):
    frames = np.zeros((4, 32, 64, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[8:24, 4 + 12 * index : 16 + 12 * index] = 0, 0, 90, 255
    write_animation(name, frames, disposal=2 if name == "a.gif" else 0)
    output = read_pixels(upscale(name, **FAST_X2).output)
    assert np.abs(downscale_by_mean(output, 2)[..., 3] - frames[..., 3]).mean() < 3
    assert output[output[..., 3] > 128][:, :2].max() < 25


def test_gif_keeps_transparency_after_an_opaque_frame():
    frames = np.full((4, 16, 16, 4), 255, np.uint8)
    frames[1, :8, :, 3] = frames[2, :, 4:, 3] = 0
    output = read_pixels(upscale(write_animation("a.png", frames), "b.gif", **FAST_X2).output)
    assert np.array_equal(downscale_by_mean(output, 2)[..., 3], frames[..., 3])


def test_short_gif_delays_are_read_as_browsers_show_them():
    name = write_animation("a.gif", make_panning_frames(4), [0, 10, 20, 10])
    assert read_durations_ms(upscale(name, **FAST_X2).output) == [100, 100, 20, 100]
    assert read_timestamps_ms(upscale(name, "b.mp4", **FAST_X2).output) == [0, 100, 200, 220]


def test_60_fps_animation_keeps_its_speed_as_a_gif():
    name = write_animation("a.png", make_panning_frames(12, (16, 16)), [17, 16, 17] * 4)
    result = upscale(name, "b.gif", **FAST_X2)
    durations_ms = read_durations_ms("b.gif")
    assert min(durations_ms) >= 20
    assert sum(durations_ms) == 200
    assert result.warnings[0].startswith(f"dropping {12 - len(durations_ms)} of 12 frames")


@given(st.lists(st.fractions(0, 1, max_denominator=240), min_size=1, max_size=20))
def test_quantized_delays_respect_the_minimum_and_the_total(durations):
    delays = quantize_durations(durations, Fraction(1, 100), 2)
    assert min(delays.values()) >= 2
    assert sum(delays.values()) == max(round(100 * sum(durations)), 2)


def test_every_frame_of_a_gif87a_is_upscaled():
    path = Path(write_animation("a.gif", make_panning_frames(4)))
    data = re.sub(rb"\x21\xf9\x04.{4}\0(?=,)", b"", path.read_bytes(), flags=re.DOTALL)
    path.write_bytes(b"GIF87a" + data[6:])
    assert read_durations_ms(upscale(path, **FAST_X2).output) == [100] * 4


def test_gif_keeps_its_comment():
    name = write_animation("a.gif", make_panning_frames(4), comment=b"credit " * 50)
    with Image.open(upscale(name, **FAST_X2).output) as image:
        assert image.info["comment"] == b"credit " * 50


def test_10_bit_animated_avif_becomes_a_16_bit_apng():
    animation = cv2.Animation()
    animation.frames = [np.full((16, 16, 3), value, np.uint16) for value in (301, 702)]
    animation.durations = [100, 100]
    assert cv2.imwriteanimation("a.avif", animation, [cv2.IMWRITE_AVIF_DEPTH, 10])
    with av.open(upscale("a.avif", **FAST_X2).output) as container:
        frames = [frame.to_ndarray(format="rgb48le") for frame in container.decode(video=0)]
    assert np.abs(np.mean(frames, (1, 2, 3)) * 1023 / 65535 - (301, 702)).max() < 1.5


@pytest.mark.parametrize("name", ["a.webp", "a.avif"])
def test_animation_can_be_trimmed_or_converted(name):
    write_animation(name, make_panning_frames(4))
    trimmed = upscale(name, "b.gif", start=0.05, end=0.28, **FAST_X2)
    assert read_durations_ms(trimmed.output) == [200, 30]
    assert read_timestamps_ms(upscale(name, "b.mp4", **FAST_X2).output) == [0, 50, 250, 280]
    with pytest.raises(OutputError, match="cannot hold an animation"):
        upscale(name, "b.jpg")


def test_video_can_become_an_animation():
    path = write_video("in.mp4", make_panning_frames(3), audio_codec="aac")
    result = upscale(path, "out.gif", **FAST_X2)
    assert read_durations_ms("out.gif") == [40] * 3
    assert result.warnings == ["dropping its audio, which images cannot store"]
    with pytest.raises(OutputError, match="frames/%06d"):
        upscale(path, "out.png")


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_truncated_animation_keeps_its_complete_frames(name):
    path = Path(write_animation(name, make_panning_frames(4)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 8])
    result = upscale(path, **FAST_X2)
    assert result.status == "damaged"
    assert read_durations_ms(result.output)[:2] == DURATIONS_MS[:2]


def test_grey_apng_with_alpha_stays_grey():
    frames = np.array(make_panning_frames(4))[..., :2]
    assert Image.open(upscale(write_animation("a.png", frames), **FAST_X2).output).mode == "LA"
