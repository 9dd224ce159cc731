"""Fitting an avatar's motion to its detections in a video."""

from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import JOINT_COUNT, Body, Pose
from zoomsr.humansr.detection.pose_detection import FACE_LANDMARK_COUNT, PoseDetection
from zoomsr.humansr.fitting import periodic
from zoomsr.humansr.fitting.landmarks import BODY_LANDMARKS, pose_landmarks
from zoomsr.humansr.fitting.optimization import compute_keypoint_errors, fit_body
from zoomsr.humansr.motion import Motion
from zoomsr.humansr.verification import covers_detection
from zoomsr.imaging.arrays import NDArray

# A fit follows its keypoints' noise, so even the true pose has a larger error. Refinement may add
# this many metres to a frame's error, plus the noise.
MAX_ERROR_INCREASE = 0.005
FADE_FRAMES = 5


def fit_motion(
    avatar: Avatar,
    detections: dict[int, PoseDetection],
    tracker_state: dict[str, NDArray],
    device: torch.device,
    previous: Motion | None = None,
) -> Motion:
    """Fit a pose to each of `detections`, which are keyed by frame index, after block `previous`.

    Frames in which the fitted mesh does not cover the detected mask are dropped.
    """
    pose = _fit_poses(avatar, detections, device, previous)
    verified = np.flatnonzero(
        [
            covers_detection(avatar.body, pose.select_frames([index]), detection)
            for index, detection in enumerate(detections.values())
        ]
    )
    all_values = list(detections.values())
    values = [all_values[index] for index in verified]
    return Motion(
        frame_indices=np.array(list(detections), np.int64)[verified],
        pose=pose.select_frames(verified),
        anchors=np.array([detection.viewport.anchor for detection in values]),
        face_landmarks=np.array(
            [detection.keypoints[:FACE_LANDMARK_COUNT] for detection in values]
        ),
        rois=np.array([detection.roi for detection in values]),
        masks=np.array([np.packbits(detection.mask, axis=1) for detection in values]),
        tracker_state=tracker_state,
    )


def _fit_poses(
    avatar: Avatar,
    detections: dict[int, PoseDetection],
    device: torch.device,
    previous: Motion | None,
) -> Pose:
    if not detections:
        return Pose(np.zeros((0, JOINT_COUNT, 3)), np.zeros((0, 2)), np.zeros(0))
    values, is_consecutive = list(detections.values()), np.diff(list(detections), prepend=-2) == 1
    is_continued = previous and min(detections) - 1 in previous.frame_indices
    angles = previous.pose.angles[-1] if previous and is_continued else None
    pose, _ = fit_body(
        avatar.body, values, is_consecutive, device, is_reference=False, previous_angles=angles
    )
    longest_run = max(_split_runs(avatar.is_consecutive), key=lambda run: run.stop - run.start)
    cycle = avatar.pose.angles[longest_run]
    for run in _split_runs(is_consecutive):
        refined = refine_pose(avatar.body, pose.select_frames(run), cycle, values[run])
        pose.angles[run], pose.translation[run] = refined.angles, refined.translation
    return pose


def refine_pose(
    body: Body, pose: Pose, reference_angles: NDArray, detections: list[PoseDetection]
) -> Pose:
    """Return `pose` after periodic refinement, applied only where it still fits the video."""
    series, reference = (a[:, 1:].reshape(len(a), -1) for a in (pose.angles, reference_angles))
    if (refined_series := periodic.refine_motion(series, reference)) is series:
        return pose
    angles = pose.angles.copy()
    angles[:, 1:] = refined_series.reshape(len(series), -1, 3)
    # The angles move the limbs about the pelvis, so a translation restores the body's centroid.
    landmarks, refined_landmarks = (pose_landmarks(body, a)[..., :2] for a in (pose.angles, angles))
    shift = (landmarks - refined_landmarks).mean(1) * pose.scale[:, None]
    refined = Pose(angles, pose.translation + shift, pose.scale)
    errors, refined_errors = (compute_keypoint_errors(body, p, detections) for p in (pose, refined))
    tolerance = MAX_ERROR_INCREASE + _estimate_keypoint_noise(detections) / np.median(pose.scale)
    is_accepted = (refined_errors < errors + tolerance).astype(np.float32)
    weights = ndimage.minimum_filter1d(is_accepted, FADE_FRAMES)
    weights = ndimage.uniform_filter1d(weights, FADE_FRAMES)[:, None]
    angles = pose.angles + weights[..., None] * (angles - pose.angles)
    return Pose(angles, pose.translation + weights * shift, pose.scale)


def _estimate_keypoint_noise(detections: list[PoseDetection]) -> float:
    """Return the median length of the noise in pixels, from second differences between frames."""
    keypoints = np.array([detection.keypoints[BODY_LANDMARKS] for detection in detections])
    differences = np.diff(keypoints - keypoints.mean(1, keepdims=True), 2, axis=0)
    return float(np.median(np.linalg.norm(differences, axis=-1)) / np.sqrt(6))


def _split_runs(is_consecutive: NDArray) -> list[slice]:
    boundaries = [*np.flatnonzero(~is_consecutive).tolist(), len(is_consecutive)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
