"""Bake Anny (pip install anny==0.6.2) into `models/body.safetensors`.

Its bones are merged into SMPL's 24 joints, and its phenotypes reduced to ten principal components.
Only its CC0 assets are used: never its SMPL or SMPL-X topologies, which are not free.
"""

import anny
import numpy as np
import safetensors.numpy
import torch

from zoomsr.humansr.body import JOINT_COUNT, SHAPE_COUNT
from zoomsr.smfn.weights import get_models_directory

BONES = (
    "root upperleg01.L upperleg01.R spine04 lowerleg01.L lowerleg01.R spine02 foot.L foot.R spine01"
    " toe3-1.L toe3-1.R neck01 clavicle.L clavicle.R head upperarm01.L upperarm01.R lowerarm01.L"
    " lowerarm01.R wrist.L wrist.R finger3-1.L finger3-1.R"
)
TO_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
SAMPLE_COUNT = 600


def main() -> None:
    model = anny.Anny(topology="notoes_collapse10pc", skinning_method="lbs")
    labels, joint_bones = list(model.bone_labels), BONES.split()

    def find_joint(bone: int) -> int:
        name = labels[bone]
        return (
            joint_bones.index(name) if name in joint_bones else find_joint(model.bone_parents[bone])
        )

    skinning = np.zeros((len(model.template_vertices), JOINT_COUNT))
    bone_joints = np.array([find_joint(bone) for bone in range(len(labels))])
    indices = np.arange(len(skinning))[:, None], bone_joints[model.vertex_bone_indices.numpy()]
    np.add.at(skinning, indices, model.vertex_bone_weights.numpy())

    rng = np.random.default_rng(0)
    ranges = {"age": (0.4, 1), "height": (0.25, 0.75)}
    phenotypes = {
        name: torch.tensor(rng.uniform(*ranges.get(name, (0, 1)), SAMPLE_COUNT), dtype=model.dtype)
        for name in model.phenotype_labels
    }
    rest = model(phenotype_kwargs=phenotypes)
    joints = rest["rest_bone_heads"][:, [labels.index(name) for name in joint_bones]]
    points = torch.cat([joints, rest["rest_vertices"]], 1).numpy() @ TO_Y_UP.T
    points -= points[:, :1]
    # Size and distance are ambiguous in one view, so all shapes are normalized to one height.
    points *= 1.7 / np.ptp(points[..., 1], axis=1)[:, None, None]
    mean = points.mean(0)
    _, singular_values, directions = np.linalg.svd(
        (points - mean).reshape(SAMPLE_COUNT, -1), full_matrices=False
    )
    shapes = (
        directions[:SHAPE_COUNT].T * singular_values[:SHAPE_COUNT] / SAMPLE_COUNT**0.5
    ).reshape(-1, 3, SHAPE_COUNT)
    arrays = {
        "vertices": mean[JOINT_COUNT:],
        "joints": mean[:JOINT_COUNT],
        "skinning": skinning,
        "vertex_shapes": shapes[JOINT_COUNT:],
        "joint_shapes": shapes[:JOINT_COUNT],
    }
    arrays = {name: np.ascontiguousarray(values, np.float32) for name, values in arrays.items()}
    arrays["faces"] = np.ascontiguousarray(model.get_triangular_faces().numpy(), np.int32)
    safetensors.numpy.save_file(
        arrays, get_models_directory() / "body.safetensors", {"format": "1"}
    )


if __name__ == "__main__":
    main()
