"""One input to one output: planning its job, running it, and reporting the result."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from zoomsr.callbacks import Callbacks, Notice
from zoomsr.errors import InputError, OutputError, ZoomsrError
from zoomsr.media.containers import CodecError
from zoomsr.pipeline.job import Job
from zoomsr.pipeline.results import Result
from zoomsr.pipeline.resumption import run_job
from zoomsr.planning.planner import JobPlanner

DISK_FULL_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def upscale_file(path: Path, planner: JobPlanner, callbacks: Callbacks) -> Result:
    """Upscale the input `path`, or skip it if the settings say so. Raise `ZoomsrError`."""
    start_time, settings, resolver = time.monotonic(), planner.settings, planner.resolver
    notices, report_notice = list[Notice](), callbacks.notice

    def record_notice(notice: Notice) -> None:
        notices.append(notice)
        report_notice(notice)

    def report_new_notices(job: Job) -> None:
        for notice in planner.get_notices(job):
            if notice not in notices:
                record_notice(notice)

    callbacks = replace(callbacks, notice=record_notice)
    with add_error_context(path), planner.open_job(path, callbacks) as probed:
        if skipped := _skip_existing_output(probed, planner):
            return skipped
        # Whatever can fail without the scan, which may take minutes, comes before it.
        workload = planner.estimate_workload(probed, callbacks)
        runner = planner.create_runner(probed, workload, callbacks)
        probed.sink.validate()
        job = planner.scan_job(probed, callbacks)
        if job.sink.geometry != probed.sink.geometry:
            workload = planner.estimate_workload(job, callbacks)
        if job.output_path != probed.output_path and (
            skipped := _skip_existing_output(job, planner)
        ):
            return skipped
        if workload.stage.ignores_detail:
            callbacks.warn("ignoring --detail: this model was trained for one level only")
        report_new_notices(job)
        job = planner.add_stages(job, workload.stage).prepare_stages(callbacks)
        frame_count, damage, statistics = run_job(
            job,
            runner,
            callbacks,
            chunk_frames=settings.chunk_frames,
            overwrite=settings.overwrite,
            model_name=workload.model_name,
        )
        report_new_notices(job)  # a pipe's arise as it is read
        stage_fields = job.stages.report_result(statistics, frame_count, callbacks)
        resolver.record_output(job.output_path, path, damage)
    return Result(
        path,
        job.output_path,
        "damaged" if damage else "done",
        job.sink.geometry.video_metadata.size,
        frame_count,
        time.monotonic() - start_time,
        [notice.text for notice in notices if notice.warning],
        damage,
        device=",".join(map(str, runner.devices)),
        model=workload.model_name,
        **stage_fields,
    )


@contextmanager
def add_error_context(path: Path) -> Iterator[None]:
    """Raise the block's errors as zoomsr's own, with the input `path` in their message."""
    try:
        yield
    except (InputError, OutputError) as error:
        raise type(error)(f"{path}: {error}") from error
    except (OSError, CodecError) as error:
        # Closing a container after a failed write raises a vaguer error on top of the first.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        detail = f" ({cause.filename})" if isinstance(cause, OSError) and cause.filename else ""
        if cause.errno in DISK_FULL_ERRORS:
            detail = "; make room, and the same command will resume from here"
        raise OutputError(f"{path}: {cause.strerror or cause}{detail}") from error
    except MemoryError as error:
        raise ZoomsrError(f"{path}: out of memory") from error


def _skip_existing_output(job: Job, planner: JobPlanner) -> Result | None:
    """Return the result of skipping `job`, or None if its output is to be written."""
    path, output_path, resolver = job.source.name, job.output_path, planner.resolver
    if resolver.check_writable(output_path, path):
        return None
    resolver.reserve_path(output_path, path)
    size, reason = job.sink.geometry.video_metadata.size, f"{output_path} exists"
    damage = resolver.load_damage(output_path, path)
    return Result(
        path, output_path, "damaged" if damage else "skipped", size, damage=damage, reason=reason
    )
