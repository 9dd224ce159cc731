"""The standard streams: terminals, logs, pipes, and streams that are closed or full."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import (
    CLI_COMMAND,
    PANORAMA_VIDEO,
    decode_video,
    invoke_cli,
    make_panning_frames,
    read_luma_planes,
    read_packets,
    read_side_data,
    run_cli_subprocess,
    write_video,
)

from zoomsr.cli import terminal

needs_dev_full = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


def run_in_shell(arguments):
    source = write_video("in.mp4", make_panning_frames(2))
    command = f"{shlex.join(CLI_COMMAND)} upscale {source} {arguments}"
    return subprocess.run(command, shell=True, capture_output=True, text=True)


def test_a_log_gets_progress_lines(monkeypatch):
    monkeypatch.setattr(terminal, "LOG_INTERVAL_SECONDS", 1e-9)
    assert "upscaling in.mp4: 8 of 8, " in invoke_cli("upscale", write_video("in.mp4")).stderr


def test_progress_of_unknown_length_has_no_estimate(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(terminal.time, "monotonic", iter([0, 2]).__next__)
    with terminal.display_progress(quiet=False) as update:
        update("upscaling -", 0, 0)
        update("upscaling -", 5, 0)
    monkeypatch.undo()
    assert capsys.readouterr().err == "upscaling -: 5, 2.5 frames/s\n"


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_without_markup():
    controller, follower = os.openpty()
    command = [*CLI_COMMAND, "upscale", write_video("[red]a.mp4")]
    screen = b""
    with subprocess.Popen(command, stderr=follower, env=os.environ | {"TERM": "xterm"}):
        os.close(follower)
        with os.fdopen(controller, "rb", 0) as file, suppress(OSError):  # EIO at the end
            while data := file.read(4096):
                screen += data
    assert b"upscaling [red]a.mp4 " in screen
    assert b"8/8" in screen


def test_redirected_output_is_utf8_whatever_the_code_page():
    source = write_video("日本語.mp4", make_panning_frames(2))
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as on Windows
    process = run_cli_subprocess("info", source, "なし.mp4", env=environment)
    assert "日本語_x4.mp4" in process.stdout.decode()
    assert "なし.mp4: no such file" in process.stderr.decode()


@pytest.mark.parametrize("name", ["in.mkv", "in.ts"])
def test_matroska_on_stdout_keeps_audio_and_metadata(name):
    source = write_video(name, audio_codec="aac")
    options = "-x2", "--lossless", "--chunk-frames", 3, "--projection", "equirect180"
    data = source.read_bytes()
    process = run_cli_subprocess("upscale", "-", "-o", "-", *options, input=data, check=True)
    Path("piped.mkv").write_bytes(process.stdout)
    invoke_cli("upscale", source, "-o", "file.mkv", *options)
    assert (read_luma_planes("piped.mkv") == read_luma_planes("file.mkv")).all()
    assert read_packets("piped.mkv", audio=0) == read_packets("file.mkv", audio=0)
    assert read_side_data("piped.mkv")["SPHERICAL"] == read_side_data("file.mkv")["SPHERICAL"]


def test_y4m_on_stdin_gives_y4m_on_stdout():
    source = write_video("in.y4m", codec="rawvideo")
    data = source.read_bytes()
    process = run_cli_subprocess("upscale", "-", "-o", "-", "-x2", input=data, check=True)
    assert process.stdout.startswith(b"YUV4MPEG2 W128 H64 F25:1")
    Path("out.y4m").write_bytes(process.stdout)
    invoke_cli("upscale", source, "-o", "file.mkv", "-x2", "--lossless")
    assert (read_luma_planes("out.y4m") == read_luma_planes("file.mkv")).all()


def test_a_reader_that_exits_early_is_reported_as_a_broken_pipe():
    command = [*CLI_COMMAND, "upscale", PANORAMA_VIDEO, "-x2", "--chunk-frames=4", "-q", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(100)
        process.stdout.close()
        assert b"Broken pipe" in process.stderr.readline()


@needs_dev_full
@pytest.mark.parametrize("arguments", ["--codec hevc 2>&-", "2>/dev/full"])
def test_an_unwritable_stderr_does_not_fail_the_job(arguments):
    assert run_in_shell(arguments).returncode == 0
    assert len(decode_video("in_x4.mp4")) == 2


@needs_dev_full
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o - >&-", "stdout is closed"),
        ("--json >&-", "stdout, which is closed"),
        ("-x2 -q --json >/dev/full", "No space left"),
    ],
)
def test_an_unwritable_stdout_is_an_error_if_results_go_there(arguments, cause):
    process = run_in_shell(arguments)
    assert cause in process.stderr
    assert process.stderr.count("\n") == 1
    assert process.returncode == 1
