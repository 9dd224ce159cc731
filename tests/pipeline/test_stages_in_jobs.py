"""`--crop` and `--view` give the same frames when resumed, shared among devices, or piped."""

import sys
from pathlib import Path

import pytest
from helpers import make_panning_frames, read_frame_arrays, write_video

from zoomsr import upscale

COMMON = {"model": "fast", "lossless": True, "chunk_frames": 3}
CROP = {"scale": 2, "crop": "48:24:8:4"}
VIEW = {"size": (48, 32), "projection": "equirect", "view": "path.csv"}
KEYFRAMES = "time,yaw,pitch,fov\n0,150,0,90\n0.4,-150,20,90\n"


@pytest.fixture
def source():
    Path("path.csv").write_text(KEYFRAMES)
    timestamps_ms = [0, 40, 80, 120, 200, 240, 280, 320, 360]  # the camera must follow the gap
    return write_video("in.mkv", make_panning_frames(9), timestamps_ms=timestamps_ms, codec="ffv1")


def interrupt_upscale(source, **options):
    def raise_after_two_chunks(progress):
        if progress.stage == "enlarging" and progress.done > 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        upscale(source, "out.mkv", progress=raise_after_two_chunks, **options)


@pytest.mark.parametrize("options", [CROP, VIEW], ids=["crop", "view"])
def test_every_way_of_running_gives_the_same_frames(source, options, monkeypatch):
    options, notices = COMMON | options, []
    expected = read_frame_arrays(upscale(source, "expected.mkv", **options).output)
    interrupt_upscale(source, **options)
    upscale(source, "out.mkv", notice=notices.append, **options)
    assert "resuming after 6 of 9 frames" in [notice.text for notice in notices]
    assert (read_frame_arrays("out.mkv") == expected).all()
    upscale(source, "shared.mkv", device="cpu,cpu", **options)
    assert (read_frame_arrays("shared.mkv") == expected).all()
    with source.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        upscale("-", "piped.mkv", device="cpu,cpu", **options)
    assert (read_frame_arrays("piped.mkv") == expected).all()


@pytest.mark.parametrize("options", [CROP, VIEW], ids=["crop", "view"])
def test_chunks_of_another_rectangle_or_camera_path_are_discarded(source, options):
    options, notices = COMMON | options, []
    interrupt_upscale(source, **options)
    Path("path.csv").write_text(KEYFRAMES.replace("20", "21"))
    if "crop" in options:
        options["crop"] = "48:24:10:4"
    upscale(source, "out.mkv", notice=notices.append, **options)
    assert any(notice.text.startswith("starting again") for notice in notices)
