"""Opening and demuxing containers with PyAV."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import av.logging
from av.container import InputContainer, OutputContainer

from zoomsr.errors import InputError
from zoomsr.media import dvd, gif_blocks, log
from zoomsr.media.boxes import masking

type Packet = av.Packet[Any]
CodecError = av.FFmpegError

MAX_CONSECUTIVE_READ_ERRORS = 1000
DEMUXER_OPTIONS = {
    "protocol_whitelist": "file",  # a playlist may name any host
    "fflags": "+sortdts",  # read an AVI by its index, so that a corrupt region shifts no timestamp
}


class MemoryFile(Path):
    """A read-only path whose contents are in memory: the head of a pipe, or a packet excerpt."""

    def __init__(self, data: bytes) -> None:
        super().__init__("<memory>")
        self.data = data

    def __reduce__(self) -> tuple[type[MemoryFile], tuple[bytes]]:
        return MemoryFile, (self.data,)

    def with_segments(self, *segments: Any) -> Any:
        return Path(*segments)

    def open(self, *args: Any, **kwargs: Any) -> Any:
        return io.BytesIO(self.data)


@contextmanager
def open_input(path: Path, **options: str) -> Iterator[InputContainer]:
    """Open `path` with the demuxer `options`, or raise an InputError that names the cause."""
    try:
        container = _open_container(path, options)
    except av.FFmpegError as error:
        raise InputError(_diagnose_open_failure(path, options)) from error
    with container:
        yield container


def _open_container(path: Path, options: dict[str, str]) -> InputContainer:
    file: BinaryIO | io.RawIOBase | str
    if isinstance(path, MemoryFile):
        file = path.open("rb")
    elif dvd.is_title(path):
        file = dvd.open_title(path)
    else:
        file = gif_blocks.open_normalized_gif(path) or _to_url(path)
    try:
        return av.open(file, "r", container_options=DEMUXER_OPTIONS | options)
    except av.FFmpegError:
        if masked_file := masking.mask_spherical_metadata(path):
            return av.open(masked_file, "r", container_options=DEMUXER_OPTIONS | options)
        raise


def _diagnose_open_failure(path: Path, options: dict[str, str]) -> str:
    try:  # FFmpeg's error codes mislead: an unsupported frame size gives EBUSY
        with dvd.list_input_files(path)[0].open("rb") as file:
            file.read(1)
    except OSError as error:
        return str(error.strerror)
    with log.capture_log(av.logging.ERROR) as records, suppress(av.FFmpegError):
        _open_container(path, options).close()
    cause = f" (FFmpeg: {records[0][2].strip()!r})" if records else ""
    return f"not a video, or truncated before its index{cause}"


def demux_packets(
    container: InputContainer,
    *streams: av.stream.Stream,
    on_error: Callable[[], None] | None = None,
) -> Iterator[Packet]:
    """Yield the non-empty packets of `streams`, or of all streams, continuing after errors."""
    error_count = 0
    while error_count < MAX_CONSECUTIVE_READ_ERRORS:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except av.FFmpegError:
            error_count += 1
            if on_error:
                on_error()


def get_video_stream(container: InputContainer, index: int) -> av.VideoStream:
    """Return the stream at `index`, which must be a video stream."""
    stream = container.streams[index]
    assert isinstance(stream, av.VideoStream)
    return stream


def get_demuxer_name(container: InputContainer) -> str:
    """Return the first of the demuxer's names, such as `mov` for `mov,mp4,m4a`."""
    return container.format.name.split(",")[0]


def open_output(file: Any, muxer: str, **options: str) -> OutputContainer:
    """Open a muxer on `file`, which is a path or an object with a `write` method."""
    container: OutputContainer = av.open(
        _to_url(file) if isinstance(file, Path) else file,
        "w",
        format=muxer,
        container_options=options,
    )
    return container


def to_fraction(ratio: Any) -> Fraction:
    """Convert PyAV's rational type, which overflows at 32 bits, to a Fraction."""
    return Fraction(ratio.numerator, ratio.denominator)


def read_first_packet(path: Path, stream_index: int) -> bytes:
    """Return the data of the first packet of a stream."""
    with open_input(path) as container:
        return bytes(next(container.demux(container.streams[stream_index])))


def _to_url(path: Path) -> str:
    return f"file:{path.absolute()}"  # or FFmpeg parses `take:2.mp4` as a protocol
