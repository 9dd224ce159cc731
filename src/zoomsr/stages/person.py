"""The stage that adds detail from reference images of people: `zoomsr human`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoomsr.callbacks import Callbacks
from zoomsr.device_spec import DeviceSpec
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.fitter import LOCATION_HINT, PersonFitter
from zoomsr.humansr.motion import Fit, Motion
from zoomsr.humansr.rendering.backend import PersonBackend, get_statistic_name
from zoomsr.pipeline.protocols import FrameSource, Stage
from zoomsr.pipeline.results import Restored
from zoomsr.settings import PersonSettings

MIN_FRAME_FRACTION = 0.5  # detecting or restoring a person in fewer frames causes a warning
MIN_MAGNIFICATION = 1.2  # of a reference over the video


@dataclass(frozen=True)
class PersonStage(Stage):
    settings: PersonSettings
    device: DeviceSpec  # for fitting
    blend: str = "detail"
    strength: float = 1.0
    fits: tuple[Fit, ...] = ()  # set by `prepare`

    def prepare(
        self, source: FrameSource, output_format: OutputFormat, callbacks: Callbacks
    ) -> PersonStage:
        device, projection = str(self.device), output_format.projection
        fits = PersonFitter(self.settings, device, source, projection, callbacks).fit_people()
        for fit in fits:
            for text in _generate_warnings(fit, len(source.frame_range)):
                callbacks.warn(text)
        return replace(self, fits=fits)

    def select_frames(self, frame_range: range, relocate: Callable[[Path], Path]) -> PersonStage:
        fits = tuple(fit.select_frames(frame_range, relocate) for fit in self.fits)
        return replace(self, fits=fits)

    def load_backend(self, upstream: Backend, device: DeviceSpec) -> Backend:
        return PersonBackend(upstream, self.fits, self.blend, self.strength)

    def report_result(
        self, statistics: dict[str, float], frame_count: int, callbacks: Callbacks
    ) -> dict[str, Any]:
        people = []
        for fit_index, fit in enumerate(self.fits):
            restored_count = round(statistics.get(get_statistic_name(fit_index), 0))
            people.append(Restored(fit.reference, restored_count))
            if restored_count < MIN_FRAME_FRACTION * fit.frame_count:
                callbacks.warn(
                    f"--ref {fit.reference} added detail in only {restored_count} of the"
                    f" {fit.frame_count} frames in which a similar person was detected"
                )
            elif restored_count:
                count = f"{restored_count} of {frame_count}"
                callbacks.inform(f"restored {fit.reference} in {count} frames")
        return {"people": people}


def _generate_warnings(fit: Fit, total_frames: int) -> Iterator[str]:
    option, avatar = f"--ref {fit.reference}", Avatar.load(fit.avatar)
    yield from (f"{option}: skipping {reason}" for reason in avatar.skipped_images)
    if not fit.frame_count:
        yield f"{option} is not used: no person in the video matches it; {LOCATION_HINT}"
        return
    if fit.frame_count < MIN_FRAME_FRACTION * total_frames:
        count = f"{fit.frame_count} of {total_frames}"
        yield f"{option}: the person was detected in only {count} frames; {LOCATION_HINT}"
    scales = np.concatenate([Motion.load(block.path).pose.scale for block in fit.blocks])
    if (magnification := avatar.pose.scale.max() / np.median(scales)) < MIN_MAGNIFICATION:
        yield (
            f"{option} shows the person at only {magnification:.1f} times their size in the video,"
            " so it has little detail to add"
        )
