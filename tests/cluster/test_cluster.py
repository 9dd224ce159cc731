"""A real Ray on loopback gives the frames of a local run."""

import inspect
import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import psutil
import pytest
from helpers import (
    CLI_COMMAND,
    PANORAMA_VIDEO,
    ROOT,
    invoke_cli,
    read_frame_arrays,
    run_cli_subprocess,
    wait_for_files,
)

from zoomsr import ClusterError, upscale
from zoomsr.cluster import private_ray, worker
from zoomsr.cluster.private_ray import ADDRESS_PREFIX, PRIVATE_ENVIRONMENT

JOB = "upscale", str(PANORAMA_VIDEO), "-x2", "--chunk-frames", "4", "-o", "out.mp4"
CHUNKS = ".*.zoomsr/*.mkv"


@pytest.fixture(scope="module")
def expected_frames(tmp_path_factory):
    output = tmp_path_factory.mktemp("expected") / "out.mp4"
    return read_frame_arrays(upscale(PANORAMA_VIDEO, output, scale=2, chunk_frames=4).output)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    script, pipe = ROOT / "tests/cluster/two_nodes.py", subprocess.PIPE
    command = [sys.executable, script, tmp_path_factory.mktemp("nodes")]
    with (
        patch.dict(os.environ, PRIVATE_ENVIRONMENT),
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process,
    ):
        process.address = next(line for line in process.stdout if ADDRESS_PREFIX in line).split()[
            -1
        ]
        yield process


def count_stored_chunks():
    return len(list(Path().glob(CHUNKS)))


def list_external_addresses(process):
    """Return the non-loopback addresses of the sockets of `process` and its descendants."""
    addresses = set()
    for member in (process, *process.children(recursive=True)):
        try:
            connections = member.net_connections()
        except psutil.Error:
            continue
        addresses |= {end.ip for each in connections for end in (each.laddr, each.raddr) if end}
    return [
        ip for ip in addresses if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
    ]


@pytest.mark.parametrize(
    ("name", "reading_module"),
    [
        (private_ray.CLUSTER_SWITCH, "ray._private.services"),
        (private_ray.UV_RUN_SWITCH, "ray._private.worker"),
        (private_ray.UV_RUN_SWITCH, "ray.util.client"),
        (private_ray.API_SERVER, "ray._private.node"),
        (private_ray.NOTICE_PRINTER, "ray._private.worker"),
    ],
)
def test_ray_still_reads_the_private_names_that_are_replaced(name, reading_module):
    resolve_name(name)
    usage = rf"(?<!def ){name.rpartition('.')[2]}\b"
    assert re.search(usage, inspect.getsource(resolve_name(f"{reading_module}:")))


def test_a_ray_without_them_is_refused_and_the_environment_is_restored(monkeypatch):
    monkeypatch.delattr(private_ray.API_SERVER)
    before = dict(os.environ)
    with (
        pytest.raises(ClusterError, match="start_api_server"),
        private_ray.configure_ray(is_private=True),
    ):
        pass
    assert os.environ == before


@pytest.mark.parametrize("is_private", [True, False])
def test_the_working_directory_is_not_uploaded_under_uv_run(is_private, monkeypatch):
    hooks = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hooks}._get_uv_run_cmdline", lambda: ["uv", "run", "zoomsr"])
    monkeypatch.setattr(f"{hooks}.hook", lambda _: {"working_dir": "."})
    monkeypatch.setattr(private_ray.UV_RUN_SWITCH, True)
    get_runtime_env = resolve_name("ray._private.worker._maybe_modify_runtime_env")
    assert get_runtime_env(None, False) == {"working_dir": "."}
    with private_ray.configure_ray(is_private=is_private):
        assert get_runtime_env(None, False) is None


def test_a_private_cluster_stays_on_loopback(expected_frames):
    with psutil.Popen([*CLI_COMMAND, *JOB, "--cluster", "local", "-q"]) as process:
        wait_for_files(CHUNKS, 1, process)
        assert list_external_addresses(process) == []
        members = process.children(recursive=True)
        assert not any("dashboard.py" in " ".join(member.cmdline()) for member in members)
    assert process.returncode == 0
    assert not any(member.is_running() and member.name() == "raylet" for member in members)
    assert (read_frame_arrays("out.mp4") == expected_frames).all()


def test_a_killed_driver_resumes_without_the_cluster(cluster, expected_frames):
    with subprocess.Popen([*CLI_COMMAND, *JOB, "--cluster", cluster.address]) as process:
        wait_for_files(CHUNKS, 2, process)
        process.kill()
    assert f"resuming after {4 * count_stored_chunks()} of 60" in invoke_cli(*JOB).stderr
    assert (read_frame_arrays("out.mp4") == expected_frames).all()


def test_workers_receive_a_fit_from_the_driver(cluster):
    shutil.copytree(ROOT / "tests/stored/format-1/fits", "cache/fits")
    reference = ROOT / "samples/person_ref/26.jpg"
    job = "human", ROOT / "samples/person.mp4", "-x4", "--end", "0.15", "--chunk-frames", "3"
    person = "--ref", reference, "--model", "fast", "--cache-dir", "cache"
    invoke_cli(*job, *person, "-o", "expected.mkv")
    run_cli_subprocess(*job, *person, "-o", "out.mkv", "--cluster", cluster.address, check=True)
    assert (read_frame_arrays("out.mkv") == read_frame_arrays("expected.mkv")).all()


@pytest.mark.parametrize(
    "stage", ["--view path.csv --size 48x32", "--crop 96:64:8:4 --projection flat -x2"]
)
def test_workers_crop_and_reframe(cluster, stage):
    Path("path.csv").write_text("time,yaw,pitch,fov\n0,150,0,90\n0.2,-150,20,90\n")
    options = f"{stage} --model fast --end 0.2 --chunk-frames 3"
    job = "upscale", PANORAMA_VIDEO, *options.split()
    invoke_cli(*job, "-o", "expected.mkv")
    run_cli_subprocess(*job, "-o", "out.mkv", "--cluster", cluster.address, check=True)
    assert (read_frame_arrays("out.mkv") == read_frame_arrays("expected.mkv")).all()


def test_the_default_model_is_chosen_for_the_workers(cluster):
    job = "upscale", PANORAMA_VIDEO, "-x2", "--end", "0.1", "-o", "out.mkv", "--json"
    process = run_cli_subprocess(*job, "--cluster", cluster.address, check=True)
    assert json.loads(process.stdout)["model"] == "balanced"  # no node has a real GPU


def test_a_dead_node_costs_only_its_chunk(cluster, expected_frames):
    command = [*CLI_COMMAND, *JOB, "--cluster", cluster.address, "--device", "cpu", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        wait_for_files(CHUNKS, 3, process)
        print(file=cluster.stdin, flush=True)
        assert "killed\n" in cluster.stdout
        assert count_stored_chunks() < 15
        assert list_external_addresses(psutil.Process()) == []
        record = json.load(process.stdout)
    assert record["status"] == "done"
    assert record["device"] == "cpu"
    assert (read_frame_arrays("out.mp4") == expected_frames).all()


def test_a_worker_of_another_version_is_refused():
    request = worker.WorkerRequest("zoomsr 0.0", "auto", None, None, range(0), {})
    with pytest.raises(ClusterError, match=r"this machine has zoomsr 0\.0; their chunks"):
        request.fetch_files()


def test_an_unreachable_cluster_is_reported_in_one_line():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unlistening_socket.getsockname())
        process = run_cli_subprocess(*JOB, "--cluster", address, text=True)
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "cannot reach a cluster" in process.stderr
