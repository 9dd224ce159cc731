"""Builds a preview: each model, each value of --detail, and the region to look at."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.callbacks import Callbacks, Progress
from zoomsr.device_spec import DeviceSpec
from zoomsr.errors import InputError, SettingsError
from zoomsr.files import write_output_file
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Projection
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.stage_chain import StageChain
from zoomsr.planning.batch import create_planner
from zoomsr.planning.execution import add_error_context
from zoomsr.planning.planner import JobPlanner
from zoomsr.preview.contents import ModelResult, Preview, PreviewSample
from zoomsr.preview.overview import render_view_images
from zoomsr.preview.pages import CLOSE_UP_SIZE, render_contact_sheet, render_page
from zoomsr.preview.sampling import SegmentSampler
from zoomsr.settings import PersonSettings, Settings
from zoomsr.stages.upscale import WorkloadEstimate

COMPARED_MODELS = "fast", "balanced", "best"
COMPARED_DETAILS = 0, 0.5, 1
RENDERERS = {".html": render_page, ".png": render_contact_sheet}
MAX_DIFFERENCE = 12  # in 8-bit values, so that one bright edge does not outweigh a textured area


class _Variant(NamedTuple):
    """One column of the comparison."""

    name: str
    stages: StageChain
    workload: WorkloadEstimate
    device: DeviceSpec


def write_preview(
    path: Path,
    output_path: Path | None,
    settings: Settings,
    person_settings: PersonSettings | None,
    callbacks: Callbacks,
) -> tuple[Path, Preview]:
    """Write the preview of the video `path`. Return the path that was written, and the preview."""
    output_path = output_path or path.parent / f"{path.stem}_preview.html"
    if not (render := RENDERERS.get(output_path.suffix.lower())):
        raise SettingsError(f"--output is {output_path}, not an .html or a .png file")
    planner = create_planner([path], None, settings, person_settings)
    planner.resolver.check_writable(output_path)
    with add_error_context(path), planner.open_job(path, callbacks, video_only=True) as job:
        if not job.source.container:
            raise InputError("it is not a video; images are as quickly upscaled as previewed")
        preview = _build_preview(job, planner, callbacks)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_output_file(output_path, render(preview), job.source.files)
    return output_path, preview


def _build_preview(job: Job, planner: JobPlanner, callbacks: Callbacks) -> Preview:
    job.sink.validate()
    has_boxes = bool(planner.person_settings and planner.person_settings.boxes)
    sampler = SegmentSampler(job, planner.settings, from_first_frame=has_boxes)
    # A scan can take minutes, so it runs only if the samples do not have the headers' size.
    if any(frame.size != job.source.video_metadata.size for frame in sampler.source.frames):
        job = planner.scan_job(job, callbacks, video_only=True)
        sampler = SegmentSampler(job, planner.settings, from_first_frame=has_boxes)
    for notice in planner.get_notices(job):
        callbacks.notice(notice)
    variants = list(_prepare_variants(job, planner, sampler, callbacks))
    results: list[ModelResult] = []
    for variant in variants:
        callbacks.progress(Progress("previewing", len(results), len(variants)))
        results.append(sampler.measure_model(variant.name, variant.stages, variant.device))
    plain_images = results[1].images if _list_reference_options(planner) else None
    output = job.sink.geometry.video_metadata
    aspect = float(output.sample_aspect_ratio or 1)
    return Preview(
        name=job.source.name.name,
        sizes=(job.source.video_metadata.size, output.size),
        projection=job.sink.geometry.projection,
        sample_aspect_ratio=1 / aspect if output.rotation_quadrants % 2 else aspect,
        model=variants[0].workload.model_name,
        device=str(variants[0].device),
        samples=list(_build_samples(job, sampler, results[0].images, plain_images)),
        model_results=results,
        detail_images=_render_details(sampler, variants[0]),
    )


def _list_reference_options(planner: JobPlanner) -> list[str]:
    options = planner.settings.get_explicit_options("scene")
    return [*options, "--ref, once fitted"] if planner.person_settings else options


def _prepare_variants(
    job: Job, planner: JobPlanner, sampler: SegmentSampler, callbacks: Callbacks
) -> Iterator[_Variant]:
    """Yield the requested stages, then those without any references, or else the other models."""

    def prepare_variant(workload: WorkloadEstimate, references: list[str]) -> _Variant:
        stages = planner.add_stages(job, workload.stage, references=bool(references)).stages
        suffix = f" with {' and '.join(references)}" if references else ""
        return _Variant(
            workload.model_name + suffix,
            stages.prepare(sampler.source, job.sink.output_format, callbacks),
            workload,
            workload.choose_device(planner.settings.devices[0], callbacks),
        )

    workload = planner.estimate_workload(job, callbacks)
    yield prepare_variant(workload, references := _list_reference_options(planner))
    other_models = (name for name in COMPARED_MODELS if name != workload.model_name)
    for name in [workload.model_name] if references else other_models:
        other_planner = replace(planner, settings=replace(planner.settings, model=name))
        yield prepare_variant(other_planner.estimate_workload(job, callbacks), [])


def _build_samples(
    job: Job, sampler: SegmentSampler, images: list[NDArray], plain_images: list[NDArray] | None
) -> Iterator[PreviewSample]:
    """Yield samples focused where `images` differ most from `plain_images`, or from the input."""
    geometry = job.sink.geometry
    for index, (frame, seconds) in enumerate(sampler.read_middle_frames()):
        if geometry.view:
            input_image, overview = render_view_images(frame, geometry, seconds)
        else:
            input_image, overview = sampler.render_frame(frame), None
        baseline = plain_images[index] if plain_images else input_image
        focus = _find_focus(images[index], baseline, geometry.projection)
        yield PreviewSample(seconds, input_image, focus, overview)


def _render_details(sampler: SegmentSampler, variant: _Variant) -> dict[str, list[NDArray]]:
    """Return the samples' images at each of `COMPARED_DETAILS`, unless the model ignores them."""
    upscale_stage, images = variant.workload.stage, {}
    for detail in () if replace(upscale_stage, detail=1).ignores_detail else COMPARED_DETAILS:
        stages = tuple(
            replace(upscale_stage, detail=detail) if stage is upscale_stage else stage
            for stage in variant.stages.stages
        )
        images[f"--detail {detail}"] = sampler.render_outputs(StageChain(stages), variant.device)
    return images


def _find_focus(image: NDArray, baseline: NDArray, projection: Projection) -> tuple[float, float]:
    """Return the normalized centre of the close-up where `image` differs most from `baseline`."""
    size = Size(*image.shape[1::-1])
    difference = cv2.absdiff(image, cv2.resize(baseline, size, interpolation=cv2.INTER_CUBIC))
    difference = cv2.cvtColor(difference, cv2.COLOR_RGB2GRAY)
    difference = np.minimum(difference, MAX_DIFFERENCE).astype(np.float32)
    if projection.wraps:
        difference *= projection.compute_area_weights(size)
    roi_size = min(CLOSE_UP_SIZE, *size)
    # The mean of each window that is wholly inside the image, indexed by its top left corner.
    means = cv2.blur(difference, (roi_size, roi_size), anchor=(0, 0))
    x, y = cv2.minMaxLoc(means[: size.height - roi_size + 1, : size.width - roi_size + 1])[3]
    return (x + roi_size / 2) / size.width, (y + roi_size / 2) / size.height
