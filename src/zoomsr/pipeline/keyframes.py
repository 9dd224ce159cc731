"""Reads the CSV file of `--view`, in any form in which a spreadsheet saves it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from zoomsr.errors import SettingsError
from zoomsr.imaging.camera import Camera, CameraPath
from zoomsr.settings import VIEW_ANGLE_RANGES

REQUIRED_COLUMNS = "time", "yaw", "pitch", "fov"
COLUMNS = *REQUIRED_COLUMNS, "roll"
BOUNDED_ANGLES = "pitch", "fov"  # a tracker's export may count whole turns of yaw and roll
MAX_FILE_BYTES = 64 << 20
MAX_QUOTED_LENGTH = 40
NUMBER = r"([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE](-[0-9]+|\+?0*[0-9]))?"
ANGLE, TIME = re.compile("[-+]?" + NUMBER), re.compile("([0-9]{1,9}:){0,2}" + NUMBER)


def read_camera_path(path: Path) -> CameraPath:
    """Return the keyframes of the file `path`. Raise `SettingsError` with the line of any error."""
    columns, times, cameras = list[str](), list[float](), list[Camera]()
    for line_number, cells in _read_rows(path):
        try:
            if not columns:
                columns = _parse_header(cells)
                continue
            seconds, camera = _parse_keyframe(columns, cells)
            if times and seconds <= times[-1]:
                raise ValueError(f"time is {seconds:g}, not after the previous {times[-1]:g}")
        except ValueError as error:
            raise SettingsError(f"--view {path}, line {line_number}: {error}") from None
        times.append(seconds)
        cameras.append(camera)
    if not times:
        raise SettingsError(f"--view {path} has no keyframes")
    return CameraPath(tuple(times), tuple(cameras))


def _read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    text = _read_text(path)
    header = next((line for line in text.splitlines() if line.strip()), "")
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=max(",;\t", key=header.count),
        skipinitialspace=True,
    )
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and cells[0] != "sep=":  # Excel's declaration of the delimiter
                yield reader.line_num, cells
    except csv.Error as error:
        raise SettingsError(f"--view {path}, line {reader.line_num}: {error}") from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"--view {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise SettingsError(f"--view {path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data:
        raise SettingsError(f"--view {path} is not a text file; save it as CSV")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:  # Excel's plain CSV on Windows, with degree signs
        return data.decode("cp1252", "replace")


def _parse_header(cells: list[str]) -> list[str]:
    columns = [cell.lower() for cell in cells]
    expected = f"the header must have {', '.join(REQUIRED_COLUMNS)}, and may have roll"
    for name in filter(None, columns):
        if name not in COLUMNS or columns.count(name) > 1:
            problem = "appears twice" if name in COLUMNS else "is not a column"
            raise ValueError(f"{name[:MAX_QUOTED_LENGTH]!r} {problem}; {expected}")
    if missing := [name for name in REQUIRED_COLUMNS if name not in columns]:
        raise ValueError(f"{missing[0]} is missing; {expected}")
    return columns


def _parse_keyframe(columns: list[str], cells: list[str]) -> tuple[float, Camera]:
    texts = {}
    for name, cell in zip_longest(columns, cells, fillvalue=""):
        if cell and not name:
            raise ValueError(f"{cell[:MAX_QUOTED_LENGTH]!r} is in a column that has no header")
        texts[name] = cell
    texts["roll"] = texts.get("roll") or "0"
    seconds, *angles = (_parse_value(name, texts[name]) for name in COLUMNS)
    return seconds, Camera(*angles)


def _parse_value(name: str, cell: str) -> float:
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").removesuffix("°").strip()
    if not (TIME if name == "time" else ANGLE).fullmatch(text):
        expected = "seconds, MM:SS or HH:MM:SS" if name == "time" else "a number of degrees"
        raise ValueError(f"{name} is {cell[:MAX_QUOTED_LENGTH]!r}, not {expected}")
    value = sum(float(part) * 60.0**power for power, part in enumerate(text.split(":")[::-1]))
    if name in BOUNDED_ANGLES:
        low, high = VIEW_ANGLE_RANGES[name]
        if not low <= value <= high:
            raise ValueError(f"{name} is {value:g}, not from {low} to {high}")
    return value
