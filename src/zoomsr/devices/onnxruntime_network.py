"""A network on the CPU, in float32, where OpenVINO has no build: on Windows for Arm64."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from zoomsr.devices.graph import Shape
from zoomsr.devices.graph_ops import GraphOps
from zoomsr.devices.onnxruntime import onnxruntime
from zoomsr.devices.ops import Network
from zoomsr.imaging.arrays import NDArray

SESSION_CACHE_SIZE = 32  # a frame's tiles have several shapes


def run_network(network: Network, inputs: Sequence[NDArray]) -> Sequence[NDArray]:
    """Return the outputs of `network`, computed on the calling thread."""
    session = _create_session(network, tuple(planes.shape for planes in inputs))
    names = (session_input.name for session_input in session.get_inputs())
    try:
        outputs: Sequence[NDArray] = session.run(None, dict(zip(names, inputs, strict=True)))
    except Exception as error:  # the runtime's exceptions have no common base class
        if "alloc" not in str(error):
            raise
        raise MemoryError from error
    return outputs


@lru_cache(SESSION_CACHE_SIZE)
def _create_session(network: Network, shapes: tuple[Shape, ...]) -> Any:
    ops, options = GraphOps(), onnxruntime.SessionOptions()
    model = ops.graph.build_model(network(ops, *map(ops.graph.add_input, shapes)))
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # or each cached session would keep its peak memory
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
