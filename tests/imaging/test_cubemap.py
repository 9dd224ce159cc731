"""Cubes are checked against FFmpeg's v360 filter, and against the rays of their region pixels."""

from dataclasses import replace

import numpy as np
import pytest
from cubes import render_with_v360
from hypothesis import given
from hypothesis import strategies as st

from zoomsr.imaging.cubemap import Cubemap, detect_cubemap
from zoomsr.imaging.frames import Size
from zoomsr.imaging.regions import Region

SPHERICAL_V2, FFMPEG = Cubemap(), Cubemap(arrangement="ffmpeg")
EAC = Cubemap(arrangement="youtube", equi_angular=True, padding=(2 / 192, 2 / 64))
ROTATED_EAC = Cubemap(
    arrangement="youtube", equi_angular=True, rotated=True, padding=EAC.padding[::-1]
)
CUBES = SPHERICAL_V2, FFMPEG, EAC, ROTATED_EAC


def make_pixel_grid(size):
    return np.dstack(np.meshgrid(np.arange(size.width), np.arange(size.height)))


def get_size(cube):
    return Size(128, 192) if cube.rotated else Size(192, 128)


@given(st.sampled_from(CUBES), st.tuples(*[st.integers(-50, 50)] * 3).filter(any))
def test_unprojection_inverts_projection(cube, direction):
    ray = np.add(direction, (0.1, 0.2, 0.3))  # off the cube's edges, where two faces hold it
    result = cube.unproject_pixels(cube.project_rays(ray, get_size(cube)), get_size(cube))
    assert result == pytest.approx(ray / np.linalg.norm(ray), abs=1e-9)


@pytest.mark.parametrize("cube", [*CUBES, Cubemap(padding=(1 / 16, 1 / 16))])
def test_padding_continues_each_face(cube):
    size = get_size(cube)
    rays = np.moveaxis(cube.unproject_pixels(make_pixel_grid(size), size), -1, 0)
    for face in cube.faces:
        region = face.get_region(size.height, size.width)
        padded = face.crop_padded(rays, Region.from_array(face.get_view(rays)).expand_by(8))
        assert np.array_equal(padded[:, 8:-8, 8:-8], face.get_view(rays))
        coordinates = (
            np.add(
                make_pixel_grid(Size(region.width + 16, region.height + 16)),
                (region.left, region.top),
            )
            - 8
        )
        error = np.moveaxis(padded, 0, -1) - cube.unproject_pixels(
            coordinates, size, face.face_index
        )
        assert np.degrees(np.abs(error).max()) < 1.5  # a pixel spans up to 2°


@pytest.mark.parametrize(
    ("cube", "projection", "quadrants"),
    [
        (FFMPEG, "c3x2", 0),
        (SPHERICAL_V2, "c3x2:out_frot=002200", 0),
        (EAC, "eac", 0),
        (ROTATED_EAC, "eac", 1),
    ],
)
def test_arrangement_is_detected_from_the_pixels(cube, projection, quadrants):
    luma = np.rot90(render_with_v360(projection)[..., 1], quadrants)
    assert detect_cubemap(CUBES, [luma]) == cube


@pytest.mark.parametrize("size", [(192, 128), (384, 256)])
def test_padding_is_detected_to_the_pixel(size):
    paddings = [(pixels / size[0], 2 * pixels / size[1]) for pixels in (0, 1, 2, 3, 4)]
    candidates = [replace(EAC, padding=padding) for padding in paddings]
    assert detect_cubemap(candidates, [render_with_v360("eac", *size)[..., 1]]) == candidates[2]


def test_other_image_matches_no_cubemap_and_a_flat_one_matches_the_first():
    assert detect_cubemap(CUBES, [render_with_v360("e")[..., 1]]) is None
    assert detect_cubemap(CUBES, [np.full((128, 192), 16.0)]) == CUBES[0]


@pytest.mark.parametrize("cube", [SPHERICAL_V2, Cubemap(arrangement="youtube", equi_angular=True)])
def test_weights_are_solid_angles(cube):
    size = get_size(cube)
    weights, up = (
        cube.compute_area_weights(size),
        -cube.unproject_pixels(make_pixel_grid(size), size)[..., 1],
    )
    assert weights[up > 0.5].sum() / weights.sum() == pytest.approx(0.25, abs=0.005)
