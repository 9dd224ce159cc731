"""Recording dates and timecodes are kept, and a constant frame rate stays constant."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import make_panning_frames, open_container, read_moov_box, write_video
from hypothesis import given
from hypothesis import strategies as st

from zoomsr import upscale
from zoomsr.media.read.probe import probe_container
from zoomsr.media.write import metadata
from zoomsr.media.write.output_timeline import OutputTimeline

DATE = "2004-05-06T07:08:09"


def read_creation_time(path):
    with open_container(path) as container:
        return container.metadata["creation_time"][:19]


def set_creation_time(container):
    container.metadata["creation_time"] = f"{DATE}Z"


@pytest.mark.parametrize("name", ["out.mov", "out.mkv"])
def test_date_that_is_stored_twice_is_kept(name):
    source = write_video(
        "in.mov",
        make_panning_frames(1),
        add_streams=set_creation_time,
        muxer_options={"movflags": "use_metadata_tags"},
    )
    output = upscale(source, name, scale=2, model="fast").output
    assert read_creation_time(output) == DATE
    if name == "out.mov":
        assert (
            read_moov_box(output).require(b"mvhd").body[4:8]
            == read_moov_box(source).require(b"mvhd").body[4:8]
        )


def test_dv_keeps_its_date_and_becomes_420():
    with av.open("tape.dv", "w") as container:
        set_creation_time(container)
        stream = container.add_stream("dvvideo", Fraction(30000, 1001), width=720, height=480)
        stream.codec_context.pix_fmt = "yuv411p"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((480, 720, 3), np.uint8))))
    output = upscale("tape.dv", scale=1, model="fast", fields="progressive").output
    assert read_creation_time(output) == DATE
    with open_container(output) as container:
        assert container.streams[0].codec_context.pix_fmt == "yuv420p"


def test_avchd_recording_date_is_parsed():
    message = metadata.AVCHD_SIGNATURE + bytes.fromhex("02 1802200405 1906070809")
    sei = b"\0\0\0\1\6\5" + bytes([len(message)]) + message + b"\x80"
    stream = write_video("plain.h264", make_panning_frames(2)).read_bytes()
    Path("in.h264").write_bytes(stream.replace(b"\0\0\1\x65", sei + b"\0\0\1\x65", 1))
    assert metadata.read_recording_date(probe_container(Path("in.h264"))) == {
        "creation_time": f"{DATE}Z"
    }
    assert metadata.read_recording_date(probe_container(Path("plain.h264"))) == {}


@pytest.mark.parametrize(
    ("timecode", "frame_count", "frame_rate", "expected"),
    [
        ("01:02:03:04", 47, 25, "01:02:05:01"),
        ("23:59:59:24", 1, 25, "00:00:00:00"),
        ("00:00:59;29", 1, 30, "00:01:00;02"),
        ("00:09:59;29", 1, 30, "00:10:00;00"),
        ("00:00:00;00", 2 * 107892, 60, "01:00:00;00"),
    ],
)
def test_timecode_is_advanced(timecode, frame_count, frame_rate, expected):
    assert metadata.advance_timecode(timecode, frame_count, frame_rate) == expected


def test_ntsc_rate_from_matroska_is_constant_in_mp4():
    rate = Fraction(24000, 1001)
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("libx264", rate, width=16, height=16)
        for rgb in make_panning_frames(10, (16, 16)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    with open_container(
        upscale("in.mkv", "out.mp4", scale=2, model="fast", start=0.05).output
    ) as container:
        starts = sorted(p.pts * p.time_base for p in container.demux() if p.size)
        assert starts == [n / rate for n in range(8)]
        assert container.streams[0].average_rate == rate


@given(
    st.sampled_from([Fraction(24000, 1001), Fraction(30), Fraction(60000, 1001), Fraction(15, 2)]),
    st.lists(st.sampled_from([1, 1, 1, 2, 50_000]), min_size=1, max_size=30),
    st.integers(0, 100),
)
def test_snapping_removes_rounding_and_keeps_gaps(rate, steps, first_index):
    indices = np.cumsum([first_index, *steps])
    rounded = np.array([round(1000 * int(index) / rate) for index in indices])
    snapped = OutputTimeline(Fraction(1, 1000), rounded, rate).snap_to_constant_rate()
    assert [int(ticks) * snapped.time_base * rate for ticks in np.diff(snapped.timestamps)] == steps


def test_variable_frame_rate_is_not_snapped():
    timeline = OutputTimeline(Fraction(1, 1000), np.array([0, 40, 85, 120, 160]), Fraction(25))
    assert timeline.snap_to_constant_rate() is timeline
