"""OpenVINO, imported without its telemetry."""

import sys
from importlib.util import find_spec

from zoomsr.errors import DeviceError

if not find_spec("openvino"):
    raise DeviceError("this command needs OpenVINO, which has no build for Windows on Arm64")

# The model converter, which zoomsr does not use, reports each import to an analytics service.
# `import openvino` continues without it if its import fails.
_CONVERTER = "openvino.tools.ovc"
if "openvino" not in sys.modules:
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    import openvino

    del sys.modules[_CONVERTER]
else:
    import openvino

__all__ = ["FULL_PRECISION", "openvino"]

FULL_PRECISION = {"INFERENCE_PRECISION_HINT": "f32"}
