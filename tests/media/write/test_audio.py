"""Audio is copied if possible, and is otherwise transcoded with its duration and pitch."""

import struct
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
import numpy as np
import pytest
from av.stream import Disposition
from helpers import (
    add_audio_stream,
    add_to_sample_entry,
    invoke_cli,
    make_panning_frames,
    open_container,
    read_packets,
    read_sample_entry,
    run_cli_subprocess,
    write_video,
)
from output_helpers import decode_audio, encode_audio, list_codecs, make_tone, upscale_2x

from zoomsr import OutputError
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.write.ambisonics import create_stereo_mixer

SA3D = Mp4Box(b"SA3D", struct.pack(">BBIBB5I", 0, 0, 1, 0, 0, 4, 0, 1, 2, 3))


def measure_frequency(samples, sample_rate):
    return np.abs(np.fft.rfft(samples, sample_rate)).argmax()


def write_video_with_tone(name, codec, samples, layout="stereo", **options):
    return write_video(
        name, add_streams=lambda c: encode_audio(c, codec, samples, layout=layout), **options
    )


def write_format_change(codec, sample_rate, layout):
    """Write MPEG-TS with 0.6 s of 48 kHz stereo, followed by 0.6 s of another format."""
    elementary_stream, muxer = BytesIO(), "adts" if codec == "aac" else codec
    for part_rate, part_layout in ((48000, "stereo"), (sample_rate, layout)):
        samples = make_tone(0.6, part_rate, [0.2] * av.AudioLayout(part_layout).nb_channels)
        with av.open(part := BytesIO(), "w", muxer) as container:
            container.mux(encode_audio(container, codec, samples, part_rate, part_layout))
        elementary_stream.write(part.getvalue())

    def add_elementary_stream(container):
        stream, packets, seconds = container.add_mux_stream(codec, 48000), [], 0
        with av.open(BytesIO(elementary_stream.getvalue()), "r") as audio:
            for packet in audio.demux():
                if packet.size:
                    (frame,) = packet.decode()
                    packet.stream, packet.time_base = stream, Fraction(1, 90000)
                    packet.pts = packet.dts = round(seconds * 90000)
                    packet.duration = round(frame.samples / frame.sample_rate * 90000)
                    seconds += frame.samples / frame.sample_rate
                    packets.append(packet)
        return packets

    return write_video(
        "in.ts", make_panning_frames(30, (16, 16)), add_streams=add_elementary_stream
    )


def test_audio_is_copied_with_its_metadata_and_disposition():
    def add_streams(container):
        packets = add_audio_stream(container, "flac", 0.3, language="eng")
        packets += add_audio_stream(container, "ac3", 0.3, language="jpn", title="Commentary")
        container.streams.audio[1].disposition = Disposition.comment
        return packets

    source = write_video("in.mkv", add_streams=add_streams)
    output = upscale_2x(source).output
    for index in (0, 1):
        assert read_packets(output, audio=index) == read_packets(source, audio=index)
    with open_container(output) as container:
        commentary = container.streams.audio[1]
        assert commentary.language == "jpn"
        assert commentary.metadata["title"] == "Commentary"
        assert commentary.disposition == Disposition.comment


@pytest.mark.parametrize(("codec", "expected_suffix"), [("aac", ".mp4"), ("mp2", ".mkv")])
def test_default_container_is_one_in_which_players_support_the_audio(codec, expected_suffix):
    assert upscale_2x(write_video("in.ts", audio_codec=codec)).output.suffix == expected_suffix


def test_blu_ray_pcm_is_kept_exactly():
    source = write_video("in.m2ts", audio_codec="pcm_bluray")
    np.testing.assert_array_equal(
        decode_audio(upscale_2x(source).output)[0], decode_audio(source)[0]
    )


@pytest.mark.parametrize(
    ("name", "codec"), [("in.wmv", "wmav2"), ("in.avi", "adpcm_ms"), ("in.flv", "adpcm_swf")]
)
def test_unsupported_codec_is_decoded_losslessly(name, codec):
    def add_stream(container):
        stream = container.add_stream(codec, 44100, layout="mono", bit_rate=64000)
        frame = av.AudioFrame.from_ndarray(make_tone(0.32, 44100, [0.3]), "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 44100, 0, Fraction(1, 44100)
        return [*stream.encode(frame), *stream.encode()]

    source = write_video(name, codec="flv" if name == "in.flv" else "mpeg4", add_streams=add_stream)
    assert "decoded without loss" in invoke_cli("upscale", source, "-x2", "--model", "fast").stderr
    np.testing.assert_array_equal(decode_audio("in_x2.mkv")[0], decode_audio(source)[0])


@pytest.mark.parametrize("codec", ["aac", "ac3", "mp2"])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_lost_transport_packets_do_not_fail_the_job(codec, suffix):
    data = write_video("in.ts", make_panning_frames(12, (16, 16)), audio_codec=codec).read_bytes()
    with open_container("in.ts") as container:
        offsets = sorted({packet.pos for packet in container.demux(audio=0) if packet.pos})
    for offset in offsets[:2]:  # the first packet has the header that describes the stream
        Path("corrupt.ts").write_bytes(data[: offset + 188] + data[offset + 4 * 188 :])
        output = upscale_2x("corrupt.ts", f"{offset}{suffix}").output
        assert len(read_packets(output, video=0)) >= 10
        assert len(read_packets(output, audio=0)) >= len(read_packets("in.ts", audio=0)) - 8


@pytest.mark.parametrize(
    ("codec", "sample_rate", "layout", "name"),
    [
        ("aac", 44100, "stereo", "out.mp4"),
        ("aac", 48000, "5.1", "out.mp4"),
        ("aac", 32000, "5.1", "out.mkv"),
        ("mp2", 32000, "stereo", "out.mkv"),
    ],
)
def test_format_change_is_resampled_to_the_richest_format(codec, sample_rate, layout, name):
    result = upscale_2x(write_format_change(codec, sample_rate, layout), name)
    samples, output_rate = decode_audio(result.output)
    assert output_rate == 48000
    assert len(samples) == av.AudioLayout(layout).nb_channels
    assert samples.shape[1] / output_rate == pytest.approx(1.25, abs=0.08)
    for part in np.array_split(samples[0], 2):
        assert measure_frequency(part, output_rate) == pytest.approx(1000, abs=3)
    (warning,) = result.warnings
    assert "switches between" in warning
    assert f"{layout} at {sample_rate} Hz" in warning


def test_aac_format_change_is_resampled_in_a_pipe():
    source = write_format_change("aac", 32000, "5.1")
    process = run_cli_subprocess("upscale", source, "-x2", "--model", "fast", "-o", "-", check=True)
    Path("out.mkv").write_bytes(process.stdout)
    samples, sample_rate = decode_audio("out.mkv")
    assert samples.shape[1] / sample_rate == pytest.approx(1.27, abs=0.08)
    assert measure_frequency(samples[0, -20000:], sample_rate) == pytest.approx(1000, abs=3)


def test_ac3_layout_change_is_copied():
    source = write_format_change("ac3", 48000, "5.1(side)")
    result = upscale_2x(source)
    payloads = [[data for _, data in read_packets(p, audio=0)] for p in (result.output, source)]
    assert payloads[0] == payloads[1]
    assert result.warnings == []


def test_dv_sample_rate_change_is_resampled():
    for sample_rate, frame_count in ((32000, 1), (48000, 2)):
        with av.open(part := BytesIO(), "w", "dv") as container:
            video = container.add_stream("dvvideo", 25, width=720, height=576)
            packets = encode_audio(container, "pcm_s16le", make_tone(0.2, sample_rate), sample_rate)
            frame = av.VideoFrame.from_ndarray(np.zeros((576, 720, 3), np.uint8))
            for index in range(frame_count):
                frame.pts = index
                packets += video.encode(frame)
            container.mux(packets)
        with Path("in.dv").open("ab") as file:
            file.write(part.getvalue())
    samples, sample_rate = decode_audio(upscale_2x("in.dv", scale=1, fields="progressive").output)
    assert sample_rate == 48000
    assert samples.shape[1] / sample_rate == pytest.approx(0.12, abs=0.003)
    for part in (samples[0, :1900], samples[0, 2000:]):
        assert measure_frequency(part, sample_rate) == pytest.approx(1000, abs=15)


def test_amr_with_several_frames_per_sample_is_kept():
    def add_amr_stream(container):
        with av.open(BytesIO(b"#!AMR\n" + (b"\x3c" + bytes(31)) * 50), "r") as audio:
            stream = container.add_stream_from_template(audio.streams[0], opaque=True)
            packets = [packet for packet in audio.demux() if packet.size]
        for packet in packets:
            packet.stream = stream
        return packets

    source = write_video("in.3gp", make_panning_frames(1), add_streams=add_amr_stream)
    data = bytearray(source.read_bytes())  # regroup 50 samples of one frame as 10 of five
    struct.pack_into(">2I", data, data.rindex(b"stts") + 12, 10, 5 * 160)
    struct.pack_into(">I", data, data.rindex(b"stsc") + 16, 10)
    struct.pack_into(">2I", data, data.rindex(b"stsz") + 8, 5 * 32, 10)
    source.write_bytes(data)
    samples, sample_rate = decode_audio(upscale_2x(source).output)
    assert samples.shape[1] == sample_rate


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s24be"])
def test_trimmed_pcm_has_exactly_the_selected_samples(codec):
    source = write_video("in.mov", audio_codec=codec)
    output = upscale_2x(source, start=0.08, end=0.2).output
    expected = decode_audio(source)[0][:, 3840:9600]
    np.testing.assert_array_equal(decode_audio(output, ignore_editlist="1")[0], expected)


@pytest.mark.parametrize(
    ("audio_codec", "name", "expected_codec"),
    [
        ("aac", "out.mp4", "aac"),
        ("opus", "out.webm", "opus"),
        ("flac", "out.mkv", "flac"),
        ("pcm", "out.mov", "pcm_s24le"),
        ("copy", "out.mkv", "ac3"),
    ],
)
def test_audio_codec_keeps_each_channel_in_sync(audio_codec, name, expected_codec):
    gains = [0.1, 0.2, 0.3, 0, 0.4, 0.5]
    source = write_video_with_tone(
        "in.mp4", "ac3", make_tone(0.32, gains=gains, frequency=90), "5.1(side)"
    )
    output = upscale_2x(source, name, audio_codec=audio_codec).output
    assert list_codecs(output)[1] == expected_codec
    expected, actual = (decode_audio(path)[0][:, 2000:12000] for path in (source, output))
    assert np.abs(actual - expected).max() < 0.05


def test_unsupported_audio_error_names_the_audio_codec_option():
    with pytest.raises(OutputError, match="--audio-codec opus"):
        upscale_2x(write_video("in.mp4", audio_codec="aac"), "out.webm")


def test_ambisonic_layout_is_kept_in_mp4_only():
    source = write_video_with_tone("in.mp4", "aac", make_tone(0.3, gains=[0.1] * 4), "4.0")
    add_to_sample_entry(source, SA3D, track_id=2)
    assert read_sample_entry(upscale_2x(source).output, 1).find(b"SA3D") == SA3D
    with pytest.raises(OutputError, match="ambisonic"):
        upscale_2x(source, "out.mkv")


@pytest.mark.parametrize("options", [{"target": "youtube"}, {"audio_codec": "flac"}])
def test_transcoded_ambisonics_keep_their_channel_order(options):
    gains = np.array([0.4, 0.3, 0.2, 0.1])
    source = write_video_with_tone("in.mp4", "aac", make_tone(0.32, gains=gains), "4.0")
    output = upscale_2x(add_to_sample_entry(source, SA3D, track_id=2), **options).output
    assert read_sample_entry(output, 1).find(b"SA3D") == SA3D
    amplitudes = decode_audio(output)[0][:, 2000:12000].std(axis=1) * np.sqrt(2)
    assert amplitudes == pytest.approx(gains, abs=0.02)


@pytest.mark.parametrize(
    ("view_yaw", "expected"),
    [
        ([(0, 0)], [0.5, 0.5]),
        ([(0, 90)], [1, 0]),
        ([(0, -90)], [0, 1]),
        ([(0, 190), (2, -10)], [0, 1]),
    ],
)
def test_downmix_pans_a_frontal_source_by_the_view(view_yaw, expected):
    mix = create_stereo_mixer(range(4), view_yaw)
    assert mix(np.array([[1.0, 0, 0, 1]]), np.array([1.0]))[0] == pytest.approx(expected, abs=1e-6)


def test_downmix_adds_head_locked_stereo():
    mix = create_stereo_mixer(range(4), [(0, 0)])
    assert mix(np.array([[0, 0, 0, 0, 0.25, 0.5]]), np.zeros(1)).tolist() == [[0.25, 0.5]]
