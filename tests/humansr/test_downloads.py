"""Downloading networks, from a local server and a local wheel."""

import hashlib
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import huggingface_hub
import pytest

from zoomsr import ModelError
from zoomsr.humansr.detection import downloads

CONTENTS = b"weights"
SHA256 = hashlib.sha256(CONTENTS).hexdigest()


@pytest.fixture(autouse=True)
def use_private_directory(monkeypatch):
    monkeypatch.setenv("ZOOMSR_NETWORKS", "networks")


@pytest.fixture
def served_path(tmp_path, monkeypatch):
    """The path of the one file that is served in place of DETR's."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(downloads, "DETR_SHA256", {"net": SHA256})
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as hub:
        url = f"http://127.0.0.1:{hub.server_port}/net"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, **__: url)
        Thread(target=hub.serve_forever, args=[0.01]).start()
        yield tmp_path / "net"
        hub.shutdown()


def test_corrupt_file_is_downloaded_again_and_a_valid_one_is_not(served_path):
    served_path.write_bytes(CONTENTS)
    local_path = downloads.fetch_detector_network(print) / "net"
    local_path.write_bytes(CONTENTS[:3])
    downloads.fetch_detector_network(print)
    served_path.unlink()
    downloads.fetch_detector_network(print)
    assert local_path.read_bytes() == CONTENTS
    assert local_path.stat().st_mode & 0o044


def test_missing_or_modified_file_raises_and_is_not_kept(served_path):
    with pytest.raises(ModelError, match=r"cannot download .* ZOOMSR_NETWORKS"):
        downloads.fetch_detector_network(print)
    served_path.write_bytes(b"other")
    with pytest.raises(ModelError, match="does not have the SHA-256"):
        downloads.fetch_detector_network(print)
    assert not list(Path("networks").glob("*/*"))


def test_pip_py_in_the_working_directory_is_not_executed(tmp_path, monkeypatch):
    with zipfile.ZipFile("mediapipe-0.10.21-py3-none-any.whl", "w") as wheel:
        wheel.writestr(downloads.POSE_MEMBER, CONTENTS)
        metadata = "Metadata-Version: 2.1\nName: mediapipe\nVersion: 0.10.21\n"
        wheel.writestr("mediapipe-0.10.21.dist-info/METADATA", metadata)
        wheel.writestr("mediapipe-0.10.21.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setattr(downloads, "POSE_SHA256", SHA256)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    Path("pip.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    assert downloads.fetch_pose_network(print).read_bytes() == CONTENTS
    assert not Path("executed").exists()
