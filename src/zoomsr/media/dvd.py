"""DVD titles. A disc splits each title set into VOB files of 1 GB, regardless of content.

A title is addressed by a virtual path. `VTS_01.VOB` is the concatenation of `VTS_01_1.VOB`,
`VTS_01_2.VOB` and so on, and `VTS_01_T2.VOB` is the second title in a set that has several.
"""

import io
import os
import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from zoomsr.files import list_visible_files

VOB_NAME = re.compile(r"(VTS_\d\d)_[1-9]\.VOB", re.IGNORECASE)  # file 0 is a menu
TITLE_NAME = re.compile(r"(VTS_\d\d)(?:_T(\d+))?\.VOB", re.IGNORECASE)
SECTOR_BYTES, CELL_BYTES = 2048, 24
CHAIN_TABLE_OFFSET = 0xCC  # in the IFO file
CELL_COUNT_OFFSET, PALETTE_OFFSET, CELL_TABLE_OFFSET = 3, 0xA4, 0xE8  # in a program chain
INTERLEAVED_MASK = 0xF4  # of a cell's first byte: another angle or cut shares its sectors
MIN_REPLAYED_FRACTION = 0.9  # "play all" may omit an episode's short trailing cell


def list_titles(directory: Path) -> list[Path]:
    """Return the virtual paths of the titles in a `VIDEO_TS` directory or in a disc's root."""
    if not directory.is_dir():
        return []
    if directory.resolve().name.upper() != "VIDEO_TS":
        children = (entry for entry in directory.iterdir() if entry.name.upper() == "VIDEO_TS")
        return [title for child in children for title in list_titles(child)]
    return [
        directory / f"{name}{suffix}.VOB"
        for name, vob_paths in _find_title_sets(directory).items()
        for suffix in [f"_T{number}" for number in _split_title_set(vob_paths)] or [""]
    ]


def is_title(path: Path) -> bool:
    """Return whether `path` is the virtual path of a DVD title."""
    return list_input_files(path) != [path]


def list_input_files(path: Path) -> list[Path]:
    """Return the VOB files of a DVD title, or `[path]` for any other input."""
    if (match := TITLE_NAME.fullmatch(path.name)) and not path.exists() and path.parent.is_dir():
        vob_paths = _find_title_sets(path.parent).get(match[1].upper())
        if vob_paths and (not match[2] or int(match[2]) in _split_title_set(vob_paths)):
            return vob_paths
    return [path]


def open_title(path: Path) -> ConcatenatedFile:
    """Return a binary file that reads the sectors of the title at `path`."""
    vob_paths, match = list_input_files(path), TITLE_NAME.fullmatch(path.name)
    if not match or not match[2]:
        return ConcatenatedFile(vob_paths)
    cells = _split_title_set(vob_paths)[int(match[2])]
    byte_ranges = [range(cell.start * SECTOR_BYTES, cell.stop * SECTOR_BYTES) for cell in cells]
    return ConcatenatedFile(vob_paths, byte_ranges)


def read_subtitle_palette(path: Path) -> list[tuple[int, int, int]]:
    """Return the 16 (Y, Cb, Cr) subtitle colours of a title or VOB file, or [] if unknown."""
    ifo, match = _read_ifo(path), TITLE_NAME.fullmatch(path.name)
    with suppress(struct.error):
        for title, chain_offset in _iter_program_chains(ifo):
            if not match or not match[2] or title == int(match[2]):
                start = chain_offset + PALETTE_OFFSET
                colours = (struct.unpack_from("x3B", ifo, start + 4 * n) for n in range(16))
                return [(luma, cb, cr) for luma, cr, cb in colours]
    return []


def _find_title_sets(directory: Path) -> dict[str, list[Path]]:
    title_sets = defaultdict(list)
    for path in list_visible_files(directory, frozenset([".vob"])):
        if match := VOB_NAME.fullmatch(path.name):
            title_sets[match[1].upper()].append(path)
    return title_sets


def _split_title_set(vob_paths: list[Path]) -> dict[int, list[range]]:
    """Return each title's cells as sector ranges, or {} unless several titles cover the whole set.

    A title that replays two or more shorter ones ("play all") keeps only the cells that they lack.
    """
    try:
        cells_by_title = _parse_cells(_read_ifo(vob_paths[0]))
    except ValueError, IndexError, struct.error:
        return {}
    titles: dict[int, list[range]] = {}
    covered_cells: set[range] = set()
    for number, cells in sorted(cells_by_title.items(), key=lambda item: _count_sectors(item[1])):
        replayed_count = sum(
            _count_sectors(set(other) & set(cells)) >= MIN_REPLAYED_FRACTION * _count_sectors(other)
            for other in titles.values()
        )
        if new_cells := [cell for cell in cells if cell not in covered_cells]:
            titles[number] = new_cells if replayed_count > 1 else cells
            covered_cells.update(cells)
    sector_count = sum(path.stat().st_size for path in vob_paths) // SECTOR_BYTES
    is_complete = _count_sectors(covered_cells) == sector_count
    return dict(sorted(titles.items())) if len(titles) > 1 and is_complete else {}


def _count_sectors(cells: Iterable[range]) -> int:
    return sum(map(len, cells))


def _read_ifo(path: Path) -> bytes:
    """Return the IFO file of the title set that contains `path`, or b"" if there is none."""
    if match := VOB_NAME.fullmatch(path.name) or TITLE_NAME.fullmatch(path.name):
        for ifo_path in list_visible_files(path.parent, frozenset([".ifo"])):
            if ifo_path.name.upper() == f"{match[1].upper()}_0.IFO":
                with suppress(OSError):
                    return ifo_path.read_bytes()
    return b""


def _iter_program_chains(ifo: bytes) -> Iterator[tuple[int, int]]:
    """Yield the title number and the byte offset of each program chain."""
    table_offset = struct.unpack_from(">I", ifo, CHAIN_TABLE_OFFSET)[0] * SECTOR_BYTES
    for index in range(struct.unpack_from(">H", ifo, table_offset)[0]):
        category, offset = struct.unpack_from(">B3xI", ifo, table_offset + 8 + 8 * index)
        yield category & 0x7F, table_offset + offset


def _parse_cells(ifo: bytes) -> dict[int, list[range]]:
    cells_by_title = defaultdict(list)
    for title, chain_offset in _iter_program_chains(ifo):
        start = chain_offset + struct.unpack_from(">H", ifo, chain_offset + CELL_TABLE_OFFSET)[0]
        for index in range(ifo[chain_offset + CELL_COUNT_OFFSET]):
            flags, first, last = struct.unpack_from(">B7xI8xI", ifo, start + CELL_BYTES * index)
            if flags & INTERLEAVED_MASK:
                raise ValueError("interleaved cells cannot be separated by sector range")
            cells_by_title[title].append(range(first, last + 1))
    return cells_by_title


class ConcatenatedFile(io.RawIOBase):
    """Several files, or byte ranges of them, as one. FFmpeg's `concat:` fails on some names."""

    def __init__(self, paths: list[Path], byte_ranges: list[range] | None = None) -> None:
        self._paths, self._position = paths, 0
        self._file_starts = [0, *accumulate(path.stat().st_size for path in paths)]
        self._ranges = byte_ranges or [range(self._file_starts[-1])]
        self._range_starts = [0, *accumulate(map(len, self._ranges))]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._range_starts[-1]}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        range_index = bisect_right(self._range_starts, self._position) - 1
        if range_index == len(self._ranges):
            return 0
        remaining = self._ranges[range_index][self._position - self._range_starts[range_index] :]
        file_index = min(bisect_right(self._file_starts, remaining.start), len(self._paths)) - 1
        with self._paths[file_index].open("rb") as file:
            file.seek(remaining.start - self._file_starts[file_index])
            byte_count = file.readinto(memoryview(buffer)[: len(remaining)])
        self._position += byte_count
        return byte_count
