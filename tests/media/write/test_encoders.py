"""Every option is applied or rejected, and a bitstream conforms to its declared level."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import make_panning_frames, open_container, read_packets, write_video
from hypothesis import given
from hypothesis import strategies as st

from zoomsr import OutputError, SettingsError, upscale
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.media.write import codecs, levels
from zoomsr.media.write.encode import get_packet_sizes, write_chunk
from zoomsr.media.write.encoder_options import EncoderRequest, build_encoder_options
from zoomsr.media.write.encoders import SOFTWARE_ENCODERS
from zoomsr.media.write.options import OutputOptions

HARDWARE_ENCODERS = sorted(
    name
    for name in av.codecs_available
    if name.startswith(("h264_", "hevc_", "av1_"))
    and name.endswith(("nvenc", "qsv", "amf", "videotoolbox", "mf"))
)


def build_config(size=(1920, 1080), frame_rate=30, input_format=None, **options):
    metadata = VideoStreamMetadata(Size(*size), input_format or PixelFormat())
    arguments = metadata, Fraction(frame_rate), OutputOptions(**options)
    name = codecs.list_candidate_codecs(*arguments)[0]
    config, _ = codecs.build_encoder_config(name, *arguments)
    codecs.validate_encoder_options(config, OutputOptions(**options))
    return config


def encode_noise(config, frame_count, seed=0):
    random, size, pixel_format = (
        np.random.default_rng(seed),
        config.video_metadata.size,
        PixelFormat(),
    )
    frames = (
        Frame(
            n,
            {
                p: random.integers(110, 146, pixel_format.get_plane_shape(p, size), np.uint8)
                for p in pixel_format.planes
            },
            pixel_format,
        )
        for n in range(frame_count)
    )
    write_chunk(chunk := Path("chunk.mkv"), frames, config, None)
    return chunk


@pytest.mark.parametrize(
    ("size", "rate", "codec", "level", "high_tier", "megabits"),
    [
        ((1280, 720), 30, "h264", "4.1", False, 50),
        ((3840, 2160), 60, "h264", "5.2", False, 240),
        ((4096, 2304), 30, "h264", "5.2", False, 240),
        ((4096, 2304), 60, "hevc", "6.0", True, 240),
        ((3840, 2160), 120, "hevc", "5.2", True, 240),
        ((7680, 3840), 30, "hevc", "6.0", True, 240),
        ((7680, 4320), 60, "hevc", "6.1", True, 480),
    ],
)
def test_default_codec_and_level(size, rate, codec, level, high_tier, megabits):
    config = build_config(size, rate)
    assert config.codec == codec
    assert config.level_constraints.level.name == level
    assert config.level_constraints.high_tier == high_tier
    assert config.options["maxrate"] == f"{megabits}000000"


def test_bitrate_lowers_the_tier_and_low_crf_raises_the_level():
    constraints = build_config((7680, 3840), bitrate=60_000_000).level_constraints
    assert not constraints.high_tier
    assert constraints.max_bit_rate == 60_000_000
    assert build_config(bitrate=900_000_000).level_constraints == build_config().level_constraints
    assert build_config(crf=0).level_constraints.level.name == "5.0"
    assert build_config((16384, 8192)).level_constraints.level is None


def test_rate_limited_chunks_last_two_seconds():
    assert build_config().min_chunk_frames == 1
    assert build_config(bitrate=10**7).min_chunk_frames == 60
    assert build_config((7680, 3840)).min_chunk_frames == 60


def test_only_the_default_encode_above_4k_uses_large_blocks():
    def uses_large_blocks(*arguments, **options):
        return "min-cu-size=32" in build_config(*arguments, **options).options["x265-params"]

    assert uses_large_blocks((7680, 3840))
    assert not uses_large_blocks((7680, 3840), crf=16)
    assert not uses_large_blocks((3840, 2160), codec="hevc")


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_encoding_is_deterministic(codec):
    config = build_config((192, 128), codec=codec).with_chunking(10, 100)
    assert len({tuple(read_packets(encode_noise(config, 10))) for _ in range(3)}) == 1


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_non_binding_max_bit_rate_does_not_reduce_quality(codec, monkeypatch):
    """For example, x265's `const-vbv` shrinks the B-frames of portrait video at any limit."""
    config = build_config((360, 640), codec=codec).with_chunking(12, 24)
    grey = np.full((320, 180), 128, np.uint8)
    frames = [
        Frame(index, {"Y": rgb[..., 1], "Cb": grey, "Cr": grey}, PixelFormat())
        for index, rgb in enumerate(make_panning_frames(12, (360, 640), top=50, zoom=0.3))
    ]

    def encode_and_measure():
        write_chunk(chunk := Path("chunk.mkv"), frames, config, None)
        return np.array(get_packet_sizes(chunk))

    limited = encode_and_measure()
    monkeypatch.setattr(levels, "select_level", lambda *_: levels.LevelConstraints())
    assert (limited > 0.7 * encode_and_measure()).all()


def test_exceeded_bitrate_is_reported():
    source = write_video("in.mp4")
    assert upscale(source, "a.mp4", scale=2, model="fast", bitrate="1M").warnings == []
    (warning,) = upscale(source, "b.webm", scale=8, model="fast", bitrate=5000).warnings
    assert "exceeded --bitrate" in warning


@pytest.mark.parametrize("chunk_frames", [1, 1000])
@pytest.mark.parametrize(("crf", "high_tier"), [(16, False), (0, True)])
def test_hevc_declares_the_selected_level_and_tier(chunk_frames, crf, high_tier):
    config = build_config((320, 256), 120, codec="h265", crf=crf).with_chunking(chunk_frames, 1000)
    assert config.level_constraints.high_tier == high_tier
    with open_container(encode_noise(config, 1)) as container:
        hvcc = container.streams[0].codec_context.extradata
    assert bool(hvcc[1] & 0x20) == high_tier
    assert hvcc[12] == 123  # 30 times level 4.1


def test_h264_and_av1_declare_their_levels():
    for codec, level in (
        ("h264", 41),
        ("av1", 9),
    ):  # AV1 has four indices per major level, from 2.0
        with open_container(encode_noise(build_config((64, 64), codec=codec), 1)) as container:
            assert container.streams[0].codec_context.level == level


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_concatenated_chunks_stay_within_the_max_bit_rate(codec):
    unlimited, max_bit_rate = build_config((160, 96), codec=codec), 400_000
    assert 8 * 30 * np.mean(get_packet_sizes(encode_noise(unlimited, 6))) > 3 * max_bit_rate
    limited = build_config((160, 96), codec=codec, bitrate=max_bit_rate).with_chunking(10, 40)
    sizes = [
        size for seed in range(4) for size in get_packet_sizes(encode_noise(limited, 10, seed))
    ]
    assert 0.4 * max_bit_rate < 8 * 30 * np.mean(sizes) <= max_bit_rate


@given(st.integers(10**4, 10**9), st.integers(1, 300), st.lists(st.booleans(), max_size=6))
def test_chunks_at_their_vbv_limit_never_underflow_the_decoder(
    max_bit_rate, frames, drains_at_start
):
    """Each chunk drains its buffer at its start or at its end."""
    rate, buffer = levels.get_chunk_vbv(max_bit_rate, Fraction(frames, 30))
    sizes = []
    for at_start in drains_at_start:
        chunk = [rate // 30 // 8] * frames
        chunk[0 if at_start else -1] += max(buffer - rate // 30, 0) // 8
        sizes += chunk
    assert not levels.has_vbv_underflow(
        max_bit_rate, [(n / 30, size) for n, size in enumerate(sizes)]
    )
    assert levels.has_vbv_underflow(
        max_bit_rate, [(n / 30, max_bit_rate // 8 // 20) for n in range(90)]
    )


@pytest.mark.parametrize("encoder", [*SOFTWARE_ENCODERS, *HARDWARE_ENCODERS])
def test_encoder_defines_every_option(encoder):
    config = build_config(codec=encoder)
    context = av.CodecContext.create(config.encoder, "w")
    ten_bit = build_config(codec=encoder, input_format=PixelFormat(10))
    for variant in (config, replace(config, bitrate=10**7), ten_bit):
        assert codecs.find_unknown_options(variant) == []
    for option in context.supported_options.private:
        value, choices = config.options.get(option.name), [c.name for c in option.choices]
        if value and choices and encoder in HARDWARE_ENCODERS:
            assert value in choices


@pytest.mark.parametrize(
    ("family", "option", "increases"),
    [
        ("nvenc", "cq", True),
        ("qsv", "global_quality", True),
        ("amf", "qvbr_quality_level", False),
        ("videotoolbox", "global_quality", False),
        ("mf", "quality", False),
    ],
)
def test_higher_crf_lowers_the_quality_on_every_hardware_encoder(family, option, increases):
    config = build_config(codec="hevc")
    request = EncoderRequest(
        "hevc", config.video_metadata, 0, None, False, config.level_constraints, None, False
    )
    better, worse = (
        int(build_encoder_options(family, request._replace(crf=crf))[option]) for crf in (10, 30)
    )
    assert (worse > better) == increases


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codec": "ffv1", "crf": 0}, "ffv1 takes no --crf"),
        ({"codec": "prores", "bitrate": 10**7, "preset": "slow"}, "no --preset or --bitrate"),
        ({"codec": "h264", "crf": 60}, "from 0 to 51"),
        ({"codec": "av1", "crf": 0}, "from 1 to 63"),
    ],
)
def test_ignored_option_is_rejected(options, message):
    with pytest.raises(SettingsError, match=message):
        build_config(**options)


@pytest.mark.skipif("h264_v4l2m2m" not in av.codecs_available, reason="only Linux has it")
def test_bit_rate_only_encoder_gets_a_bit_rate_and_rejects_crf():
    assert int(build_config(codec="h264_v4l2m2m").options["b"]) > 10**7
    with pytest.raises(SettingsError, match="takes no --crf"):
        build_config(codec="h264_v4l2m2m", crf=20)


def test_crf_is_rejected_when_alpha_selects_prores():
    frame = np.dstack([make_panning_frames(1)[0], np.full((32, 64), 99, np.uint8)])
    with pytest.raises(OutputError, match="needs prores, which takes no --crf"):
        upscale(write_video("in.mov", [frame], codec="png", pix_fmt="rgba"), crf=20)


def test_open_failure_includes_the_encoder_message():
    with pytest.raises(OutputError, match=r"machine: .*warp"):
        codecs.check_encoder_opens(build_config(preset="warp"))


@pytest.mark.parametrize(
    ("options", "expected"), [({}, True), ({"bitrate": 10**8}, True), ({"preset": "fast"}, False)]
)
def test_x265_queue_is_short_above_4k_unless_a_preset_is_given(options, expected):
    parameters = build_config((7680, 3840), **options).options["x265-params"]
    assert ("bframes=0:frame-threads=1" in parameters) == expected


@pytest.mark.parametrize(
    ("encoder", "input_format", "expected"),
    [
        ("h264_amf", PixelFormat(10), "yuv420p"),
        ("hevc_amf", PixelFormat(10), "p010le"),
        ("av1_nvenc", PixelFormat(8, (1, 1)), "yuv420p"),
        ("hevc_nvenc", PixelFormat(8, (1, 1)), "yuv444p"),
    ],
)
def test_hardware_encoder_gets_only_formats_that_it_opens(encoder, input_format, expected):
    if encoder not in HARDWARE_ENCODERS:
        pytest.skip(f"this build has no {encoder}")
    assert build_config(input_format=input_format, codec=encoder).pixel_format == expected


def build_hardware_options(family, codec="hevc", **options):
    config = build_config(codec="hevc", **options)
    constraints = config.level_constraints
    vbv = levels.get_chunk_vbv(constraints.max_bit_rate, Fraction(2))
    request = EncoderRequest(
        codec, config.video_metadata, 18, None, False, constraints, vbv, bool(config.bitrate)
    )
    return build_encoder_options(family, request)


def test_amf_uses_no_pre_analysis_at_10_bits():
    assert build_hardware_options("amf")["rc"] == "qvbr"
    options = build_hardware_options("amf", input_format=PixelFormat(10))
    assert options["rc"] == "vbr_peak"
    assert options["min_qp_p"] == "18"
    assert "preanalysis" not in options


@pytest.mark.parametrize(("codec", "expected_qp"), [("hevc", "18"), ("av1", "90")])
def test_nvenc_keeps_the_chunk_buffer_size_under_a_bit_rate_limit(codec, expected_qp):
    options = build_hardware_options("nvenc", codec, bitrate=10**7)
    assert "cq" not in options
    assert options["bufsize"] == "5000000"
    assert options["qmin"] == expected_qp


def test_media_foundation_uses_hardware_and_the_high_profile():
    options = build_hardware_options("mf", "h264")
    assert options["hw_encoding"] == "1"
    assert options["profile"] == "100"
