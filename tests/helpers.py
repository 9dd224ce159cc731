"""Writing and reading small real files, with PyAV alone."""

import subprocess
import sys
import time
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from click.testing import CliRunner
from PIL import Image

from zoomsr.cli import cli
from zoomsr.media.boxes import mp4_boxes

ROOT = Path(__file__).parents[1]
PANORAMA_VIDEO, COURTYARD_IMAGE = ROOT / "samples/pano.mp4", ROOT / "samples/courtyard.jpg"
CLI_COMMAND = sys.executable, "-m", "zoomsr"
MILLISECOND = Fraction(1, 1000)
ENCODER_OPTIONS = {"libx264": {"crf": "10"}, "libx265": {"x265-params": "log-level=none"}}


def invoke_cli(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def run_cli_subprocess(*arguments, **options):
    return subprocess.run([*CLI_COMMAND, *map(str, arguments)], capture_output=True, **options)


def list_imported_modules(*arguments):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from zoomsr.cli import main; main()"
    )
    command = [sys.executable, "-c", code, *arguments]
    return set(subprocess.run(command, capture_output=True, check=True).stdout.decode().split())


def wait_for_files(pattern, file_count, process):
    """Block until `file_count` files match `pattern`. Fail if `process` exits first."""
    while len(list(Path().glob(pattern))) < file_count:
        assert process.poll() is None
        time.sleep(0.002)


@cache
def load_courtyard_image():
    return Image.open(COURTYARD_IMAGE).convert("RGB")


def make_panning_frames(frame_count=8, size=(64, 32), left=100, top=220, zoom=3):
    """Return RGB frames of a camera that moves by a fraction of a pixel per frame."""
    width, height = size
    corners = ((left + 1.3 * n, top + 0.6 * n) for n in range(frame_count))
    return [
        np.asarray(
            load_courtyard_image().resize(size, box=(x, y, x + zoom * width, y + zoom * height))
        )
        for x, y in corners
    ]


def write_video(
    path,
    frames=None,
    *,
    codec="libx264",
    pix_fmt="yuv420p",
    timestamps_ms=None,
    last_duration_ms=40,
    options=None,
    muxer_options=None,
    audio_codec=None,
    add_streams=None,
    **attributes,
):
    """Encode RGB `frames` to `path`. `add_streams(container)` returns its new streams' packets."""
    frames = make_panning_frames() if frames is None else frames
    timestamps_ms = list(timestamps_ms or range(0, 40 * len(frames), 40))
    muxer_options = dict(muxer_options or {})
    if str(path).endswith((".mp4", ".mov")):
        muxer_options.setdefault("moov_size", "20000")  # space for `edit_track`
    options = ENCODER_OPTIONS.get(codec, {}) | (options or {})
    counts_frames = codec.startswith("mpeg") or str(path).endswith(".y4m")
    time_base = Fraction(1, 25) if counts_frames else MILLISECOND
    with av.open(str(Path(path).absolute()), "w", container_options=muxer_options) as container:
        video = container.add_stream(codec, 25, options, time_base=time_base)
        height, width, _ = frames[0].shape
        for name, value in dict(attributes, width=width, height=height, pix_fmt=pix_fmt).items():
            setattr(video.codec_context, name, value)
        packets = list(add_streams(container) or []) if add_streams else []
        if audio_codec:
            seconds = (timestamps_ms[-1] + last_duration_ms) / 1000
            packets += add_audio_stream(container, audio_codec, seconds)
        for pixels, pts in zip([*frames, None], [*timestamps_ms, None], strict=True):
            frame = None
            if pixels is not None:
                pixel_format = "rgba" if pixels.shape[2] == 4 else "rgb24"
                frame = av.VideoFrame.from_ndarray(pixels, pixel_format)
                frame.pts, frame.time_base = pts, MILLISECOND
            for packet in video.encode(frame):
                is_last = packet.pts * packet.time_base * 1000 == timestamps_ms[-1]
                duration_ms = last_duration_ms if is_last else 40
                packet.duration = round(duration_ms * MILLISECOND / packet.time_base)
                packets.append(packet)
        container.mux(sorted(packets, key=lambda p: (p.dts or 0) * p.time_base))
    return Path(path)


def add_audio_stream(container, codec, seconds, **tags):
    stream = container.add_stream(codec, 48000, layout="stereo")
    stream.metadata.update(tags)
    wave = 0.3 * np.sin(np.arange(round(48000 * seconds)) ** 1.2 / 100, dtype=np.float32)
    frame = av.AudioFrame.from_ndarray(np.stack([wave, wave]), "fltp", "stereo")
    frame.sample_rate, frame.pts, frame.time_base = 48000, 0, Fraction(1, 48000)
    return [*stream.encode(frame), *stream.encode()]


def make_packet(stream, data, start_ms, duration_ms):
    packet = av.Packet(data)
    packet.stream, packet.time_base, packet.is_keyframe = stream, MILLISECOND, True
    packet.pts, packet.dts, packet.duration = start_ms, start_ms, duration_ms
    return packet


def open_container(path):
    return av.open(str(Path(path).absolute()))


def decode_video(path):
    with open_container(path) as container:
        return list(container.decode(video=0))


def read_frame_arrays(path, pixel_format=None):
    return np.array([frame.to_ndarray(format=pixel_format) for frame in decode_video(path)], int)


def read_luma_planes(path):
    return np.array([frame.to_ndarray()[: frame.height] for frame in decode_video(path)], int)


def read_timestamps_ms(path):
    return [round(frame.time * 1000) for frame in decode_video(path)]


def read_packets(path, **stream_selector):
    """Return the PTS in milliseconds and the bytes of each packet of one stream."""
    with open_container(path) as container:
        return [
            (round(p.pts * p.time_base * 1000), bytes(p))
            for p in container.demux(**stream_selector)
            if p.size
        ]


def read_side_data(path):
    side_data = decode_video(path)[0].side_data
    return {kind.name: bytes(side_data[kind]) for kind in side_data}


def read_moov_box(path):
    with Path(path).open("rb") as file:
        return mp4_boxes.read_moov(file)


def edit_track(path, change, track_id=1):
    def edit(trak):
        return change(trak) if mp4_boxes.get_track_id(trak) == track_id else trak

    with Path(path).open("r+b") as file:
        mp4_boxes.rewrite_moov(file, lambda index: index.map_boxes((b"trak",), edit))
    return path


def add_to_sample_entry(path, *added, track_id=1):
    def change(trak):
        return mp4_boxes.replace_sample_entry(
            trak, mp4_boxes.get_sample_entry(trak).with_boxes(added)
        )

    return edit_track(path, change, track_id)


def read_sample_entry(path, track_index=0):
    return mp4_boxes.get_sample_entry(read_moov_box(path).find_all(b"trak")[track_index])


def downscale_by_mean(pixels, scale):
    *batch, height, width, channels = pixels.shape
    return pixels.reshape(*batch, height // scale, scale, width // scale, scale, channels).mean(
        (-2, -4)
    )
