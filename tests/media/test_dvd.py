"""A DVD is read as its titles, wherever its VOB files are split."""

import struct
from itertools import accumulate, pairwise
from pathlib import Path

from helpers import make_panning_frames, write_video

from zoomsr.media import dvd
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline

VIDEO_TS = Path("a|b/VIDEO_TS")


def write_title_set(frame_counts, other_names=()):
    """Write one cell per frame count, split over two VOB files, and return the cells' sectors."""
    options = {"codec": "mpeg2video", "options": {"bf": "2", "b": "2M"}}
    cells = [
        write_video("a.vob", make_panning_frames(n), **options).read_bytes() for n in frame_counts
    ]
    data = b"".join(cells)
    half = len(data) // 4096 * 2048
    files = {"VTS_01_1": data[:half], "VTS_01_2": data[half:]} | dict.fromkeys(other_names, data)
    VIDEO_TS.mkdir(parents=True)
    for name, contents in files.items():
        (VIDEO_TS / f"{name}.VOB").write_bytes(contents)
    return [range(*pair) for pair in pairwise([0, *accumulate(len(c) // 2048 for c in cells)])]


def write_ifo(*titles):
    """Write the IFO file. Each title is a list of cells, and each cell a range of sectors."""
    table, chains = struct.pack(">H6x", len(titles)), b""
    for number, cells in enumerate(titles, 1):
        table += struct.pack(">B3xI", 0x80 | number, 8 + 8 * len(titles) + len(chains))
        colours = bytes([0, number, 20, 30]) * 16
        chains += struct.pack(">3xB160x64s4xH2x", len(cells), colours, 0xEC)
        chains += b"".join(struct.pack(">8xI8xI", cell[0], cell[-1]) for cell in cells)
    header = b"DVDVIDEO-VTS".ljust(0xCC, b"\0") + struct.pack(">I", 1)
    (VIDEO_TS / "VTS_01_0.IFO").write_bytes(header.ljust(2048, b"\0") + table + chains)


def count_frames_by_title():
    titles = dvd.list_titles(VIDEO_TS.parent)
    timelines = {title.stem: scan_timeline(probe_container(title)) for title in titles}
    assert not any(timeline.corruption for timeline in timelines.values())
    return {name: len(timeline) for name, timeline in timelines.items()}


def test_title_set_is_one_title_and_menus_are_skipped():
    write_title_set([20], ["VIDEO_TS", "VTS_01_0", "VTS_02_1"])
    assert count_frames_by_title() == {"VTS_01": 20, "VTS_02": 20}
    assert dvd.list_titles(VIDEO_TS) == dvd.list_titles(VIDEO_TS.parent)


def test_title_set_is_split_into_episodes_without_the_play_all_title():
    first, second = write_title_set([6, 20])
    write_ifo([first, second], [first], [second])
    assert count_frames_by_title() == {"VTS_01_T2": 6, "VTS_01_T3": 20}
    assert dvd.read_subtitle_palette(VIDEO_TS / "VTS_01_T3.VOB") == [(3, 30, 20)] * 16


def test_title_set_is_not_split_if_a_sector_would_be_lost():
    first, second = write_title_set([6, 20])
    write_ifo([first], [second[1:]])
    assert count_frames_by_title() == {"VTS_01": 26}


def test_play_all_title_keeps_only_its_extra_cell():
    first, second, extra = write_title_set([6, 20, 3])
    write_ifo([first, second, extra], [first], [second])
    assert count_frames_by_title() == {"VTS_01_T1": 3, "VTS_01_T2": 6, "VTS_01_T3": 20}


def test_episodes_keep_the_opening_that_they_share():
    opening, *episodes = write_title_set([3, 10, 15, 20])
    write_ifo(*([opening, episode] for episode in episodes))
    assert count_frames_by_title() == {"VTS_01_T1": 13, "VTS_01_T2": 18, "VTS_01_T3": 23}
