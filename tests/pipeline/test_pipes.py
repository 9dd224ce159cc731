"""A pipe streams, and gives the frames, timestamps and audio that its file does."""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import (
    CLI_COMMAND,
    COURTYARD_IMAGE,
    make_panning_frames,
    open_container,
    read_frame_arrays,
    read_packets,
    read_timestamps_ms,
    wait_for_files,
    write_video,
)

from zoomsr import InputError, OutputError, upscale

OPTIONS = {"scale": 2, "model": "fast"}
STREAMS = {
    "in.y4m": {"codec": "rawvideo"},
    "in.nut": {"codec": "ffv1", "audio_codec": "flac"},
    "in.mkv": {"audio_codec": "aac"},
    "in.ts": {"audio_codec": "ac3"},
}


class InputPipe(io.RawIOBase):
    """An unseekable stream that, like a real pipe, returns few bytes per read."""

    def __init__(self, path):
        self._file = io.BytesIO(Path(path).read_bytes())

    @property
    def byte_count(self):
        return self._file.tell()

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._file.readinto(memoryview(buffer)[:1024])


class OutputPipe(io.RawIOBase):
    """Records how much input had been read at each write."""

    def __init__(self, input_pipe):
        self._input_pipe, self.writes = input_pipe, []

    def writable(self):
        return True

    def write(self, data):
        self.writes.append((self._input_pipe.byte_count, bytes(data)))
        return len(data)


@pytest.fixture
def upscale_pipe(monkeypatch):
    def run_upscale(path, output, **options):
        pipe = InputPipe(path)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(pipe, 1024)))
        stdout = OutputPipe(pipe)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", io.TextIOWrapper(io.BufferedWriter(stdout)))
            result = upscale("-", output, **OPTIONS | options)
            return SimpleNamespace(result=result, writes=list(stdout.writes))

    return run_upscale


def get_packet_offsets(path):
    """Return the byte offset and the size of each video packet."""
    with open_container(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("name", STREAMS)
def test_the_first_output_frame_needs_at_most_60_input_frames(name, upscale_pipe):
    source = write_video(name, make_panning_frames(100, (96, 48), zoom=1), **STREAMS[name])
    run = upscale_pipe(source, "-")
    limit = get_packet_offsets(source)[60][0]
    early_output = Path("early").with_suffix(".y4m" if name == "in.y4m" else ".mkv")
    early_output.write_bytes(b"".join(data for offset, data in run.writes if offset <= limit))
    assert get_packet_offsets(early_output)
    assert run.result.frames == 100


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("selection", [{}, {"start": 0.5, "end": 1.1}], ids=["whole", "trimmed"])
def test_a_pipe_gives_what_its_file_does(name, selection, upscale_pipe):
    source = write_video(name, make_panning_frames(40, (32, 16)), **STREAMS[name])
    options = {"lossless": True, "chunk_frames": 10, **selection}
    expected = upscale(source, "expected.mkv", **OPTIONS | options)
    result = upscale_pipe(source, "out.mkv", **options).result
    assert result.frames == expected.frames
    assert (read_frame_arrays("out.mkv") == read_frame_arrays("expected.mkv")).all()
    assert read_timestamps_ms("out.mkv") == read_timestamps_ms("expected.mkv")
    if "audio_codec" in STREAMS[name]:
        assert read_packets("out.mkv", audio=0) == read_packets("expected.mkv", audio=0)


@pytest.mark.parametrize("frame_count", [1, 12, 13])
@pytest.mark.parametrize("options", [{}, {"device": "cpu,cpu"}, {"chunk_frames": 1}], ids=str)
def test_a_pipe_may_end_anywhere_in_a_chunk(frame_count, options, upscale_pipe):
    source = write_video("in.mkv", make_panning_frames(frame_count, (32, 16)))
    result = upscale_pipe(source, "out.mp4", **{"chunk_frames": 6} | options).result
    assert result.status == "done"
    assert read_timestamps_ms("out.mp4") == read_timestamps_ms(source)


@pytest.mark.parametrize(
    ("changed_index", "options", "reused_frames"),
    [
        (None, {}, 12),
        (None, {"device": "cpu,cpu"}, 12),
        (None, {"end": 0.44}, 8),
        (0, {}, 0),
        (8, {}, 4),  # it is temporal context for the second chunk
        (19, {}, 12),
    ],
)
def test_a_pipe_resumes_as_far_as_the_same_frames_arrive(
    changed_index, options, reused_frames, upscale_pipe
):
    def interrupt(progress):
        if progress.done > 12:
            raise KeyboardInterrupt

    frames, events = make_panning_frames(20, (32, 16)), []
    encoding = {"codec": "ffv1", "audio_codec": "flac"}
    common = {"lossless": True, "chunk_frames": 4}
    with pytest.raises(KeyboardInterrupt):
        upscale_pipe(
            write_video("in.mkv", frames, **encoding), "out.mkv", progress=interrupt, **common
        )
    if changed_index is not None:
        frames[changed_index] = frames[changed_index] | 3
    source = write_video("in.mkv", frames, **encoding)
    upscale_pipe(source, "out.mkv", progress=events.append, **common | options)
    assert events[0].done == reused_frames
    upscale(source, "expected.mkv", **OPTIONS | common | options)
    assert (read_frame_arrays("out.mkv") == read_frame_arrays("expected.mkv")).all()
    assert read_packets("out.mkv", audio=0) == read_packets("expected.mkv", audio=0)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_signal_stops_a_job_whose_pipe_has_stalled():
    source = write_video("in.y4m", make_panning_frames(60, (32, 16)), codec="rawvideo")
    job = "upscale", "-", "-x2", "--model", "fast", "--chunk-frames", "4", "-q", "-o", "out.mkv"
    with subprocess.Popen([*CLI_COMMAND, *job], stdin=subprocess.PIPE) as process:
        process.stdin.write(source.read_bytes())
        process.stdin.flush()
        wait_for_files(".*.zoomsr/*.mkv", 7, process)
        process.terminate()
        assert process.wait() == 143


def test_a_streamed_input_leaves_no_temporary_file(upscale_pipe, monkeypatch):
    source, entries = write_video("in.y4m", codec="rawvideo"), []
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")
    upscale_pipe(source, "out.mp4", progress=lambda _: entries.extend(Path("temporary").iterdir()))
    assert entries == []


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [("in.mp4", {}, "its format"), ("in.mkv", {"scene": COURTYARD_IMAGE}, "--scene")],
)
def test_spooling_is_reported(name, options, reason, upscale_pipe):
    notices = []
    run = upscale_pipe(write_video(name), "out.mp4", notice=notices.append, **options)
    assert f"temporary file: {reason} needs the whole input" in notices[0].text
    assert run.result.frames == 8


def test_a_start_past_the_end_of_a_pipe_is_refused(upscale_pipe):
    with pytest.raises(InputError, match="no frame lies between"):
        upscale_pipe(write_video("in.mkv"), "out.mp4", start=5)


def test_a_variable_frame_rate_is_refused_as_y4m(upscale_pipe):
    source = write_video("in.mkv", timestamps_ms=[0, 40, 80, 120, 400, 440, 480, 520])
    with pytest.raises(OutputError, match="variable frame rate"):
        upscale_pipe(source, "out.y4m")
    assert not Path("out.y4m").exists()


def test_a_pipe_can_become_an_image_sequence(upscale_pipe):
    upscale_pipe(write_video("in.mkv", audio_codec="aac"), "frames/%02d.png", drop_unsupported=True)
    assert len(list(Path("frames").iterdir())) == 8
