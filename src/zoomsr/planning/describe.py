"""Describes an input and its planned output, for `zoomsr info`."""

from fractions import Fraction
from pathlib import Path
from typing import Any

from zoomsr.callbacks import Callbacks
from zoomsr.media import pixels
from zoomsr.media.video_metadata import HDR_TRANSFERS, VideoStreamMetadata
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.sizes import get_display_size
from zoomsr.planning.execution import add_error_context
from zoomsr.planning.planner import JobPlanner
from zoomsr.stages.crop import CropStage


def describe_input(path: Path, planner: JobPlanner, callbacks: Callbacks) -> dict[str, Any]:
    """Return the JSON object of `zoomsr info`. Only `--crop auto` reads every frame."""
    with add_error_context(path), planner.open_job(path, callbacks) as job:
        if planner.settings.crop == "auto":
            job = planner.scan_job(job, callbacks)
        crop = next((s.rectangle for s in job.stages.stages if isinstance(s, CropStage)), None)
        geometry, model = job.sink.geometry, planner.settings.model
        if not planner.settings.cluster:  # whose workers decide what "auto" means
            model = planner.estimate_workload(job, callbacks).model_name
        return {
            **_describe_format(job.source.video_metadata),
            **_describe_stream(job),
            "crop": crop,
            "output": str(job.output_path),
            "output_size": str(geometry.video_metadata.size),
            "output_shown_size": str(get_display_size(geometry.video_metadata)),
            "output_rate": None,
            "encoder": None,
            "wraps": geometry.source_projection.wraps,
            "plays_as_360": bool(geometry.video_metadata.spherical),
            **job.sink.describe(),
            "model": model,
            "notices": [notice.text for notice in planner.get_notices(job)],
        }


def _describe_format(metadata: VideoStreamMetadata) -> dict[str, Any]:
    aspect = metadata.sample_aspect_ratio or Fraction(1)
    return {
        "size": str(metadata.size),
        "shown_size": str(get_display_size(metadata)),
        "rotation": -90 * metadata.rotation_quadrants % 360,  # degrees clockwise
        "pixel_aspect": f"{aspect.numerator}:{aspect.denominator}",
        "pixels": pixels.get_format_name(metadata.pixel_format, metadata.rgb_bit_depth),
        "hdr": HDR_TRANSFERS.get(metadata.transfer),
        "projection": metadata.spherical.name if metadata.spherical else "untagged",
        "stereo": metadata.stereo,
    }


def _describe_stream(job: Job) -> dict[str, Any]:
    source, container = job.source, job.source.container
    if "encoder" not in job.sink.describe():  # the output is made of images
        return {"pictures": len(source.frame_range) if source.is_seekable else None}
    seconds = (
        container.duration_seconds if container else len(source.frame_range) / source.frame_rate
    )
    return {
        "codec": container.codec if container else "stills",
        "seconds": seconds and round(float(seconds), 3),
        "rate": round(float(container.frame_rate if container else source.frame_rate), 3),
        "interlaced": bool(container and container.interlaced),
        "fields": container.fields if container else "progressive",
    }
