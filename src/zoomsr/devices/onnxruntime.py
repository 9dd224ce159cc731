"""ONNX Runtime, imported without its telemetry."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read once, when the runtime loads

import onnxruntime

__all__ = ["FATAL_SEVERITY", "onnxruntime"]

FATAL_SEVERITY = 4  # of log messages; errors are raised as well as logged

onnxruntime.disable_telemetry_events()  # Windows has a channel that ignores the variable
onnxruntime.set_default_logger_severity(FATAL_SEVERITY)
