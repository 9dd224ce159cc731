"""The Python API. Nothing here prints."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack, get_args

from zoomsr.callbacks import Callbacks, Notice, Progress
from zoomsr.errors import SettingsError
from zoomsr.media.user_frames import UserFrame
from zoomsr.pipeline.results import Failure, Restored, Result
from zoomsr.planning.batch import Batch, create_planner
from zoomsr.planning.execution import upscale_file
from zoomsr.planning.iterables import upscale_iterable
from zoomsr.settings import (
    Blend,
    FrameOptions,
    Options,
    PathLike,
    PersonSettings,
    Settings,
    to_paths,
)

__all__ = [
    "Failure",
    "Notice",
    "Progress",
    "Restored",
    "Result",
    "human",
    "upscale",
    "upscale_frames",
    "upscale_many",
]


def upscale(
    source: PathLike,
    output: PathLike | None = None,
    *,
    progress: Callable[[Progress], object] = Callbacks.progress,
    notice: Callable[[Notice], object] = Callbacks.notice,
    **options: Unpack[Options],
) -> Result:
    """Upscale a video, an image or an image sequence, as `zoomsr upscale` does.

    `options` are the command's, such as `scale=2` or `skip_existing=True`. Raises `ZoomsrError`.
    A corrupt input is upscaled as far as it decodes, and its result has the status "damaged".
    """
    planner = create_planner([Path(source)], output, Settings.from_options(**options))
    return upscale_file(Path(source), planner, Callbacks(progress, notice))


def upscale_many(
    sources: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    recursive: bool = False,
    progress: Callable[[Path, Progress], object] = lambda *_: None,
    notice: Callable[[Path, Notice], object] = lambda *_: None,
    **options: Unpack[Options],
) -> Iterator[Result | Failure]:
    """Upscale files and directories lazily, and yield a `Result` or a `Failure` for each input.

    The callbacks take the input's path as their first argument.
    """
    settings = Settings.from_options(**options)

    def iterate_outcomes() -> Iterator[Result | Failure]:
        batch = Batch(to_paths(sources), output, settings, recursive=recursive, skip_larger=True)
        for path, search_notice in batch.notices:
            notice(path, search_notice)
        for path in batch.paths:
            yield batch.try_upscale(path, Callbacks(partial(progress, path), partial(notice, path)))

    return iterate_outcomes()


def upscale_frames[T: UserFrame](
    frames: Iterable[T],
    *,
    notice: Callable[[Notice], object] = Callbacks.notice,
    **options: Unpack[FrameOptions],
) -> Generator[T]:
    """Upscale consecutive frames lazily, in constant memory, and yield one output for each.

    A frame is an `av.VideoFrame`, or an array of shape (height, width, 3 or 4) in RGB(A) order or
    (height, width) for grey, with dtype uint8, uint16 or float from 0 to 1. Each output has its
    input's type and format. `frames` is read a few frames ahead of the output.
    """
    supported = FrameOptions.__annotations__
    if unsupported := [name for name in options if name not in supported]:
        names, allowed = ", ".join(unsupported), ", ".join(supported)
        raise SettingsError(f"upscale_frames does not take {names}; it takes {allowed}")
    values: dict[str, Any] = dict(options)
    if len((settings := Settings.from_options(**values)).devices) > 1:
        raise SettingsError(f"device is {settings.device}, but upscale_frames runs on one device")
    if isinstance(settings.view, Path):
        raise SettingsError(f"view is {settings.view}, but upscale_frames takes only fixed angles")
    outputs: Generator[Any] = upscale_iterable(frames, settings, Callbacks(notice=notice))
    return outputs


def human(
    source: PathLike,
    ref: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    blend: Blend = "detail",
    boxes: Sequence[tuple[float, float, float, float]] = (),
    body: PathLike | None = None,
    cache_dir: PathLike | None = None,
    progress: Callable[[Progress], object] = Callbacks.progress,
    notice: Callable[[Notice], object] = Callbacks.notice,
    **options: Unpack[Options],
) -> Result:
    """Upscale a video, and restore each person from their `ref`, as `zoomsr human` does."""
    if blend not in get_args(Blend):
        raise SettingsError(f"blend is {blend!r}, not one of {', '.join(get_args(Blend))}")
    body_path, cache_directory = (Path(path) if path else None for path in (body, cache_dir))
    person_settings = PersonSettings(to_paths(ref), tuple(boxes), body_path, cache_directory)
    settings = Settings.from_options(**options)
    planner = create_planner([Path(source)], output, settings, person_settings, blend)
    return upscale_file(Path(source), planner, Callbacks(progress, notice))
