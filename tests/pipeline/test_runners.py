"""Several devices give the frames of one."""

import pytest
from helpers import make_panning_frames, read_frame_arrays, read_packets, write_video

from zoomsr import upscale
from zoomsr.media.read.decode import decode_frames
from zoomsr.pipeline import excerpts
from zoomsr.pipeline.sources import video_file

OPTIONS = {"scale": 2, "model": "fast", "lossless": True}


def test_two_devices_give_the_frames_and_the_audio_of_one():
    source = write_video("in.mp4", make_panning_frames(30), options={"g": "5"}, audio_codec="aac")
    expected = upscale(source, "expected.mp4", **OPTIONS).output
    output = upscale(source, "out.mp4", device="cpu,cpu", **OPTIONS).output
    assert (read_frame_arrays(output) == read_frame_arrays(expected)).all()
    assert read_packets(output, audio=0) == read_packets(source, audio=0)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("open_gop.mp4", {"options": {"x264-params": "keyint=7:open-gop=1:bframes=3"}}),
        ("hevc.mkv", {"codec": "libx265", "pix_fmt": "yuv420p10le", "options": {"g": "6"}}),
        ("h264.ts", {"options": {"g": "5"}}),
        ("fields.ts", {"codec": "mpeg2video", "options": {"flags": "+ildct+ilme", "bf": "2"}}),
        ("old.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("alpha.webm", {"codec": "libvpx-vp9", "pix_fmt": "yuva420p", "options": {"g": "6"}}),
        ("raw.y4m", {"codec": "rawvideo"}),
        ("raw.avi", {"codec": "rawvideo", "pix_fmt": "bgr24"}),
        ("png.mov", {"codec": "png", "pix_fmt": "rgb24"}),
        ("loop.gif", {"codec": "gif", "pix_fmt": "rgb8"}),
    ],
)
def test_a_packet_excerpt_is_enough_to_encode_its_chunk(name, encoding, monkeypatch):
    monkeypatch.setattr(excerpts, "_has_near_keyframes", lambda *_: True)
    source, options = (
        write_video(name, make_panning_frames(20), **encoding),
        {"start": 0.1, **OPTIONS},
    )
    expected = upscale(source, "expected.mkv", **options).output
    result = upscale(source, "out.mkv", device="cpu,cpu", chunk_frames=5, **options)
    assert result.status == "done"
    assert (read_frame_arrays(result.output, "rgb24") == read_frame_arrays(expected, "rgb24")).all()


def test_a_video_with_one_keyframe_is_decoded_once_for_all_devices(monkeypatch):
    source, calls = write_video("in.mp4", make_panning_frames(24)), []
    expected = upscale(source, "expected.mkv", **OPTIONS).output
    monkeypatch.setattr(
        video_file, "decode_frames", lambda *args: calls.append(args) or decode_frames(*args)
    )
    output = upscale(source, "out.mkv", device="cpu,cpu", chunk_frames=3, **OPTIONS).output
    assert len(calls) == 1
    assert (read_frame_arrays(output) == read_frame_arrays(expected)).all()
