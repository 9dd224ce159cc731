"""Arrays and PyAV frames come back in the form in which they were given."""

from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import decode_video, make_panning_frames, write_video

from zoomsr import InputError
from zoomsr.media.colour_override import ColourOverride
from zoomsr.media.read.frame_reader import read_frames
from zoomsr.media.user_frames import export_frame, get_frame_metadata, import_frame


def convert_round_trip(item):
    return export_frame(*import_frame(item, 0, get_frame_metadata(item)))


@pytest.mark.parametrize("channel_shape", [(), (1,), (3,), (4,)])
@pytest.mark.parametrize(
    ("dtype", "peak", "tolerance"),
    [("u1", 255, 0), ("<u2", 65535, 2), (">u2", 65535, 2), ("f4", 1, 1e-4), ("f2", 1, 1e-3)],
)
def test_array_keeps_its_shape_dtype_and_values(channel_shape, dtype, peak, tolerance):
    array = (np.random.default_rng(0).random((7, 9, *channel_shape)) * peak).astype(dtype)[:, ::-1]
    result = convert_round_trip(array)
    assert result.shape == array.shape
    assert result.dtype == array.dtype
    assert np.abs(result.astype(float) - array).max() <= tolerance


@pytest.mark.parametrize(
    "format_name",
    [
        "yuv420p",
        "yuvj422p",
        "yuv444p10le",
        "nv12",
        "p010le",
        "yuyv422",
        "gray",
        "ya8",
        "bgr24",
        "rgba",
    ],
)
def test_av_frame_keeps_its_format_timestamps_and_values(format_name):
    frame = av.VideoFrame.from_ndarray(make_panning_frames(1)[0]).reformat(format=format_name)
    frame.pts, frame.duration, frame.time_base, frame.color_trc = 7, 2, Fraction(1, 50), 18
    result = convert_round_trip(frame)
    for name in ("pts", "duration", "time_base", "color_trc"):
        assert getattr(result, name) == getattr(frame, name)
    assert result.format.name == format_name
    for actual, expected in zip(result.planes, frame.planes, strict=True):
        assert bytes(actual)[: expected.width] == bytes(expected)[: expected.width]


@pytest.mark.parametrize(("codec", "pix_fmt"), [("libx264", "yuv420p"), ("png", "rgb24")])
def test_decoded_frame_is_imported_as_the_file_is_read(codec, pix_fmt):
    path = write_video("in.mov", make_panning_frames(1), codec=codec, pix_fmt=pix_fmt)
    (item,), (expected,) = decode_video(path), read_frames(path)
    frame, _ = import_frame(item, 0, get_frame_metadata(item))
    assert frame.pixel_format == expected.pixel_format
    assert all(np.array_equal(frame.planes[name], plane) for name, plane in expected.planes.items())


def test_import_neither_shares_nor_modifies_the_callers_frame():
    item = av.VideoFrame.solid(16, 16, "white")
    original_matrix, override = item.colorspace, ColourOverride(matrix=9)
    frame, _ = import_frame(item, 0, get_frame_metadata(item, override), override)
    item.planes[0].update(bytes(item.planes[0].buffer_size))
    assert frame.planes["Y"].min() > 200
    assert item.colorspace == original_matrix


def test_frame_of_another_shape_is_padded():
    metadata = get_frame_metadata(np.zeros((8, 16, 3), np.uint8))
    result = export_frame(*import_frame(np.full((8, 8, 3), 255, np.uint8), 1, metadata))
    assert result[0, :, 0].tolist() == [0] * 4 + [255] * 8 + [0] * 4


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ([[1, 2]], "NumPy array or an av.VideoFrame, not list"),
        (np.zeros((3, 8, 8), np.uint8), r"1, 3 or 4 channels, not \(3, 8, 8\)"),
        (np.zeros(8, np.uint8), r"not \(8,\)"),
        (np.zeros((0, 8, 3), np.uint8), r"not \(0, 8, 3\)"),
        (np.zeros((8, 8, 3), np.int64), "dtype must be uint8, uint16 or a float, not int64"),
        (np.full((8, 8, 3), 255.0), "from 0 to 1, not 255.0"),
        (np.full((8, 8, 3), np.nan), "from 0 to 1, not nan"),
        (av.VideoFrame(), "must have pixels"),
    ],
)
def test_invalid_frame_is_refused(item, message):
    with pytest.raises(InputError, match=message):
        get_frame_metadata(item)
