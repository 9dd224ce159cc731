"""Optimizes a frequently called pass: first as a CUDA graph, and then with `torch.compile`."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from zoomsr.devices.checks.validation import compute_errors, is_within_tolerance
from zoomsr.devices.protocols import CompiledFunction
from zoomsr.devices.torch_ops import TorchOps

FIRST_TIMED_CALL = 3  # a pass that runs once or twice is not worth timing


class Optimization(NamedTuple):
    """An optimization that is tried once the pass has run for `after_seconds` in total."""

    after_seconds: float
    build: Callable[
        [CompiledFunction, Sequence[Tensor]], CompiledFunction
    ]  # from the eager pass and inputs


class AutotunedFunction:
    """Keeps each optimization that runs, matches the output and is faster. Not thread-safe."""

    def __init__(
        self, eager: CompiledFunction, optimizations: Sequence[Optimization], ops: TorchOps
    ) -> None:
        self._eager, self._optimizations, self._ops = eager, list(optimizations), ops
        self.fastest = eager
        self._call_count, self._seconds_per_call, self._total_seconds = 0, 0.0, 0.0

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        self._call_count += 1
        self._total_seconds += self._seconds_per_call
        is_due = self._optimizations and self._total_seconds >= self._optimizations[0].after_seconds
        if not is_due or self._call_count < FIRST_TIMED_CALL:
            return self.fastest(*inputs)
        results, self._seconds_per_call = _time_call(self.fastest, inputs)
        with suppress(Exception):  # such as a lack of Triton, a C compiler or memory
            self._try_optimization(self._optimizations.pop(0), inputs, results)
        return results

    def _try_optimization(
        self, optimization: Optimization, inputs: Sequence[Tensor], expected: Sequence[Tensor]
    ) -> None:
        with warnings.catch_warnings(action="ignore"):
            candidate = optimization.build(self._eager, inputs)
            candidate(*inputs)
        results, seconds = _time_call(candidate, inputs)
        if seconds < self._seconds_per_call and all(
            map(self._is_close, results, expected, strict=True)
        ):
            self.fastest, self._seconds_per_call = candidate, seconds

    def _is_close(self, result: Tensor, expected: Tensor) -> bool:
        codes, expected_codes = (self._ops.to_float([p]).cpu().numpy() for p in (result, expected))
        code_scale = 2 ** math.ceil(
            math.log2(max(expected_codes.max() / 255, 1))
        )  # at more than 8 bits
        return is_within_tolerance(*compute_errors(codes / code_scale, expected_codes / code_scale))


def capture_cuda_graph(function: CompiledFunction, examples: Sequence[Tensor]) -> CompiledFunction:
    """Return `function` as a CUDA graph, which launches the same kernels with one call."""
    inputs = [torch.zeros_like(example) for example in examples]
    function(*inputs)  # libraries load and plan on a first call, which cannot be captured
    graph = torch.cuda.CUDAGraph()
    # torch's default capture stream belongs to whichever GPU was used first.
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    with torch.cuda.stream(stream), capture:  # the first restores the stream after an error
        outputs = function(*inputs)

    def replay_graph(*arguments: Tensor) -> list[Tensor]:
        for static_input, planes in zip(inputs, arguments, strict=True):
            static_input.copy_(planes)
        graph.replay()
        return [planes.clone() for planes in outputs]

    return replay_graph


def compile_function(
    function: CompiledFunction, examples: Sequence[Tensor], backend: str = "inductor"
) -> CompiledFunction:
    """Return `function` compiled by `torch.compile`, from a trace of its tensor operations."""
    distinct = [example.clone() for example in examples]  # a window may repeat a frame
    operations = make_fx(lambda *inputs: function(*inputs))(*distinct)
    compiled: CompiledFunction = torch.compile(
        operations, fullgraph=True, dynamic=False, backend=backend
    )
    return compiled


def _time_call(
    function: CompiledFunction, inputs: Sequence[Tensor]
) -> tuple[Sequence[Tensor], float]:
    device = torch.get_device_module(inputs[0].device)
    device.synchronize()
    start = time.perf_counter()
    results = function(*inputs)
    device.synchronize()
    return results, time.perf_counter() - start


CUDA_OPTIMIZATIONS = (
    Optimization(0, capture_cuda_graph),
    # Compiling takes minutes, so it is tried only in a job that has already run that long.
    Optimization(
        120, lambda eager, inputs: capture_cuda_graph(compile_function(eager, inputs), inputs)
    ),
)
