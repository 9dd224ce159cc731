"""The stage that adds detail from photographs of the scene: `--scene`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zoomsr.callbacks import Callbacks
from zoomsr.device_spec import DeviceSpec
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.pipeline.protocols import FrameSource, Stage
from zoomsr.reference.scene.backend import SceneBackend, get_statistic_name
from zoomsr.reference.scene.reference_set import list_scene_files
from zoomsr.reference.scene.registered_scene import RegisteredScene
from zoomsr.reference.scene.registrar import SceneRegistrar

MIN_REPORTED_FRACTION = 0.01


def validate_scene_paths(paths: tuple[Path, ...]) -> None:
    """Raise `InputError` for a missing file or a directory with no images."""
    list_scene_files(paths)


@dataclass(frozen=True)
class SceneStage(Stage):
    paths: tuple[Path, ...]
    strength: float = 1.0
    scene: RegisteredScene | None = None  # set by `prepare`

    def prepare(
        self, source: FrameSource, output_format: OutputFormat, callbacks: Callbacks
    ) -> SceneStage:
        scene = SceneRegistrar(self.paths, source, output_format, callbacks).register_images()
        for file_index, name in scene.file_names.items():
            if file_index not in scene.matched_files:
                qualifier = " that the others do not" if scene.matched_files else ""
                callbacks.warn(f"--scene {name} is not used: it matches nothing{qualifier}")
        return replace(self, scene=scene)

    def select_frames(self, frame_range: range, relocate: Callable[[Path], Path]) -> SceneStage:
        return replace(self, scene=self._prepared_scene.select_frames(frame_range, relocate))

    def load_backend(self, upstream: Backend, device: DeviceSpec) -> Backend:
        return SceneBackend(upstream, self._prepared_scene, self.strength)

    def report_result(
        self, statistics: dict[str, float], frame_count: int, callbacks: Callbacks
    ) -> dict[str, Any]:
        scene, fractions = self._prepared_scene, {}
        for file_index, name in scene.file_names.items():
            fractions[name] = statistics.get(get_statistic_name(file_index), 0) / frame_count
            if fractions[name] >= MIN_REPORTED_FRACTION:
                callbacks.inform(f"{name} added detail to {fractions[name]:.0%} of the image")
            elif file_index in scene.matched_files:
                callbacks.warn(
                    f"--scene {name} matches, but added detail to under"
                    f" {MIN_REPORTED_FRACTION:.0%} of the image"
                )
        return {"scene": fractions}

    @property
    def _prepared_scene(self) -> RegisteredScene:
        assert self.scene is not None, "call `prepare` first"
        return self.scene
