"""Every property of the video other than its size is kept."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import (
    add_to_sample_entry,
    decode_video,
    downscale_by_mean,
    make_packet,
    make_panning_frames,
    open_container,
    read_frame_arrays,
    read_sample_entry,
    read_side_data,
    write_video,
)
from output_helpers import upscale_2x

from zoomsr import InputError, OutputError
from zoomsr.media.boxes import ebml, matroska, mp4_boxes
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.read.probe import probe_container


def read_clean_aperture(path):
    fractions = struct.iter_unpack(">2i", read_sample_entry(path).require(b"clap").body)
    return [Fraction(*pair) for pair in fractions]


@pytest.mark.parametrize(
    ("input_format", "expected_format"),
    [
        *((name, name) for name in ("yuv420p", "yuv444p", "yuv420p10le", "yuv422p12le")),
        *((name, name) for name in ("yuv420p16le", "yuva444p10le")),
        ("yuva420p", "yuva444p10le"),
        ("yuv411p", "yuv420p"),
        ("yuv410p", "yuv420p"),
        ("bgr0", "yuv444p10le"),
    ],
)
def test_bit_depth_chroma_and_alpha_are_kept(input_format, expected_format):
    source = write_video("in.mkv", make_panning_frames(2), codec="ffv1", pix_fmt=input_format)
    output = upscale_2x(source, detail=0).output
    # FFmpeg decodes ProRes 4444 as 12 bits.
    assert decode_video(output)[0].format.name.replace("444p12", "444p10") == expected_format
    error = downscale_by_mean(read_frame_arrays(output, "rgb24"), 2) - read_frame_arrays(
        source, "rgb24"
    )
    assert np.abs(error).mean() < 4


@pytest.mark.parametrize("lossless", [False, True])
def test_alpha_values_are_kept_and_lossless_rgb_stays_rgb(lossless):
    alpha = np.arange(0, 256, 4, dtype=np.uint8)[None, :, None].repeat(32, 0)
    frames = [np.dstack([rgb, alpha]) for rgb in make_panning_frames(2)]
    output = upscale_2x(
        write_video("in.mov", frames, codec="png", pix_fmt="rgba"), lossless=lossless
    ).output
    assert (
        np.abs(downscale_by_mean(read_frame_arrays(output, "rgba"), 2)[..., 3:] - alpha).max() <= 2
    )
    assert decode_video(output)[0].format.is_rgb == lossless


@pytest.mark.parametrize(
    ("pixel_format", "expected_size"),
    [("yuv420p", (190, 94)), ("yuv422p10le", (190, 93)), ("yuv444p", (189, 93))],
)
def test_odd_size_is_rounded_only_as_subsampling_requires(pixel_format, expected_size):
    source = write_video(
        "in.mkv", make_panning_frames(1, (63, 31)), codec="ffv1", pix_fmt=pixel_format
    )
    (frame,) = decode_video(upscale_2x(source, scale=3).output)
    assert frame.format.name == pixel_format
    assert (frame.width, frame.height) == expected_size


def test_frame_below_the_minimum_size_of_x265_gets_another_codec():
    source = write_video("in.mp4", make_panning_frames(2, (2, 2)), color_trc=16, color_primaries=9)
    assert [frame.color_trc for frame in decode_video(upscale_2x(source).output)] == [16, 16]


def test_codec_that_would_reduce_bit_depth_requires_drop_unsupported():
    source = write_video("in.mkv", make_panning_frames(2), codec="ffv1", pix_fmt="yuv420p10le")
    with pytest.raises(OutputError, match=r"10-bit depth; hevc in \.mkv can"):
        upscale_2x(source, codec="vp9")
    result = upscale_2x(source, codec="vp9", drop_unsupported=True)
    assert result.warnings == ["dropping its 10-bit depth"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_hdr10_metadata_and_chroma_siting_are_kept(suffix):
    display = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"log-level=none:chromaloc=2:max-cll=1000,400:{display}"}
    colour = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}
    source = write_video(
        "in.mp4", codec="libx265", pix_fmt="yuv420p10le", options=options, **colour
    )
    expected_display = probe_container(source).video_metadata.mastering_display
    for codec in ("ffv1", "auto"):  # with FFV1, only the container stores the metadata
        output = upscale_2x(source, codec + suffix, codec=codec).output
        frame, metadata = decode_video(output)[0], probe_container(output).video_metadata
        assert {name: getattr(frame, name) for name in colour} == colour
        assert metadata.content_light_level == (1000, 400)
        assert metadata.mastering_display.to_sei_values() == expected_display.to_sei_values()
        assert metadata.mastering_display.red == (Fraction(17, 25), Fraction(8, 25))
    assert metadata.pixel_format.chroma_siting == (0, 0)


def test_full_range_is_kept():
    source = write_video("in.mov", codec="mjpeg", pix_fmt="yuvj420p")
    assert decode_video(upscale_2x(source).output)[0].color_range == 2


def test_untagged_sd_is_tagged_bt601():
    assert decode_video(upscale_2x(write_video("in.mp4")).output)[0].colorspace == 6


@pytest.mark.parametrize(
    ("name", "codec", "sample_aspect_ratio"),
    [
        ("a.mp4", "h264", Fraction(32, 27)),
        ("a.mkv", "ffv1", Fraction(32, 27)),
        ("a.webm", "vp9", Fraction(9, 16)),
    ],
)
@pytest.mark.parametrize("stereo", ["mono", "top-bottom"])
def test_sample_aspect_ratio_is_kept(name, codec, sample_aspect_ratio, stereo):
    source = write_video("in.mp4", make_panning_frames(2), sample_aspect_ratio=sample_aspect_ratio)
    with open_container(upscale_2x(source, name, codec=codec, stereo=stereo).output) as container:
        assert container.streams.video[0].sample_aspect_ratio == sample_aspect_ratio


@pytest.mark.parametrize(("name", "expected"), [("a.webm", [152, 64, 0]), ("a.mkv", [192, 81, 3])])
def test_matroska_display_size_is_near_the_size_in_pixels(name, expected):
    source = write_video("in.mp4", make_panning_frames(1), sample_aspect_ratio=Fraction(32, 27))
    entry = matroska.read_track_entries(upscale_2x(source, name).output)[0]
    element_ids = matroska.DISPLAY_WIDTH, matroska.DISPLAY_HEIGHT, matroska.DISPLAY_UNIT
    assert [ebml.read_uint(entry, ebml.VIDEO, element_id) for element_id in element_ids] == expected


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("rotation", [{"degrees": 90}, {"degrees": 0, "hflip": True}])
def test_display_matrix_is_kept(suffix, rotation):
    source = write_video(
        "in.mp4", add_streams=lambda c: c.streams.video[0].set_display_rotation(**rotation)
    )
    output = upscale_2x(source, f"out{suffix}").output
    assert read_side_data(output)["DISPLAYMATRIX"] == read_side_data(source)["DISPLAYMATRIX"]


@pytest.mark.parametrize("sample_aspect_ratio", [Fraction(1), Fraction(4, 3)])
def test_display_crop_is_scaled_in_both_containers(sample_aspect_ratio):
    source = write_video("in.mp4", make_panning_frames(2), sample_aspect_ratio=sample_aspect_ratio)
    add_to_sample_entry(source, Mp4Box(b"clap", struct.pack(">8i", 58, 1, 22, 1, -1, 1, 4, 2)))
    assert read_clean_aperture(upscale_2x(source).output) == [116, 44, -2, 4]

    mkv_path = upscale_2x(source, "out.mkv").output
    with open_container(mkv_path) as container, av.open("remuxed.mov", "w") as remuxed:
        assert container.streams.video[0].sample_aspect_ratio == sample_aspect_ratio
        stream = remuxed.add_stream_from_template(container.streams.video[0])
        remuxed.mux(make_packet(stream, bytes(next(container.demux())), 0, 40))
    assert read_clean_aperture("remuxed.mov") == [116, 44, -2, 4]
    assert read_clean_aperture(upscale_2x(mkv_path, "out.mp4").output) == [232, 88, -4, 8]
    with pytest.raises(OutputError, match="crop"):
        upscale_2x(source, "out.ts")


@pytest.mark.parametrize("clap", [(0,) * 8, (99, 1, 22, 1, 0, 1, 0, 1), (58, 1, 22, 1, 9, 1, 0, 1)])
def test_invalid_display_crop_is_ignored(clap):
    source = write_video("in.mp4", make_panning_frames(2))
    add_to_sample_entry(source, Mp4Box(b"clap", struct.pack(">8i", *clap)))
    assert not read_sample_entry(upscale_2x(source).output).find(b"clap")


def test_moov_precedes_mdat():
    with upscale_2x(write_video("in.mp4")).output.open("rb") as file:
        box_types = [span.kind for span in mp4_boxes.iter_box_spans(file)]
    assert box_types.index(b"moov") < box_types.index(b"mdat")


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (Mp4Box(b"lhvC", b"\1\xf0\0\xfc\xcb\1\xa2\0\1\0\3D\tH"), "MV-HEVC"),
        (Mp4Box(b"dvcC", b"\1\0\x0a\x35" + bytes(20)), "profile 5"),
    ],
)
def test_required_enhancement_layer_is_rejected(box, message):
    with pytest.raises(InputError, match=message):
        upscale_2x(add_to_sample_entry(write_video("in.mp4", codec="libx265"), box))


def test_thin_saturated_lines_keep_their_brightness():
    frame = np.zeros((32, 64, 3), np.uint8)
    frame[4::7, :, 0] = frame[:, 5::9, 2] = 255
    source = write_video("in.mkv", [frame], codec="ffv1", pix_fmt="bgr0")
    output = upscale_2x(source, model="balanced", detail=0, lossless=True).output
    means = read_frame_arrays(output, "rgb24").mean((0, 1, 2))
    assert means == pytest.approx(frame.mean((0, 1)), rel=0.05, abs=0.5)
