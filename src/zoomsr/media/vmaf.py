"""VMAF through FFmpeg's libvmaf filter, which some builds of PyAV lack."""

import gc
import json
import tempfile
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import av.filter
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.threads import get_cpu_count

MODEL = "vmaf_v0.6.1neg"  # "no enhancement gain": sharpening and contrast earn nothing
MIN_FRAME_SIZE = 48  # required by libvmaf's coarsest scale


def can_score(size: Size) -> bool:
    """Return whether VMAF is available for frames of `size`."""
    return "libvmaf" in av.filter.filters_available and min(size) >= MIN_FRAME_SIZE


class VmafScorer:
    """Scores a sequence of 8-bit luma planes of one size."""

    def __init__(self, size: Size) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="zoomsr-")
        self._log_path, self._frame_count = Path(self._directory.name, "vmaf.json"), 0
        self._graph = graph = av.filter.Graph()
        options = {"log_path": str(self._log_path), "n_threads": str(get_cpu_count())}
        scorer = graph.add("libvmaf", model=f"version={MODEL}", log_fmt="json", **options)
        self._inputs = []
        for input_index in range(2):
            source = graph.add_buffer(None, *size, av.VideoFormat("yuv444p"), None, Fraction(1))
            source.link_to(scorer, 0, input_index)
            self._inputs.append(source)
        scorer.link_to(graph.add("buffersink"))
        graph.configure()

    def add_frame(self, distorted: NDArray, ground_truth: NDArray) -> None:
        """Submit the next pair of luma planes."""
        for source, luma in zip(self._inputs, (distorted, ground_truth), strict=True):
            frame = av.VideoFrame.from_ndarray(np.stack([luma] * 3), "yuv444p")  # only Y is read
            frame.pts = self._frame_count
            source.push(frame)
        self._frame_count += 1
        self._drain_graph()

    def compute_scores(self) -> list[float]:
        """End the sequence, and return each frame's score."""
        for source in self._inputs:
            source.push(None)
        self._drain_graph()
        del source, self._inputs, self._graph
        gc.collect()  # the filter writes its log when freed, and PyAV's graph is a reference cycle
        with self._directory:
            frames = json.loads(self._log_path.read_bytes())["frames"]
        return [frame["metrics"]["vmaf"] for frame in frames]

    def _drain_graph(self) -> None:
        with suppress(BlockingIOError, EOFError):
            while True:
                self._graph.pull()
