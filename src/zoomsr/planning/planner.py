"""Resolving `Settings` into a job's source, stages and sink."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from zoomsr.callbacks import NO_CALLBACKS, Callbacks, Notice
from zoomsr.engine.reframing import estimate_visible_fraction
from zoomsr.errors import InputError
from zoomsr.files import PIPE
from zoomsr.media import dvd
from zoomsr.media.read.frame_reader import (
    ANIMATION_SUFFIXES,
    is_animation,
    is_avif_animation,
    is_still,
)
from zoomsr.pipeline.chunk_store import read_stored_model
from zoomsr.pipeline.geometry import Geometry
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.protocols import FrameSink, FrameSource, Stage
from zoomsr.pipeline.runners import LocalRunner, Runner
from zoomsr.pipeline.sequence_pattern import SequencePattern
from zoomsr.pipeline.sinks.video import VideoSink
from zoomsr.pipeline.sources.pipe import open_pipe_source
from zoomsr.pipeline.sources.video_file import ASSUMED_DURATION_SECONDS, VideoFileSource
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.planning.model_selection import find_model, select_model
from zoomsr.planning.output_paths import OutputResolver
from zoomsr.settings import STILL_SUFFIXES, UNSTITCHED_SUFFIXES, PersonSettings, Settings
from zoomsr.stages.crop import plan_crop
from zoomsr.stages.reframe import ReframeStage
from zoomsr.stages.upscale import UpscaleStage, WorkloadEstimate


@dataclass(frozen=True)
class JobPlanner:
    """Plans one command's jobs. The methods are in the order in which a job needs them."""

    resolver: OutputResolver
    settings: Settings
    person_settings: PersonSettings | None = None
    blend: str = "detail"

    @contextmanager
    def open_job(
        self, path: Path, callbacks: Callbacks = NO_CALLBACKS, *, video_only: bool = False
    ) -> Iterator[Job]:
        """Yield the job as far as headers decide it. With `video_only`, animations become video."""
        _validate_input(path)
        with self._open_source(path, callbacks) as source:
            yield self.plan_job(source, video_only=video_only)

    def plan_job(
        self,
        source: FrameSource,
        *,
        video_only: bool = False,
        scan_callbacks: Callbacks | None = None,
    ) -> Job:
        """Return the job for `source`, whose only stages are those that change the source.

        `scan_callbacks` are given if `source` has been scanned.
        """
        crop_stage, notices = plan_crop(source, self.settings, scan_callbacks)
        stages = StageChain((crop_stage,) if crop_stage else ())
        sink = self._create_sink(stages.map_source(source), video_only)
        output_path = self.resolver.get_output_path(source.name, sink.geometry.label, sink.suffix)
        return Job(source, stages, sink, output_path, tuple(notices))

    def estimate_workload(self, job: Job, callbacks: Callbacks) -> WorkloadEstimate:
        source, resumed_model = job.mapped_source, read_stored_model(job.output_path)
        settings = self.settings
        if "cluster" in job.sink.unused_options:  # it runs on the first local device
            settings = replace(settings, cluster=None, device=settings.device.split(",")[0])
        return estimate_workload(source, job.sink.geometry, settings, callbacks, resumed_model)

    def create_runner(self, job: Job, workload: WorkloadEstimate, callbacks: Callbacks) -> Runner:
        """Choose the devices, or connect to the cluster, and load the model to fail early."""
        requested = self.settings.devices
        runner: Runner
        if "cluster" in job.sink.unused_options:
            runner = LocalRunner((workload.choose_device(requested[0], callbacks),))
        elif self.settings.cluster:
            from zoomsr.cluster.runner import ClusterRunner

            runner = ClusterRunner(self.settings.cluster, requested[0], workload)
            runner.select_devices(callbacks)
        else:
            runner = LocalRunner(
                tuple(workload.choose_device(device, callbacks) for device in requested)
            )
        workload.stage.load_model(runner.local_device)
        return runner

    def scan_job(self, job: Job, callbacks: Callbacks, *, video_only: bool = False) -> Job:
        """Return `job` with its source scanned, planned again if the headers were misleading."""
        source = job.source.scan(callbacks)
        if source.video_metadata != job.source.video_metadata or self.settings.crop == "auto":
            job = self.plan_job(source, video_only=video_only, scan_callbacks=callbacks)
            job.sink.validate()
        job = replace(job, source=source)
        return replace(job, sink=job.sink.prepare(job.mapped_source))

    def add_stages(self, job: Job, upscale_stage: UpscaleStage, *, references: bool = True) -> Job:
        """Return `job` with its remaining stages. `references` are `--scene` and `--ref`."""
        settings, strength = self.settings, self.settings.reference_strength
        stages: list[Stage] = [*job.stages.stages, upscale_stage]
        if references and settings.scene:
            from zoomsr.stages.scene import SceneStage

            stages.append(SceneStage(settings.scene, strength))
        if references and self.person_settings:
            from zoomsr.stages.person import PersonStage

            stages.append(
                PersonStage(self.person_settings, settings.devices[0], self.blend, strength)
            )
        return replace(job, stages=StageChain((*stages, *get_reframe_stages(job.sink.geometry))))

    def get_notices(self, job: Job) -> list[Notice]:
        """Return the notices of the job's parts, and one for any options that have no effect."""
        source, sink = job.source, job.sink
        unused = defaultdict[str, list[str]](list)
        for part in (source, sink):
            unused[part.description] += self.settings.get_explicit_options(*part.unused_options)
        if len(self.settings.devices) > 1 and "cluster" in sink.unused_options:
            unused[sink.description].append("every --device but the first")
        ignored = [
            Notice(f"ignoring {', '.join(dict.fromkeys(options))}: no effect on {description}")
            for description, options in unused.items()
            if options
        ]
        return [*sink.geometry.notices, *source.notices, *job.notices, *sink.notices, *ignored]

    def _keeps_separate_images(self, path: Path) -> bool:
        """Return whether each image of the input `path` becomes a file of its own."""
        if path == PIPE or not path.is_dir():
            return is_still(path)
        return not self.resolver.file or bool(SequencePattern.parse(self.resolver.file))

    def _open_source(self, path: Path, callbacks: Callbacks) -> AbstractContextManager[FrameSource]:
        settings = self.settings
        if path != PIPE and (path.is_dir() or is_still(path)):
            from zoomsr.pipeline.sources.images import ImageSequenceSource, ImageSource

            source_type = ImageSource if self._keeps_separate_images(path) else ImageSequenceSource
            return nullcontext(source_type.open(path, settings))
        if is_avif_animation(path):
            from zoomsr.pipeline.sources.avif_animation import AvifAnimationSource

            return nullcontext(AvifAnimationSource.open(path, settings))
        if path != PIPE and dvd.list_input_files(path)[0].is_file():
            return nullcontext(VideoFileSource.open(path, settings))
        reasons = {
            "--scene": settings.scene,
            "--ref": self.person_settings,
            "--crop auto": settings.crop == "auto",
        }
        seeking_reason = next((option for option, value in reasons.items() if value), None)
        return open_pipe_source(path, settings, seeking_reason, callbacks)

    def _create_sink(self, source: FrameSource, video_only: bool) -> FrameSink:
        path, requested_path, settings = source.name, self.resolver.file, self.settings
        if self._keeps_separate_images(path):
            if self.person_settings:
                raise InputError("people are restored in videos; give a video file as --output")
            from zoomsr.pipeline.sinks.stills import StillSink

            return StillSink.create(source, requested_path, settings)
        if requested_path and SequencePattern.parse(requested_path):
            from zoomsr.pipeline.sinks.image_sequence import ImageSequenceSink

            return ImageSequenceSink.create(source, requested_path, settings)
        if requested_path:
            is_animated_image = requested_path.suffix.lower() in STILL_SUFFIXES | ANIMATION_SUFFIXES
        else:
            implies_video = video_only or self.person_settings or settings.target
            is_animated_image = (
                not implies_video and settings.codec == "auto" and is_animation(path)
            )
        if is_animated_image:
            from zoomsr.pipeline.sinks.animation import AnimationSink

            return AnimationSink.create(source, requested_path, settings)
        return VideoSink.create(source, requested_path, settings)


def get_reframe_stages(geometry: Geometry) -> list[Stage]:
    """Return the stage that renders `geometry.view`, if there is one."""
    return [ReframeStage(geometry.view)] if geometry.view else []


def estimate_workload(
    source: FrameSource,
    geometry: Geometry,
    settings: Settings,
    callbacks: Callbacks,
    resumed_model: str | None = None,
) -> WorkloadEstimate:
    """Select the model, and estimate how much it will have to do."""
    factor = geometry.factor
    model_name = select_model(settings, factor, callbacks, resumed_model)
    stage = UpscaleStage(find_model(model_name, factor), settings.tile, settings.detail)
    frame_count = len(source.frame_range)
    if not source.is_seekable:
        frame_count = math.ceil(ASSUMED_DURATION_SECONDS * source.frame_rate)
    fraction = estimate_visible_fraction(geometry.view) if geometry.view else 1
    frame_pixels = math.ceil(fraction * math.prod(source.video_metadata.size))
    return WorkloadEstimate(model_name, stage, factor, frame_pixels, frame_count)


def _validate_input(path: Path) -> None:
    if path == PIPE:
        if sys.stdin is None:
            raise InputError("stdin is closed")
    elif not dvd.list_input_files(path)[0].exists():
        raise InputError("no such file")
    elif path.suffix.lower() in UNSTITCHED_SUFFIXES and not path.is_dir():
        raise InputError(
            "this camera file is not stitched; export equirectangular video from the camera's"
            " app first"
        )
