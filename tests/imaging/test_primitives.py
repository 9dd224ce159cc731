"""Crops, tiles, windows, resampling and colour."""

import numpy as np
import pytest
from helpers import load_courtyard_image, make_panning_frames, read_luma_planes, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from zoomsr.engine.windows import iterate_windows, slide_window
from zoomsr.imaging import colour
from zoomsr.imaging.frames import Frame, PixelFormat
from zoomsr.imaging.regions import EdgeWrapping, Region, crop_padded, split_into_tiles
from zoomsr.imaging.resample import SamplingAxis, resample_planes
from zoomsr.imaging.seam import detect_seam

starts, lengths = st.integers(-30, 30), st.integers(1, 40)


@given(st.integers(1, 9), st.integers(1, 9), starts, lengths, starts, lengths, st.booleans())
def test_padded_crop_wraps_or_replicates_at_each_edge(
    height, half_width, top, rows, left, columns, wraps
):
    width = 2 * half_width
    plane = np.arange(height * width).reshape(height, width)

    def locate_pixel(row, column):
        while wraps and not 0 <= row < height:
            row, column = (-1 - row if row < 0 else 2 * height - 1 - row), column + half_width
        return plane[
            np.clip(row, 0, height - 1), column % width if wraps else np.clip(column, 0, width - 1)
        ]

    expected = [[locate_pixel(top + r, left + c) for c in range(columns)] for r in range(rows)]
    assert (
        crop_padded(
            plane, Region(top, top + rows, left, left + columns), EdgeWrapping(wraps, wraps, wraps)
        ).tolist()
        == expected
    )


@given(st.integers(1, 200), st.integers(1, 200), st.integers(8, 100))
def test_tiles_cover_each_pixel_once(height, width, tile_size):
    counts = np.zeros((height, width), int)
    for tile in split_into_tiles(height, width, tile_size):
        assert max(tile.height, tile.width) <= tile_size
        tile.crop_array(counts)[...] += 1
    assert (counts == 1).all()


@given(st.integers(0, 12), st.integers(0, 4))
def test_window_has_the_neighbours_or_else_the_target(item_count, radius):
    expected = [
        tuple(
            n if 0 <= n < item_count else target
            for n in range(target - radius, target + radius + 1)
        )
        for target in range(item_count)
    ]
    assert list(slide_window(range(item_count), radius)) == expected


def test_windows_stop_at_a_scene_cut_but_not_in_a_pan():
    images = [*make_panning_frames(3), *make_panning_frames(3, left=600, top=150)]
    frames = [
        Frame(n, {"Y": rgb[..., 1]}, PixelFormat(subsampling=None)) for n, rgb in enumerate(images)
    ]
    indices = [[frame.index for frame in window] for window in iterate_windows(frames, 1)]
    assert indices == [[0, 0, 1], [0, 1, 2], [1, 2, 2], [3, 3, 4], [3, 4, 5], [4, 5, 5]]


@given(st.integers(16, 90), st.integers(16, 90))
def test_resampling_matches_pillows_lanczos_away_from_the_edges(height, width):
    plane = np.random.default_rng(0).uniform(0, 255, (40, 50)).astype(np.float32)
    result = resample_planes(
        plane, SamplingAxis.from_lengths(40, height), SamplingAxis.from_lengths(50, width)
    )
    expected = np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.LANCZOS))
    assert np.abs(result - expected)[7:-7, 7:-7].max() < 0.01


@pytest.mark.parametrize("channels", [3, 4])
def test_rgb_round_trip_is_exact(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 50, channels), np.uint8)
    assert (colour.frame_to_rgb(colour.frame_from_rgb(0, pixels, 8), 8) == pixels).all()


def test_red_has_its_bt709_code_values():
    frame = colour.frame_from_rgb(0, np.array([[[255, 0, 0]]], np.uint8), 8)
    assert [round(plane.item() / 256) for plane in frame.planes.values()] == [63, 102, 240]


def test_only_a_full_panorama_has_a_seam():
    panorama = np.asarray(load_courtyard_image().convert("L"))
    assert all(detect_seam(np.roll(panorama, shift, 1)) for shift in range(0, 1024, 100))
    assert not any(detect_seam(panorama[128:384, left : left + 512]) for left in range(0, 512, 100))
    assert detect_seam(np.zeros((32, 64))) is None


@pytest.mark.parametrize("shift", range(4, 512, 64))
def test_seam_is_detected_after_lossy_encoding(shift):
    rgb = np.roll(np.asarray(load_courtyard_image().resize((512, 256))), shift, 1)
    (luma,) = read_luma_planes(write_video("in.mp4", [rgb], options={"qp": "30"}))
    assert detect_seam(luma)
