"""`--crop` removes bars and tape borders, and never any of the picture."""

import json
from fractions import Fraction

import cv2
import numpy as np
import pytest
from helpers import (
    PANORAMA_VIDEO,
    invoke_cli,
    load_courtyard_image,
    make_panning_frames,
    read_frame_arrays,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from zoomsr import InputError, upscale
from zoomsr.imaging.borders import detect_active_region
from zoomsr.imaging.cropping import crop_frame
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.imaging.regions import Region

FAST = {"model": "fast", "scale": 2, "lossless": True}
SD_FRAME, LETTERBOX = Region(0, 480, 0, 720), Region(60, 420, 0, 720)


def make_boxed_lumas(region, frame_count=4, gain=1.0):
    """Return 720x480 frames of limited-range luma, which are black outside `region`."""
    lumas = np.full((frame_count, 480, 720), 16, np.float32)
    for index, luma in enumerate(lumas):
        box = 80 * index, 100, 80 * index + 500, 280
        image = load_courtyard_image().convert("L").resize((region.width, region.height), box=box)
        region.crop_array(luma)[:] += np.asarray(image) * (219 / 255 * gain)
    return lumas


def detect_region(lumas, sample_count=4, noise=0):
    """Detect after JPEG compression. Only the first `sample_count` frames are samples."""
    noisy = lumas + np.random.default_rng(0).normal(0, noise, lumas.shape) if noise else lumas
    files = (cv2.imencode(".jpg", np.uint8(y.clip(0, 255)), [1, 70])[1] for y in noisy)
    grey = PixelFormat(subsampling=None)
    frames = [Frame(0, {"Y": cv2.imdecode(file, cv2.IMREAD_GRAYSCALE)}, grey) for file in files]
    return detect_active_region(frames, frames[:sample_count], Size(720, 480))


def write_letterboxed_video(path, size, bar_height, frame_count=2, **attributes):
    frames = make_panning_frames(frame_count, (size[0], size[1] - 2 * bar_height), top=50, zoom=1)
    padding = (bar_height, bar_height), (0, 0), (0, 0)
    return write_video(path, [np.pad(frame, padding) for frame in frames], **attributes)


@pytest.mark.parametrize(
    "region",
    [SD_FRAME, LETTERBOX, Region(0, 480, 90, 630), Region(45, 435, 9, 713), Region(0, 480, 0, 714)],
)
def test_bars_are_found_to_the_pixel(region):
    assert detect_region(make_boxed_lumas(region)) == region


@pytest.mark.parametrize("region", [SD_FRAME, LETTERBOX, Region(45, 435, 9, 713)])
def test_dark_video_loses_none_of_its_picture(region):
    detected = detect_region(make_boxed_lumas(region, gain=0.15))
    assert detected.intersect_with(region) == region
    # Beside so weak an edge, the codec's ringing cannot be told from the picture.
    assert detected.intersect_with(region.expand_by(4)) == detected


def test_subtitle_in_a_bar_is_kept_even_if_no_sample_shows_it():
    lumas = make_boxed_lumas(LETTERBOX, 6)
    for luma in lumas[4:]:
        luma[440:452, 300:420:3] = 235
    top, bottom, left, right = detect_region(lumas)
    assert Region(top, 420, left, right) == LETTERBOX
    assert 452 <= bottom <= 464


def test_dark_scene_that_fills_the_frame_is_kept():
    dark_scene = make_boxed_lumas(SD_FRAME, 2, gain=0.08)
    assert detect_region(np.vstack([make_boxed_lumas(LETTERBOX), dark_scene])) == SD_FRAME


def test_black_sky_and_black_backdrop_are_not_bars():
    assert detect_region(make_boxed_lumas(Region(150, 480, 0, 720))) == SD_FRAME
    moon = cv2.circle(np.full((480, 720), 16, np.float32), (360, 240), 150, 200, cv2.FILLED)
    assert detect_region(moon[None]) == SD_FRAME
    assert detect_region(np.full((2, 480, 720), 16)) == SD_FRAME


def test_dropout_and_blue_screen_do_not_prevent_a_crop():
    lumas = make_boxed_lumas(LETTERBOX, 7)
    lumas[4, 20, 100:300] = 235
    lumas[:2] = 60
    assert detect_region(lumas) == LETTERBOX


@pytest.mark.parametrize("kind", ["noise", "displacement", "skew"])
def test_tape_borders_and_head_switching_noise_are_removed(kind):
    lumas = make_boxed_lumas(Region(0, 480, 10, 712)) + 10  # an analogue pedestal
    for index, row in enumerate(range(470, 480)):
        lumas[:, row] = np.roll(lumas[:, row], 25 + 5 * index * (kind == "skew"), -1)
    if kind == "noise":
        lumas[:, 470:] = np.random.default_rng(1).uniform(16, 200, (4, 10, 720))
    assert detect_region(lumas, noise=2) == Region(0, 470, 10, 712)


@given(*[st.integers(0, 5)] * 2, *[st.integers(20, 25)] * 2)
def test_chroma_stays_aligned_at_any_rectangle(top, left, height, width):
    x, y = np.meshgrid(2 * np.arange(16) + 0.5, 2 * np.arange(16) + 0.5)
    planes = {
        "Y": np.zeros((32, 32), np.uint16),
        "Cb": np.uint16(1000 * x),
        "Cr": np.uint16(1000 * y),
    }
    frame = Frame(0, planes, PixelFormat(16, chroma_siting=(0.5, 0.5)))
    cropped = crop_frame(frame, Region(top, top + height, left, left + width))
    assert cropped.size == (width, height)
    assert cropped.planes["Cb"][:, 3:-3].mean() / 1000 == pytest.approx(
        left + (width - 1) / 2, abs=0.05
    )
    assert cropped.planes["Cr"][3:-3].mean() / 1000 == pytest.approx(
        top + (height - 1) / 2, abs=0.05
    )


def test_crop_gives_the_frames_of_a_cropped_input():
    frames = make_panning_frames(4, (64, 48))
    options = {"codec": "ffv1", "pix_fmt": "yuv444p"}
    source = write_video("in.mkv", frames, **options)
    cropped = write_video("cropped.mkv", [frame[5:35, 11:51] for frame in frames], **options)
    result = upscale(source, crop="40:30:11:5", chunk_frames=2, **FAST)
    expected = read_frame_arrays(upscale(cropped, **FAST).output)
    assert np.array_equal(read_frame_arrays(result.output), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_rectangle_is_in_the_upright_image(orientation):
    image, exif = load_courtyard_image().resize((64, 48)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save("in.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open("in.png")).crop((4, 10, 34, 30))
    result = upscale("in.png", "out.png", crop=(30, 20, 4, 10), model="fast", scale=1, detail=0)
    upright = ImageOps.exif_transpose(Image.open(result.output))
    assert np.abs(np.int16(upright) - np.int16(expected)).mean() < 6
    assert (
        json.loads(invoke_cli("info", "in.png", "--crop=30:20:4:10", "--json").stdout)["crop"]
        == "30:20:4:10"
    )


@pytest.mark.parametrize("side_border", [0, 8])
def test_letterboxed_dvd_fills_a_1080p_frame(side_border):
    lumas = make_boxed_lumas(Region(60, 420, side_border, 720 - side_border), 2)
    frames = [np.dstack([np.uint8((luma - 16) * (255 / 219))] * 3) for luma in lumas]
    source = write_video(
        "dvd.mkv",
        frames,
        codec="mpeg2video",
        options={"qmax": "4"},
        sample_aspect_ratio=Fraction(8, 9),
    )
    info = json.loads(invoke_cli("info", source, "--crop=auto", "--size=1080p", "--json").stdout)
    assert info["crop"] == f"{720 - 2 * side_border}:360:{side_border}:60"
    assert info["output_size"] == "1920x1080"


def test_job_reports_bars_once_and_crops_only_on_request():
    source, notices = write_letterboxed_video("in.mkv", (96, 72), 10), []
    assert upscale(source, "a.mkv", notice=notices.append, **FAST).size == (192, 144)
    assert sum("--crop auto removes them" in notice.text for notice in notices) == 1
    assert upscale(source, "b.mkv", crop="auto", notice=notices.append, **FAST).size == (192, 104)
    assert sum("cropping to 96:52:0:10" in notice.text for notice in notices) == 1


def test_impossible_crop_is_refused():
    with pytest.raises(InputError, match="64:32:2:0, which extends past its 64x32 pixels"):
        upscale(write_video("in.mp4"), crop="64:32:2:0")
    with pytest.raises(InputError, match="would break a panorama"):
        upscale(PANORAMA_VIDEO, "out.mp4", crop="64:32:0:0")
