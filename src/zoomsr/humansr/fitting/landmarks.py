"""BlazePose's landmarks on the body model, and the joint angles that its 3D landmarks imply."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from zoomsr.humansr.body import (
    JOINT_COUNT,
    PARENTS,
    Body,
    Joint,
    apply_skinning,
    compute_joint_transforms,
)
from zoomsr.humansr.detection.pose_detection import Landmark
from zoomsr.imaging.arrays import NDArray

BODY_LANDMARKS = list(Landmark)
JOINT_LANDMARKS = {
    **{
        landmark: Joint[landmark.name]
        for landmark in Landmark
        if landmark.name in Joint.__members__
    },
    Landmark.LEFT_INDEX: Joint.LEFT_HAND,
    Landmark.RIGHT_INDEX: Joint.RIGHT_HAND,
}
SURFACE_LANDMARKS = {  # each is the vertex of a part that is furthest along a direction
    Landmark.NOSE: (Joint.HEAD, (0, 0, 1)),
    Landmark.LEFT_EAR: (Joint.HEAD, (1, 0, 0)),
    Landmark.RIGHT_EAR: (Joint.HEAD, (-1, 0, 0)),
    Landmark.LEFT_HEEL: (Joint.LEFT_ANKLE, (0, -0.5, -1)),
    Landmark.RIGHT_HEEL: (Joint.RIGHT_ANKLE, (0, -0.5, -1)),
    Landmark.LEFT_TOE: (Joint.LEFT_TOES, (0, 0, 1)),
    Landmark.RIGHT_TOE: (Joint.RIGHT_TOES, (0, 0, 1)),
}
TORSO_SIDES = "LEFT_HIP LEFT_SHOULDER", "RIGHT_HIP RIGHT_SHOULDER"
BONES = {  # each joint is rotated to align these landmark pairs with their observed directions
    Joint.PELVIS: ("LEFT_HIP RIGHT_HIP", *TORSO_SIDES),
    Joint.CHEST: ("LEFT_SHOULDER RIGHT_SHOULDER", *TORSO_SIDES),
    Joint.HEAD: ("LEFT_EAR RIGHT_EAR", "LEFT_EAR NOSE", "RIGHT_EAR NOSE"),
    **{
        Joint[f"{side}_{joint}"]: (f"{side}_{start} {side}_{end}",)
        for side in ("LEFT", "RIGHT")
        for joint, start, end in (
            ("HIP", "HIP", "KNEE"),
            ("KNEE", "KNEE", "ANKLE"),
            ("ANKLE", "HEEL", "TOE"),
            ("SHOULDER", "SHOULDER", "ELBOW"),
            ("ELBOW", "ELBOW", "WRIST"),
        )
    },
}


class SkinnedPoints(NamedTuple):
    rest_positions: NDArray
    shape_directions: NDArray
    skinning: NDArray


def locate_landmarks(body: Body) -> SkinnedPoints:
    """Return the points of `body` that correspond to `BODY_LANDMARKS`."""
    vertex_joints, rows = body.skinning.argmax(1), []
    for landmark in BODY_LANDMARKS:
        if landmark in JOINT_LANDMARKS:
            joint = JOINT_LANDMARKS[landmark]
            rows.append((body.joints[joint], body.joint_shapes[joint], np.eye(JOINT_COUNT)[joint]))
        else:
            joint, direction = SURFACE_LANDMARKS[landmark]
            is_part = np.isin(
                vertex_joints, joint if joint == Joint.HEAD else (joint, PARENTS[joint])
            )
            vertex = np.where(is_part, body.vertices @ direction, -np.inf).argmax()
            rows.append((body.vertices[vertex], body.vertex_shapes[vertex], body.skinning[vertex]))
    return SkinnedPoints(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))


def pose_landmarks(body: Body, angles: NDArray) -> NDArray:
    """Return `BODY_LANDMARKS` [frames, landmarks, 3] in metres, for the joint `angles`."""
    points, transforms = locate_landmarks(body), compute_joint_transforms(np, angles, body.joints)
    return np.asarray(apply_skinning(points.rest_positions, points.skinning, transforms))


def solve_inverse_kinematics(body: Body, joints: NDArray, is_in_frame: NDArray) -> NDArray:
    """Return the paper's pose prior: the minimal rotations that fit `joints` [frames, 33, 3].

    A limb that is entirely outside the frame keeps its rest pose.
    """
    rest_positions = dict(zip(BODY_LANDMARKS, locate_landmarks(body).rest_positions, strict=True))
    global_rotations: list[Rotation] = []
    angles = []
    for joint, parent in enumerate(PARENTS):
        rotation = parent_rotation = (
            global_rotations[parent] if joint else Rotation.identity(len(joints))
        )
        if bones := BONES.get(Joint(joint)):
            pairs = [[Landmark[name] for name in bone.split()] for bone in bones]
            rest = _normalize(np.array([rest_positions[b] - rest_positions[a] for a, b in pairs]))
            observed = _normalize(np.stack([joints[:, b] - joints[:, a] for a, b in pairs], axis=1))
            if len(pairs) > 1:
                left, _, right = np.linalg.svd(observed.swapaxes(1, 2) @ rest)
                left[..., 2] *= np.linalg.det(left @ right)[:, None]
                rotation = Rotation.from_matrix(left @ right)
            else:
                start = parent_rotation.apply(rest[0])
                end = np.where(
                    is_in_frame[:, pairs[0]].any(1, keepdims=True), observed[:, 0], start
                )
                rotation = _compute_swing(start, end) * parent_rotation
        global_rotations.append(rotation)
        angles.append((parent_rotation.inv() * rotation).as_rotvec())
    return np.stack(angles, axis=1).astype(np.float32)


def _normalize(vectors: NDArray) -> NDArray:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


def _compute_swing(start: NDArray, end: NDArray) -> Rotation:
    angle = np.arccos((start * end).sum(-1, keepdims=True).clip(-1, 1))
    return Rotation.from_rotvec(_normalize(np.cross(start, end)) * angle)
