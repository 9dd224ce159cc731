"""The selected frames as a whole decide the format, and no frame is stretched or shrunk."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import make_panning_frames, open_container, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from media.read.video_fixtures import concatenate_files, read_video

from zoomsr import InputError
from zoomsr.imaging import colour
from zoomsr.media.colour_override import ColourOverride
from zoomsr.media.read import format_changes

PQ, HLG = 16, 18


def write_square(name, size, frame_count, aspect_ratio=1, codec="libx264", **attributes):
    """Write a white rectangle that is displayed as a square, 16 pixels high."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    image[8:24, 8 : 8 + round(16 / aspect_ratio)] = 255
    frames, aspect_ratio = [image] * frame_count, Fraction(aspect_ratio)
    return write_video(name, frames, codec=codec, sample_aspect_ratio=aspect_ratio, **attributes)


def join_packets(name, *paths):
    """Concatenate the videos' packets under the first one's header."""
    index = 0
    with av.open(name, "w") as output:
        for path in paths:
            with open_container(path) as container:
                if not index:
                    stream = output.add_stream_from_template(container.streams.video[0])
                for packet in filter(lambda packet: packet.size, container.demux()):
                    packet.stream, packet.time_base = stream, Fraction(1, 25)
                    packet.pts, packet.dts, packet.duration = index, index, 1
                    output.mux(packet)
                    index += 1
    return Path(name)


def assert_squares_keep_their_shape(metadata, frames):
    video = metadata.video_metadata
    for frame in frames:
        is_white = frame.get_luma_8bit() > 128
        width = is_white.any(0).sum() * video.size.width / frame.size.width
        height = is_white.any(1).sum() * video.size.height / frame.size.height
        assert width * (video.sample_aspect_ratio or 1) / height == pytest.approx(1, abs=0.04)
        assert height >= 15.5


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([(48, 32), (64, 96), (96, 64), (192, 128), (128, 48)]),
            st.integers(2, 5),
            st.sampled_from([1, Fraction(4, 3), Fraction(8, 9)]),
        ),
        min_size=2,
        max_size=3,
    )
)
def test_no_frame_is_stretched_or_shrunk(segments):
    parts = [write_square(f"{n}.ts", *segment) for n, segment in enumerate(segments)]
    metadata, _, frames = read_video(concatenate_files("in.ts", *parts))
    assert len(frames) == sum(frame_count for _, frame_count, _ in segments)
    assert_squares_keep_their_shape(metadata, frames)
    has_changes = len({(size, aspect_ratio) for size, _, aspect_ratio in segments}) > 1
    assert bool(metadata.notices) == has_changes


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("in.webm", "libvpx", "yuv420p"),
        ("in.webm", "libvpx-vp9", "yuv420p"),
        ("in.mov", "mjpeg", "yuvj422p"),
        ("in.mov", "png", "rgb24"),
    ],
)
def test_portrait_frames_are_padded_in_any_codec(name, codec, pix_fmt):
    landscape = write_square(f"a{name}", (96, 64), 6, codec=codec, pix_fmt=pix_fmt)
    portrait = write_square(f"b{name}", (64, 96), 3, codec=codec, pix_fmt=pix_fmt)
    metadata, _, frames = read_video(join_packets(name, landscape, portrait))
    assert metadata.video_metadata.size == (144, 96)
    assert_squares_keep_their_shape(metadata, frames)
    assert colour.frame_to_rgb24(frames[-1])[:, 0].max() <= 1
    assert "6 frames of 96x64, 3 frames of 64x96" in metadata.notices[0]


def test_sampling_intra_only_video_finds_the_exact_change(monkeypatch):
    monkeypatch.setattr(format_changes, "MAX_EXHAUSTIVE_PIXELS", 0)
    options = {"codec": "mjpeg", "pix_fmt": "yuvj420p"}
    parts = (
        write_square("a.mov", (48, 32), 17, **options),
        write_square("b.mov", (96, 64), 2, **options),
    )
    metadata, _, _ = read_video(join_packets("in.mov", *parts))
    assert [change.packet_index for change in metadata.geometry_changes] == [0, 17]


def test_most_frames_decide_the_aspect_ratio():
    lead_in = write_square("a.ts", (96, 64), 3, Fraction(8, 9), "mpeg2video")
    film = write_square("b.ts", (96, 64), 12, Fraction(32, 27), "mpeg2video")
    metadata, _, frames = read_video(concatenate_files("in.ts", lead_in, film))
    assert metadata.video_metadata.sample_aspect_ratio == Fraction(32, 27)
    assert [frame.size for frame in frames] == [(128, 64)] * 3 + [(96, 64)] * 12


@pytest.mark.parametrize(
    ("start", "end", "expected_size"), [(None, 0.2, (48, 32)), (0.2, None, (64, 96))]
)
def test_only_the_selected_frames_count(start, end, expected_size):
    parts = write_square("a.ts", (48, 32), 5), write_square("b.ts", (64, 96), 5, color_trc=PQ)
    metadata, _, frames = read_video(concatenate_files("in.ts", *parts), start=start, end=end)
    assert metadata.video_metadata.size == expected_size
    assert {frame.size for frame in frames} == {expected_size}
    assert (metadata.video_metadata.transfer == PQ) == bool(start)
    assert not metadata.notices


@pytest.mark.parametrize(("angle", "flip"), [(90, 0), (180, 0), (270, 0), (0, 1), (90, 1)])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p"])
def test_frames_with_another_orientation_are_rotated(angle, flip, pix_fmt):
    options = {"pix_fmt": pix_fmt, "options": {"bf": "0"}}
    upright = write_video("a.h264", make_panning_frames(4, (32, 32)), **options)
    with open_container(
        write_video("b.h264", make_panning_frames(2, (32, 32)), **options)
    ) as plain:
        description = f"h264_metadata=display_orientation=insert:rotate={angle}"
        tagger = av.BitStreamFilterContext(
            description + ":flip=horizontal" * flip, plain.streams[0]
        )
        tagged = [
            bytes(p) for packet in plain.demux() if packet.size for p in tagger.filter(packet)
        ]
    Path("b.h264").write_bytes(b"".join(tagged))
    rotated, _, stored_frames = read_video("b.h264")
    a, b, _, c, d, *_ = np.sign(rotated.video_metadata.display_matrix)
    y, x = np.mgrid[-31:32:2, -31:32:2]
    expected = np.empty((32, 32), np.uint8)
    expected[(b * x + d * y + 31) // 2, (a * x + c * y + 31) // 2] = stored_frames[1].planes["Y"]
    metadata, _, frames = read_video(concatenate_files("in.h264", upright, Path("b.h264")))
    assert metadata.video_metadata.display_matrix is None
    assert np.array_equal(frames[5].planes["Y"], expected)


def test_deeper_frames_decide_the_bit_depth():
    parts = write_video("a.ts", make_panning_frames(70)), write_video("b.ts", pix_fmt="yuv420p10le")
    metadata, _, frames = read_video(concatenate_files("in.ts", *parts))
    assert metadata.video_metadata.bit_depth == 10
    assert (frames[-1].planes["Y"] % 4).any()


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("transfers", [(1, PQ), (HLG, 1), (PQ, HLG), (2, HLG), (PQ, 2)])
def test_mixed_dynamic_ranges_are_refused(codec, transfers):
    parts = [write_video(f"{code}.ts", codec=codec, color_trc=code) for code in transfers]
    path = concatenate_files("in.ts", *parts)
    with pytest.raises(InputError, match=r"frames \(from 0\.320 s\).*--start and --end"):
        read_video(path)
    metadata, _, _ = read_video(path, colour_override=ColourOverride(transfer=HLG))
    assert metadata.video_metadata.transfer == HLG


def test_sdr_transfers_may_mix_but_gamuts_cause_a_warning():
    standard = write_video("a.ts", color_trc=6, color_primaries=6)
    high_definition = write_video("b.ts", color_trc=1, color_primaries=1)
    wide = write_video("c.ts", color_trc=14, color_primaries=9)
    assert not read_video(concatenate_files("in.ts", standard, high_definition))[0].notices
    (warning,) = read_video(concatenate_files("in.ts", standard, wide))[0].notices
    assert "primaries change" in warning


@pytest.mark.parametrize(("end", "is_reported"), [(None, True), (0.2, False)])
def test_late_captions_are_reported(end, is_reported):
    slice_code, caption = b"\0\0\1\1", b"\0\0\1\xb2GA94\3\x41\xff\xfc\xc8\xe9\xff"
    data = write_video("in.m2v", codec="mpeg2video", options={"bf": "0"}).read_bytes()
    head, _, last_frame = data.rpartition(slice_code)
    Path("in.m2v").write_bytes(head + caption + slice_code + last_frame)
    notices = read_video("in.m2v", end=end)[0].notices
    assert any("closed captions" in notice for notice in notices) == is_reported
