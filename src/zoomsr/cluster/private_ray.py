"""Keeping Ray from contacting other hosts, uploading files and printing on stdout.

Ray has no public switch for some of this, so every use of its private names is in this module,
and pyproject.toml bounds its version.
"""

import atexit
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging import ERROR
from pkgutil import resolve_name

from zoomsr.errors import ClusterError

PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: listen on loopback, on any system
}
ADDRESS_PREFIX = "address: "

# Ray copies these two from the environment when it is imported, which the caller may have done.
CLUSTER_SWITCH = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
UV_RUN_SWITCH = "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"
API_SERVER = "ray._private.node.Node.start_api_server"
NOTICE_PRINTER = "ray._private.worker.print_to_stdstream"


@contextmanager
def configure_ray(*, is_private: bool) -> Iterator[None]:
    """Configure any node or driver that starts in the block. A private one stays on loopback."""
    with ExitStack() as stack:
        if is_private:
            stack.enter_context(_set_environment(PRIVATE_ENVIRONMENT))
            stack.enter_context(_replace_attribute(CLUSTER_SWITCH, False))
            # Even with the dashboard and usage statistics off, this server queries the metadata
            # services of three cloud providers.
            stack.enter_context(_replace_attribute(API_SERVER, _do_nothing))
        # Under `uv run`, Ray would upload the working directory to the cluster.
        stack.enter_context(_replace_attribute(UV_RUN_SWITCH, False))
        yield


def silence_notices() -> None:
    """Stop Ray from reporting a dead node on stdout, which carries the JSON or the video."""
    owner, attribute = _find_attribute(NOTICE_PRINTER)
    setattr(owner, attribute, _do_nothing)


def start_head() -> str:
    """Start a private cluster, and return its address.

    A subprocess starts it, because Ray forks, which can deadlock a process that has threads.
    """
    head_process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    atexit.register(_stop_head, head_process)
    line = ""
    for line in head_process.stdout or ():
        if line.startswith(ADDRESS_PREFIX):
            return line.removeprefix(ADDRESS_PREFIX).strip()
    raise ClusterError(f"cannot start a private cluster: {line.strip()}")


def _find_attribute(name: str) -> tuple[object, str]:
    """Return the owner and the attribute of `name`. Setting an absent one would fail silently."""
    owner, _, attribute = name.rpartition(".")
    try:
        resolve_name(name)
    except ImportError, AttributeError:
        raise ClusterError(
            f"this version of Ray has no {name}; install the cluster extra"
        ) from None
    return resolve_name(owner), attribute


@contextmanager
def _replace_attribute(name: str, value: object) -> Iterator[None]:
    owner, attribute = _find_attribute(name)
    original = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


@contextmanager
def _set_environment(variables: dict[str, str]) -> Iterator[None]:
    originals = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(originals)


def _do_nothing(*_: object, **__: object) -> None:
    pass


def _stop_head(head_process: subprocess.Popen[str]) -> None:
    import ray

    ray.shutdown()
    head_process.communicate()


def _run_head() -> None:
    """Run the cluster until stdin closes, which it does however the driver exits."""
    with configure_ray(is_private=True):
        import ray

        ray.init("local", include_dashboard=False, logging_level=ERROR, log_to_driver=False)
    print(ADDRESS_PREFIX + ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _run_head()
