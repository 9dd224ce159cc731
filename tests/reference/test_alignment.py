"""Aligning a reference to a patch and blending it in, and the underlying geometry."""

import cv2
import numpy as np
import pytest
from helpers import load_courtyard_image
from hypothesis import given
from hypothesis import strategies as st

from zoomsr.engine.protocols import OutputFormat
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, PixelFormat
from zoomsr.imaging.projection import Equirect
from zoomsr.imaging.regions import Region
from zoomsr.reference import maps
from zoomsr.reference.alignment import AlignmentTarget, Reference
from zoomsr.reference.blending import BlendNetwork
from zoomsr.reference.downsampling import downsample_bicubic, invert_downsampling
from zoomsr.reference.eye_view import EyeView, Patch, Residual
from zoomsr.reference.scene import geometry
from zoomsr.reference.scene.geometry import normalize_vectors

RGB, ORIGIN = np.asarray(load_courtyard_image()), np.float32([470, 180])
REFERENCE, NETWORK = Reference.from_rgb(RGB, 1), BlendNetwork.load_shipped()


def make_target(cell_size, is_deformable=True, shape=(32, 40)):
    """Return the luma of a crop of the sample, a target without its detail, and the exact map."""
    coordinates = maps.make_pixel_grid((shape[0] * cell_size, shape[1] * cell_size)) + ORIGIN
    rgb = maps.sample_image(RGB, coordinates).astype(np.float32)
    ground_truth = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    input_luma = downsample_bicubic(ground_truth, cell_size)
    patch = Patch(
        invert_downsampling(input_luma - 128, cell_size) + 128, None, input_luma, cell_size
    )
    target = AlignmentTarget(patch, np.ones(shape), is_deformable)
    return ground_truth, target, maps.resize_image(coordinates, shape)


def measure_gain_db(ground_truth, target, references):
    residual = NETWORK.predict_residual(target, references, target.mask).luma
    error = ground_truth - target.patch.luma
    return 10 * np.log10(np.square(error).mean() / np.square(error - residual).mean())


@pytest.mark.parametrize("is_deformable", [True, False])
@pytest.mark.parametrize("cell_size", [2, 3, 4, 8])
def test_flow_corrects_an_offset_map_at_another_exposure(cell_size, is_deformable):
    ground_truth, target, exact_map = make_target(cell_size, is_deformable)
    darker = Reference.from_rgb((180 * (RGB / 255) ** 1.3).round().astype(np.uint8), 1)
    aligned = target.align_reference(darker, exact_map + np.float32([1.3, -0.8]) * cell_size)
    assert np.median(np.abs(aligned.coordinates - exact_map)) < 0.1 * cell_size
    assert measure_gain_db(ground_truth, target, [aligned]) > 4


def test_mismatched_reference_adds_nothing_and_does_not_mask_a_matching_one():
    ground_truth, target, exact_map = make_target(4)
    matching, mismatched = (target.align_reference(REFERENCE, exact_map - x) for x in (0, 150))
    assert measure_gain_db(ground_truth, target, [mismatched]) == pytest.approx(0, abs=0.05)
    assert measure_gain_db(ground_truth, target, [mismatched, matching, mismatched]) > 5


def test_residual_is_zero_outside_the_mask_and_the_valid_mask():
    _, target, exact_map = make_target(4)
    aligned, left_half = target.align_reference(REFERENCE, exact_map), np.ones((128, 160))
    left_half[:, 80:] = 0
    residual = NETWORK.predict_residual(target, [aligned], left_half).luma
    assert residual[:, :80].std() > 1
    assert not residual[:, 80:].any()
    invalid = aligned._replace(valid_mask=0 * aligned.valid_mask)
    assert not NETWORK.predict_residual(target, [invalid], target.mask).luma.any()


@pytest.mark.parametrize("shape", [(4, 4), (4, 60), (28, 12)])
@pytest.mark.parametrize("is_deformable", [True, False])
def test_small_patches_are_not_degraded(shape, is_deformable):
    ground_truth, target, exact_map = make_target(4, is_deformable, shape)
    aligned = target.align_reference(REFERENCE, exact_map)
    assert measure_gain_db(ground_truth, target, [aligned]) > -0.05


def test_residual_across_the_seam_is_added_to_both_sides_of_one_eye():
    def make_frame(size):
        sizes = {LUMA: size, CB: size // 2, CR: size // 2}
        planes = {name: np.full((n, n), 400, np.uint16) for name, n in sizes.items()}
        return Frame(0, planes, PixelFormat(10))

    output, residual = make_frame(64), Residual(np.full((16, 16), 2.0), np.full((2, 8, 8), -1.0))
    EyeView(
        make_frame(32), output, OutputFormat(output.size, PixelFormat(10), Equirect((1, 2))), 1
    ).add_residual(Region(24, 40, -8, 8), residual)
    expected = np.full((64, 64), 400)
    expected[56:, :8] = expected[56:, 56:] = 408
    assert np.array_equal(output.planes[LUMA], expected)
    assert np.array_equal(output.planes[CR] == 396, expected[::2, ::2] == 408)


@given(st.floats(0, 100), st.floats(-9, 9), st.sampled_from([2, 3, 4]))
def test_map_interpolation_is_linear_across_a_seam(start, slope, factor):
    def compute_x(cells):
        return (start + slope * cells[..., :1] + 0.3 * cells[..., 1:]) % 100

    coarse = maps.make_pixel_grid((6, 8))
    fine = maps.scale_coordinates(maps.make_pixel_grid((6 * factor, 8 * factor)), 1 / factor)
    coordinates = maps.sample_map(np.dstack([compute_x(coarse), coarse[..., 1:]]), coarse, 100)
    upsampled = maps.upsample_map(coordinates, factor, 100)
    assert np.abs((upsampled[..., :1] - compute_x(fine) + 50) % 100 - 50).max() < 0.01


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_transform_is_recovered_despite_outliers(seed, is_rotation):
    rng = np.random.default_rng(seed)
    expected = cv2.Rodrigues(rng.normal(0, 2, 3))[0]
    if not is_rotation:
        expected = expected @ np.diag([*rng.uniform(0.2, 2, 2), 1])
    sources = normalize_vectors(np.column_stack([rng.uniform(-0.5, 0.5, (60, 2)), np.ones(60)]))
    targets = normalize_vectors(sources @ expected.T)
    observed = np.vstack([targets[:48], normalize_vectors(rng.normal(size=(12, 3)))])
    initial = geometry.fit_transform(sources[:12], targets[:12] + 0.003, np.ones(12), is_rotation)
    matrix = geometry.refine_transform(initial, sources, observed, np.ones(60), 0.003, is_rotation)
    assert geometry.compute_angular_errors(matrix, sources, targets).max() < 0.002
