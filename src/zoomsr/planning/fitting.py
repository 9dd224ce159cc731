"""`zoomsr fit`: the person stage's analysis on its own, with optional exports."""

from dataclasses import replace
from pathlib import Path

from zoomsr.callbacks import Callbacks
from zoomsr.errors import InputError, SettingsError
from zoomsr.files import write_output_file
from zoomsr.humansr.avatar import Avatar
from zoomsr.pipeline.results import Restored
from zoomsr.planning.batch import create_planner
from zoomsr.planning.execution import add_error_context, upscale_file
from zoomsr.settings import PersonSettings, Settings
from zoomsr.stages.person import PersonStage

OVERLAY_SCALE = 2


def fit_people(
    path: Path,
    settings: Settings,
    person_settings: PersonSettings,
    callbacks: Callbacks,
    *,
    export_path: Path | None = None,
    overlay_path: Path | None = None,
) -> tuple[int, list[Restored]]:
    """Fit and cache each person in the video `path`. Return its frame count and each person's."""
    if export_path and (export_path.suffix.lower() != ".glb" or len(person_settings.refs) > 1):
        raise SettingsError(f"--export is {export_path}, but takes a .glb file and one --ref")
    settings = replace(settings, scale=OVERLAY_SCALE, drop_unsupported=True)
    overlay_planner = create_planner([path], overlay_path, settings, person_settings, "overlay")
    for output_path in filter(None, (export_path, overlay_planner.resolver.file)):
        overlay_planner.resolver.check_writable(output_path)
    # Planned as `human` plans it, so that the cache keys match, at a size that is never refused.
    planner = create_planner([path], "unused.mkv", replace(settings, scale=1), person_settings)
    with add_error_context(path), planner.open_job(path, callbacks) as job:
        job = planner.scan_job(job, callbacks)
        source, stage = job.mapped_source, PersonStage(person_settings, settings.devices[0])
        stage = stage.prepare(source, job.sink.output_format, callbacks)
        people = [Restored(fit.reference, fit.frame_count) for fit in stage.fits]
        if not any(person.frames for person in people):
            raise InputError("no person in it matches a --ref")
    if export_path:
        from zoomsr.humansr.glb import encode_glb

        data = encode_glb(Avatar.load(stage.fits[0].avatar))
        write_output_file(export_path, data, [path, *person_settings.refs])
    if overlay_path:  # its notices would repeat those above
        upscale_file(path, overlay_planner, Callbacks(callbacks.progress))
    return len(source.frame_range), people
