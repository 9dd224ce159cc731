"""The stage that runs the model, which is loaded once however many files there are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from zoomsr.callbacks import Callbacks
from zoomsr.device_spec import DeviceSpec
from zoomsr.devices.selection import open_device, select_device
from zoomsr.devices.throughput import measure_gpu_frame_rate
from zoomsr.engine.clip_benchmark import SyntheticClipBenchmark
from zoomsr.engine.protocols import Backend, Model
from zoomsr.engine.tiled import TiledBackend
from zoomsr.errors import require_extra
from zoomsr.files import get_stat_signature
from zoomsr.pipeline.protocols import Stage
from zoomsr.smfn import weights
from zoomsr.smfn.model import SmfnModel


@dataclass(frozen=True)
class UpscaleStage(Stage):
    model_path: Path
    tile_size: int | None = None
    detail: float | None = None

    @property
    def ignores_detail(self) -> bool:
        """Whether `detail` is above 0, but the model has no perceptual weights."""
        if not self.detail:
            return False
        return not (
            weights.is_weights_file(self.model_path)
            and weights.read_weights(self.model_path).has_perceptual_weights
        )

    def load_model(self, device: DeviceSpec) -> Backend:
        """Return the backend that runs the model on `device`, from a cache."""
        return _load_tiled_backend(self, device, get_stat_signature(self.model_path))

    def load_backend(self, upstream: Backend, device: DeviceSpec) -> Backend:
        """Return the first backend of the chain. It reads the source's windows, not `upstream`."""
        return self.load_model(device)

    def select_frames(self, frame_range: range, relocate: Callable[[Path], Path]) -> UpscaleStage:
        return replace(self, model_path=relocate(self.model_path))

    def get_key_fields(self) -> dict[str, object]:
        return {"tile_size": self.tile_size, "detail": self.detail}


@dataclass(frozen=True)
class WorkloadEstimate:
    """What the choice of a device depends on. A cluster's workers receive it."""

    model_name: str
    stage: UpscaleStage
    factor: float
    frame_pixels: int  # of the input
    frame_count: int  # of the whole job, so that a resumed one chooses the same device

    def choose_device(self, requested_device: DeviceSpec, callbacks: Callbacks) -> DeviceSpec:
        """Return a validated device. Call it once per job: `auto` sums a process's short jobs."""
        benchmark = SyntheticClipBenchmark(self.stage.load_model, self.factor)
        return select_device(
            requested_device, benchmark, self.frame_pixels, self.frame_count, callbacks.inform
        )

    def measure_gpu_frame_rate(self, devices: Sequence[DeviceSpec], callbacks: Callbacks) -> float:
        """Return the model's 1080p frames per second on this machine's GPU, or 0 without one."""
        benchmark = SyntheticClipBenchmark(self.stage.load_model, self.factor)
        return measure_gpu_frame_rate(devices, benchmark, callbacks.inform)


@lru_cache(maxsize=8)
def _load_tiled_backend(
    stage: UpscaleStage, device: DeviceSpec, _file_signature: object
) -> Backend:
    return TiledBackend(
        _load_model(stage.model_path, device, stage.detail), open_device(device), stage.tile_size
    )


def _load_model(path: Path, device: DeviceSpec, detail: float | None) -> Model:
    if weights.is_weights_file(path):
        return SmfnModel(weights.read_weights(path), detail=detail)
    require_extra("community", "spandrel", purpose=f"{path} is not a zoomsr weights file, so it")
    from zoomsr.community import CommunityModel

    return CommunityModel(path, device)
