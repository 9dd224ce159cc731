"""`--view`: the last stage, which renders a flat view of the upscaled panorama."""

from dataclasses import dataclass

from zoomsr.device_spec import DeviceSpec
from zoomsr.devices.selection import open_device
from zoomsr.engine.protocols import Backend, OutputFormat
from zoomsr.engine.reframing import ReframeBackend, estimate_visible_fraction, get_panorama_format
from zoomsr.imaging.camera import View
from zoomsr.pipeline.protocols import Stage


@dataclass(frozen=True)
class ReframeStage(Stage):
    """Earlier stages work on the panorama, so one scene or person analysis serves every view."""

    view: View  # of the first frame; each image of a directory has its own in its `OutputFormat`

    def get_input_format(self, output_format: OutputFormat) -> OutputFormat:
        return get_panorama_format(output_format)

    def load_backend(self, upstream: Backend, device: DeviceSpec) -> Backend:
        return ReframeBackend(upstream, open_device(device), estimate_visible_fraction(self.view))

    def get_key_fields(self) -> dict[str, object]:
        view = self.view
        return {
            "keyframes": (view.path.seconds, view.path.cameras),
            "panorama": (view.panorama, view.panorama_size, view.eye_index),
        }
