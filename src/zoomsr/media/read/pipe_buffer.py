"""A pipe whose head is buffered in memory, to be probed and then read from the start."""

import shutil
from collections import Counter
from contextlib import suppress
from io import BufferedIOBase, BytesIO
from pathlib import Path

import av
from av.container import InputContainer

from zoomsr.media.containers import DEMUXER_OPTIONS, MemoryFile, demux_packets
from zoomsr.media.truncation import TS_PACKET_SIZES

SIGNATURES = {b"YUV4MPEG2": "yuv4mpegpipe", b"nut/multimedia": "nut", b"\x1aE\xdf\xa3": "matroska"}
TS_SYNC_BYTES = b"G" * 5
SIGNATURE_BYTES = max(TS_PACKET_SIZES) * len(TS_SYNC_BYTES)
HEAD_FRAMES = 24
MAX_HEAD_FRAMES = 48  # while an MPEG-TS stream has yet to show its format
MAX_HEAD_BYTES = 256 << 20
HEAD_ANALYSIS_SECONDS = 0.1  # FFmpeg's default would read 5 s before the first packet


class BufferedPipe:
    """A binary pipe. `demuxer` is set if its container can be demuxed without seeking."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file, self._position, self._is_recording = file, 0, True
        self._head = BytesIO(file.read(SIGNATURE_BYTES))
        self.demuxer = _detect_demuxer(self._head.getvalue())
        if self.demuxer and not self._buffer_head():
            self.demuxer = None
        self.head = MemoryFile(self._head.getvalue())
        self._head, self._position, self._is_recording = self.head.open("rb"), 0, False

    @property
    def byte_count(self) -> int:
        """The bytes that `read` has returned."""
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes, without waiting for more once any are available."""
        if not (data := self._head.read(size)):
            data = self._file.read1(size)
            if self._is_recording:
                self._head.write(data)
        self._position += len(data)
        return data

    def copy_to(self, path: Path) -> None:
        """Write the whole input, head included, to `path`."""
        with path.open("wb") as file:
            shutil.copyfileobj(self, file)

    def open_container(self, analysis_seconds: float) -> InputContainer:
        """Open the demuxer, which reads at most `analysis_seconds` to find the streams' formats."""
        options = DEMUXER_OPTIONS | {"analyzeduration": str(round(analysis_seconds * av.time_base))}
        container = av.open(self, "r", format=self.demuxer, container_options=options)
        assert isinstance(container, InputContainer)
        return container

    def _buffer_head(self) -> bool:
        """Read HEAD_FRAMES past a keyframe, and return whether every stream's format is known."""
        with suppress(av.FFmpegError), self.open_container(HEAD_ANALYSIS_SECONDS) as container:
            frame_counts: Counter[int] = Counter()
            unseen = {
                stream.index for stream in container.streams.audio if self.demuxer == "mpegts"
            }
            for packet in demux_packets(container) if container.streams.video else ():
                unseen.discard(index := packet.stream_index)
                if packet.stream in container.streams.video:
                    frame_counts[index] += packet.is_keyframe or frame_counts[index] > 0
                frame_limit = MAX_HEAD_FRAMES if unseen else HEAD_FRAMES
                if frame_counts[index] >= frame_limit or self._position >= MAX_HEAD_BYTES:
                    break
            return not unseen
        return False


def _detect_demuxer(data: bytes) -> str | None:
    """Match signatures: probing a pipe with FFmpeg could consume all of it, as for an MP4."""
    for signature, demuxer in SIGNATURES.items():
        if data.startswith(signature):
            return demuxer
    is_transport_stream = any(
        data[offset::size].startswith(TS_SYNC_BYTES)
        for size in TS_PACKET_SIZES
        for offset in range(size)
    )
    return "mpegts" if is_transport_stream else None
