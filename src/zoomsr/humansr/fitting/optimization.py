"""Equation 1 of the HumanSR paper: shape, pose and translation by L-BFGS, for a batch of frames."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoomsr.humansr.body import (
    JOINT_COUNT,
    SHAPE_COUNT,
    Body,
    Joint,
    Pose,
    apply_skinning,
    compute_joint_transforms,
)
from zoomsr.humansr.detection.pose_detection import CROP_SIZE, PoseDetection
from zoomsr.humansr.fitting import landmarks
from zoomsr.humansr.fitting.landmarks import BODY_LANDMARKS, pose_landmarks
from zoomsr.humansr.raster import compute_visibility
from zoomsr.humansr.viewport import transform_points
from zoomsr.imaging.arrays import NDArray

SURFACE_POINTS, CONTOUR_POINTS = 500, 80
KEYPOINT_ITERATIONS, MASK_ITERATIONS = 25, 50
ANGLE_SCALE = 4.0  # a preconditioner: a unit of rotation moves points like a unit of translation

# Weights of squared metres and squared radians.
POSE_PRIOR, UNOBSERVED_POSE_PRIOR, SHAPE_PRIOR, SCALE_PRIOR = 0.004, 0.03, 0.0004, 0.05
OUTSIDE_MASK_WEIGHT, UNCOVERED_MASK_WEIGHT, SMOOTHNESS_WEIGHT, FLOW_WEIGHT = 120.0, 60.0, 0.3, 10.0
OCCLUDED_KEYPOINT_WEIGHT, OUT_OF_FRAME_KEYPOINT_WEIGHT = 0.1, 0.003  # a visible one has about 1
KEYPOINT_SCALE, MASK_SCALE, FLOW_SCALE = 0.05, 0.04, 0.01  # of the Cauchy loss, in metres


class _SurfaceFlow(NamedTuple):
    displacements: Tensor  # [frames - 1, SURFACE_POINTS, 2], in metres
    weights: Tensor


def fit_body(
    body: Body,
    detections: Sequence[PoseDetection],
    is_consecutive: NDArray,
    device: torch.device,
    *,
    is_reference: bool,
    previous_angles: NDArray | None = None,
) -> tuple[Pose, NDArray]:
    """Return the pose in each detection, and the shape coefficients.

    `is_consecutive` marks the detections that continue the previous one. Shape and optical flow
    are estimated only if `is_reference`, because the video's resolution is too low for them.
    `previous_angles` is the fixed pose of the frame before the first, if there is one.
    """
    problem = _FittingProblem(body, detections, is_consecutive, device, is_reference)
    if previous_angles is not None:
        problem.continue_from(previous_angles)
    problem.minimize_energy(KEYPOINT_ITERATIONS, with_mask=False)
    if is_reference and is_consecutive.any():
        problem.measure_flow(detections)
    problem.minimize_energy(MASK_ITERATIONS, with_mask=True)
    return problem.get_pose(), problem.shape.detach().cpu().numpy()


def compute_keypoint_errors(body: Body, pose: Pose, detections: Sequence[PoseDetection]) -> NDArray:
    """Return each frame's weighted mean reprojection error, in metres."""
    keypoints = np.array([detection.keypoints[BODY_LANDMARKS] for detection in detections])
    targets = (keypoints - pose.translation[:, None]) / pose.scale[:, None, None]
    errors = np.linalg.norm(pose_landmarks(body, pose.angles)[..., :2] - targets, axis=-1)
    return np.asarray(np.average(errors, 1, [_get_keypoint_weights(d) for d in detections]))


class _FittingProblem:
    """Positions are in metres: each frame's pixels divided by the initial estimate of its scale."""

    def __init__(
        self,
        body: Body,
        detections: Sequence[PoseDetection],
        is_consecutive: NDArray,
        device: torch.device,
        optimize_shape: bool,
    ) -> None:
        def to_tensor(values: object) -> Tensor:
            return torch.as_tensor(np.array(values, np.float32), device=device)

        self._body, self._to_tensor = body, to_tensor
        joints, is_in_frame = zip(*((d.joints, d.is_in_frame) for d in detections), strict=True)
        prior = landmarks.solve_inverse_kinematics(body, np.array(joints), np.array(is_in_frame))
        posed = pose_landmarks(body, prior)[..., :2]
        keypoints = np.array([detection.keypoints[BODY_LANDMARKS] for detection in detections])
        weights = np.array([_get_keypoint_weights(detection) for detection in detections])
        self._scale = _compute_rms_radius(keypoints, weights) / _compute_rms_radius(posed, weights)
        keypoints = keypoints / self._scale[:, None, None]

        self._surface_indices = _sample_farthest_vertices(body)
        vertex_arrays = body.vertices, body.vertex_shapes, body.skinning
        self._rest_positions, self._shape_directions, self._skinning = (
            to_tensor(np.concatenate([first, second[self._surface_indices]]))
            for first, second in zip(landmarks.locate_landmarks(body), vertex_arrays, strict=True)
        )
        self._joints, self._joint_shapes = to_tensor(body.joints), to_tensor(body.joint_shapes)
        self._keypoints, self._keypoint_weights = to_tensor(keypoints), to_tensor(weights)
        self._prior, self._is_consecutive = to_tensor(prior), to_tensor(is_consecutive[1:])
        is_observed = [Joint(joint) in landmarks.BONES for joint in range(JOINT_COUNT)]
        prior_weights = np.where(is_observed, POSE_PRIOR, UNOBSERVED_POSE_PRIOR)
        self._prior_weights = to_tensor(prior_weights)[:, None]
        mask_terms = [_compute_mask_terms(*p) for p in zip(detections, self._scale, strict=True)]
        terms = map(to_tensor, zip(*mask_terms, strict=True))
        self._to_grid, self._distance_fields, self._contours, self._contour_weights = terms
        self._flow: _SurfaceFlow | None = None
        self._previous_landmarks: Tensor | None = None

        self._rotation = torch.zeros_like(self._prior, requires_grad=True)
        translation = _compute_centroid(keypoints - posed, weights)
        self._translation = to_tensor(translation).requires_grad_()
        self._log_scale = to_tensor(np.zeros(len(keypoints))).requires_grad_()
        self._shape = to_tensor(np.zeros(SHAPE_COUNT)).requires_grad_(optimize_shape)

    @property
    def shape(self) -> Tensor:
        return self._shape * (60 / math.sqrt(len(self._prior)))  # preconditioned, as angles are

    def get_pose(self) -> Pose:
        tensors = self._prior + ANGLE_SCALE * self._rotation, self._translation, self._log_scale
        angles, translation, log_scale = (tensor.detach().cpu().numpy() for tensor in tensors)
        return Pose(angles, translation * self._scale[:, None], self._scale * np.exp(log_scale))

    def minimize_energy(self, iterations: int, *, with_mask: bool) -> None:
        variables = self._rotation, self._translation, self._log_scale, self._shape
        optimizer = torch.optim.LBFGS(
            [variable for variable in variables if variable.requires_grad],
            max_iter=iterations,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def closure() -> Tensor:
            optimizer.zero_grad()
            energy = self._compute_energy(with_mask)
            energy.backward()  # type: ignore[no-untyped-call]
            return energy

        optimizer.step(closure)  # type: ignore[no-untyped-call]

    def continue_from(self, angles: NDArray) -> None:
        """Extend the smoothness term to a preceding frame with these joint `angles`."""
        self._previous_landmarks = self._to_tensor(pose_landmarks(self._body, angles[None])[0])

    def measure_flow(self, detections: Sequence[PoseDetection]) -> None:
        """Add an energy term from the optical flow of each visible surface point."""
        estimator = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
        pose, displacements, weights = self.get_pose(), [], []
        meshes = self._body.project_vertices(pose)
        for index, (first, second) in enumerate(pairwise(detections)):
            points = meshes[index, self._surface_indices]
            lumas = (cv2.cvtColor(d.crop, cv2.COLOR_RGB2GRAY) for d in (first, second))
            flow = estimator.calc(*lumas, None)  # type: ignore[call-overload]
            starts = first.map_to_crop(points[:, :2])
            x, y = starts.round().clip(0, CROP_SIZE - 1).astype(int).T
            ends = transform_points(starts + flow[y, x], second.roi.get_affine_matrix(CROP_SIZE))
            displacements.append(ends / self._scale[index + 1] - points[:, :2] / self._scale[index])
            tolerance = 0.03 * pose.scale[index]
            is_visible = compute_visibility(meshes[index], self._body.faces, points, tolerance, 128)
            weights.append(is_visible & first.mask[y, x])
        self._flow = _SurfaceFlow(
            self._to_tensor(displacements), self._to_tensor(weights) * self._is_consecutive[:, None]
        )

    def _compute_energy(self, with_mask: bool) -> Tensor:
        count, shape = len(BODY_LANDMARKS), self.shape
        active = slice(None if with_mask else count)  # landmarks come first, then surface points
        rotation = ANGLE_SCALE * self._rotation
        transforms = compute_joint_transforms(
            torch, self._prior + rotation, self._joints + self._joint_shapes @ shape
        )
        rest_positions = self._rest_positions[active] + self._shape_directions[active] @ shape
        posed: Tensor = apply_skinning(rest_positions, self._skinning[active], transforms)
        points = posed[..., :2] * self._log_scale.exp()[:, None, None] + self._translation[:, None]

        squared_errors = (points[:, :count] - self._keypoints).square().sum(-1)
        keypoint_losses = _apply_cauchy_loss(squared_errors, KEYPOINT_SCALE)
        squared_velocities = posed[:, :count].diff(dim=0).square().sum((1, 2))
        energy = (
            (keypoint_losses * self._keypoint_weights).sum()
            + (rotation.square() * self._prior_weights).sum()
            + SMOOTHNESS_WEIGHT * (squared_velocities * self._is_consecutive).sum()
            + SHAPE_PRIOR * len(points) * shape.square().sum()
            + SCALE_PRIOR * self._log_scale.square().sum()
        )
        if self._previous_landmarks is not None:
            first_velocity = posed[0, :count] - self._previous_landmarks
            energy = energy + SMOOTHNESS_WEIGHT * first_velocity.square().sum()
        if with_mask:
            energy = energy + self._compute_mask_energy(points[:, count:])
        if self._flow:
            flow_errors = points[:, count:].diff(dim=0) - self._flow.displacements
            flow_losses = _apply_cauchy_loss(flow_errors.square().sum(-1), FLOW_SCALE)
            energy = energy + FLOW_WEIGHT * (flow_losses * self._flow.weights).mean(1).sum()
        return energy

    def _compute_mask_energy(self, surface: Tensor) -> Tensor:
        """Return a smooth equation 2: the chamfer distance between the body and the mask."""
        grid = surface @ self._to_grid[:, :, :2].mT + self._to_grid[:, None, :, 2]
        distances = functional.grid_sample(
            self._distance_fields[:, None], grid[:, None], "bilinear", "border", True
        )
        nearest = torch.cdist(self._contours, surface.detach()).argmin(-1, keepdim=True)
        gaps = (surface.gather(1, nearest.expand(-1, -1, 2)) - self._contours).square().sum(-1)
        outside_loss = _apply_cauchy_loss(distances.square(), MASK_SCALE).mean(-1).sum()
        uncovered_losses = _apply_cauchy_loss(gaps, MASK_SCALE).mean(-1)
        return (
            OUTSIDE_MASK_WEIGHT * outside_loss
            + UNCOVERED_MASK_WEIGHT * uncovered_losses @ self._contour_weights
        )


def _get_keypoint_weights(detection: PoseDetection) -> NDArray:
    weights = OCCLUDED_KEYPOINT_WEIGHT + detection.confidence
    return np.where(detection.is_in_frame, weights, OUT_OF_FRAME_KEYPOINT_WEIGHT)[BODY_LANDMARKS]


def _compute_centroid(points: NDArray, weights: NDArray) -> NDArray:
    return np.asarray(np.einsum("fn,fnc->fc", weights / weights.sum(1, keepdims=True), points))


def _compute_rms_radius(points: NDArray, weights: NDArray) -> NDArray:
    offsets = points - _compute_centroid(points, weights)[:, None]
    return np.asarray(np.sqrt(_compute_centroid(offsets**2, weights).sum(1)))


def _apply_cauchy_loss(squared_errors: Tensor, scale: float) -> Tensor:
    return scale**2 * torch.log1p(squared_errors / scale**2)


def _sample_farthest_vertices(body: Body) -> NDArray:
    """Return evenly spaced vertex indices. Most of a mesh's vertices are in the face and hands."""
    indices = [0]
    distances = np.full(len(body.vertices), np.inf)
    while len(indices) < SURFACE_POINTS:
        offsets = body.vertices - body.vertices[indices[-1]]
        distances = np.minimum(distances, np.einsum("vc,vc->v", offsets, offsets))
        indices.append(int(distances.argmax()))
    return np.array(indices)


def _compute_mask_terms(
    detection: PoseDetection, scale: float
) -> tuple[NDArray, NDArray, NDArray, float]:
    """Return the map to `grid_sample`'s range, the distance field, the contour and its weight.

    The body may extend outside the frame, so the frame's border is excluded from the contour. The
    weight is the fraction of the contour that remains.
    """
    to_metres = detection.roi.get_affine_matrix(CROP_SIZE) / scale
    to_grid = cv2.invertAffineTransform(to_metres) * (2 / (CROP_SIZE - 1)) - [[0, 0, 1], [0, 0, 1]]
    mask = detection.mask.astype(np.uint8)
    is_in_frame = detection.viewport.compute_valid_mask(detection.roi, CROP_SIZE)
    background = (is_in_frame > mask).astype(np.uint8)
    distances = cv2.distanceTransform(background, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    distances = (distances - 0.5).clip(0, CROP_SIZE) * detection.roi.size / CROP_SIZE / scale
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    points = np.concatenate(contours)[:, 0].astype(int)
    is_silhouette = cv2.dilate(background, np.ones((3, 3)))[points[:, 1], points[:, 0]] > 0
    points = points[is_silhouette] if is_silhouette.any() else points
    points = points[np.linspace(0, len(points) - 1, CONTOUR_POINTS).astype(int)]
    return to_grid, distances, transform_points(points, to_metres), float(is_silhouette.mean())
