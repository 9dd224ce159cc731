"""The CUDA code path, as far as torch's CPU device can test it."""

import time
from functools import partial

import numpy as np
import pytest
import torch
from devices.windows import load_model, plan_full_frame_pass

from zoomsr.devices.torch_ops import TorchOps
from zoomsr.devices.torch_tuning import (
    AutotunedFunction,
    Optimization,
    capture_cuda_graph,
    compile_function,
)
from zoomsr.imaging.frames import Size

OPS = TorchOps(torch.device("cpu"))


@torch.no_grad()
def test_pass_compiles_as_one_graph_that_reads_every_input():
    work, shapes = plan_full_frame_pass(load_model(), Size(32, 16))
    generator, graphs = np.random.default_rng(0), []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    def make_inputs():
        return [torch.from_numpy(generator.integers(100, 140, shape, np.uint8)) for shape in shapes]

    eager, examples = partial(work, OPS), make_inputs()
    examples[1] = examples[0]  # as at a video's start
    compiled, others = compile_function(eager, examples, record_graph), make_inputs()
    assert all(map(torch.equal, compiled(*others), eager(*others), strict=True))
    assert len(graphs) == 1


@pytest.fixture
def make_timed_pass(monkeypatch):
    """Return a factory of passes that advance a fake clock."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def make_pass(seconds, increment=1):
        def run(planes):
            now[0] += seconds
            return [planes + increment]

        return run

    return make_pass


def call_repeatedly(tuned, call_count):
    for level in range(call_count):
        assert tuned(torch.full((4,), level, dtype=torch.uint8))[0].tolist() == [level + 1] * 4
    return tuned.fastest


def test_optimization_is_applied_after_its_threshold(make_timed_pass):
    eager, fast, faster = make_timed_pass(4), make_timed_pass(2), make_timed_pass(1)
    tuned = AutotunedFunction(
        eager, [Optimization(0, lambda *_: fast), Optimization(20, lambda *_: faster)], OPS
    )
    assert [call_repeatedly(tuned, call_count) for call_count in (2, 1, 9, 1)] == [
        eager,
        fast,
        fast,
        faster,
    ]


def test_optimization_that_fails_differs_or_is_slower_is_rejected(make_timed_pass):
    eager, wrong, slow = make_timed_pass(2), make_timed_pass(1, increment=5), make_timed_pass(3)
    optimizations = [
        Optimization(0, capture_cuda_graph),
        Optimization(0, lambda *_: wrong),
        Optimization(0, lambda *_: slow),
    ]
    assert call_repeatedly(AutotunedFunction(eager, optimizations, OPS), 8) is eager
