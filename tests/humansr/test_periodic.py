"""Motion refinement, on synthetic periodic motion."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from humansr.synthetic_bodies import load_body, make_walk, simulate_detections
from hypothesis import given
from hypothesis import strategies as st

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import Joint
from zoomsr.humansr.fitting import periodic
from zoomsr.humansr.fitting.landmarks import pose_landmarks
from zoomsr.humansr.fitting.motion import fit_motion, refine_pose


def make_waves(frame_count, period, phase=0.0):
    phases = np.arange(frame_count)[:, None] * 2 * np.pi / period + phase
    return np.sin(phases + np.arange(6)) * [1, 0.6, 0.5, 0.3, 0.2, 0.2] + 0.2 * np.sin(2 * phases)


def measure_error_ratio(period, reference, phase=0.0):
    """Return the mean error of 128 noisy frames after refinement over that before."""
    expected = make_waves(128, period, phase)
    noisy = expected + np.random.default_rng(0).normal(0, 0.15, expected.shape)
    refined = periodic.refine_motion(noisy, reference)
    return np.abs(refined - expected).mean() / np.abs(noisy - expected).mean()


@given(st.integers(10, 75), st.floats(0, 6), st.floats(-0.01, 0.01))
def test_period_is_estimated_despite_noise_and_drift(period, phase, drift):
    noise = np.random.default_rng(period).normal(0, 0.1, (128, 6))
    series = make_waves(128, period, phase) + noise + drift * np.arange(128)[:, None]
    assert periodic.estimate_period(series) == pytest.approx(period, abs=1, rel=0.05)


@pytest.mark.parametrize("phase", [0, 2, 4])
@pytest.mark.parametrize(
    ("period", "reference_frames", "reference_period"),
    [(20, 60, 26), (30, 32, 30), (60, 32, 30), (60, 32, 60)],
)
def test_reference_denoises_periodic_motion(period, reference_frames, reference_period, phase):
    reference = make_waves(reference_frames, reference_period, 1)
    assert measure_error_ratio(period, reference, phase) < 0.6


def test_reference_adds_accuracy_only_if_it_shows_the_same_motion():
    without_reference = measure_error_ratio(40, make_waves(1, 40))
    assert measure_error_ratio(40, make_waves(40, 40)) < without_reference
    assert measure_error_ratio(40, make_waves(40, 40)[:, ::-1]) == without_reference


@pytest.mark.parametrize("seed", range(5))
def test_aperiodic_motion_is_unchanged(seed):
    random_walk = np.random.default_rng(seed).normal(size=(100, 6)).cumsum(0)
    assert np.array_equal(periodic.refine_motion(random_walk, make_waves(60, 20)), random_walk)


def fit_walk(detections, reference_pose, start=0, previous=None):
    is_consecutive, unused = np.arange(len(reference_pose.scale)) > 0, np.zeros(0)
    avatar = Avatar(load_body(), unused, [], reference_pose, is_consecutive, unused, [], unused)
    return fit_motion(avatar, dict(enumerate(detections, start)), {}, torch.device("cpu"), previous)


def test_refinement_reduces_the_jitter_of_a_fitted_walk_except_where_it_is_interrupted(monkeypatch):
    walk = make_walk(56, 14)
    walk.angles[46:50, [Joint.LEFT_SHOULDER, Joint.RIGHT_SHOULDER], 2] += [1.5, -1.5]
    detections = simulate_detections(load_body(), walk, noise_pixels=3)
    with monkeypatch.context() as context:
        context.setattr(periodic, "refine_motion", lambda series, _: series)
        fitted = fit_walk(detections, make_walk(1)).pose
    refined = refine_pose(load_body(), fitted, make_walk(17, 16).angles, detections)
    before, after = (
        np.diff((pose.angles - walk.angles)[:40, 1:], 2, axis=0).std() for pose in (fitted, refined)
    )
    assert after < 0.5 * before
    assert np.array_equal(refined.angles[47:49], fitted.angles[47:49])


def test_pose_is_smooth_across_a_block_boundary():
    standing = make_walk(1)
    detections = simulate_detections(load_body(), standing.select_frames([0] * 4), noise_pixels=3)
    first = fit_walk(detections[:2], standing)

    def measure_jump(previous):
        second = fit_walk(detections[2:], standing, 2, previous)
        angles = np.stack([first.pose.angles[-1], second.pose.angles[0]])
        return np.linalg.norm(np.diff(pose_landmarks(load_body(), angles), axis=0))

    assert measure_jump(first) < 0.8 * measure_jump(None)


def test_frames_whose_mask_is_not_a_body_are_dropped():
    detections = simulate_detections(load_body(), make_walk(3))
    detections[1] = replace(detections[1], mask=np.ones_like(detections[1].mask))
    assert fit_walk(detections, make_walk(1)).frame_indices.tolist() == [0, 2]
