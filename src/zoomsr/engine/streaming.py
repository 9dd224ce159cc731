"""Runs decoding, upscaling and the consumer concurrently, through bounded queues."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing

from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.engine.windows import Window, get_target_frame, iterate_windows
from zoomsr.imaging.frames import Frame
from zoomsr.threads import map_ordered, prefetch_items

DECODE_AHEAD = 2


def upscale_stream(
    frames: Iterable[Frame],
    frame_range: range,
    backend: Backend,
    get_output_format: Callable[[Frame], OutputFormat],
    *,
    prefetch: bool = True,
) -> Generator[tuple[Frame, Frame]]:
    """Yield each frame in `frame_range` with its result. Other frames serve as context.

    Without `prefetch`, `frames` is iterated on the calling thread.
    """

    def upscale_window(window: Window) -> tuple[Frame, Frame]:
        frame = get_target_frame(window)
        return frame, backend.upscale_frame(window, get_output_format(frame))

    windows = iterate_windows(frames, backend.radius)
    selected = (window for window in windows if get_target_frame(window).index in frame_range)
    with (
        closing(prefetch_items(selected, DECODE_AHEAD) if prefetch else selected) as prefetched,
        closing(map_ordered(upscale_window, prefetched, backend.max_concurrent_frames)) as results,
    ):
        yield from results


def add_context_frames(frame_range: range, backend: Backend) -> range:
    """Return the frames to read so that results do not depend on the ends of `frame_range`."""
    return range(frame_range.start - backend.radius, frame_range.stop + backend.radius)
