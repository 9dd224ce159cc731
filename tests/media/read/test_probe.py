"""The right stream is selected, and an unusable input is refused from its header."""

from pathlib import Path

import av
import pytest
from helpers import make_panning_frames, write_video

from zoomsr import InputError
from zoomsr.media.read.probe import probe_container


def make_stream_adder(frame_count, size, repeat_count=1):
    def add_stream(container):
        stream = container.add_stream("libx264", 25, width=size[0], height=size[1])
        images = make_panning_frames(frame_count, size) * repeat_count
        frames = [*map(av.VideoFrame.from_ndarray, images), None]
        return [packet for frame in frames for packet in stream.encode(frame)]

    return add_stream


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
@pytest.mark.parametrize(
    ("frame_count", "repeat_count", "expected_index"), [(1, 1, 0), (1, 8, 0), (8, 1, 1)]
)
def test_largest_stream_with_motion_is_selected(name, frame_count, repeat_count, expected_index):
    path = write_video(name, add_streams=make_stream_adder(frame_count, (128, 64), repeat_count))
    assert probe_container(path).stream_index == expected_index


def test_dual_lens_file_is_refused_under_any_name():
    frames = make_panning_frames(4, (32, 32))
    with pytest.raises(InputError, match="two lenses"):
        probe_container(write_video("in.mp4", frames, add_streams=make_stream_adder(4, (32, 32))))


@pytest.mark.parametrize(
    ("width", "height", "message"),
    [(60000, 60000, "FFmpeg: .*60000x60000"), (20000, 2000, "20000x2000 is past the limit")],
)
def test_oversized_video_is_refused_from_its_header(width, height, message):
    Path("in.y4m").write_text(f"YUV4MPEG2 W{width} H{height} F25:1\nFRAME\nabc")
    with pytest.raises(InputError, match=message):
        probe_container(Path("in.y4m"))


def test_size_is_validated_before_a_frame_is_decoded():
    Path("in.y4m").write_text("YUV4MPEG2 W13000 H12000 F25:1\nFRAME\nabc")
    sizes = []
    with pytest.raises(InputError, match="no frame"):
        probe_container(Path("in.y4m"), validate_size=sizes.append)
    assert sizes == [(13000, 12000)]
