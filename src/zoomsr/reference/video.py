"""The video that references are matched against, read in blocks whose results are cached."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple, Protocol

from zoomsr.engine.scene_cuts import is_scene_cut, make_thumbnail
from zoomsr.imaging.frames import Frame
from zoomsr.media.video_metadata import VideoStreamMetadata


class SeekableVideo(Protocol):
    """The members of a scanned `FrameSource` that analysis uses."""

    video_metadata: VideoStreamMetadata
    frame_range: range

    @property
    def digest(self) -> str: ...

    def read_frames(self, frame_range: range) -> Generator[Frame]: ...

    def get_start_seconds(self, index: int) -> Fraction: ...


class ShotFrame(NamedTuple):
    frame: Frame
    starts_shot: bool  # it is the first frame, or it follows a scene cut or a change of size


def split_into_blocks(frame_range: range, block_frames: int) -> list[range]:
    offsets = range(0, len(frame_range), block_frames)
    return [frame_range[offset : offset + block_frames] for offset in offsets]


def ranges_overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def read_blocks(video: SeekableVideo, blocks: Sequence[range]) -> Generator[Iterator[ShotFrame]]:
    """Yield an iterator over each of the consecutive `blocks`. Exhaust one before the next."""
    pending: ShotFrame | None = None

    def take_frames(block: range) -> Iterator[ShotFrame]:
        nonlocal pending
        while pending and pending.frame.index < block.stop:
            if pending.frame.index in block:
                yield pending
            pending = next(frames, None)

    # The preceding frame is read too, so that a resumed analysis detects the same cuts.
    frame_range = range(max(blocks[0].start - 1, video.frame_range.start), blocks[-1].stop)
    with closing(_detect_shots(video, frame_range)) as frames:
        pending = next(frames, None)
        yield from map(take_frames, blocks)


def _detect_shots(video: SeekableVideo, frame_range: range) -> Generator[ShotFrame]:
    previous_size, previous_thumbnail = None, None
    with closing(video.read_frames(frame_range)) as frames:
        for frame in frames:
            thumbnail = make_thumbnail(frame)
            if previous_thumbnail is None or frame.size != previous_size:
                yield ShotFrame(frame, True)
            else:
                yield ShotFrame(frame, is_scene_cut(previous_thumbnail, thumbnail))
            previous_size, previous_thumbnail = frame.size, thumbnail
