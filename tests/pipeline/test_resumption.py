"""An interrupted job loses no stored chunk, and a partial or corrupt output is never published."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    CLI_COMMAND,
    PANORAMA_VIDEO,
    invoke_cli,
    make_panning_frames,
    read_frame_arrays,
    read_packets,
    read_timestamps_ms,
    run_cli_subprocess,
    wait_for_files,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st

from zoomsr import upscale
from zoomsr.device_spec import DeviceSpec
from zoomsr.pipeline.job import group_by_chunk, split_into_chunks
from zoomsr.pipeline.runners import LocalRunner

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
JOB = "upscale", str(PANORAMA_VIDEO), "-x2", "--chunk-frames", "6", "-o", "out.mp4"
CHUNKS = ".*.zoomsr/*.mkv"


class StopError(Exception):
    pass


def interrupt_upscale(frame_count, source, **options):
    def raise_when_reached(progress):
        if progress.stage == "enlarging" and progress.done >= frame_count:
            raise StopError

    with pytest.raises(StopError):
        upscale(source, "out.mkv", progress=raise_when_reached, **options)


@pytest.fixture(scope="module")
def expected_frames(tmp_path_factory):
    output = tmp_path_factory.mktemp("expected") / "out.mp4"
    return read_frame_arrays(upscale(PANORAMA_VIDEO, output, scale=2, chunk_frames=6).output)


@given(st.sets(st.integers(3, 39)), st.integers(1, 12))
def test_each_item_is_grouped_into_the_chunk_that_contains_it(indices, chunk_frames):
    ranges = split_into_chunks(range(3, 40), chunk_frames)
    groups = {key: list(items) for key, items in group_by_chunk(iter(sorted(indices)), ranges, int)}
    assert [index for key in groups for index in key] == list(range(3, 40))
    assert groups == {key: sorted(indices.intersection(key)) for key in groups}


@requires_posix
def test_a_repeatedly_killed_job_gives_the_frames_of_an_uninterrupted_one(expected_frames):
    for chunk_count, signal_number, exit_status in (
        (0, signal.SIGKILL, -9),
        (1, signal.SIGINT, 130),
        (3, signal.SIGKILL, -9),
        (5, signal.SIGTERM, 143),
    ):
        with subprocess.Popen([*CLI_COMMAND, *JOB], stderr=subprocess.DEVNULL) as process:
            wait_for_files(CHUNKS if chunk_count else ".*.zoomsr/lock", chunk_count or 1, process)
            process.send_signal(signal_number)
        assert process.returncode == exit_status
        assert not Path("out.mp4").exists()
    stored_count = len(list(Path().glob(CHUNKS)))
    assert f"resuming after {6 * stored_count} of 60" in invoke_cli(*JOB).stderr
    assert (read_frame_arrays("out.mp4") == expected_frames).all()
    assert list(Path().iterdir()) == [Path("out.mp4")]


@requires_posix
@pytest.mark.parametrize("max_bytes", [5_000, 150_000], ids=["in a chunk", "in the output"])
def test_a_failed_write_is_reported_and_resumes(expected_frames, max_bytes):
    code = (
        f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_bytes}, {max_bytes}));"
        "from zoomsr.cli import main; main()"
    )
    failed = subprocess.run(
        [sys.executable, "-c", code, *JOB, "-q"], capture_output=True, text=True
    )
    assert failed.returncode == 1
    assert failed.stderr.count("\n") == 1
    assert "make room" in failed.stderr
    assert not Path("out.mp4").exists()
    assert ("resuming after 60" in invoke_cli(*JOB).stderr) == (max_bytes > 5_000)
    assert (read_frame_arrays("out.mp4") == expected_frames).all()


def test_a_concurrent_run_on_the_same_output_is_refused():
    source, errors = write_video("in.mp4"), []

    def run_concurrently(progress):
        if progress.done == 4:
            errors.append(run_cli_subprocess("upscale", source, "-o", "out.mkv", text=True).stderr)

    assert upscale(source, "out.mkv", progress=run_concurrently, chunk_frames=2).frames == 8
    assert "another zoomsr is writing" in errors[0]


@pytest.mark.parametrize(
    "change", ["nothing", "input", "crf", "stereo", "model", "detail", "tile", "device"]
)
def test_stored_chunks_are_reused_only_if_nothing_changed(change, monkeypatch):
    source, options, notices = write_video("in.mp4"), {"scale": 2, "chunk_frames": 2}, []
    interrupt_upscale(5, source, **options)
    if change == "input":
        write_video("in.mp4", make_panning_frames(left=600))
    if change == "device":
        monkeypatch.setattr(LocalRunner, "devices", [DeviceSpec("cuda")])
    values = {"detail": 0.1, "tile": 16, "crf": 30, "stereo": "top-bottom", "model": "fast"}
    if change in values:
        options[change] = values[change]
    output = upscale(source, "out.mkv", notice=notices.append, **options).output
    assert any("resuming after 4" in notice.text for notice in notices) == (change == "nothing")
    assert any("starting again" in notice.text for notice in notices) == (change != "nothing")
    expected = upscale(source, "expected.mkv", **options).output
    assert (read_frame_arrays(output) == read_frame_arrays(expected)).all()


def flip_middle_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize(
    ("pattern", "corrupt", "reused_frames"),
    [
        ("*2-*4.mkv", flip_middle_bit, 2),
        ("*2-*4.mkv", lambda _: b"", 2),
        ("*2-*4.json", lambda data: data.replace(b"[]", b"[3]"), 2),
        ("*2-*4.json", lambda _: b"\xff", 2),
        ("plan.json", lambda _: b"[]", 0),
        ("plan.json", lambda data: data[:9], 0),
        ("plan.json", lambda data: data.replace(b": 2", b": 0"), 0),
    ],
)
def test_corrupt_chunks_are_encoded_again(pattern, corrupt, reused_frames):
    source, events = write_video("in.mp4", make_panning_frames(6)), []
    options = {"scale": 2, "chunk_frames": 2}
    interrupt_upscale(5, source, **options)
    (path,) = Path().glob(f".*.zoomsr/{pattern}")
    path.write_bytes(corrupt(path.read_bytes()))
    result = upscale(source, "out.mkv", progress=events.append, **options)
    assert result.status == "done"
    assert next(event.done for event in events if event.stage == "enlarging") == reused_frames
    expected = upscale(source, "expected.mkv", **options).output
    assert (read_frame_arrays(result.output) == read_frame_arrays(expected)).all()


MEASURE_PEAK_MEMORY = """
import resource, zoomsr
for frames in (120, 320):
    zoomsr.upscale("in.mkv", f"{frames}.mkv", scale=1, model="fast", codec="ffv1", end=frames / 25)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts kilobytes as Linux does")
def test_memory_does_not_grow_with_length():
    """Measure a whole new process, so that FFmpeg's and the runtime's buffers count too."""
    frames = make_panning_frames(20, (128, 128), zoom=1) * 16
    write_video("in.mkv", frames, codec="ffv1", pix_fmt="yuv444p10le")
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}  # or each new thread may add an arena
    output = subprocess.check_output([sys.executable, "-c", MEASURE_PEAK_MEMORY], env=environment)
    short_peak, long_peak = map(int, output.split())
    assert long_peak - short_peak < 12_000  # retaining one copy of each frame would add 19,000


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts", "in.avi"])
@pytest.mark.parametrize("corruption", ["truncated", "zeroed"])
def test_corruption_is_reported_and_the_rest_stays_in_sync(name, corruption):
    codec, audio_codec = ("mpeg4", "ac3") if name == "in.avi" else ("libx264", "aac")
    frames = make_panning_frames(75, (128, 64))
    source = write_video(name, frames, options={"g": "10"}, codec=codec, audio_codec=audio_codec)
    intact = upscale(source, "intact.mkv", scale=1, model="fast").output
    data = source.read_bytes()
    offset = len(data) * 6 // 10
    tail = b"" if corruption == "truncated" else bytes(5000) + data[offset + 5000 :]
    source.write_bytes(data[:offset] + tail)
    result = invoke_cli("upscale", source, "-x1", "--model", "fast", "-o", "out.mkv", "-q")
    assert result.exit_code == 1
    assert f"{name}: damaged: " in result.stderr
    timestamps = read_timestamps_ms("out.mkv")
    assert len(timestamps) > (20 if corruption == "truncated" else 50)
    assert set(timestamps) <= set(read_timestamps_ms(intact))
    assert read_packets("out.mkv", audio=0)[:10] == read_packets(intact, audio=0)[:10]
