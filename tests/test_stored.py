"""What users stored with a release opens in every later one. `stored/` is never rewritten."""

import json
import shutil

import numpy as np
import pytest
from helpers import COURTYARD_IMAGE, ROOT, invoke_cli, list_imported_modules, read_luma_planes

from zoomsr.smfn import weights

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize(
    ("version", "options", "gain"),
    [(1, "-x4", 1.19), (2, "-x2 --detail 0", 1.57), (2, "-x2 --detail 1", 1.13), (3, "-x2", 0.32)],
)
def test_stored_weights_score_as_they_did(version, options, gain):
    model = STORED / f"format-{version}/weights.safetensors"
    result = invoke_cli("eval", COURTYARD_IMAGE, "--model", model, *options.split(), "--json")
    (scores,) = json.loads(result.stdout)["clips"].values()
    assert scores["zoomsr"]["psnr"] - scores["bicubic"]["psnr"] == pytest.approx(gain, abs=0.03)


@pytest.mark.parametrize(("version", "end"), [(1, "0.15"), (2, "0.05")])
def test_a_stored_fit_is_used_without_fitting_again(version, end):
    shutil.copytree(STORED / f"format-{version}/fits", "cache/fits")
    job = str(ROOT / "samples/person.mp4"), "-x4", "--lossless", "--end", end
    person = "--ref", str(ROOT / "samples/person_ref/26.jpg"), "--cache-dir", "cache"
    assert "torch" not in list_imported_modules("human", *job, *person, "-o", "human.mkv")
    invoke_cli("upscale", *job, "-o", "plain.mkv")
    assert 0.02 < np.mean(read_luma_planes("human.mkv") != read_luma_planes("plain.mkv")) < 0.3


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_checkpoint_resumes(version, tmp_path):
    shutil.copy(STORED / f"format-{version}/training.safetensors.checkpoint", "w.checkpoint")
    options = "--size fast -x4 --steps 1 --clips 4 --batch 2 --patch 16 --device cpu"
    assert invoke_cli("train", COURTYARD_IMAGE, "-o", "w", *options.split()).exit_code == 0
    assert weights.read_weights(tmp_path / "w").training["steps_taken"] == 3
