"""Muxing of a live input, and of a flat view of a panorama."""

import struct
from dataclasses import replace
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
import pytest
from helpers import (
    MILLISECOND,
    add_to_sample_entry,
    make_packet,
    make_panning_frames,
    open_container,
    read_packets,
    read_sample_entry,
    read_timestamps_ms,
    write_video,
)
from output_helpers import decode_audio, encode_audio, make_tone

from zoomsr.media.boxes import mp4_boxes, spherical
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.read.decode import decode_frames
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline
from zoomsr.media.write.encode import write_chunk
from zoomsr.media.write.mux import LiveChunk, MuxJob, concatenate_and_mux, mux_live
from zoomsr.media.write.options import OutputOptions
from zoomsr.media.write.output_config import select_output_config
from zoomsr.media.write.output_timeline import TimeRange

CHUNK_FRAMES = 4
EQUIRECT = spherical.OVERRIDE_METADATA["equirect"]


def write_source():
    def add_sparse_subtitles(container):
        stream = container.add_mux_stream("subrip", time_base=MILLISECOND)
        return [make_packet(stream, b"Hello", 40, 80)]

    frames = make_panning_frames(3 * CHUNK_FRAMES)
    path = write_video("in.mkv", frames, audio_codec="flac", add_streams=add_sparse_subtitles)
    return probe_container(path)


def mux_as_live(source, suffix, destination, on_chunk=lambda: None):
    """Re-encode `source` at its own size, as a panorama, and return the warnings."""
    metadata, warnings = replace(source.video_metadata, spherical=EQUIRECT), []
    config = select_output_config(source, metadata, source.frame_rate, suffix, OutputOptions())
    timeline = scan_timeline(source)

    def encode_chunks():
        with open_container(source.path) as container:
            packets = [p for p in container.demux() if p.size and p.stream_index != 0]
            for start in range(0, len(timeline), CHUNK_FRAMES):
                frame_range, path = range(start, start + CHUNK_FRAMES), Path("chunk.mkv")
                frames = decode_frames(source, timeline, frame_range)
                write_chunk(path, frames, config.encoder_config, None)
                seconds = [
                    timeline.get_start_seconds(n) for n in range(start, frame_range.stop + 1)
                ]
                yield LiveChunk(frame_range, path, seconds, packets if start == 0 else [])
                on_chunk()

    arguments = config.encoder_config, config.stream_plan, encode_chunks(), destination
    assert mux_live(source, TimeRange(), *arguments, warnings.append) == len(timeline)
    return warnings


def test_pipe_receives_each_chunk_before_the_next_is_encoded():
    pipe, frame_counts = BytesIO(), []

    def count_written_frames():
        with av.open(BytesIO(pipe.getvalue()), "r") as container:
            frame_counts.append(sum(1 for packet in container.demux(video=0) if packet.size))

    assert mux_as_live(write_source(), ".mkv", pipe, count_written_frames) == []
    assert len(frame_counts) == 3
    for chunk_count, frame_count in enumerate(frame_counts, 1):
        assert frame_count >= chunk_count * CHUNK_FRAMES - 3  # the interleaver and one cluster


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_live_file_has_every_stream_and_the_projection(suffix):
    source, output = write_source(), Path(f"out{suffix}")
    assert mux_as_live(source, suffix, output) == []
    assert read_timestamps_ms(output) == read_timestamps_ms(source.path)
    assert (decode_audio(output)[0] == decode_audio(source.path)[0]).all()
    assert [pts for pts, data in read_packets(output, subtitles=0) if b"Hello" in data] == [40]
    assert probe_container(output).video_metadata.spherical.data == EQUIRECT.data
    if suffix != ".mkv":
        with output.open("rb") as file:
            assert [span.kind for span in mp4_boxes.iter_box_spans(file)][:2] == [b"ftyp", b"moov"]


@pytest.mark.parametrize(("audio_codec", "channel_count"), [(None, 2), ("copy", 4)])
def test_flat_view_has_no_projection_and_downmixes_ambisonics(audio_codec, channel_count):
    frontal_source = make_tone(0.32, gains=[0.4, 0, 0, 0.4])
    path = write_video(
        "in.mp4", add_streams=lambda c: encode_audio(c, "aac", frontal_source, layout="4.0")
    )
    add_to_sample_entry(path, spherical.build_sv3d_box(EQUIRECT))
    sa3d = Mp4Box(b"SA3D", struct.pack(">BBIBB5I", 0, 0, 1, 0, 0, 4, 0, 1, 2, 3))
    source = probe_container(add_to_sample_entry(path, sa3d, track_id=2))
    options = OutputOptions(audio_codec=audio_codec, view_yaw=((0, 90),))
    metadata, timeline = replace(source.video_metadata, spherical=None), scan_timeline(source)
    config = select_output_config(source, metadata, Fraction(25), None, options)
    frame_range, chunk, output = range(len(timeline)), Path("chunk.mkv"), Path("out.mp4")
    write_chunk(chunk, decode_frames(source, timeline, frame_range), config.encoder_config, None)
    job = MuxJob(source, timeline, frame_range, config.encoder_config, config.stream_plan)
    concatenate_and_mux(job, [(frame_range, chunk)], output, pytest.fail)

    assert not read_sample_entry(output).find(b"sv3d")
    samples = decode_audio(output)[0]
    assert len(samples) == channel_count
    assert bool(read_sample_entry(output, 1).find(b"SA3D")) == (channel_count == 4)
    if channel_count == 2:
        assert "downmixed" in config.notices[0]
        assert samples[:, 2000:12000].max(axis=1) == pytest.approx([0.4, 0], abs=0.03)
