"""What `eval` compares: a clip, degraded and upscaled again, or an output and its original."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
from PIL.Image import Resampling as Kernel

from zoomsr.callbacks import Callbacks, Progress
from zoomsr.engine.protocols import OutputFormat
from zoomsr.errors import InputError
from zoomsr.evaluation.conditions import CONDITIONS
from zoomsr.evaluation.resizing import resize_frame, resize_plane
from zoomsr.evaluation.scoring import FrameComparison, ScoredPlanes, ScoresByMethod, score_frames
from zoomsr.files import list_visible_files, walk_directories
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, PixelFormat, Size
from zoomsr.media.read.frame_reader import count_frames, is_still, read_frames
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.geometry import resolve_geometry
from zoomsr.pipeline.sources.memory import IterableSource
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.planning.planner import estimate_workload
from zoomsr.settings import DEFAULT_FPS, STILL_SUFFIXES, VIDEO_SUFFIXES, Settings

BASELINES = {"bicubic": Kernel.BICUBIC, "lanczos": Kernel.LANCZOS}
NEUTRAL_CHROMA = 128


def find_clips(paths: Iterable[Path]) -> list[Path]:
    """Return the videos, images and image sequences that `paths` name or contain."""
    clips = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file")
        if not path.is_dir():
            clips.append(path)
            continue
        for directory in walk_directories(path):
            is_sequence = list_visible_files(directory, STILL_SUFFIXES)
            clips += [directory] if is_sequence else list_visible_files(directory, VIDEO_SUFFIXES)
    if not clips:
        raise InputError("found no videos or images to score")
    return clips


@dataclass(frozen=True)
class Experiment:
    """Scores clips against `ground_truth`, or else degrades each one and scores its upscalings."""

    settings: Settings  # its scale, model, detail and device are used
    condition_name: str = "clean"
    halve: bool = False
    max_frames: int | None = None
    ground_truth: Path | None = None

    def score_clip(self, clip: Path, callbacks: Callbacks) -> list[ScoresByMethod]:
        """Return the scores of each frame of `clip`."""
        frame_count = _count_frames(clip)
        frame_count = min(frame_count, self.max_frames or frame_count)

        def report_progress(comparisons: Iterator[FrameComparison]) -> Iterator[FrameComparison]:
            for index, comparison in enumerate(islice(comparisons, self.max_frames)):
                callbacks.progress(Progress("scoring", index, frame_count))
                yield comparison

        if self.ground_truth:
            return score_frames(report_progress(_compare_files(clip, self.ground_truth)))
        return score_frames(report_progress(self._compare_methods(clip, frame_count, callbacks)))

    @property
    def _scale(self) -> int:
        return int(self.settings.scale or 1)

    def _compare_methods(
        self, clip: Path, frame_count: int, callbacks: Callbacks
    ) -> Iterator[FrameComparison]:
        pending_truths = deque[ScoredPlanes]()

        def read_ground_truth() -> Iterator[Frame]:
            for index, frame in enumerate(islice(read_frames(clip), self.max_frames)):
                truth = self._make_ground_truth(clip, replace(frame, index=index))
                pending_truths.append(_get_planes(truth, grey=not frame.pixel_format.subsampling))
                yield truth

        frames = CONDITIONS[self.condition_name].degrade_frames(read_ground_truth(), self._scale)
        if (first := next(frames, None)) is None:
            raise InputError(f"{clip}: it has no frames")
        metadata = VideoStreamMetadata(first.size, first.pixel_format)
        source = IterableSource(metadata, Fraction(DEFAULT_FPS), first, chain([first], frames))
        geometry = resolve_geometry("", metadata, self.settings, lambda: [first])
        workload = estimate_workload(source, geometry, self.settings, callbacks)
        device = replace(workload, frame_count=frame_count).choose_device(
            self.settings.devices[0], callbacks
        )
        stages = StageChain((workload.stage,))

        def get_output_format(frame: Frame) -> OutputFormat:
            size = Size(*(length * self._scale for length in frame.size))
            return OutputFormat(size, frame.pixel_format, geometry.projection)

        for degraded, output in stages.process_frames(
            source, source.frame_range, stages.load_backend(device), get_output_format
        ):
            truth = pending_truths.popleft()
            outputs = {
                name: resize_frame(degraded, output.size, k) for name, k in BASELINES.items()
            }
            outputs["zoomsr"] = output
            planes = {name: _get_planes(f, grey=not truth.chroma) for name, f in outputs.items()}
            yield FrameComparison(truth, planes)

    def _make_ground_truth(self, clip: Path, frame: Frame) -> Frame:
        """Convert `frame` to 8-bit 4:2:0, cropped so that every plane downscales exactly."""
        pixel_format = replace(frame.pixel_format, bit_depth=8, subsampling=(2, 2), alpha=False)
        size = Size(*(length // 2 for length in frame.size)) if self.halve else frame.size
        cropped_size = Size(*(length - length % (2 * self._scale) for length in size))
        if min(cropped_size) < self._scale * CONDITIONS[self.condition_name].min_dimension:
            raise InputError(f"{clip}: {frame.size} is too small to downscale by {self._scale}")
        planes = {}
        for name in pixel_format.planes:
            height, width = pixel_format.get_plane_shape(name, cropped_size)
            values = _resample_plane_8bit(frame, name, size, pixel_format)[:height, :width]
            planes[name] = values.round().clip(0, 255).astype(np.uint8)
        return Frame(frame.index, planes, pixel_format)


def _count_frames(clip: Path) -> int:
    if clip.is_dir():
        return len(list_visible_files(clip, STILL_SUFFIXES))
    return 1 if is_still(clip) else count_frames(clip)


def _compare_files(output_path: Path, truth_path: Path) -> Iterator[FrameComparison]:
    for output, truth in zip_longest(read_frames(output_path), read_frames(truth_path)):
        if output is None or truth is None:
            raise InputError(f"{output_path} and {truth_path} have different numbers of frames")
        if output.size != truth.size:
            raise InputError(f"{output_path} is {output.size}, but {truth_path} is {truth.size}")
        planes = (_convert_planes(frame, truth.pixel_format) for frame in (truth, output))
        yield FrameComparison(next(planes), {"result": next(planes)})


def _get_planes(frame: Frame, *, grey: bool) -> ScoredPlanes:
    return ScoredPlanes(frame.planes[LUMA], [] if grey else [frame.planes[CB], frame.planes[CR]])


def _convert_planes(frame: Frame, target: PixelFormat) -> ScoredPlanes:
    """Return `frame`'s planes with the range, the matrix and the chroma sampling of `target`."""
    converted = replace(frame.pixel_format, full_range=target.full_range, matrix=target.matrix)
    if converted != frame.pixel_format:
        frame = colour.convert_pixel_format(frame, replace(converted, bit_depth=16))
    names = (CB, CR) if target.subsampling else ()
    chroma = [_resample_plane_8bit(frame, name, frame.size, target) for name in names]
    return ScoredPlanes(frame.get_luma_8bit(), chroma)


def _resample_plane_8bit(frame: Frame, name: str, size: Size, target: PixelFormat) -> NDArray:
    """Return one plane as floats from 0 to 255, sampled as in a frame of `size` and `target`."""
    if name not in frame.planes:
        return np.full(target.get_plane_shape(name, size), NEUTRAL_CHROMA, np.float32)
    code_values = resize_plane(frame, name, size, target, Kernel.BICUBIC)
    return code_values / np.float32(frame.pixel_format.get_code_scale(name))
