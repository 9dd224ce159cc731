"""Times each device, each step of a job, and the whole job, on this machine."""

import platform
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from zoomsr.callbacks import Callbacks
from zoomsr.device_spec import CPU, DeviceSpec
from zoomsr.devices.checks import hardware, validation
from zoomsr.devices.checks.hardware import DeviceInfo
from zoomsr.devices.checks.validation import DeviceValidationResult
from zoomsr.engine.clip_benchmark import (
    SIZES,
    SyntheticClipBenchmark,
    make_panning_frames,
    measure_seconds,
)
from zoomsr.engine.streaming import DECODE_AHEAD
from zoomsr.errors import InputError
from zoomsr.imaging.frames import Frame, Size
from zoomsr.media import lanczos
from zoomsr.media.write.encode import write_lossless_video
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.sources.memory import MemorySource
from zoomsr.planning.batch import create_planner
from zoomsr.planning.execution import add_error_context, upscale_file
from zoomsr.settings import Settings
from zoomsr.threads import get_cpu_count, prefetch_items

LONG_JOB_FRAMES = 100_000  # so that --device auto chooses as it would for a real job

type Report = dict[str, Any]


def run_benchmark(
    clip: Path | tuple[int, int],
    frame_count: int,
    settings: Settings,
    callbacks: Callbacks,
    *,
    with_peer: bool,
) -> Report:
    """Return the JSON object of `zoomsr bench`. `clip` is a video, or a synthetic clip's size."""
    with tempfile.TemporaryDirectory(prefix="zoomsr-") as name:
        directory = Path(name)
        path = clip if isinstance(clip, Path) else _write_clip(directory, Size(*clip), frame_count)
        planner = create_planner([path], directory, settings)
        with add_error_context(path), planner.open_job(path, video_only=True) as job:
            if not job.source.container:
                raise InputError("it is not a video, and only a video can be timed")
            settings = replace(settings, end=float(frame_count / job.source.container.frame_rate))
        planner = replace(planner, settings=settings)
        with add_error_context(path), planner.open_job(path, video_only=True) as job:
            job.sink.validate()
            job = planner.scan_job(job, callbacks, video_only=True)
            workload = replace(
                planner.estimate_workload(job, callbacks), frame_count=LONG_JOB_FRAMES
            )
            devices = _time_devices(
                SyntheticClipBenchmark(workload.stage.load_model, workload.factor)
            )
            device = workload.choose_device(settings.devices[0], callbacks)
            job = planner.add_stages(job, workload.stage)
            seconds = _time_steps(job, device, directory / "chunk")
            lanczos_seconds = measure_seconds(lambda: _run_lanczos_job(job, directory / "chunk"))
        whole_job_device = str(device) if settings.device == "auto" else settings.device
        settings = replace(settings, model=workload.model_name, device=whole_job_device)
        planner = create_planner([path], directory / f"output{job.sink.suffix}", settings)
        seconds["whole job"] = measure_seconds(lambda: upscale_file(path, planner, callbacks))
    frame_count = len(job.source.frame_range)
    report = {
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "packages": validation.get_package_versions(),
        "model": workload.model_name,
        "devices": devices,
        "input": str(job.source.video_metadata.size),
        "output": str(job.sink.output_format.size),
        "frames": frame_count,
        "device": str(device),
        "encoder": job.sink.describe()["encoder"].partition(",")[0],
        "ms_per_frame": {step: _to_ms(total / frame_count) for step, total in seconds.items()},
        "time_over_lanczos": round(seconds["whole job"] / lanczos_seconds, 2),
    }
    if with_peer:
        from zoomsr.evaluation.peer import measure_seconds_per_pixel

        peer_seconds = measure_seconds_per_pixel() * workload.frame_pixels * frame_count
        report["speed_over_peer"] = round(peer_seconds / seconds["whole job"], 2)
    return report


def _time_devices(benchmark: SyntheticClipBenchmark) -> list[Report]:
    """Validate and time every device again, which also renews the results that `auto` reads."""
    cpu = DeviceInfo(CPU, f"{platform.machine()}, {get_cpu_count()} cores", driver="")
    results = {cpu: DeviceValidationResult(None, timing=benchmark.run(CPU, timed=True).timing)}
    for info in hardware.enumerate_devices():
        results[info] = validation.validate_device(info, benchmark, timed=True)
    return [
        info._asdict() | {"device": str(info.device)} | _describe_validation(result)
        for info, result in results.items()
    ]


def _describe_validation(result: DeviceValidationResult) -> Report:
    timing = result.timing
    timed_sizes = zip(SIZES, timing.frame_seconds if timing else [], strict=False)
    return {
        "problem": result.problem,
        "rms_error": result.rms_error and round(result.rms_error, 2),
        "worst_error": result.worst_error,
        "start_seconds": round(timing.start_seconds, 2) if timing else None,
        "ms_per_frame": {str(size): _to_ms(seconds) for size, seconds in timed_sizes},
    }


def _time_steps(job: Job, device: DeviceSpec, chunk_path: Path) -> dict[str, float]:
    """Return the seconds that decoding, upscaling and encoding take when each runs alone."""
    frames, frame_range = list[Frame](), job.source.frame_range
    decode_seconds = measure_seconds(lambda: frames.extend(job.source.read_frames(frame_range)))
    source = MemorySource.from_source(job.source, frame_range, frames)
    backend = job.stages.load_backend(device)

    def upscale_frames() -> Iterator[Frame]:
        pairs = job.stages.process_frames(source, frame_range, backend, job.sink.get_output_format)
        return (output for _, output in pairs)

    outputs = list(upscale_frames())  # also the warm-up
    return {
        "decode": decode_seconds,
        "enlarge": measure_seconds(lambda: deque(upscale_frames(), maxlen=0)),
        "encode": measure_seconds(lambda: job.sink.encode_chunk(outputs, chunk_path)),
    }


def _run_lanczos_job(job: Job, chunk_path: Path) -> None:
    """Decode and encode as `job` does, with FFmpeg's scaler in place of the model."""
    output_format = job.sink.output_format
    frames = prefetch_items(job.source.read_frames(job.source.frame_range), DECODE_AHEAD)
    outputs = lanczos.scale_frames(frames, output_format.size, output_format.pixel_format)
    job.sink.encode_chunk(prefetch_items(outputs, DECODE_AHEAD), chunk_path)


def _write_clip(directory: Path, size: Size, frame_count: int) -> Path:
    """Write a synthetic clip to a file, since decoding is one of the steps that are timed."""
    frames = make_panning_frames(size, frame_count)
    write_lossless_video(path := directory / "pan.nut", frames, Fraction(30))
    return path


def _to_ms(seconds: float) -> float:
    return round(1000 * seconds, 2)
