"""--target, --pixel-format and the mezzanine codecs write the formats that the manual states."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import (
    decode_video,
    make_panning_frames,
    open_container,
    read_frame_arrays,
    read_moov_box,
    read_sample_entry,
    read_timestamps_ms,
    write_video,
)
from output_helpers import decode_audio, encode_audio, list_codecs, make_tone, upscale_2x

from zoomsr import OutputError, SettingsError
from zoomsr.imaging.frames import PixelFormat, Size
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.media.write.options import OutputOptions
from zoomsr.media.write.output_config import select_output_config
from zoomsr.settings import Settings

SDR, HDR = {"pixel_format": PixelFormat()}, {"pixel_format": PixelFormat(10), "transfer": 16}
SDR_444 = {"pixel_format": PixelFormat(12, (1, 1))}
ALPHA = {"pixel_format": PixelFormat(8, (1, 1), alpha=True)}


def read_profile(path):
    with open_container(path) as container:
        next(container.decode(video=0))
        return container.streams.video[0].codec_context.profile


@pytest.mark.parametrize(
    ("options", "size", "video", "expected"),
    [
        ({"target": "youtube"}, (7680, 3840), SDR_444, "h264 in .mp4, yuv420p"),
        ({"target": "youtube"}, (3840, 2160), HDR, "hevc in .mp4, yuv420p10le"),
        ({"target": "quest"}, (3840, 1920), SDR, "hevc in .mp4, yuv420p"),
        ({"target": "quest"}, (7680, 3840), HDR, "hevc in .mp4, yuv420p10le"),
        ({"target": "tv"}, (3840, 2160), SDR_444, "h264 in .mp4, yuv420p"),
        ({"target": "tv"}, (1920, 1080), ALPHA, "h264 in .mp4, yuv420p"),
        ({"target": "tv"}, (1920, 1080), HDR, "hevc in .mp4, yuv420p10le"),
        ({"target": "tv"}, (7680, 4320), SDR, "hevc in .mp4, yuv420p10le"),
        ({"target": "edit"}, (1920, 1080), SDR_444, "prores in .mov, yuv422p10le"),
        ({"target": "edit"}, (1920, 1080), ALPHA, "prores in .mov, yuva444p10le"),
        ({"target": "edit", "codec": "dnxhr"}, (1920, 1080), HDR, "dnxhd in .mov, yuv422p10le"),
        ({"target": "tv", "codec": "av1"}, (1920, 1080), SDR_444, "av1 in .mp4, yuv420p10le"),
        ({"target": "tv", "codec": "prores"}, (1920, 1080), SDR, "prores in .mkv, yuv422p10le"),
        (
            {"target": "tv", "pixel_format": "yuv420p10le"},
            (64, 64),
            SDR,
            "hevc in .mp4, yuv420p10le",
        ),
        ({"target": "tv", "lossless": True}, (64, 64), ALPHA, "ffv1 in .mp4, yuva444p"),
    ],
)
def test_target_selects_codec_container_and_pixel_format(options, size, video, expected):
    metadata = VideoStreamMetadata(Size(*size), **video)
    output_options = OutputOptions.from_settings(Settings(**options))
    config = select_output_config(None, metadata, Fraction(30), None, output_options)
    assert f"{config}, {config.encoder_config.pixel_format}" == expected


def test_quest_limits_the_bit_rate_unless_one_is_given():
    def get_max_bit_rate(**options):
        metadata = VideoStreamMetadata(Size(7680, 3840), PixelFormat())
        output_options = OutputOptions.from_settings(Settings(target="quest", **options))
        config = select_output_config(None, metadata, Fraction(60), None, output_options)
        return config.encoder_config.level_constraints.max_bit_rate

    assert get_max_bit_rate() == 60_000_000
    assert get_max_bit_rate(bitrate=90_000_000) == 90_000_000


@pytest.mark.parametrize("audio_delay", [0, 0.2])
def test_youtube_output_follows_the_upload_guidance_and_stays_in_sync(audio_delay):
    samples = np.hstack([np.zeros((2, 22050), np.float32), make_tone(0.4, 44100)])

    def add_audio(container):
        return encode_audio(container, "flac", samples, 44100, start=round(audio_delay * 44100))

    source = write_video("in.mkv", make_panning_frames(30), add_streams=add_audio)
    output = upscale_2x(source, target="youtube").output
    assert list_codecs(output) == ["h264", "aac"]
    assert read_profile(output) == "High"
    assert [trak.find(b"edts") for trak in read_moov_box(output).find_all(b"trak")] == [None, None]
    assert read_timestamps_ms(output) == read_timestamps_ms(source)
    assert [n for n, frame in enumerate(decode_video(output)) if frame.key_frame][:3] == [0, 12, 24]
    decoded_samples, sample_rate = decode_audio(output)
    assert sample_rate == 48000
    onset_seconds = np.argmax(decoded_samples[0] > 0.1) / sample_rate
    assert onset_seconds == pytest.approx(0.5 + audio_delay, abs=0.002)


def test_tv_output_is_limited_range_420_with_aac():
    source = write_video("in.avi", codec="mjpeg", pix_fmt="yuvj422p", audio_codec="pcm_s16le")
    output = upscale_2x(source, target="tv").output
    assert output.suffix == ".mp4"
    assert list_codecs(output) == ["h264", "aac"]
    assert decode_video(output)[0].format.name == "yuv420p"
    expected, actual = (
        read_frame_arrays(path, "rgb24").mean((0, 1, 2)) for path in (source, output)
    )
    assert actual == pytest.approx(expected, abs=2.5)


def test_target_drops_an_unsupported_stream_with_a_warning():
    def attach_font(container):
        container.add_attachment("font.ttf", "font/ttf", b"glyphs")

    (warning,) = upscale_2x(write_video("in.mkv", add_streams=attach_font), target="tv").warnings
    assert warning.startswith("dropping its track 1 (attachment")


def test_edit_output_repeats_frames_to_a_constant_rate():
    timestamps_ms = [0, 40, 80, 200, 241, 280, 320, 360]
    source = write_video("in.mp4", timestamps_ms=timestamps_ms, audio_codec="aac")
    output = upscale_2x(source, target="edit").output
    assert output.suffix == ".mov"
    assert list_codecs(output) == ["prores", "pcm_s24le"]
    assert read_sample_entry(output).kind == b"apch"
    assert read_timestamps_ms(output) == list(range(0, 400, 40))
    frames = read_frame_arrays(output, "rgb24")
    assert [n for n in range(1, 10) if np.array_equal(frames[n], frames[n - 1])] == [3, 4]


@pytest.mark.parametrize(
    ("input_format", "pixel_format", "expected_profile"),
    [
        ("yuv420p", "yuv422p", "DNXHR HQ"),
        ("yuv420p10le", "yuv422p10le", "DNXHR HQX"),
        ("yuv444p", "yuv444p10le", "DNXHR 444"),
    ],
)
def test_dnxhr_profile_follows_the_pixel_format(input_format, pixel_format, expected_profile):
    source = write_video(
        "in.mkv", make_panning_frames(3, (128, 60)), codec="ffv1", pix_fmt=input_format
    )
    output = upscale_2x(source, codec="dnxhr", chunk_frames=2).output
    assert read_timestamps_ms(output) == [0, 40, 80]
    assert read_sample_entry(output).kind == b"AVdh"
    assert read_profile(output) == expected_profile
    assert decode_video(output)[0].format.name == pixel_format


def test_dnxhr_rejects_a_frame_below_its_minimum_size():
    with pytest.raises(OutputError, match="its minimum is 256x120"):
        upscale_2x(write_video("in.mp4"), codec="dnxhr")


@pytest.mark.parametrize("pixel_format", ["yuv444p10le", "yuva444p10le"])
def test_prores_4444_stays_prores_4444(pixel_format):
    frames = [np.dstack([rgb, rgb[..., 1]]) for rgb in make_panning_frames(1)]
    source = write_video(
        "in.mov", frames, codec="prores_ks", pix_fmt=pixel_format, options={"profile": "4444"}
    )
    output = upscale_2x(source).output
    assert output.suffix == ".mov"
    assert read_sample_entry(output).kind == b"ap4h"
    assert decode_video(output)[0].format.name == decode_video(source)[0].format.name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "yuv420p"),
        ({"codec": "hevc"}, "yuv420p"),
        ({"lossless": True}, "yuv422p"),
        ({"codec": "ffv1"}, "yuv422p"),
        ({"pixel_format": "yuv422p"}, "yuv422p"),
    ],
)
def test_8_bit_422_becomes_420_only_in_lossy_h264_and_hevc(options, expected):
    source = write_video("in.mkv", make_panning_frames(1), codec="ffv1", pix_fmt="yuv422p")
    assert decode_video(upscale_2x(source, **options).output)[0].format.name == expected


@pytest.mark.parametrize("input_format", ["yuv420p10le", "bgr0"])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p12le", "gray", "gbrp"])
def test_pixel_format_is_written_with_the_input_levels(input_format, pixel_format):
    source = write_video("in.mkv", make_panning_frames(1), codec="ffv1", pix_fmt=input_format)
    output = upscale_2x(source, pixel_format=pixel_format).output
    assert decode_video(output)[0].format.name == pixel_format
    expected, actual = (
        read_frame_arrays(path, "rgb24").mean((0, 1, 2)) for path in (source, output)
    )
    if pixel_format == "gray":  # FFmpeg's scaler converts all grey as full range
        actual = (actual - 16) * 255 / 219
        luma_weights = (0.2126, 0.7152, 0.0722) if input_format == "bgr0" else (0.299, 0.587, 0.114)
        expected = np.full(3, expected @ luma_weights)
    assert actual == pytest.approx(expected, abs=3)


def test_invalid_pixel_format_is_rejected_with_the_allowed_ones():
    source = write_video("in.mp4", make_panning_frames(1))
    with pytest.raises(SettingsError, match="--pixel-format is yuv42, not"):
        upscale_2x(source, pixel_format="yuv42")
    with pytest.raises(OutputError, match="yuv444p; it supports yuv420p, yuv420p10le"):
        upscale_2x(source, codec="av1", pixel_format="yuv444p")
