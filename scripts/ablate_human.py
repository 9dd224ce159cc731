"""Measure what each part of HumanSR adds on one clip: PSNR and jitter on the person, and mesh IoU.

Usage: python scripts/ablate_human.py INPUT REFERENCE GROUND_TRUTH MASKS

GROUND_TRUTH and MASKS are videos with INPUT's frames at a whole multiple of its size, such as 4 or
8. Jitter is the RMS error of the difference between consecutive frames, in 8-bit values.
"""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

import zoomsr
from zoomsr.humansr.fitting import deformation, periodic
from zoomsr.humansr.raster import Raster
from zoomsr.humansr.rendering import detail, mesh_warps
from zoomsr.humansr.rendering.renderers import PasteRenderer
from zoomsr.media.read.frame_reader import read_frames

BLACK = 16
NO_PARTS = patch.object(detail, "align_parts", lambda *_: None)
RENDERING_ABLATIONS = {
    "no part-wise alignment": [NO_PARTS],
    # Smoothing over 100 metres leaves only the mesh's translation and scale.
    "no mesh": [
        NO_PARTS,
        patch.object(mesh_warps, "SMOOTHING_SIGMAS", [100]),
        patch.object(mesh_warps, "RIGID_SIGMA", 100),
    ],
}
FITTING_ABLATIONS = {
    "full": [],
    "no refinement": [patch.object(periodic, "refine_motion", lambda series, _: series)],
    "no deformation": [patch.object(deformation, "deform_mesh", lambda vertices, *_: vertices)],
}


def read_luma(path: str | Path) -> np.ndarray:
    return np.array([frame.get_luma_8bit() for frame in read_frames(Path(path))])


def shade_black(_renderer: object, raster: Raster, _vertices: object) -> tuple[np.ndarray, ...]:
    return np.zeros((*raster.shape, 3)), raster.to_image()


def main(input_path: str, reference: str, ground_truth_path: str, masks_path: str) -> None:
    ground_truth, masks = read_luma(ground_truth_path), read_luma(masks_path) > 127
    scale = ground_truth.shape[1] // read_luma(input_path).shape[1]

    def measure_output(path: Path) -> dict[str, float]:
        error = read_luma(path) - ground_truth
        mse = (error**2).mean((1, 2), where=masks)
        jitter = (np.diff(error, axis=0) ** 2).mean(where=masks[1:]) ** 0.5
        return {"dB": float(10 * np.log10(255**2 / mse).mean()), "jitter": float(jitter)}

    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "out.mkv")
        options = {"scale": scale, "detail": 0, "lossless": True, "overwrite": True}
        rows = {"upscale": measure_output(zoomsr.upscale(input_path, output, **options).output)}
        for name, patches in (FITTING_ABLATIONS | RENDERING_ABLATIONS).items():
            refits = name in FITTING_ABLATIONS
            options["cache_dir"] = Path(directory, name if refits else "full")
            with ExitStack() as stack:
                for patcher in patches:
                    stack.enter_context(patcher)
                for blend in ("detail", "paste") if refits else ("detail",):
                    zoomsr.human(input_path, reference, output, blend=blend, **options)
                    rows[f"{blend}, {name}"] = measure_output(output)
            if refits:
                with patch.object(PasteRenderer, "_shade_fragments", shade_black):
                    zoomsr.human(input_path, reference, output, blend="paste", **options)
                silhouettes = read_luma(output) <= BLACK
                ious = (silhouettes & masks).sum((1, 2)) / (silhouettes | masks).sum((1, 2))
                rows[f"paste, {name}"]["IoU"] = float(ious.mean())
    print(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
