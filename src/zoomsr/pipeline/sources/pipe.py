"""A video that is decoded as it arrives on a pipe, in constant memory."""

import hashlib
import math
import sys
import tempfile
import zlib
from array import array
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from io import BufferedIOBase
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import cast

import numpy as np

from zoomsr.callbacks import Callbacks, Notice
from zoomsr.errors import InputError
from zoomsr.files import PIPE
from zoomsr.imaging.frames import Frame
from zoomsr.media.colour_override import ColourOverride
from zoomsr.media.read.decode import sample_frames_at
from zoomsr.media.read.pipe import PipeReader, TimedFrame, open_pipe
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.pipeline.live_timeline import LiveTimeline
from zoomsr.pipeline.protocols import UNBOUNDED, FrameSource
from zoomsr.pipeline.sources.video_file import VideoFileSource
from zoomsr.settings import Settings

CONTEXT_FRAMES = 8  # kept on each side of the selection; no model's temporal radius is larger
INTERLEAVING_SECONDS = 2  # by which another stream may lead or lag the video


@contextmanager
def open_pipe_source(
    path: Path, settings: Settings, seeking_reason: str | None, callbacks: Callbacks
) -> Iterator[FrameSource]:
    """Yield a source for stdin or a named pipe. It is spooled only if it must be read twice.

    `seeking_reason` names the option that needs the whole input, if any does.
    """
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == PIPE else stack.enter_context(path.open("rb"))
        override = ColourOverride.from_settings(settings)
        pipe = stack.enter_context(open_pipe(cast(BufferedIOBase, file), settings.fields, override))
        if pipe.is_streamable and not seeking_reason:
            source = PipeSource(path, pipe.open_reader(), settings.start, settings.end)
            yield stack.enter_context(closing(source))
            return
        reason = seeking_reason or "its format"
        callbacks.inform(f"copying it to a temporary file: {reason} needs the whole input")
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="zoomsr-"))
        pipe.copy_to(spool_path := Path(directory, "input"))
        yield VideoFileSource.open(path, settings, spool_path)


class PipeSource(FrameSource):
    """`scan` skips to `start_seconds`. `frame_range.stop` is set once the last frame is read."""

    def __init__(
        self, name: Path, reader: PipeReader, start_seconds: float | None, end_seconds: float | None
    ) -> None:
        self.name, self.frame_range, self._reader = name, UNBOUNDED, reader
        self.video_metadata, self.frame_rate = reader.metadata.video_metadata, reader.frame_rate
        start, end = (
            reader.origin + Fraction(str(seconds)) if seconds else None
            for seconds in (start_seconds, end_seconds)
        )
        self._start, self._end = start, end
        self._live = LiveTimeline(reader.time_base, reader.origin, reader.packets)
        self._checksums = array("L")  # by frame index
        self._decoder = self._read_all_frames()
        self._frames = map(self._record_checksum, self._decoder)
        self._buffer = deque[Frame]()  # read, but not yet yielded

    @property
    def is_seekable(self) -> bool:
        return False

    @property
    def description(self) -> str:
        return "a video, which keeps its own rate"

    @property
    def digest(self) -> str:
        raise TypeError("a pipe has no digest")

    @property
    def container(self) -> ContainerMetadata:
        return self._reader.metadata

    @property
    def live_timeline(self) -> LiveTimeline:
        return self._live

    @property
    def notices(self) -> list[Notice]:
        warnings = *self.container.notices, *self._reader.notices
        remarks = *self.container.remarks, *self._reader.remarks
        return [*map(Notice, warnings), *(Notice(text, warning=False) for text in remarks)]

    @property
    def unused_options(self) -> tuple[str, ...]:
        return ("fps",)

    def scan(self, callbacks: Callbacks) -> PipeSource:
        for frame in self._frames:
            self._buffer.append(frame)
            if len(self._buffer) > CONTEXT_FRAMES + 1:
                self._buffer.popleft()
            seconds = self._live.get_start_seconds(frame.index)
            if frame.index >= self.frame_range.stop:
                continue
            if self._start is None or seconds >= self._start:
                self.frame_range = range(frame.index, self.frame_range.stop)
                break
            self._discard_packets_before(seconds - INTERLEAVING_SECONDS)
        else:
            self.frame_range = range(0)
        if not self.frame_range:
            raise InputError("no frame lies between --start and --end")
        if self._end is not None:  # the muxer needs the last frame's end before it has arrived
            frame_count = math.ceil((self._end - seconds) * self.frame_rate)
            self._live.end_seconds = seconds + frame_count / self.frame_rate
        return self

    def sample_frames(
        self, duration_fraction: float, frame_count: int, max_skipped_frames: int = 0
    ) -> list[Frame]:
        """Return frames from the buffered head, which is all that can be read twice."""
        return sample_frames_at(self.container, 0, frame_count)

    def read_frames(self, frame_range: range) -> Generator[Frame]:
        while frame := self._buffer.popleft() if self._buffer else next(self._frames, None):
            if frame.index in frame_range:
                yield frame

    def read_digest(self, frame_range: range) -> str:
        buffer, checksums = self._buffer, self._checksums
        while buffer and buffer[0].index < frame_range.start:
            buffer.popleft()
        buffer.extend(islice(self._frames, max(frame_range.stop - len(checksums), 0)))
        return hashlib.sha256(checksums[max(frame_range.start, 0) : frame_range.stop]).hexdigest()

    def get_start_seconds(self, index: int) -> Fraction:
        return self._live.get_start_seconds(index) - self._live.origin

    def describe_errors(self, missing: list[int], corrupt: list[int]) -> list[str]:
        return [*self._reader.corruption, *super().describe_errors(missing, corrupt)]

    def close(self) -> None:
        self._decoder.close()

    def _read_all_frames(self) -> Generator[Frame]:
        """Yield the frames, but the last selected one only after `frame_range.stop` is set."""
        end = self._end
        with closing(self._reader.read_frames()) as timed_frames:
            for current, following in pairwise(
                chain(map(self._record_times, timed_frames), [None])
            ):
                assert current is not None
                if following and (end is None or following.start < end):
                    yield current.frame
                    continue
                self.frame_range = range(self.frame_range.start, current.frame.index + 1)
                tail = [current.frame]
                if following and end is not None:
                    tail.append(following.frame)
                    # Read on until the other streams have passed the end too.
                    for timed in timed_frames:
                        if len(tail) <= CONTEXT_FRAMES:
                            tail.append(self._record_times(timed).frame)
                        elif timed.start > end + INTERLEAVING_SECONDS:
                            break
                yield from tail
                return

    def _record_times(self, timed: TimedFrame) -> TimedFrame:
        live = self._live
        live.timestamps[timed.frame.index :] = array(
            "q", (round(seconds / live.time_base) for seconds in (timed.start, timed.end))
        )
        return timed

    def _record_checksum(self, frame: Frame) -> Frame:
        checksum = zlib.crc32(f"{frame.size} {self.get_start_seconds(frame.index)}".encode())
        for plane in frame.planes.values():
            checksum = zlib.crc32(np.ascontiguousarray(plane).data, checksum)
        self._checksums.append(checksum)
        return frame

    def _discard_packets_before(self, seconds: Fraction) -> None:
        """Bound the memory that skipping takes. A subtitle that is still shown is kept."""
        self._live.packets.extend(
            packet
            for packet in self._live.pop_packets()
            if ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * packet.time_base
            > seconds
        )
