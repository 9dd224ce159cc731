import os

import pytest
from hypothesis import settings

from zoomsr.humansr.detection import downloads

os.environ["OMP_NUM_THREADS"] = "1"  # the tests share the cores, and torch's idle threads spin

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def use_temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The networks are too large to download for each run.
        patch.setenv("ZOOMSR_NETWORKS", str(downloads.get_networks_directory()))
        patch.setenv("ZOOMSR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
