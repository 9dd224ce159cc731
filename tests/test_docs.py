"""The manual's examples and links match the program."""

import os
import re
import runpy
import shlex
from pathlib import Path

import click
import numpy as np
import pytest
from helpers import ROOT, decode_video, make_panning_frames, run_cli_subprocess, write_video
from PIL import Image

import zoomsr
from zoomsr.cli import cli

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("[dms]*/*.md")]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_python_example(heading):
    """Execute the first Python block under `heading` in python.md, and return its globals."""
    text = (ROOT / "docs/python.md").read_text("utf-8").partition(f"# {heading}\n")[2]
    Path("example.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], "utf-8")
    return runpy.run_path("example.py")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_command_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/write_reference.py")
    assert script["PAGE"].read_text("utf-8") == script["render_reference"]()


@for_each_page
def test_every_command_example_parses(page):
    text = page.read_text("utf-8").replace("\\\n", "")
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for example in re.findall(r"(?:^|[ |])zoomsr ([a-z][^|;>\n]*)", block, re.MULTILINE):
            name, *arguments = shlex.split(example, comments=True)
            context = cli.commands[name].make_context(name, arguments, click.Context(cli))
            assert not context.args


@for_each_page
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_the_file_example_runs(capsys):
    Path("archive").mkdir()
    write_video("in.mp4", make_panning_frames(2))
    Path("archive/broken.mp4").write_text("junk")
    run_python_example("Files")
    assert decode_video("out.mp4")[0].width == 128
    assert "broken.mp4 failed" in capsys.readouterr().out


def test_the_pyav_example_keeps_the_timestamps():
    expected_times = [frame.time for frame in decode_video(write_video("in.mp4"))]
    run_python_example("PyAV")
    frames = decode_video("out.mp4")
    assert [frame.time for frame in frames] == pytest.approx(expected_times)
    assert frames[0].width == 128


def test_the_opencv_example_keeps_the_channel_order():
    write_video("in.mp4", [np.full((16, 32, 3), (200, 100, 30), np.uint8)] * 3)
    run_python_example("OpenCV")
    image = np.asarray(Image.open("000002.png"))
    assert image.shape == (32, 64, 3)
    assert image.mean((0, 1)) == pytest.approx((200, 100, 30), abs=8)


@pytest.mark.parametrize(("format_name", "dtype"), [("RGB24", np.uint8), ("RGBS", np.float32)])
def test_the_vapoursynth_recipe_gives_the_same_pixels_in_any_order(format_name, dtype):
    vapoursynth = pytest.importorskip("vapoursynth")
    scale = 1 if dtype == np.uint8 else 1 / 255
    arrays = [(rgb * scale).astype(dtype) for rgb in make_panning_frames(31, (32, 16))]

    def fill_frame(n, f):
        frame = f.copy()
        for plane in range(3):
            np.copyto(np.asarray(frame[plane]), arrays[n][..., plane])
        return frame

    video_format = getattr(vapoursynth, format_name)
    blank = vapoursynth.core.std.BlankClip(width=32, height=16, format=video_format, length=31)
    upscale_clip = run_python_example("VapourSynth")["upscale_clip"]
    clip = upscale_clip(blank.std.ModifyFrame(blank, fill_frame), model="best")
    outputs = [np.dstack(list(frame)) for frame in clip[::-1].frames()][::-1]
    expected = list(zoomsr.upscale_frames(arrays, scale=2, projection="flat", model="best"))
    np.testing.assert_array_equal(outputs, expected)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("up", "plain,upscale"), ("upscale --stereo t", "plain,top-bottom"), ("upscale a", "file,a")],
)
def test_shell_completion(words, expected):
    variables = {"COMP_WORDS": f"zoomsr {words}", "COMP_CWORD": str(len(words.split()))}
    environment = os.environ | variables | {"_ZOOMSR_COMPLETE": "bash_complete"}
    assert run_cli_subprocess(env=environment, text=True).stdout.split() == [expected]
