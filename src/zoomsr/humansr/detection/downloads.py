"""The perception networks, downloaded from their publishers on first use and pinned by SHA-256."""

import logging
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from zoomsr.cache import get_cache_directory
from zoomsr.errors import ModelError, require_extra

POSE_WHEEL = "mediapipe==0.10.21"  # the last release that contains the file
POSE_MEMBER = "mediapipe/modules/pose_landmark/pose_landmark_full.tflite"
POSE_SHA256 = "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"
DETR, DETR_REVISION = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
DETR_SHA256 = {
    "config.json": "e7bcf3992363f27717a863f14b193140ad2e41d4338ee012730e58a92cae17e6",
    "model.safetensors": "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
}
OFFLINE_HINT = (
    "on a connected machine, run `zoomsr models --fetch` and copy the directory to ZOOMSR_NETWORKS"
)

type MessageCallback = Callable[[str], object]
type Downloader = Callable[[str, str, object], None]  # pooch passes (url, output path, pooch)


def get_networks_directory() -> Path:
    return Path(os.environ.get("ZOOMSR_NETWORKS") or get_cache_directory("networks", mode=0o777))


def fetch_pose_network(message_callback: MessageCallback) -> Path:
    """Return the path of BlazePose, downloading it if it is missing or corrupt."""
    path = get_networks_directory() / Path(POSE_MEMBER).name
    if not path.exists():
        message_callback("downloading BlazePose (36 MB), once")
    _fetch_file(POSE_WHEEL, path, POSE_SHA256, _extract_from_wheel)
    return path


def fetch_detector_network(message_callback: MessageCallback) -> Path:
    """Return the directory of DETR, downloading any file that is missing or corrupt."""
    require_extra("human", "huggingface_hub")
    from huggingface_hub import hf_hub_url

    directory = get_networks_directory() / DETR.partition("/")[2]
    if not all((directory / name).exists() for name in DETR_SHA256):
        message_callback(f"downloading {DETR} (167 MB), once")
    for name, sha256 in DETR_SHA256.items():
        _fetch_file(hf_hub_url(DETR, name, revision=DETR_REVISION), directory / name, sha256)
    return directory


def _fetch_file(source: str, path: Path, sha256: str, downloader: Downloader | None = None) -> None:
    require_extra("human", "pooch", "pip")
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(source, sha256, path.name, path.parent, _make_readable, downloader)
    except ValueError as error:
        raise ModelError(f"{path.name} from {source} does not have the SHA-256 {sha256}") from error
    except OSError as error:
        cause = type(error).__name__
        raise ModelError(f"cannot download {source} ({cause}); {OFFLINE_HINT}") from error


def _make_readable(path: str, action: str, _pooch: object) -> None:
    """Undo pooch's private mode: a container image is often built and run by different users."""
    if action != "fetch":
        Path(path).chmod(0o644)


def _extract_from_wheel(requirement: str, output_path: str, _pooch: object) -> None:
    """Download a wheel with pip, which knows the user's index and proxy, and extract BlazePose."""
    with tempfile.TemporaryDirectory() as directory:
        # With -m, Python imports from its working directory: a pip.py there would replace pip.
        # -P removes that entry, and the empty directory covers a relative entry in PYTHONPATH.
        command = [sys.executable, "-P", "-m", "pip", "download", requirement, "--no-deps"]
        command += ["--only-binary=:all:", "--python-version=3.11"]
        command += ["--platform=manylinux_2_28_x86_64"]
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, check=False
        )
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2]
            raise ModelError(f"cannot download {requirement} ({cause}); {OFFLINE_HINT}")
        with zipfile.ZipFile(next(Path(directory).glob("*.whl"))) as wheel:
            Path(output_path).write_bytes(wheel.read(POSE_MEMBER))
