"""Colours are kept for frames of any pixel format, range and matrix, and can be overridden."""

from pathlib import Path

import av
import numpy as np
import pytest
from helpers import read_frame_arrays, write_video
from hypothesis import given
from hypothesis import strategies as st
from media.read.video_fixtures import concatenate_files, read_video
from PIL import Image

from zoomsr import SettingsError
from zoomsr.imaging import colour
from zoomsr.imaging.frames import PixelFormat
from zoomsr.media.colour_override import ColourOverride
from zoomsr.settings import Settings

RGB_VALUE = (200, 40, 90)
PIXEL_FORMATS = st.builds(
    PixelFormat,
    bit_depth=st.sampled_from([8, 10, 16]),
    subsampling=st.sampled_from([(1, 1), (2, 2)]),
    alpha=st.booleans(),
    full_range=st.booleans(),
    matrix=st.sampled_from([(0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)]),
)


def read_rgb(path, **options):
    return np.array([colour.frame_to_rgb24(f) for f in read_video(path, **options)[2]], int)


def write_solid_h264(name, matrix_name, colour_range, **tags):
    """Write RGB_VALUE with the given conversion, and tag it only with `tags`."""
    frame = av.VideoFrame.solid(32, 32, RGB_VALUE, "rgb24").reformat(
        format="yuv420p", dst_colorspace=matrix_name, dst_color_range=colour_range
    )
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "1"}, width=32, height=32)
        for tag, value in tags.items():
            setattr(stream.codec_context, tag, value)
        untagged = av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")
        container.mux(stream.encode(untagged) + stream.encode(None))
    return Path(name)


@given(st.tuples(*[st.integers(0, 255)] * 3), PIXEL_FORMATS, PIXEL_FORMATS)
def test_pixel_format_conversion_keeps_the_colour(rgb, first, second):
    frame = colour.frame_from_rgb(0, np.full((4, 6, 3), rgb, np.uint8), 8)
    result = colour.convert_pixel_format(colour.convert_pixel_format(frame, first), second)
    assert result.pixel_format == second
    assert np.abs(colour.frame_to_rgb24(result).astype(int) - rgb).max() <= 3


@pytest.mark.parametrize("pix_fmt", ["gray", "gray16be", "ya8", "ya16be"])
def test_greyscale_video_keeps_its_values(pix_fmt):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, 2)
    path = write_video("in.mov", [ramp], codec="png", pix_fmt=pix_fmt)
    assert np.abs(read_rgb(path) - read_frame_arrays(path, "rgb24")).max() <= 1


def test_range_and_matrix_may_change_midway():
    first = write_solid_h264("a.h264", "ITU709", 1, color_range=1, colorspace=1)
    second = write_solid_h264("b.h264", "ITU601", 2, color_range=2, colorspace=6)
    assert np.abs(read_rgb(concatenate_files("in.h264", first, second)) - RGB_VALUE).max() <= 3


def test_greyscale_first_frame_does_not_make_the_video_greyscale():
    Image.new("L", (32, 32), 32).save("0.png")
    Image.new("RGB", (32, 32), "red").save("1.png")
    with av.open("%d.png") as images, av.open("in.mov", "w") as video:
        stream = video.add_stream_from_template(images.streams.video[0])
        for packet in images.demux():
            packet.stream = stream
            video.mux([packet] if packet.size else [])
    assert read_rgb("in.mov")[:, 5, 5].tolist() == [[32, 32, 32], [255, 0, 0]]


@pytest.mark.parametrize("tags", [{}, {"colorspace": 6, "color_range": 1}])
def test_override_replaces_missing_and_wrong_tags(tags):
    path = write_solid_h264("in.h264", "ITU709", 2, **tags)
    settings = Settings(
        input_matrix="bt709", input_range="pc", input_transfer="hlg", input_primaries="BT2020"
    )
    override = ColourOverride.from_settings(settings)
    metadata = read_video(path, colour_override=override)[0]
    assert metadata.video_metadata.transfer == 18
    assert metadata.video_metadata.primaries == 9
    assert not metadata.remarks
    assert np.abs(read_rgb(path, colour_override=override) - RGB_VALUE).max() <= 3
    assert np.abs(read_rgb(path) - RGB_VALUE).max() > 10


@pytest.mark.parametrize(
    ("width", "override", "name"),
    [
        (64, ColourOverride(), "BT.601"),
        (1280, ColourOverride(), "BT.709"),
        (64, ColourOverride(transfer=18), "BT.2020"),
    ],
)
def test_guessed_matrix_is_reported(width, override, name):
    path = write_video("in.y4m", [np.zeros((16, width, 3), np.uint8)], codec="rawvideo")
    (remark,) = read_video(path, colour_override=override)[0].remarks
    assert f"{name} is assumed; see --input-matrix" in remark


def test_unknown_override_name_lists_the_allowed_ones():
    with pytest.raises(SettingsError, match=r"--input-range must be one of tv, pc.*not 'wide'"):
        ColourOverride.from_settings(Settings(input_range="wide"))
