"""A directory of images, as separate images or as the frames of a video."""

import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import (
    decode_video,
    invoke_cli,
    make_panning_frames,
    read_frame_arrays,
    read_timestamps_ms,
)
from PIL import ExifTags, Image, ImageCms, ImageOps

from zoomsr import InputError, upscale
from zoomsr.callbacks import NO_CALLBACKS
from zoomsr.imaging import colour
from zoomsr.pipeline.sources.images import ImageSequenceSource
from zoomsr.settings import Settings

FAST_X2 = {"scale": 2, "model": "fast"}


def write_shots(frame_count):
    """Write shots/f1.PNG, shots/f2.png and so on, among files that are not frames."""
    Path("shots").mkdir()
    for number, rgb in enumerate(make_panning_frames(frame_count), start=1):
        Image.fromarray(rgb).save(f"shots/f{number}.{'PNG' if number % 2 else 'png'}")
    for name in ("Thumbs.db", "._f1.png", "notes.txt"):
        Path("shots", name).write_text("junk")
    return Path("shots")


def write_images(*images, suffix=".png", **options):
    Path("in").mkdir()
    for index, image in enumerate(images):
        image.save(f"in/{index}{suffix}", **options)
    return Path("in")


def read_sequence(directory):
    source = ImageSequenceSource.open(directory, Settings()).scan(NO_CALLBACKS)
    return source.video_metadata, list(source.read_frames(source.frame_range))


def to_rgb24(frames):
    return np.array([colour.frame_to_rgb24(frame) for frame in frames], int)


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def test_directory_gives_the_same_frames_as_images_and_as_a_video():
    directory = write_shots(12)
    output = upscale(directory, **FAST_X2).output
    assert list_names(output) == sorted(path.name for path in directory.glob("f*"))
    video = upscale(directory, "out.mp4", fps=10, **FAST_X2).output
    assert read_timestamps_ms(video) == list(range(0, 1200, 100))
    assert decode_video(video)[0].format.name == "yuv420p"
    tenth = np.asarray(Image.open(output / "f10.png"), int)
    errors = np.abs(read_frame_arrays(video, "rgb24") - tenth).mean((1, 2, 3))
    assert errors.argmin() == 9
    assert errors.min() < 3


def test_images_of_different_sizes_and_formats_keep_their_own():
    directory = write_images(Image.new("RGB", (16, 8)), Image.new("LA", (8, 24)))
    output = upscale(directory, **FAST_X2).output
    assert Image.open(output / "0.png").size == (32, 16)
    assert Image.open(output / "1.png").size == (16, 48)
    assert Image.open(output / "1.png").mode == "LA"


def test_interrupted_directory_resumes_and_redoes_a_corrupt_chunk():
    def interrupt(progress):
        if progress.stage == "enlarging" and progress.done == 5:
            raise KeyboardInterrupt

    directory, reports = write_shots(12), []
    uninterrupted = upscale(shutil.copytree(directory, "copy"), **FAST_X2).output
    with pytest.raises(KeyboardInterrupt):
        upscale(directory, progress=interrupt, **FAST_X2)
    assert not Path("shots_x2").exists()
    chunks = sorted(Path().glob(".shots_x2*/*.chunk"))
    chunks[1].write_text("corrupt")
    resumed = upscale(directory, progress=reports.append, **FAST_X2).output
    assert next(each.done for each in reports if each.stage == "enlarging") == len(chunks) - 1
    for path in uninterrupted.iterdir():
        assert (resumed / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("length", "reason"), [(4, "not an image"), (200, "cannot decode")])
def test_corrupt_image_is_named_and_the_others_are_upscaled(length, reason):
    path = write_shots(3) / "f2.png"
    path.write_bytes(path.read_bytes()[:length])
    result = invoke_cli("upscale", "shots", "-x2", "--model", "fast")
    assert result.exit_code == 1
    assert f"f2.png: {reason}" in result.stderr
    assert list_names("shots_x2") == ["f1.PNG", "f3.PNG"]


def test_overwrite_deletes_stale_frames_and_keeps_other_files():
    directory = write_shots(4)
    os.utime(directory / "f2.png", (1e9, 1e9))
    output = upscale(directory, **FAST_X2).output
    for name in ("notes.txt", "cover.png", "f2.png", "edit7.png"):
        (output / name).write_text("user data")
    (directory / "f4.png").unlink()
    upscale(directory, overwrite=True, **FAST_X2)
    expected = ["cover.png", "edit7.png", "f1.PNG", "f2.png", "f3.PNG", "notes.txt"]
    assert list_names(output) == expected
    assert Image.open(output / "f2.png").size == (128, 64)
    assert (output / "f2.png").stat().st_mtime == 1e9


def test_overwrite_keeps_numbered_images_that_this_input_did_not_give():
    directory = write_shots(3)
    output = upscale(directory, **FAST_X2).output
    for name in ("f3.PNG", "f500.png"):  # one edited, and one from elsewhere
        (output / name).write_text("user data")
    (directory / "f3.PNG").unlink()
    result = upscale(directory, overwrite=True, **FAST_X2)
    assert list_names(output) == ["f1.PNG", "f2.png", "f3.PNG", "f500.png"]
    assert any("2 other images" in warning for warning in result.warnings)


def test_overwrite_keeps_the_outputs_of_other_photographs():
    directory = write_shots(1)
    output = upscale(directory, **FAST_X2).output
    (directory / "f1.PNG").rename(directory / "f2.PNG")
    upscale(directory, overwrite=True, **FAST_X2)
    assert list_names(output) == ["f1.PNG", "f2.PNG"]


def test_sequence_of_mixed_pixel_formats_represents_each_exactly():
    directory = write_images(Image.new("L", (16, 16), 32), Image.new("LA", (16, 16), (200, 100)))
    cv2.imwrite("in/2.png", np.full((16, 16, 3), (1000, 20001, 40002), np.uint16))
    video_metadata, frames = read_sequence(directory)
    actual = np.array([colour.frame_to_rgb(frame, 16)[5, 5] for frame in frames], int)
    expected = [[32 * 257] * 3 + [65535], [200 * 257] * 3 + [25700], [40002, 20001, 1000, 65535]]
    assert video_metadata.bit_depth == 16
    assert np.abs(actual - expected).max() <= 4


def test_grey_frames_keep_their_exact_values_in_a_video():
    directory = write_images(*[Image.new("L", (32, 32), 32)] * 2)
    assert (read_frame_arrays(upscale(directory, "out.mp4", **FAST_X2).output, "rgb24") == 32).all()


def test_grey_then_colour_frames_become_a_colour_video():
    directory = write_images(
        Image.new("L", (32, 32), 32), Image.new("RGB", (32, 32), (200, 40, 90))
    )
    output = upscale(directory, "out.mp4", **FAST_X2).output
    assert decode_video(output)[0].format.name == "yuv420p"
    colours = read_frame_arrays(output, "rgb24")[:, 9, 9]
    assert np.abs(colours - [(32, 32, 32), (200, 40, 90)]).max() <= 3


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_sequence_applies_the_exif_orientation(suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    directory = write_images(Image.fromarray(make_panning_frames(1)[0]), suffix=suffix, exif=exif)
    video_metadata, frames = read_sequence(directory)
    with Image.open(f"in/0{suffix}") as image:
        assert np.abs(to_rgb24(frames) - np.asarray(ImageOps.exif_transpose(image))).max() <= 1
    assert video_metadata.size == frames[0].size


def test_sequence_applies_the_icc_profile():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = re.sub(b"([rb])XYZ", lambda m: b"bXYZ" if m[1] == b"r" else b"rXYZ", profile)
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    directory = write_images(Image.new("RGB", (16, 16), (200, 40, 90)), icc_profile=renamed)
    assert np.abs(to_rgb24(read_sequence(directory)[1]) - (90, 40, 200)).max() <= 1


def test_two_devices_give_the_same_video_as_one():
    directory = write_images(*map(Image.fromarray, make_panning_frames(4)))
    options = FAST_X2 | {"lossless": True}
    one = upscale(directory, "one.mkv", **options).output
    two = upscale(directory, "two.mkv", device="cpu,cpu", chunk_frames=2, **options).output
    assert np.array_equal(read_frame_arrays(one, "rgb24"), read_frame_arrays(two, "rgb24"))


def test_video_refuses_a_frame_of_another_size_and_reports_a_corrupt_one():
    directory = write_images(*map(Image.fromarray, make_panning_frames(3)), Image.new("L", (8, 8)))
    with pytest.raises(InputError, match=r"3\.png is 8x8, but the first frame is 64x32"):
        upscale(directory, "out.mp4", **FAST_X2)
    Path("in/3.png").write_text("junk")
    result = upscale(directory, "out.mp4", **FAST_X2)
    assert result.status == "damaged"
    assert result.frames == 3
    assert result.warnings[0].startswith("3.png: not an image")
