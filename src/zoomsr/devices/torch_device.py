"""CUDA and Apple's MPS, through torch."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from zoomsr.devices.protocols import CompiledFunction, PureFunction, make_device_error
from zoomsr.devices.torch_ops import TorchOps
from zoomsr.devices.torch_tuning import CUDA_OPTIMIZATIONS, AutotunedFunction
from zoomsr.imaging.arrays import NDArray

# Only CUDA has an exception class for it. The last is MPS's message for one oversized tensor.
OUT_OF_MEMORY = "out of memory", "can't allocate memory", "Invalid buffer size"


class TorchDevice:
    """Threads enqueue work under one lock, so only one frame's activations are allocated.

    On CUDA, results are downloaded on a second stream while the next frame is computed.
    """

    max_concurrent_frames = 3
    tile_size = 2048

    def __init__(self, device: torch.device) -> None:
        self.name, self._device, self._is_cuda = str(device), device, device.type == "cuda"
        self.macs_per_second = 2e12 if self._is_cuda else 5e11
        self._ops = TorchOps(device, half=self._is_cuda)
        self._queue_lock = threading.Lock()
        self._download_stream = torch.Stream(device) if self._is_cuda else None

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        device_context = torch.cuda.device(self._device) if self._is_cuda else nullcontext()
        try:
            with device_context, torch.no_grad():
                yield
        except RuntimeError as error:
            if any(marker in str(error) for marker in OUT_OF_MEMORY):
                raise MemoryError from error
            if isinstance(error, torch.AcceleratorError):
                raise make_device_error(self.name, str(error).partition("\n")[0]) from error
            raise

    def upload(self, planes: NDArray) -> Tensor:
        samples = torch.from_numpy(planes.view(np.int16) if planes.dtype == np.uint16 else planes)
        with self._queue_lock:
            staged = samples.pin_memory() if self._is_cuda else samples
            return staged.to(self._device, non_blocking=self._is_cuda)

    def compile(self, function: PureFunction, *, eager: bool) -> CompiledFunction:
        bound = partial(function, self._ops)
        tuned = (
            AutotunedFunction(bound, CUDA_OPTIMIZATIONS, self._ops)
            if self._is_cuda and not eager
            else bound
        )

        def run_locked(*inputs: Tensor) -> Sequence[Tensor]:
            with self._queue_lock:
                return tuned(*inputs)

        return run_locked

    def download(self, results: Sequence[Tensor]) -> list[NDArray]:
        if self._download_stream is None:
            with self._queue_lock:  # MPS's command queue is not thread-safe
                copies = [planes.cpu() for planes in results]
        else:
            with self._queue_lock:
                self._download_stream.wait_stream(torch.accelerator.current_stream(self._device))
                with self._download_stream:
                    copies = [planes.to("cpu", non_blocking=True) for planes in results]
                copied = self._download_stream.record_event()
            copied.synchronize()
        return [copy.numpy().view(f"u{copy.itemsize}") for copy in copies]
