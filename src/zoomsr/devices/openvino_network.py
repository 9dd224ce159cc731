"""A network on the CPU: traced as a graph, and run by OpenVINO on the calling thread.

Inner layers run in int8, and the rest in bfloat16 where the CPU has it.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from zoomsr.devices.graph import Shape
from zoomsr.devices.graph_ops import GraphOps
from zoomsr.devices.openvino import FULL_PRECISION, openvino
from zoomsr.devices.ops import Network
from zoomsr.imaging.arrays import NDArray

NETWORK_CACHE_SIZE = 8  # per thread
ONE_THREAD = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}

_core = openvino.Core()
_thread = threading.local()
_compile_lock = threading.Lock()


def run_network(network: Network, inputs: Sequence[NDArray]) -> Sequence[NDArray]:
    """Return the outputs, which are valid until this thread's next call.

    The first output must have the resolution of the first input.
    """
    if not hasattr(_thread, "get_session"):
        _thread.get_session = lru_cache(NETWORK_CACHE_SIZE)(_InferenceSession)
    try:
        outputs: Sequence[NDArray] = _thread.get_session(network, len(inputs))(inputs)
    except RuntimeError as error:
        if "alloc" not in str(error):
            raise
        raise MemoryError from error
    return outputs


class _InferenceSession:
    """The inference request of one network with a given number of inputs."""

    def __init__(self, network: Network, _input_count: int) -> None:
        self._network = network
        self._request: Any = None
        self._static_shapes: list[Shape] | None = None  # set if the graph depends on its input size

    def __call__(self, inputs: Sequence[NDArray]) -> Sequence[NDArray]:
        shapes = [planes.shape for planes in inputs]
        if self._request and self._static_shapes in (None, shapes):
            return self._infer(inputs)
        # Two threads that make the bindings' first call together can deadlock over the GIL.
        with _compile_lock:
            self._compile(shapes)
            return self._infer(inputs)

    def _compile(self, shapes: list[Shape]) -> None:
        ops = GraphOps(use_int8=True)
        graph = ops.graph.build_model(self._network(ops, *map(ops.graph.add_input, shapes)))
        model, options = _core.read_model(graph.SerializeToString()), dict[str, object](ONE_THREAD)
        if any(node.op_type == "GridSample" for node in graph.graph.node):
            self._static_shapes = shapes
            options |= FULL_PRECISION  # bfloat16 is too coarse for pixel coordinates
        else:
            model.reshape({index: [*shape[:2], -1, -1] for index, shape in enumerate(shapes)})
        self._request = _core.compile_model(model, "CPU", options).create_infer_request()

    def _infer(self, inputs: Sequence[NDArray]) -> Sequence[NDArray]:
        outputs = self._request.infer(list(inputs), share_inputs=True, share_outputs=True)
        planes = list(outputs.values())
        # If an output cannot grow, OpenVINO returns the last call's, and reports nothing.
        if planes[0].shape[2:] != inputs[0].shape[2:]:
            raise MemoryError
        return planes
