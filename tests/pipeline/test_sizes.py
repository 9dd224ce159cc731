"""The output has the requested display size."""

from fractions import Fraction

import pytest
from helpers import (
    decode_video,
    make_panning_frames,
    open_container,
    read_frame_arrays,
    write_video,
)
from hypothesis import assume, given
from hypothesis import strategies as st

from zoomsr import InputError, upscale
from zoomsr.errors import InputTooLargeError
from zoomsr.imaging.frames import PixelFormat, Size
from zoomsr.imaging.projection import FLAT, Equirect, Flat
from zoomsr.media.video_metadata import DisplayCrop, VideoStreamMetadata
from zoomsr.media.write.codecs import list_candidate_codecs
from zoomsr.media.write.options import OutputOptions
from zoomsr.pipeline import sizes
from zoomsr.settings import Settings

ROTATED = {"display_matrix": (0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)}
WIDE_DVD, NARROW_DVD = (
    {"sample_aspect_ratio": Fraction(32, 27)},
    {"sample_aspect_ratio": Fraction(8, 9)},
)


def choose_size(size, metadata_fields=None, /, projection=FLAT, fps=30, **options):
    metadata = VideoStreamMetadata(Size(*size), PixelFormat(), **metadata_fields or {})
    return sizes.choose_output_size(metadata, projection, (2, 2), Settings(**options), fps)


@pytest.mark.parametrize(
    ("size", "metadata_fields", "options", "expected", "aspect"),
    [
        ((720, 480), WIDE_DVD, {"height": 1080}, (1920, 1080), 1),
        ((720, 480), WIDE_DVD, {"width": 1920}, (1920, 1080), 1),
        ((720, 480), WIDE_DVD, {"scale": 2}, (1440, 960), Fraction(32, 27)),
        ((720, 480), NARROW_DVD, {"size": (1920, 1080)}, (1440, 1080), 1),
        ((1440, 1080), {"sample_aspect_ratio": Fraction(4, 3)}, {"height": 1080}, (1920, 1080), 1),
        ((1920, 1080), {}, {"height": 1080}, (1920, 1080), None),
        ((1280, 720), ROTATED, {"width": 1080}, (1920, 1080), None),
        ((640, 360), ROTATED, {"size": (1920, 1080)}, (1080, 608), None),
        ((1280, 720), {}, {"scale": 1.5}, (1920, 1080), None),
        ((96, 55), {}, {"scale": 3}, (288, 166), None),
        ((95, 55), {}, {"scale": 1}, (96, 56), None),
        ((720, 1280), {}, {"size": "1080p"}, (1080, 1920), None),
        ((1280, 720), ROTATED, {"size": "1080p"}, (1920, 1080), None),
        ((720, 480), NARROW_DVD, {"size": "1080p"}, (1440, 1080), 1),
        ((480, 480), {}, {"size": "720p"}, (720, 720), None),
        ((1920, 800), {}, {"size": "4k"}, (3840, 1600), None),
        (
            (1920, 1088),
            {"crop": DisplayCrop.from_pixels(Size(1920, 1088), 0, 0, 0, 8)},
            {"height": 2160},
            (3840, 2176),
            None,
        ),
    ],
)
def test_known_sizes(size, metadata_fields, options, expected, aspect):
    output = choose_size(size, metadata_fields, **options)
    assert output.size == expected
    assert output.sample_aspect_ratio == aspect
    assert not output.notices


def test_a_size_that_the_format_cannot_have_is_rounded_with_a_warning():
    output = choose_size((64, 64), projection=Flat((1, 2)), height=101)
    assert output.size == (102, 100)
    assert "will be 100" in output.notices[0].text


def test_a_size_that_would_shrink_is_refused():
    with pytest.raises(InputError, match="at 1080x1920, it is already larger than --height 1080"):
        choose_size((1920, 1080), ROTATED, height=1080)


@given(
    st.tuples(st.integers(16, 200), st.integers(16, 200)),
    st.tuples(st.integers(500, 999), st.integers(500, 999)),
    st.fractions(Fraction(1, 2), 2, max_denominator=50),
    st.sampled_from([{}, ROTATED]),
)
def test_a_fitted_size_fills_its_box_on_one_axis_and_keeps_its_aspect(size, box, aspect, rotation):
    assume(0.2 < (display_aspect := size[0] * aspect / size[1]) < 5)
    width, height = choose_size(size, rotation | {"sample_aspect_ratio": aspect}, size=box).size
    assert (width % 2, height % 2) == (0, 0)
    assert width / height == pytest.approx(display_aspect, rel=0.03)
    display_size = (height, width) if rotation else (width, height)
    assert min(limit - length for limit, length in zip(box, display_size, strict=True)) in (0, 1)


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_anamorphic_input_gets_square_pixels(name):
    source = write_video(
        name, make_panning_frames(2, (36, 24)), sample_aspect_ratio=Fraction(32, 27)
    )
    with open_container(upscale(source, height=54).output) as container:
        video = container.streams.video[0]
        frame = next(container.decode(video))
        assert (frame.width, frame.height, video.sample_aspect_ratio or 1) == (96, 54, 1)


def test_an_odd_height_is_rounded_for_420():
    source = write_video("in.mpg", make_panning_frames(2, (32, 19)), codec="mpeg2video")
    frame = decode_video(upscale(source, scale=3).output)[0]
    assert (frame.width, frame.height, frame.format.name) == (96, 58, "yuv420p")


def test_x1_keeps_the_size_and_the_content():
    source = write_video("in.mp4", make_panning_frames(3))
    result = upscale(source, scale=1, lossless=True).output
    assert result.stem == "in_x1"
    assert read_frame_arrays(result).shape == read_frame_arrays(source).shape
    assert 0 < abs(read_frame_arrays(result) - read_frame_arrays(source)).mean() < 4


@pytest.mark.parametrize(
    ("size", "eyes", "name", "expected"),
    [
        ((1920, 960), (1, 1), "4k", (3840, 1920)),
        ((5760, 2880), (1, 1), "8k", (7680, 3840)),
        ((2048, 2048), (1, 2), "4k", (3840, 3840)),
    ],
)
def test_a_panorama_takes_the_width_of_a_standard_size(size, eyes, name, expected):
    output = choose_size(size, projection=Equirect(eyes), size=name)
    assert output.size == expected
    assert output.label == name


@pytest.mark.parametrize(
    ("size", "projection", "expected"),
    [
        ((960, 480), Equirect(), (3840, 1920)),
        ((1920, 960), Equirect(), (7680, 3840)),
        ((2048, 1024), Equirect(), (6144, 3072)),
        ((2560, 1280), Equirect(), (7680, 3840)),
        ((4096, 2048), Equirect(), (7680, 3840)),
        ((5760, 2880), Equirect(), (7680, 3840)),
        ((2048, 2048), Equirect((1, 2)), (4096, 4096)),
        ((2048, 1024), FLAT, (8192, 4096)),
    ],
)
def test_the_default_size_is_within_8k(size, projection, expected):
    assert choose_size(size, projection=projection).size == expected


@pytest.mark.parametrize(
    ("size", "codec"), [((960, 480), "h264"), ((1920, 960), "hevc"), ((2048, 2048), "hevc")]
)
def test_headsets_decode_the_default_codec_at_the_default_size(size, codec):
    metadata = VideoStreamMetadata(choose_size(size, projection=Equirect()).size, PixelFormat())
    options = OutputOptions.from_settings(Settings())
    assert list_candidate_codecs(metadata, Fraction(30), options)[0] == codec


def test_an_8k_panorama_has_no_default_size():
    with pytest.raises(InputTooLargeError, match="already reaches 8K"):
        choose_size((7680, 3840), projection=Equirect())


def test_past_8k_is_a_warning_and_past_16k_an_error():
    assert "past 8K" in choose_size((7680, 3840), projection=Equirect(), scale=2).notices[0].text
    assert not choose_size((7680, 3840), scale=2).notices
    with pytest.raises(InputError, match="-x2 would fit"):
        choose_size((7680, 3840), scale=4)


@pytest.mark.parametrize(
    ("size", "metadata_fields", "options", "expected"),
    [
        ((720, 480), WIDE_DVD, {"target": "tv"}, (1920, 1080)),
        ((320, 240), {}, {"target": "tv"}, (1440, 1080)),
        ((720, 1280), {}, {"target": "tv"}, (2160, 3840)),
        ((720, 480), WIDE_DVD, {"target": "youtube"}, (2560, 1440)),
        ((5760, 2880), {}, {"target": "youtube", "projection": Equirect()}, (7680, 3840)),
        ((2048, 2048), {}, {"target": "youtube", "projection": Equirect((1, 2))}, (3840, 3840)),
        ((3840, 1920), {}, {"target": "quest", "projection": Equirect(), "fps": 60}, (7680, 3840)),
        ((3840, 1920), {}, {"target": "quest", "projection": Equirect(), "fps": 120}, (5760, 2880)),
        ((720, 480), WIDE_DVD, {"target": "tv", "scale": 2}, (1706, 960)),
        ((720, 480), NARROW_DVD, {"target": "tv", "scale": 2}, (1440, 1080)),
        ((720, 480), WIDE_DVD, {"target": "tv", "size": "720p"}, (1280, 720)),
        ((720, 480), {}, {"target": "edit"}, (2880, 1920)),
        ((720, 480), {}, {"target": "tv", "fps": None}, (2880, 1920)),
    ],
)
def test_a_target_sets_the_default_size_of_a_video(size, metadata_fields, options, expected):
    output = choose_size(size, metadata_fields, **options)
    assert output.size == expected
    assert output.sample_aspect_ratio in (None, 1)
