"""The padding outside an image's edges, and the ray of each pixel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import FLAT, Equirect
from zoomsr.imaging.regions import Region

PLANE = np.arange(8).reshape(2, 4)
fractions = st.sampled_from([0, 0.125, 0.25])


@pytest.mark.parametrize(
    ("projection", "above", "below"),
    [
        (FLAT, [0, 0, 1], [4, 4, 5]),
        (Equirect(), [1, 2, 3], [5, 6, 7]),
        (Equirect(top=0.25), [3, 0, 1], [5, 6, 7]),
        (Equirect(top=0.25, bottom=0.25), [3, 0, 1], [7, 4, 5]),
        (Equirect(left=0.25, right=0.25), [0, 0, 1], [4, 4, 5]),
    ],
)
def test_only_a_pole_is_padded_from_the_opposite_longitude(projection, above, below):
    padded = projection.crop_eye(PLANE, Region(-1, 3, -1, 2))
    assert (padded[0].tolist(), padded[-1].tolist()) == (above, below)


def test_a_cropped_panorama_keeps_its_latitudes():
    weights = Equirect().compute_area_weights(Size(128, 64))
    assert weights[[0, 31], 0] == pytest.approx([np.sin(np.pi / 128), np.cos(np.pi / 128)])
    assert Equirect(top=0.25, bottom=0.125).compute_area_weights(Size(128, 40)) == pytest.approx(
        weights[16:56]
    )


def test_rays_point_right_down_and_forward():
    coordinates = np.array([[95.5, 31.5], [63.5, 63.5], [63.5, 31.5]])
    assert Equirect().unproject_pixels(coordinates, Size(128, 64)) == pytest.approx(
        np.eye(3), abs=1e-9
    )


@given(fractions, fractions, fractions, fractions, st.integers(0, 95), st.integers(0, 39))
def test_projection_inverts_unprojection(top, bottom, left, right, column, row):
    projection, size = Equirect((1, 1), top, bottom, left, right), Size(96, 40)
    point = np.array([column, row])
    assert projection.project_rays(
        3 * projection.unproject_pixels(point, size), size
    ) == pytest.approx(point, abs=1e-6)
