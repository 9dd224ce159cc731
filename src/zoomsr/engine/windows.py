"""Sliding windows of frames."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from zoomsr.engine.scene_cuts import is_scene_cut, make_thumbnail
from zoomsr.imaging.frames import Frame

type Window = tuple[Frame, ...]  # the target frame is in the middle


def get_target_frame(window: Window) -> Frame:
    return window[len(window) // 2]


def iterate_windows(frames: Iterable[Frame], radius: int) -> Iterator[Window]:
    """Yield a window for every frame. No window spans a scene cut or a change of format."""
    for _, scene in groupby(_assign_scene_indices(frames), key=itemgetter(0)):
        yield from slide_window((frame for _, frame in scene), radius)


def slide_window[T](items: Iterable[T], radius: int) -> Iterator[tuple[T, ...]]:
    """Yield each item between its neighbours. The item itself replaces any that do not exist."""
    buffer: deque[T] = deque()
    centre = 0

    def advance_window() -> tuple[T, ...]:
        nonlocal centre
        indices = range(centre - radius, centre + radius + 1)
        window = tuple(buffer[index if 0 <= index < len(buffer) else centre] for index in indices)
        if centre < radius:
            centre += 1
        else:
            buffer.popleft()
        return window

    for item in items:
        buffer.append(item)
        if len(buffer) > centre + radius:
            yield advance_window()
    while centre < len(buffer):
        yield advance_window()


def _assign_scene_indices(frames: Iterable[Frame]) -> Iterator[tuple[int, Frame]]:
    scene_index, previous = 0, None
    for frame in frames:
        frame_format, thumbnail = (frame.size, frame.pixel_format), make_thumbnail(frame)
        if previous and (previous[0] != frame_format or is_scene_cut(previous[1], thumbnail)):
            scene_index += 1
        previous = frame_format, thumbnail
        yield scene_index, frame
