"""Resolves `--model` to a name, and a name to a weights file."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from zoomsr.callbacks import Callbacks
from zoomsr.devices.throughput import FULL_HD_PIXELS
from zoomsr.errors import ModelError, require_extra
from zoomsr.settings import Settings
from zoomsr.smfn import weights
from zoomsr.stages.upscale import UpscaleStage, WorkloadEstimate

# In 1080p input frames per second. For `best`, that is over 1 TMAC/s of sustained throughput, which
# software and weak integrated adapters do not reach.
MIN_PRACTICAL_FRAME_RATE = 2.0


def select_model(
    settings: Settings, factor: float, callbacks: Callbacks, resumed_model: str | None = None
) -> str:
    """Return `settings.model`. For "auto", return "best" if the GPUs run it fast enough.

    The choice depends on the machine, or on the cluster's slowest GPU, but not on the input.
    `resumed_model` is that of the output's stored chunks. It is kept whatever the GPUs' timing now
    says, unless it is "best" and no GPU works any more.
    """
    if settings.model != "auto":
        return settings.model
    if resumed_model == "balanced":
        return resumed_model
    min_frame_rate = 0 if resumed_model == "best" else MIN_PRACTICAL_FRAME_RATE
    # "balanced" is timed first, to spare a slow GPU the much longer benchmark of "best".
    frame_rates = (
        _measure_frame_rate(n, factor, settings, callbacks) for n in ("balanced", "best")
    )
    return "best" if all(rate > min_frame_rate for rate in frame_rates) else "balanced"


def find_model(model: str, factor: float) -> Path:
    """Return the weights file of `model`, downloading it if it starts with "hf:".

    A shipped name gives its smallest scale that reaches `factor`, or else its largest.
    """
    shipped = weights.list_shipped_weights()
    if scales := shipped.get(model):
        return scales[min((scale for scale in scales if scale >= factor), default=max(scales))]
    if model.startswith("hf:"):
        return _download_from_hub(model)
    if not Path(model).is_file():
        raise ModelError(f"--model {model} is neither a file nor one of {', '.join(shipped)}")
    return Path(model)


def describe_shipped_models() -> list[dict[str, Any]]:
    """Return the name, scale, parameter count and validation gains of each shipped file."""
    return [
        {"model": name, "scale": scale, "parameters": file.parameter_count}
        | {key: gain for key, gain in file.training.get("validation", {}).items() if key != "step"}
        for name, paths in weights.list_shipped_weights().items()
        for scale, path in paths.items()
        for file in [weights.read_weights(path)]
    ]


def _measure_frame_rate(
    model: str, factor: float, settings: Settings, callbacks: Callbacks
) -> float:
    stage = UpscaleStage(find_model(model, factor))
    workload = WorkloadEstimate(model, stage, factor, FULL_HD_PIXELS, frame_count=1)
    if settings.cluster:
        from zoomsr.cluster.runner import ClusterRunner

        return ClusterRunner(
            settings.cluster, settings.devices[0], workload
        ).measure_gpu_frame_rate()
    return workload.measure_gpu_frame_rate(settings.devices, callbacks)


@lru_cache(maxsize=8)
def _download_from_hub(model: str) -> Path:
    if not (match := re.fullmatch(r"hf:([\w.-]+/[\w.-]+)/(.+)", model)):
        raise ModelError(f"--model {model} is not of the form hf:OWNER/NAME/FILE")
    require_extra("community", "huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(match[1], match[2]))
    except Exception as error:  # the hub's client raises the exceptions of several libraries
        raise ModelError(f"cannot fetch {model} ({type(error).__name__})") from error
