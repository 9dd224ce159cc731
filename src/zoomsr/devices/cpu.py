"""The CPU as a device: OpenCV for the image primitives, and OpenVINO for networks."""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from zoomsr.devices.ops import Network
from zoomsr.devices.protocols import CompiledFunction, PureFunction
from zoomsr.imaging.arrays import NDArray, OpenCvOps
from zoomsr.threads import get_cpu_count

# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD of glibc's malloc.h, in bytes.
MALLOC_SETTINGS = {-1: 128 << 20, -2: 64 << 20, -3: 32 << 20}
# At this many tiles, a frame's freed intermediate arrays keep hundreds of megabytes resident.
MIN_TILES_TO_TRIM = 32
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
HAS_OPENVINO = bool(find_spec("openvino"))  # it has no build for Windows on Arm64


class CpuDevice:
    """Runs one thread per tile. Splitting each small operation among cores is far slower."""

    name = "cpu"
    tile_size = 384  # smaller tiles spend more on padding, and larger ones overflow the CPU cache

    def __init__(self) -> None:
        cv2.setNumThreads(1)
        threadpool_limits(1, "blas")
        _configure_malloc()
        self.max_concurrent_frames = max(2, min(get_cpu_count() // 4, 8))
        self.macs_per_second = 6e10 * get_cpu_count()
        self._ops = CpuOps()

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        try:
            yield
        except cv2.error as error:
            if "Insufficient memory" not in str(error) and "bad_alloc" not in str(error):
                raise
            raise MemoryError from error

    def upload(self, planes: NDArray) -> NDArray:
        return planes

    def compile(self, function: PureFunction, *, eager: bool) -> CompiledFunction:
        return partial(function, self._ops)

    def download(self, results: Sequence[NDArray]) -> list[NDArray]:
        return list(results)


class CpuOps(OpenCvOps):
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(get_cpu_count())

    def to_float(self, planes: Sequence[NDArray]) -> NDArray:
        return np.concatenate(planes, dtype=np.float32)

    def quantize_output(self, values: NDArray, bit_depth: int) -> NDArray:
        codes = np.empty(values.shape, np.uint8 if bit_depth == 8 else np.uint16)
        self.quantize_into(values, codes, bit_depth)
        return codes

    def concatenate_tiles(self, rows: Sequence[Sequence[NDArray]]) -> NDArray:
        return np.block([list(row) for row in rows])

    def map_tiles[T, R](self, function: Callable[[T], R], tiles: Sequence[T]) -> list[R]:
        _trim_heap(len(tiles))
        results = list(self._pool.map(function, tiles))
        _trim_heap(len(tiles))
        return results

    def run_network(self, network: Network, *inputs: NDArray) -> Sequence[NDArray]:
        if HAS_OPENVINO:
            from zoomsr.devices.openvino_network import run_network
        else:
            from zoomsr.devices.onnxruntime_network import run_network

        return run_network(network, inputs)


def _configure_malloc() -> None:
    """Keep glibc from returning a tile's arrays to the kernel.

    Faulting them in again takes a fifth of a job's time. Larger arrays are still returned at once.
    """
    if GLIBC:
        for parameter, value in MALLOC_SETTINGS.items():
            GLIBC.mallopt(parameter, value)


def _trim_heap(tile_count: int) -> None:
    """Return free memory to the kernel, if the frame is large enough to make that worthwhile."""
    if GLIBC and tile_count >= MIN_TILES_TO_TRIM:
        GLIBC.malloc_trim(0)
