"""Any vendor's GPU: each pass is traced as a graph, and run by ONNX Runtime's WebGPU provider."""

import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime_ep_webgpu

from zoomsr.device_spec import DeviceSpec
from zoomsr.devices.checks.hardware import get_default_index
from zoomsr.devices.graph import Shape
from zoomsr.devices.graph_ops import GraphOps
from zoomsr.devices.onnxruntime import FATAL_SEVERITY, onnxruntime
from zoomsr.devices.protocols import CompiledFunction, PureFunction, make_device_error
from zoomsr.errors import DeviceError
from zoomsr.imaging.arrays import NDArray
from zoomsr.media.native_stderr import suppress_stderr

MAX_TILES = 256  # of a frame; each adds hundreds of nodes to its graph
SESSION_CONFIG = {"session.intra_op.allow_spinning": "0"}  # the encoder needs the cores
# The provider only logs an allocation that fails. It raises at the buffer's later use.
OUT_OF_MEMORY = (
    "is invalid due to a previous error",
    "Failed to create GPU buffer",
    "Too many storage buffers",
    "OUT_OF_DEVICE_MEMORY",
    "E_OUTOFMEMORY",
)


class Signature(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


class _DeferredRelease:
    """A runtime object that is freed under the device's lock, not by the garbage collector."""

    def __init__(self, value: Any, release_queue: deque[Any]) -> None:
        self.value = value
        weakref.finalize(self, release_queue.append, value)


class _Upload(NamedTuple):
    buffer: _DeferredRelease
    signature: Signature


class WebGpuDevice:
    """While one thread uses the GPU, the other crops inputs and stores results."""

    max_concurrent_frames = 2
    tile_size = 1024  # a layer's output then fits in one buffer, which may be limited to 256 MB
    macs_per_second = 5e11

    def __init__(self, device: DeviceSpec) -> None:
        """Open the adapter. A process can open only one."""
        self.name, index = str(device), device.device_index
        self._adapter_index = get_default_index(device.kind) if index is None else index
        self._lock, self._release_queue = threading.Lock(), deque[Any]()
        ops = GraphOps()
        probe_graph = ops.graph.build_model(
            [ops.relu(ops.graph.add_input((1,)))]
        ).SerializeToString()
        try:
            with suppress_stderr():  # Dawn prints warnings of its own
                self._probe_session = self._create_session(probe_graph)  # it keeps the adapter open
        except Exception as error:  # the runtime's errors have no common base
            raise DeviceError(_describe_open_error(error)) from error

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not type(error).__module__.startswith("onnxruntime"):
                raise
            if any(marker in str(error) for marker in OUT_OF_MEMORY):
                raise MemoryError from error
            raise make_device_error(self.name, _extract_reason(error)) from error

    def upload(self, planes: NDArray) -> _Upload:
        samples = planes.astype(np.int32) if planes.dtype == np.uint16 else planes
        with self._lock_queue():
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(samples, "webgpu")
            return _Upload(
                _DeferredRelease(buffer, self._release_queue),
                Signature(samples.shape, samples.dtype),
            )

    def compile(self, function: PureFunction, *, eager: bool) -> CompiledFunction:
        @cache
        def get_session(*inputs: Signature) -> _DeferredRelease:
            return _DeferredRelease(
                self._create_session(trace_graph(function, inputs).SerializeToString()),
                self._release_queue,
            )

        def run_session(*uploads: _Upload) -> Sequence[NDArray]:
            with self._lock_queue():
                session = get_session(*(upload.signature for upload in uploads)).value
                pairs = zip(session.get_inputs(), uploads, strict=True)
                results: list[NDArray] = session.run(
                    None,
                    {session_input.name: upload.buffer.value for session_input, upload in pairs},
                )
            return results

        return run_session

    def download(self, results: Sequence[NDArray]) -> list[NDArray]:
        return [
            samples if samples.dtype == np.uint8 else samples.astype(np.uint16)
            for samples in results
        ]

    @contextmanager
    def _lock_queue(self) -> Iterator[None]:
        """Serialize access to the queue and the buffer pool, which all sessions share."""
        with self._lock:
            self._release_queue.clear()
            yield

    def _create_session(self, graph: bytes) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_SEVERITY
        for name, value in SESSION_CONFIG.items():
            options.add_session_config_entry(name, value)
        options.add_provider_for_devices(
            [_get_provider_device()], {"adapterIndex": str(self._adapter_index)}
        )
        # Its fallback would move the whole graph to the CPU, and print that on stdout.
        return onnxruntime.InferenceSession(graph, options, enable_fallback=False)


class _TileLimitedOps(GraphOps):
    def map_tiles[T, R](self, function: Callable[[T], R], tiles: Sequence[T]) -> list[R]:
        if len(tiles) > MAX_TILES:
            raise DeviceError(
                f"a frame would take {len(tiles)} tiles, but gpu runs at most {MAX_TILES}: either"
                " --tile is too small, or it has too little memory and needs --device cpu"
            )
        return super().map_tiles(function, tiles)


def trace_graph(function: PureFunction, inputs: Sequence[Signature]) -> onnx.ModelProto:
    ops = _TileLimitedOps()
    return ops.graph.build_model(
        function(ops, *(ops.graph.add_input(*signature) for signature in inputs))
    )


@cache
def _get_provider_device() -> Any:
    name = onnxruntime_ep_webgpu.get_ep_name()
    if name not in {device.ep_name for device in onnxruntime.get_ep_devices()}:
        path = onnxruntime_ep_webgpu.get_library_path()
        onnxruntime.register_execution_provider_library("zoomsr", path)
    for device in onnxruntime.get_ep_devices():
        if device.ep_name == name:
            return device
    raise DeviceError("this machine has no GPU")


def _describe_open_error(error: Exception) -> str:
    if isinstance(error, DeviceError):
        return str(error)
    if count := re.search(r"enumerated (\d+) adapter", str(error)):
        problem = f"WebGPU finds {count[1]} adapters"
    else:
        problem = f"WebGPU cannot open it ({_extract_reason(error)})"
    loader = ", and the Vulkan loader (libvulkan1)" if sys.platform == "linux" else ""
    return f"{problem}; it needs a recent driver{loader}"


def _extract_reason(error: Exception) -> str:
    """Return the message without the runtime's prefix of file and function names."""
    return str(error).strip().partition("\n")[0].rpartition(" was false. ")[2][-200:]
