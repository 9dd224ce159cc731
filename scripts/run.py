"""Run a command in the checkout's own environment, which is set up in `.venv` on first use.

Usage: python scripts/run.py zoomsr upscale samples/pano.mp4 -x4
       python scripts/run.py pip install --editable ".[cuda]"
       python scripts/run.py pytest
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
BIN_DIRECTORY = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin")
COMMAND_EXTRAS = {"fit": "[human]", "human": "[human]", "train": "[train]"}


def get_extras(program: str, command: str = "", *_: str) -> str:
    if program == "zoomsr":
        return COMMAND_EXTRAS.get(command, "")
    return "" if program == "pip" else "[dev]"


def main(program: str, *arguments: str) -> int:
    extras = get_extras(program, *arguments)
    marker, expected = ENVIRONMENT / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if not marker.exists() or marker.read_bytes() != expected:
        print(f"Installing zoomsr{extras} into .venv; this happens once.", file=sys.stderr)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
        install = "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"
        if status := subprocess.call([BIN_DIRECTORY / "python", *install], stdout=sys.stderr):
            return status
        marker.write_bytes(expected)
    return subprocess.call([BIN_DIRECTORY / program, *arguments])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
