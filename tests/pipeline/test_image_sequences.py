"""Numbered images, such as frames/%06d.png, as the output."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import downscale_by_mean, make_panning_frames, read_frame_arrays, write_video
from PIL import ExifTags, Image

from zoomsr import OutputError, upscale
from zoomsr.pipeline.sequence_pattern import SequencePattern

FAST_X2 = {"scale": 2, "model": "fast"}


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def read_rgb(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("%06d.png", "000007.png"),
        ("shot_%d.JPG", "shot_7.JPG"),
        ("50%_%03dx.tif", "50%_007x.tif"),
        ("100%done.png", None),
        ("my%20dog.png", None),
        ("%06d.mp4", None),
    ],
)
def test_pattern_parsing(name, expected):
    pattern = SequencePattern.parse(Path("frames", name))
    assert (pattern and pattern.format_name(7)) == expected


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_video_becomes_numbered_images_of_its_bit_depth(suffix, pix_fmt):
    path = write_video("in.mp4", make_panning_frames(3), pix_fmt=pix_fmt)
    frames = read_frame_arrays(path, "rgb24")
    result = upscale(path, f"out/%06d{suffix}", **FAST_X2)
    names = [f"00000{number}{suffix}" for number in (1, 2, 3)]
    assert list_names("out") == names
    assert result.frames == 3
    for name, original in zip(names, frames, strict=True):
        rgb = read_rgb(f"out/{name}")
        assert rgb.dtype == (np.uint16 if "10" in pix_fmt and suffix != ".jpg" else np.uint8)
        assert (
            np.abs(downscale_by_mean(rgb / np.iinfo(rgb.dtype).max * 255, 2) - original).mean() < 3
        )


@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize(("matrix_name", "matrix"), [("ITU709", 1), ("ITU601", 6)])
def test_range_and_matrix_are_applied(color_range, matrix_name, matrix):
    frame = av.VideoFrame.solid(32, 32, (200, 40, 90), "rgb24")
    frame = frame.reformat(
        format="yuv420p", dst_colorspace=matrix_name, dst_color_range=color_range
    )
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=32)
        stream.codec_context.color_range, stream.codec_context.colorspace = color_range, matrix
        container.mux(stream.encode(frame) + stream.encode(None))
    upscale("in.mkv", "%d.png", **FAST_X2)
    assert np.abs(read_rgb("1.png") - np.array((200, 40, 90))).max() <= 2


def test_images_are_upright_and_have_square_pixels():
    path = write_video(
        "in.mp4",
        make_panning_frames(1),
        add_streams=lambda container: container.streams.video[0].set_display_rotation(90),
        sample_aspect_ratio=Fraction(3, 2),
    )
    (frame,) = read_frame_arrays(path, "rgb24")
    upscale(path, "%d.png", **FAST_X2)
    rgb = read_rgb("1.png")
    assert rgb.shape == (192, 64, 3)
    reduced = cv2.resize(rgb, (32, 64), interpolation=cv2.INTER_AREA)
    assert np.abs(reduced.astype(int) - np.rot90(frame)).mean() < 3


def test_hdr_is_tagged_in_png_reported_in_tiff_and_refused_in_jpeg():
    options = {"pix_fmt": "yuv420p10le", "color_primaries": 9, "color_trc": 18, "colorspace": 9}
    path = write_video("in.mp4", make_panning_frames(1), **options)
    assert upscale(path, "%d.png", **FAST_X2).warnings == []
    assert b"cICP\x09\x12\0\1" in Path("1.png").read_bytes()
    assert "colour space" in upscale(path, "%d.tif", **FAST_X2).warnings[0]
    with pytest.raises(OutputError, match="colour space"):
        upscale(path, "%d.jpg", **FAST_X2)


def test_overwrite_deletes_only_stale_files_of_the_pattern():
    path = write_video("in.mp4", make_panning_frames(4))
    upscale(path, "out/%03d.png", **FAST_X2)
    for name in ("cover.png", "7.png", "004.jpg"):
        Path("out", name).write_text("user data")
    progress = []
    with pytest.raises(OutputError, match="exists"):
        upscale(path, "out/%03d.png", progress=progress.append, **FAST_X2)
    assert progress == []
    assert upscale(path, "out/%03d.png", skip_existing=True, **FAST_X2).status == "skipped"
    upscale(path, "out/%03d.png", start=0.08, overwrite=True, **FAST_X2)
    assert list_names("out") == ["001.png", "002.png", "004.jpg", "7.png", "cover.png"]


def test_interrupted_sequence_resumes_with_identical_files():
    def interrupt(progress):
        if progress.stage == "enlarging" and progress.done == 3:
            raise KeyboardInterrupt

    path, reports = write_video("in.mp4"), []
    upscale(path, "expected/%d.png", **FAST_X2)
    with pytest.raises(KeyboardInterrupt):
        upscale(path, "out/%d.png", progress=interrupt, **FAST_X2)
    assert list(Path("out").glob("[0-9]*")) == []
    upscale(path, "out/%d.png", progress=reports.append, **FAST_X2)
    assert reports[0].done >= 3
    assert list_names("out") == list_names("expected")
    for expected in Path("expected").iterdir():
        assert Path("out", expected.name).read_bytes() == expected.read_bytes()


def test_directory_is_renumbered_with_its_metadata_and_is_never_overwritten():
    Path("in").mkdir()
    exif = Image.Exif()
    for number in (5, 10):
        exif[ExifTags.Base.ImageDescription] = f"shot {number}"
        Image.new("RGB", (16, 16)).save(f"in/{number}.png", exif=exif)
    upscale("in", "out/%02d.jpg", **FAST_X2)
    assert Image.open("out/02.jpg").getexif()[ExifTags.Base.ImageDescription] == "shot 10"
    with pytest.raises(OutputError, match="replace the input"):
        upscale("in", "in/%d.png", overwrite=True, **FAST_X2)
    assert list_names("in") == ["10.png", "5.png"]


@pytest.mark.parametrize("name", ["%d.png", "1.gif"])
@pytest.mark.parametrize(
    "options",
    [
        {"crop": (16, 8, 8, 4), "scale": 2},
        {"view": (0, 0, 60), "projection": "equirect", "size": (32, 16)},
    ],
)
def test_crop_and_view_determine_the_image_size(name, options):
    upscale(write_video("in.mp4", make_panning_frames(2)), name, model="fast", **options)
    with Image.open(name.replace("%d", "1")) as image:
        assert image.size == (32, 16)
        assert "xmp" not in image.info
