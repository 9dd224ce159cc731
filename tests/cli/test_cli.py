"""`zoomsr upscale`, as shell scripts call it."""

import json
import re
import shutil
import sys
from pathlib import Path

import av
import pytest
from helpers import (
    PANORAMA_VIDEO,
    ROOT,
    add_audio_stream,
    decode_video,
    invoke_cli,
    list_imported_modules,
    load_courtyard_image,
    make_panning_frames,
    read_luma_planes,
    read_packets,
    read_side_data,
    write_video,
)

from zoomsr.cli import terminal


def test_the_sample_is_upscaled_with_its_audio_and_metadata():
    assert invoke_cli("upscale", shutil.copy(PANORAMA_VIDEO, "."), "-x4").exit_code == 0
    assert read_luma_planes("pano_x4.mp4").shape == (60, 512, 1024)
    assert read_packets("pano_x4.mp4", audio=0) == read_packets(PANORAMA_VIDEO, audio=0)
    assert read_side_data("pano_x4.mp4")["SPHERICAL"] == read_side_data(PANORAMA_VIDEO)["SPHERICAL"]


def test_a_cpu_job_imports_neither_torch_nor_telemetry():
    modules = list_imported_modules("upscale", str(write_video("in.mp4")), "--device", "cpu")
    assert "openvino" in modules
    assert not modules & {"torch", "openvino_telemetry"}


@pytest.mark.parametrize(
    ("arguments", "exit_status", "cause"),
    [
        ("absent.mp4", 1, "absent.mp4: no such file"),
        ("empty.mp4", 1, "empty.mp4: the file is empty"),
        ("text.mp4", 1, "text.mp4: not a video"),
        ("audio.m4a", 1, "has no video stream"),
        ("raw.INSV", 1, "export equirectangular"),
        ("in.mp4 --device cuda:99", 1, "cuda:99"),
        ("in.mp4 --width 20000", 1, "-x8 would fit"),
        ("in.mp4 --width 60", 1, "at 64x32, it is already larger than --width 60"),
        ("in.mp4 --preset warp", 1, "warp"),
        ("in.mp4 --codec prores -o a.mp4", 1, ".mkv can"),
        ("in.mp4 -o in.mp4/a.mp4", 1, "in.mp4"),
        ("in.mp4 -x5", 2, "'5' is not one of"),
        ("in.mp4 --device tpu", 2, "--device is tpu"),
        ("in.mp4 --codec divx", 2, "--codec is divx"),
        ("in.mp4 --codec av1 --lossless", 2, "cannot be lossless"),
        ("in.mp4 --start 1:xx", 2, "MM:SS"),
        ("in.mp4 --start 0:05 --end 2", 2, "--end is 2, but must come after --start (5)"),
        ("in.mp4 -x2 --width 100", 2, "not both"),
        ("in.mp4 --height 64 --size 9x9", 2, "--height or --size, not both"),
        ("in.mp4 --size 1080i", 2, "1080i, not one of 720p, 1080p, 1440p, 4k, 8k or a size"),
        ("in.mp4 --bitrate fast", 2, "such as 60M"),
        ("in.mp4 --bitrate 60", 2, "at least 1000"),
        ("in.mp4 --bitrate 1M --lossless", 2, "not both"),
        ("in.mp4 --detail 2", 2, "from 0 to 1"),
        ("in.mp4 --detail nan", 2, "from 0 to 1"),
        ("in.mp4 --reference-strength 2", 2, "from 0 to 1"),
        ("absent.mp4 --input-matrix ntsc", 2, "--input-matrix must be one of bt709"),
        ("in.mp4 text.mp4 -o a.mp4", 2, "2 inputs need a directory"),
    ],
)
def test_bad_input_prints_one_line_and_writes_nothing(arguments, exit_status, cause, tmp_path):
    write_video("in.mp4", make_panning_frames(2))
    Path("empty.mp4").touch()
    Path("text.mp4").write_text("This is a note.")
    shutil.copy("in.mp4", "raw.INSV")
    with av.open("audio.m4a", "w") as container:
        container.mux(add_audio_stream(container, "aac", 0.1))
    expected_entries = set(tmp_path.iterdir())
    result = invoke_cli("upscale", *arguments.split(), "-q")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert result.exit_code == exit_status
    assert set(tmp_path.iterdir()) == expected_entries


def test_a_batch_continues_after_a_failure_and_ignores_its_own_outputs():
    Path("in").mkdir()
    for name in ("in/a.mp4", "in/c.MOV", "in/unpaired_x2.mp4"):
        write_video(name, make_panning_frames(2))
    for name in ("in/b.mp4", "in/._a.mp4", "in/notes.txt"):
        Path(name).write_text("junk")

    def run_batch(*options):
        result = invoke_cli("upscale", "in", "-x2", "--json", *options)
        assert result.exit_code == 1
        assert "4 inputs: " in result.stderr
        return [json.loads(line)["status"] for line in result.stdout.splitlines()]

    assert run_batch() == ["done", "failed", "done", "done"]
    assert run_batch("--skip-existing") == ["skipped", "failed", "skipped", "skipped"]
    assert run_batch() == ["failed"] * 4
    assert run_batch("--overwrite") == ["done", "failed", "done", "done"]


def test_a_batch_skips_an_input_that_is_already_larger():
    small, large = (write_video(f"{w}.mp4", make_panning_frames(2, (w, 32))) for w in (32, 96))
    result = invoke_cli("upscale", small, large, "--width", 64, "--json")
    done, skipped = map(json.loads, result.stdout.splitlines())
    reason = "at 96x32, it is already larger than --width 64"
    assert result.exit_code == 0
    assert f"96.mp4: skipped, {reason}" in result.stderr
    assert done["status"] == "done"
    assert skipped.items() >= {"status": "skipped", "output": None, "reason": reason}.items()
    assert skipped.keys() - done.keys() == {"reason"}


def test_json_has_the_documented_keys():
    source = write_video("in.mp4", make_panning_frames(2))
    result = invoke_cli("upscale", source, "--json", "--device", "cpu")
    record = json.loads(result.stdout)
    assert record.pop("seconds") > 0
    assert record == {
        **{"input": "in.mp4", "output": "in_x4.mp4", "status": "done", "frames": 2},
        **{"warnings": [], "damage": [], "device": "cpu", "model": "balanced"},
        **{"width": 256, "height": 128},
    }
    assert " with balanced on cpu)" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse some of these")
@pytest.mark.parametrize(
    "stem",
    ["take:2", "100%d", "-dash", "vidéo 日本語", "[red]x", "a\x1b[2Jb\n", "\udcff", "n" * 250],
)
def test_any_file_name_works_and_is_printed_escaped(stem):
    write_video("in.mp4", make_panning_frames(2)).rename(f"{stem}.mp4")
    result = invoke_cli("upscale", "-x2", "--", f"{stem}.mp4")
    assert result.exit_code == 0
    assert all(line.startswith(terminal.escape_text(stem)) for line in result.stderr.splitlines())
    assert "\x1b" not in result.stderr
    assert Path(f"{stem[:248]}_x2.mp4").exists()


@pytest.mark.parametrize(
    ("arguments", "ignored"),
    [
        ("in.mp4 --fps 30", ["--fps"]),
        ("in.mp4 --detail 1 --model old.safetensors", ["--detail"]),
        ("frames --start 1 --crf 20", ["--start", "--crf"]),
        ("frames/1.png --cluster invalid-address", ["--cluster"]),
        ("frames --fields telecine --fps 24 -o a.mp4", ["--fields"]),
    ],
)
def test_an_option_that_has_no_effect_gets_a_warning(arguments, ignored):
    write_video("in.mp4", make_panning_frames(2))
    shutil.copy(ROOT / "tests/stored/format-1/weights.safetensors", "old.safetensors")
    Path("frames").mkdir()
    load_courtyard_image().resize((16, 16)).save("frames/1.png")
    result = invoke_cli("upscale", *arguments.split(), "-q")
    assert result.exit_code == 0
    assert re.findall(r"(?<=ignoring )--[a-z]+|(?<=, )--[a-z]+", result.stderr) == ignored


def test_the_colour_overrides_reach_the_output():
    overrides = "--input-matrix bt2020nc --input-transfer hlg --input-primaries bt2020"
    source = write_video("in.y4m", make_panning_frames(2), codec="rawvideo")
    invoke_cli("upscale", source, "-x2", "-o", "out.mkv", "--input-range=pc", *overrides.split())
    frame = decode_video("out.mkv")[0]
    tags = frame.colorspace, frame.color_trc, frame.color_primaries, frame.color_range
    assert tags == (9, 18, 9, 2)


def test_models_lists_every_shipped_file():
    rows = [json.loads(line) for line in invoke_cli("models", "--json").stdout.splitlines()]
    expected = {path.stem for path in ROOT.glob("models/*-x?.safetensors")}
    assert {"{model}-x{scale}".format_map(row) for row in rows} == expected
    assert "Parameters" in invoke_cli("models").stdout
