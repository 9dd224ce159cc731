"""Upscaling the frames of a Python iterable, with the caller as the sink."""

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing
from fractions import Fraction
from itertools import chain

from zoomsr.callbacks import Callbacks
from zoomsr.imaging.frames import Frame
from zoomsr.media.colour_override import ColourOverride
from zoomsr.media.user_frames import (
    FrameTemplate,
    UserFrame,
    export_frame,
    get_frame_metadata,
    import_frame,
)
from zoomsr.pipeline.geometry import UNTAGGED_PANORAMA, resolve_geometry
from zoomsr.pipeline.sources.memory import IterableSource
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.planning.planner import estimate_workload, get_reframe_stages
from zoomsr.settings import DEFAULT_FPS, Settings


def upscale_iterable(
    items: Iterable[UserFrame], settings: Settings, callbacks: Callbacks
) -> Generator[UserFrame]:
    """Yield each of `items` upscaled, in its own type and pixel format, in constant memory."""
    iterator = iter(items)
    if (first_item := next(iterator, None)) is None:
        return
    override = ColourOverride.from_settings(settings)
    metadata = get_frame_metadata(first_item, override)
    templates = deque[FrameTemplate]()

    def convert_item(index: int, item: UserFrame) -> Frame:
        frame, template = import_frame(item, index, metadata, override)
        templates.append(template)
        return frame

    first_frame = convert_item(0, first_item)
    frames = chain([first_frame], (convert_item(*numbered) for numbered in enumerate(iterator, 1)))
    source = IterableSource(metadata, Fraction(settings.fps or DEFAULT_FPS), first_frame, frames)
    pixel_format = metadata.pixel_format
    alignment = pixel_format.subsampling or (1, 1)
    geometry = resolve_geometry("", metadata, settings, lambda: [first_frame], alignment)
    for notice in geometry.notices:
        if notice.text != UNTAGGED_PANORAMA:  # bare frames cannot be tagged
            callbacks.notice(notice)
    output_format = geometry.make_output_format(pixel_format, bool(metadata.rgb_bit_depth))
    workload = estimate_workload(source, geometry, settings, callbacks)
    stages = StageChain((workload.stage, *get_reframe_stages(geometry)))
    backend = stages.load_backend(workload.choose_device(settings.devices[0], callbacks))
    pairs = stages.process_frames(source, source.frame_range, backend, lambda _: output_format)
    with closing(pairs):
        for _, output in pairs:
            yield export_frame(output, templates.popleft())
