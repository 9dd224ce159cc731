"""Subtitles, data, secondary video and container metadata are kept, or their loss is reported."""

import struct
from fractions import Fraction
from io import BytesIO
from itertools import accumulate
from pathlib import Path

import av
import pytest
from av.stream import Disposition
from helpers import (
    MILLISECOND,
    add_audio_stream,
    edit_track,
    load_courtyard_image,
    make_packet,
    make_panning_frames,
    open_container,
    read_moov_box,
    read_packets,
    read_sample_entry,
    write_video,
)
from output_helpers import list_codecs, upscale_2x

from zoomsr import OutputError
from zoomsr.media.boxes import ebml, matroska, mp4_boxes
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.write import mp4, mp4_extras

XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"/>'
    b"</rdf:RDF></x:xmpmeta>"
)
TRAILERS = {
    "samsung": bytes(Mp4Box(b"sefd", b"SEFH" + bytes(12) + b"SEFT")),
    "insta360": b"\x0a\x06SERIAL" + bytes(40) + b"8db42d694ccc418790edff439fe026bf",
}


def add_subrip_stream(container):
    stream = container.add_mux_stream("subrip", time_base=MILLISECOND)
    stream.metadata["language"] = "ger"
    return [make_packet(stream, "Grüße".encode(), 80, 120)]


def add_dvd_subtitle_stream(container, start_ms=40):
    stream = container.add_mux_stream("dvd_subtitle", time_base=MILLISECOND)
    return [make_packet(stream, bytes.fromhex("000a0004 0000 0004 01ff"), start_ms, 100)]


def add_secondary_video(container, codec="libx264", frame_count=12):
    options = {"bf": "3", "b_strategy": "0"} if codec == "libx264" else {}
    stream = container.add_stream(codec, 25, options, width=16, height=16)
    frames = map(av.VideoFrame.from_ndarray, make_panning_frames(frame_count, (16, 16)))
    return [packet for frame in [*frames, None] for packet in stream.encode(frame)]


def add_chapters(container):
    container.metadata["title"] = "Été [b]"
    container.set_chapters(
        [
            {"id": n + 1, "start": 160 * n, "end": 160 * n + 160, "time_base": MILLISECOND}
            | {"metadata": {"title": title}}
            for n, title in enumerate(("One", "Två"))
        ]
    )


def write_video_with_data_track(sample_entry_type):
    def add_data_stream(container):
        stream = container.add_data_stream("bin_data")
        stream.time_base = MILLISECOND
        return [make_packet(stream, b"sample %d" % n, 100 * n, 100) for n in range(3)]

    entry = Mp4Box(sample_entry_type, struct.pack(">2I", 0, 1))
    path = write_video("in.mp4", add_streams=add_data_stream)
    return edit_track(path, lambda trak: mp4_boxes.replace_sample_entry(trak, entry), track_id=2)


def append_bytes(path, data):
    path.write_bytes(path.read_bytes() + data)
    return path


def decode_secondary_video(path):
    """Return every frame that can be recovered, whatever the edit list hides."""
    with av.open(str(path), container_options={"ignore_editlist": "1"}) as container:
        return [frame.to_ndarray().tobytes() for frame in container.decode(video=1)]


def read_chapters(path):
    with open_container(path) as container:
        return [(c["start"] * c["time_base"], c["metadata"]["title"]) for c in container.chapters()]


def read_subtitle_header(path):
    with open_container(path) as container:
        return container.streams.subtitles[0].codec_context.extradata


def test_text_subtitles_are_converted_between_containers():
    mp4_path = upscale_2x(write_video("in.mkv", add_streams=add_subrip_stream), "a.mp4").output
    assert (80, "\0\7Grüße".encode()) in read_packets(mp4_path, subtitles=0)
    mkv_path = upscale_2x(mp4_path, "b.mkv").output
    assert read_packets(mkv_path, subtitles=0) == [(80, "Grüße".encode())]
    with open_container(mkv_path) as container:
        assert container.streams.subtitles[0].language == "ger"


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_subtitles_do_not_become_a_default_stream(name):
    options = {"default_mode": "passthrough"}
    source = write_video("in.mkv", add_streams=add_subrip_stream, muxer_options=options)
    with open_container(upscale_2x(source, name).output) as container:
        assert not container.streams.subtitles[0].disposition & Disposition.default


def test_stream_that_trimming_empties_is_reported():
    source = write_video("in.mkv", add_streams=add_subrip_stream)
    (warning,) = upscale_2x(source, "out.mp4", start=0.24).warnings
    assert warning.startswith("track 1 (subtitle, subrip) has no packets")


def test_webvtt_with_mkvmerge_codec_id_is_kept():
    def add_webvtt_stream(container):
        stream = container.add_mux_stream("webvtt", time_base=MILLISECOND)
        stream.metadata["language"] = "ger"
        return [make_packet(stream, b"Hello", 80, 120)]

    source = write_video(
        "in.mkv", add_streams=add_webvtt_stream, muxer_options={"write_crc32": "0"}
    )
    codec_id = b"S_TEXT/WEBVTT".ljust(len(b"D_WEBVTT/SUBTITLES"), b"\0")
    data = source.read_bytes().replace(b"D_WEBVTT/SUBTITLES", codec_id)
    source.write_bytes(data.replace(b"\n\nHello", b"Hello!!"))
    output = upscale_2x(source).output
    assert codec_id in output.read_bytes()
    assert read_packets(output, subtitles=0) == [(80, b"Hello!!")]
    with open_container(output) as container:
        assert container.streams[1].language == "ger"
    assert (80, b"\0\7Hello!!") in read_packets(upscale_2x(source, "out.mp4").output, subtitles=0)


def test_dvd_subtitles_get_the_frame_size_and_the_ifo_palette():
    source = write_video("VTS_01_1.vob", codec="mpeg2video", add_streams=add_dvd_subtitle_stream)
    ifo = bytearray(b"DVDVIDEO-VTS".ljust(4096, b"\0"))
    ifo[0xCC:0xD0] = (1).to_bytes(4)  # the sector of a table of one program chain, at offset 16
    ifo[2048:2064] = struct.pack(">H6xB3xI", 1, 0x81, 16)
    ifo[2064 + 0xA4 : 2064 + 0xE4] = bytes([0, 16, 128, 128, 0, 81, 240, 90] * 8)
    Path("VTS_01_0.IFO").write_bytes(ifo)
    output = upscale_2x(source).output
    assert output.suffix == ".mkv"
    assert read_subtitle_header(output).startswith(b"size: 64x32\npalette: 000000, fe0000, ")


def test_dvd_subtitles_in_mp4_keep_their_own_canvas():
    source = write_video("in.mp4", add_streams=add_dvd_subtitle_stream)
    canvas = struct.pack(">2I", 720 << 16, 480 << 16)
    edit_track(
        source, lambda trak: trak.map_boxes((b"tkhd",), lambda b: b.patch_body(76, canvas)), 2
    )
    assert mp4.get_track_size(read_moov_box(upscale_2x(source).output), 2) == (720, 480)
    assert read_subtitle_header(upscale_2x(source, "out.mkv").output).startswith(b"size: 720x480")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_ass_layout_resolution_is_the_input_size(newline):
    def add_ass_stream(container):
        stream = container.add_stream("ass", time_base=MILLISECOND)
        lines = [b"[Script Info]", b"PlayResX: 640", b"", b"[Events]", b""]
        stream.codec_context.subtitle_header = newline.join(lines)
        return [make_packet(stream, b"0,0,Default,,0,0,0,,Hello", 40, 80)]

    source = write_video("in.mkv", add_streams=add_ass_stream)
    output = upscale_2x(source).output
    layout = newline.join([b"[Script Info]", b"LayoutResX: 64", b"LayoutResY: 32"])
    expected = read_subtitle_header(source).replace(b"[Script Info]", layout)
    assert read_subtitle_header(output) == expected
    assert read_subtitle_header(upscale_2x(output).output) == expected


def test_teletext_is_copied_to_mpegts_and_rejected_elsewhere_before_upscaling():
    def add_teletext_stream(container):
        stream = container.add_mux_stream("dvb_teletext", time_base=MILLISECOND)
        payload = b"\x10" + (b"\x03\x2c\xe7\xe4\xa8\xa8" + b"\x04" * 40) * 3
        return [make_packet(stream, payload, 100 * n, 100) for n in range(3)]

    source = write_video("in.ts", add_streams=add_teletext_stream, audio_codec="mp2")
    output = upscale_2x(source).output
    assert list_codecs(output) == ["h264", "dvb_teletext", "mp2"]
    assert len(read_packets(output, subtitles=0)) == 3
    progress = []
    with pytest.raises(OutputError, match=r"dvb_teletext.*in \.ts can"):
        upscale_2x(source, "out.mkv", progress=progress.append)
    assert "enlarging" not in [update.stage for update in progress]
    assert "dvb_teletext" in upscale_2x(source, "out.mp4", drop_unsupported=True).warnings[0]


def test_streams_that_start_late_are_found():
    def add_late_streams(container):
        packets = add_audio_stream(container, "ac3", 0.2)
        for packet in packets:
            packet.pts = packet.dts = packet.pts + 12 * 48000
        return packets + add_dvd_subtitle_stream(container, 12_000)

    frames = make_panning_frames(1, (16, 16)) * 320
    source = write_video("in.vob", frames, codec="mpeg2video", add_streams=add_late_streams)
    with open_container(source) as container:
        assert not any(stream.codec_context.rate for stream in container.streams.audio)
    output = upscale_2x(source).output
    assert read_packets(output, audio=0)[0][0] == pytest.approx(12_000, abs=50)
    assert [pts for pts, _ in read_packets(output, subtitles=0)] == [pytest.approx(12_000, abs=50)]


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_chapters_and_title_are_kept_and_trimmed(name):
    source = write_video(name, add_streams=add_chapters)
    output = upscale_2x(source).output
    assert read_chapters(output) == [(0, "One"), (Fraction(4, 25), "Två")]
    with open_container(output) as container:
        assert container.metadata["title"] == "Été [b]"
    assert read_chapters(upscale_2x(source, f"b{source.suffix}", start=0.2).output) == [(0, "Två")]


def test_ordered_editions_are_copied_or_reported():
    def encode_edition(uid):
        atom = ebml.encode_children({0x73C4: uid, 0x91: 0, 0x92: uid * 10**8})
        edition = ebml.encode_children({matroska.EDITION_FLAG_ORDERED: 1, 0xB6: atom})
        return ebml.encode_element(matroska.EDITION_ENTRY, edition)

    def add_placeholder(container):
        chapter = {"id": 1, "start": 0, "end": 1, "time_base": MILLISECOND}
        container.set_chapters([chapter | {"metadata": {"title": "#" * 300}}])

    source = write_video("in.mkv", add_streams=add_placeholder, muxer_options={"write_crc32": "0"})
    placeholder, editions = matroska.read_chapters(source), encode_edition(1) + encode_edition(2)
    padded = editions + ebml.encode_void(len(placeholder) - len(editions))
    source.write_bytes(source.read_bytes().replace(placeholder, padded))
    result = upscale_2x(source)
    assert matroska.read_chapters(result.output).startswith(editions)
    assert result.warnings == []
    assert "editions" in upscale_2x(source, "out.mp4").warnings[0]
    assert "editions" in upscale_2x(source, "trimmed.mkv", start=0.04).warnings[0]


def test_cover_art_is_kept_across_containers():
    load_courtyard_image().resize((32, 16)).save(cover := BytesIO(), "JPEG")

    def attach_cover(container):
        container.add_attachment("cover.jpg", "image/jpeg", cover.getvalue())

    path = write_video("in.mkv", make_panning_frames(2), add_streams=attach_cover)
    for name in ("a.mkv", "b.mp4", "c.mp4", "d.mkv"):
        path = upscale_2x(path, name, scale=1).output
        with open_container(path) as container:
            stream = container.streams.video[1]
            assert stream.disposition & Disposition.attached_pic
            assert bytes(next(container.demux(stream))) == cover.getvalue()


def test_attachment_requires_matroska():
    def attach_font(container):
        container.add_attachment("font.ttf", "font/ttf", b"glyphs")

    source = write_video("in.mkv", add_streams=attach_font)
    with open_container(upscale_2x(source).output) as container:
        assert container.streams.attachments[0].data == b"glyphs"
    with pytest.raises(OutputError, match=r"attachment.*in \.mkv can"):
        upscale_2x(source, "out.mp4")
    assert not Path("out.mp4").exists()
    assert "dropping" in upscale_2x(source, "out.mp4", drop_unsupported=True).warnings[0]


@pytest.mark.parametrize("sample_entry_type", [b"gpmd", b"camm", b"mett", b"zzzz"])
@pytest.mark.parametrize("name", ["out.mp4", "out.mov"])
def test_data_track_of_any_type_is_kept(sample_entry_type, name):
    output = upscale_2x(write_video_with_data_track(sample_entry_type), name).output
    assert read_packets(output, data=0) == [(100 * n, b"sample %d" % n) for n in range(3)]
    assert read_sample_entry(output, 1).kind == sample_entry_type


def test_data_track_with_zero_sample_durations_is_kept():
    source = write_video_with_data_track(b"fdsc")
    expected = [data for _, data in read_packets(source, data=0)]
    stts = Mp4Box(b"stts", struct.pack(">4I", 0, 1, len(expected), 0))
    edit_track(
        source, lambda t: t.map_boxes((b"mdia", b"minf", b"stbl", b"stts"), lambda _: stts), 2
    )
    assert read_packets(source, data=0) == []  # FFmpeg discards the track
    assert [data for _, data in read_packets(upscale_2x(source).output, data=0)] == expected


def test_data_track_is_rejected_for_matroska():
    with pytest.raises(OutputError, match=r"in \.mp4 can"):
        upscale_2x(write_video_with_data_track(b"camm"), "out.mkv")


@pytest.mark.parametrize("durations_ms", [[320], [100, 100, 120]])
def test_edit_list_keeps_its_duration_and_data_samples(durations_ms):
    """The edit presents 160 ms from 80 ms on, as after a trim on a phone."""

    def add_data_stream(container):
        stream = container.add_data_stream("bin_data")
        stream.time_base = MILLISECOND
        samples = zip(accumulate([0, *durations_ms]), durations_ms, strict=False)
        return [make_packet(stream, b"at %d" % pts, pts, duration) for pts, duration in samples]

    def trim_track(trak):
        timescale = int.from_bytes(trak.require(b"mdia", b"mdhd").body[12:16])
        elst = Mp4Box(b"elst", struct.pack(">5I", 0, 1, 160, timescale * 80 // 1000, 1 << 16))
        return trak.map_boxes((b"edts", b"elst"), lambda _: elst)

    def read_edit_ends(path):
        return [mp4.get_edit_end(read_moov_box(path), track_id) for track_id in (1, 2)]

    options = {"muxer_options": {"movie_timescale": "1000"}, "options": {"bf": "0"}}
    source = write_video("in.mp4", add_streams=add_data_stream, **options)
    for track_id in (1, 2):
        edit_track(source, trim_track, track_id)
    output = upscale_2x(source).output
    assert read_edit_ends(output) == [Fraction(4, 25)] * 2
    with av.open(output, container_options={"advanced_editlist": "0"}) as container:
        samples = [
            (p.pts * p.time_base * 1000, bytes(p)) for p in container.demux(data=0) if p.size
        ]
    assert samples == [(-80, b"at 0"), (20, b"at 100"), (120, b"at 200")][: len(durations_ms)]
    with open_container(output) as container:
        assert container.duration == 160_000
    assert read_edit_ends(upscale_2x(source, "b.mp4", start=0.04).output) == [Fraction(3, 25)] * 2


@pytest.mark.parametrize(
    ("name", "start", "expected_frame"),
    [("a.mov", 0, "04"), ("b.mov", 0.2, "09"), ("c.mkv", 0.2, "09")],
)
def test_timecode_is_advanced_by_the_skipped_frames(name, start, expected_frame):
    source = write_video("in.mov", add_streams=lambda c: c.metadata.update(timecode="01:02:03:04"))
    with open_container(upscale_2x(source, name, start=start).output) as container:
        metadata = {key.lower(): value for key, value in container.streams[0].metadata.items()}
    assert metadata["timecode"] == f"01:02:03:{expected_frame}"


def test_secondary_video_is_copied():
    source = write_video("in.mp4", make_panning_frames(12), add_streams=add_secondary_video)
    packets = read_packets(upscale_2x(source).output, video=1)
    assert len(packets) == 12
    assert packets == read_packets(source, video=1)


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "out.ts"])
def test_trimmed_frames_of_secondary_video_cannot_be_recovered(name):
    source = write_video("in.mp4", make_panning_frames(12), add_streams=add_secondary_video)
    output = upscale_2x(source, name, start=0.12, end=0.28).output
    assert decode_secondary_video(output) == decode_secondary_video(source)[3:7]
    with open_container(output) as container:
        assert container.duration == pytest.approx(160_000, abs=1000)


def test_unsupported_secondary_video_is_transcoded_losslessly():
    source = write_video(
        "in.wmv", codec="mpeg4", add_streams=lambda c: add_secondary_video(c, "wmv2", 1)
    )
    (frame,) = decode_secondary_video(upscale_2x(source).output)
    assert [frame] == decode_secondary_video(source)


def test_vendor_user_data_is_kept():
    source, udta = write_video("in.mp4"), Mp4Box.from_children(b"udta", Mp4Box(b"FIRM", b"HD7"))
    with source.open("r+b") as file:
        mp4_boxes.rewrite_moov(file, lambda moov: moov.with_boxes([udta]))
    assert read_moov_box(upscale_2x(source).output).require(b"udta", b"FIRM").body == b"HD7"


def test_xmp_is_kept_or_reported():
    xmp_box = bytes(Mp4Box(b"uuid", mp4_extras.XMP_UUID + XMP))
    source = append_bytes(write_video("in.mp4"), xmp_box)
    assert upscale_2x(source).output.read_bytes().count(xmp_box) == 1
    with open_container(upscale_2x(source, "out.mkv").output) as container:
        assert container.metadata["XMP"] == XMP.decode()
    assert "XMP" in upscale_2x(source, "out.ts").warnings[0]


@pytest.mark.parametrize("trailer", TRAILERS.values(), ids=TRAILERS)
def test_camera_trailer_is_kept_unless_the_output_is_trimmed(trailer):
    source = append_bytes(write_video("in.mp4"), trailer)
    result = upscale_2x(source)
    assert result.output.read_bytes().endswith(trailer)
    assert result.warnings == []
    trimmed = upscale_2x(source, "trimmed.mp4", start=0.08)
    assert trailer not in trimmed.output.read_bytes()
    assert "camera's data" in trimmed.warnings[0]


def test_padding_and_truncated_media_data_are_not_trailers():
    data = write_video("in.mp4").read_bytes()
    for changed_data in (data + bytes(100), data[:-50]):
        Path("in.mp4").write_bytes(changed_data)
        assert mp4_extras.find_trailer(Path("in.mp4")) is None
