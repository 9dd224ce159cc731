"""A skinned body model on SMPL's skeleton, in metres. At rest, y is up and z is forward."""

from dataclasses import dataclass, replace
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from zoomsr.imaging.arrays import Array, NDArray
from zoomsr.smfn.weights import get_models_directory


class Joint(IntEnum):
    PELVIS, LEFT_HIP, RIGHT_HIP, WAIST, LEFT_KNEE, RIGHT_KNEE = range(6)
    SPINE, LEFT_ANKLE, RIGHT_ANKLE, CHEST, LEFT_TOES, RIGHT_TOES = range(6, 12)
    NECK, LEFT_COLLAR, RIGHT_COLLAR, HEAD, LEFT_SHOULDER, RIGHT_SHOULDER = range(12, 18)
    LEFT_ELBOW, RIGHT_ELBOW, LEFT_WRIST, RIGHT_WRIST, LEFT_HAND, RIGHT_HAND = range(18, 24)


JOINT_COUNT, SHAPE_COUNT = 24, 10
PARENTS = (0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)


class Pose(NamedTuple):
    """Joint angles and a weak-perspective camera (x right, y down, z away) for each frame."""

    angles: Array  # [frames, JOINT_COUNT, 3], axis-angle
    translation: Array  # [frames, 2], the projection of the origin, in pixels
    scale: Array  # [frames], in pixels per metre

    def select_frames(self, indices: slice | list[int] | NDArray) -> Pose:
        return Pose(*(array[indices] for array in self))

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the fields under their stored names."""
        return {"angles": self.angles, "shift": self.translation, "zoom": self.scale}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> Pose:
        return cls(arrays["angles"], arrays["shift"], arrays["zoom"])


@dataclass(frozen=True, eq=False)
class Body:
    vertices: NDArray  # [vertices, 3]
    faces: NDArray  # [faces, 3], anticlockwise from outside
    joints: NDArray  # [JOINT_COUNT, 3]
    skinning: NDArray  # [vertices, JOINT_COUNT]
    vertex_shapes: NDArray  # [vertices, 3, SHAPE_COUNT], for one standard deviation
    joint_shapes: NDArray  # [JOINT_COUNT, 3, SHAPE_COUNT]

    @classmethod
    def load_shipped(cls) -> Body:
        return cls.from_arrays(
            safetensors.numpy.load_file(get_models_directory() / "body.safetensors")
        )

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the fields under their stored names, as in fits and in body.safetensors."""
        return {
            "vertices": self.vertices,
            "faces": self.faces,
            "joints": self.joints,
            "skinning": self.skinning,
            "vertex_shapes": self.vertex_shapes,
            "joint_shapes": self.joint_shapes,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> Body:
        names = "vertices", "faces", "joints", "skinning", "vertex_shapes", "joint_shapes"
        return cls(*(arrays[name] for name in names))

    def apply_shape(self, shape: NDArray) -> Body:
        vertices = self.vertices + self.vertex_shapes @ shape
        return replace(self, vertices=vertices, joints=self.joints + self.joint_shapes @ shape)

    def project_vertices(self, pose: Pose) -> NDArray:
        """Return the posed vertices [frames, vertices, 3] in pixels, with depth."""
        transforms = compute_joint_transforms(np, pose.angles, self.joints)
        return project_points(apply_skinning(self.vertices, self.skinning, transforms), pose)

    def unproject_vertices(self, points: NDArray, pose: Pose) -> NDArray:
        """Return the rest vertices that a single-frame `pose` projects to `points`."""
        transforms = compute_joint_transforms(np, pose.angles, self.joints)[0]
        blended = np.tensordot(self.skinning, transforms, 1)
        posed = (points - np.append(pose.translation[0], 0)) / pose.scale[0]
        rotated = (posed - blended[..., 3])[..., None]
        return np.linalg.solve(blended[..., :3], rotated)[..., 0].astype(np.float32)


def project_points(points: NDArray, pose: Pose) -> NDArray:
    """Convert posed `points` [frames, n, 3] from metres to pixels."""
    translation = np.pad(pose.translation, ((0, 0), (0, 1)))
    return np.asarray(points * pose.scale[:, None, None] + translation[:, None])


# The functions below accept numpy arrays or torch tensors, so that fitting and rendering agree.


def compute_rotation_matrices(xp: ModuleType, angles: Array) -> Array:
    """Convert axis-angle vectors [..., 3] to matrices [..., 3, 3] by Rodrigues' formula."""
    angle = xp.sqrt((angles * angles).sum(-1) + 1e-12)
    x, y, z = (angles[..., axis] / angle for axis in range(3))
    cos, sin = xp.cos(angle), xp.sin(angle)
    axis = xp.stack([x, y, z], axis=-1)
    diagonal_and_skew = xp.stack(
        [cos, -z * sin, y * sin, z * sin, cos, -x * sin, -y * sin, x * sin, cos], axis=-1
    )
    outer = (1 - cos)[..., None, None] * axis[..., None] * axis[..., None, :]
    return diagonal_and_skew.reshape(outer.shape) + outer


def compute_joint_transforms(xp: ModuleType, angles: Array, joints: Array) -> Array:
    """Return each joint's rigid transform from the rest pose: [frames, JOINT_COUNT, 3, 4]."""
    rotations = compute_rotation_matrices(xp, angles)
    pivots = joints[..., None]
    local = xp.concatenate([rotations, pivots - rotations @ pivots], axis=-1)
    last_row = xp.concatenate([0 * rotations[:, :, :1], 1 + 0 * rotations[:, :, :1, :1]], axis=-1)
    root, *children = xp.concatenate([local, last_row], axis=-2).swapaxes(0, 1)
    transforms = [root]
    for parent, transform in zip(PARENTS[1:], children, strict=True):
        transforms.append(transforms[parent] @ transform)
    return xp.stack(transforms, axis=1)[:, :, :3]


def apply_skinning(points: Array, skinning: Array, transforms: Array) -> Array:
    """Pose `points` [n, 3] by linear blend skinning, as one matrix product: [frames, n, 3]."""
    homogeneous = points[:, [0, 1, 2, 0]]
    homogeneous[:, 3] = 1
    weighted = (skinning[:, :, None] * homogeneous[:, None]).reshape(len(points), -1)
    stacked = transforms.swapaxes(1, 2).reshape(-1, 4 * JOINT_COUNT)
    return (stacked @ weighted.T).reshape(len(transforms), 3, -1).swapaxes(1, 2)
