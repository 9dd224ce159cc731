"""The backend that renders fitted people into the upstream backend's frames."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from zoomsr.cache import compute_cache_key
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.engine.windows import Window, get_target_frame
from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.motion import Fit, Motion
from zoomsr.humansr.rendering.renderers import RENDERERS
from zoomsr.imaging.frames import Frame
from zoomsr.reference.blending import BlendNetwork
from zoomsr.reference.eye_view import EyeView
from zoomsr.threads import get_cpu_count

VERSION = 4  # of the algorithm, for the backend's identity
RELATIVE_COST = 4  # times the upstream backend's
MIN_RESTORED_FRACTION = 0.2  # of a person's area that must receive detail for a frame to count


def get_statistic_name(fit_index: int) -> str:
    """Return the key in `Frame.statistics` that is 1 if the person was restored, and else 0."""
    return f"person.{fit_index}"


class PersonBackend:
    def __init__(self, upstream: Backend, fits: Sequence[Fit], blend: str, strength: float) -> None:
        self._upstream = upstream
        self._subjects = {
            index: _Subject(fit, blend, strength)
            for index, fit in enumerate(fits)
            if fit.frame_count
        }
        self.identity = compute_cache_key(
            "people",
            VERSION,
            upstream=upstream.identity,
            blend=blend,
            network=BlendNetwork.load_shipped().identity,
            blocks=[block.path.parts[-2:] for fit in fits for block in fit.blocks],
            strength=strength,
        )
        self.radius = upstream.radius
        self.max_concurrent_frames = max(upstream.max_concurrent_frames, min(get_cpu_count(), 8))
        self.pixels_per_minute = upstream.pixels_per_minute / RELATIVE_COST

    def upscale_frame(self, window: Window, output_format: OutputFormat) -> Frame:
        output = self._upstream.upscale_frame(window, output_format)
        statistics = dict(output.statistics)
        for fit_index, subject in self._subjects.items():
            fraction = subject.render_into(output, get_target_frame(window), output_format)
            statistics[get_statistic_name(fit_index)] = float(fraction >= MIN_RESTORED_FRACTION)
        return replace(output, statistics=statistics)


class _Subject:
    def __init__(self, fit: Fit, blend: str, strength: float) -> None:
        avatar = Avatar.load(fit.avatar)
        self._fit, self._body, self._renderer = fit, avatar.body, RENDERERS[blend](avatar, strength)
        self._load_motion = lru_cache(maxsize=4)(Motion.load)

    def render_into(self, output: Frame, input_frame: Frame, output_format: OutputFormat) -> float:
        """Modify `output`. Return the largest fraction of the person that got detail in any eye."""
        fractions = [0.0]
        for frame_range, eye_index, path in self._fit.blocks:
            if output.index in frame_range:
                eye = EyeView(input_frame, output, output_format, eye_index)
                motion, viewport = self._load_motion(path), self._fit.viewport
                if mesh := motion.project_mesh(output.index, self._body, viewport, eye.size):
                    fractions.append(self._renderer.render_person(eye, mesh))
        return max(fractions)
