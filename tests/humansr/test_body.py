"""Known poses, contours and textures, recovered from synthetic bodies."""

import pickle
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.sparse
import torch
import trimesh
from humansr.synthetic_bodies import (
    SHAPE,
    load_body,
    make_smpl_fields,
    make_walk,
    render_silhouette,
    simulate_detections,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from zoomsr import ModelError
from zoomsr.humansr import texture
from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import PARENTS, Joint, Pose, compute_rotation_matrices
from zoomsr.humansr.detection.pose_detection import LANDMARK_COUNT, LEGS, Landmark
from zoomsr.humansr.fitting import deformation
from zoomsr.humansr.fitting.optimization import fit_body
from zoomsr.humansr.glb import encode_glb
from zoomsr.humansr.motion import Motion
from zoomsr.humansr.raster import rasterize_mesh
from zoomsr.humansr.smpl import load_smpl
from zoomsr.humansr.viewport import Viewport
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect

BODY = load_body()


def compute_iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_known_pose_and_shape_are_recovered():
    person = BODY.apply_shape(np.array([1.5, -1, 1, 0, 0, 0, 0, 0, 0, 0], np.float32))
    detections, is_consecutive = simulate_detections(person, make_walk(5)), np.arange(5) > 0
    pose, shape = fit_body(BODY, detections, is_consecutive, torch.device("cpu"), is_reference=True)
    fitted = BODY.apply_shape(shape).project_vertices(pose)
    expected = person.project_vertices(make_walk(5))
    assert np.linalg.norm((fitted - expected)[..., :2], axis=-1).mean() < 3  # pixels, of 190
    for vertices, detection in zip(fitted, detections, strict=True):
        assert compute_iou(render_silhouette(vertices), detection.mask) > 0.85


def test_detection_is_implausible_if_only_a_limb_is_in_the_frame():
    (detection,) = simulate_detections(BODY, make_walk(1))
    assert detection.is_plausible
    wrist = detection.keypoints[Landmark.LEFT_WRIST]
    assert not replace(detection, keypoints=wrist + 6 * (detection.keypoints - wrist)).is_plausible


def test_swapped_leg_labels_are_corrected():
    first, second = simulate_detections(BODY, make_walk(6), noise_pixels=0)[4:]
    order = np.arange(LANDMARK_COUNT)
    order[LEGS] += np.tile([1, -1], 4)
    swapped = replace(second, keypoints=second.keypoints[order])
    assert np.array_equal(swapped.match_leg_labels(first).keypoints, second.keypoints)
    assert second.match_leg_labels(first) is second


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3))
def test_rotation_matrices_match_scipy(angles):
    expected = Rotation.from_rotvec(angles).as_matrix()
    assert compute_rotation_matrices(np, np.array(angles)) == pytest.approx(expected, abs=1e-5)


def test_unprojection_inverts_projection():
    pose = make_walk(4).select_frames([3])
    vertices = BODY.unproject_vertices(BODY.project_vertices(pose)[0], pose)
    assert vertices == pytest.approx(BODY.vertices, abs=1e-4)


@given(st.integers(0, 99))
def test_contour_matching_is_independent_of_the_start_index(start):
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    radii = 50 + 12 * np.cos(3 * angles)
    contour = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = (np.arange(0, 100, 2) + start) % 100
    errors = (
        deformation.match_contours(contour[expected] * 1.01, contour) - expected + 50
    ) % 100 - 50
    assert np.abs(errors).max() <= 1  # the step cost pulls the chain's two ends inwards
    assert not errors[2:-2].any()


def test_mesh_deforms_to_a_wider_silhouette():
    vertices = BODY.project_vertices(make_walk(1))[0]
    mask = cv2.dilate(render_silhouette(vertices).astype(np.uint8), np.ones((1, 9))) > 0
    deformed = deformation.deform_mesh(vertices, BODY.faces, mask)
    assert compute_iou(render_silhouette(vertices), mask) < 0.75
    assert compute_iou(render_silhouette(deformed), mask) > 0.82


def test_crossed_arm_increases_self_occlusion():
    open_pose, crossed_pose = make_walk(1), make_walk(1)
    crossed_pose.angles[0, Joint.RIGHT_SHOULDER] = 0, 1.2, 1.3
    open_fraction, crossed_fraction = (
        deformation.compute_self_occlusion(BODY.project_vertices(pose)[0], BODY.faces, SHAPE)
        for pose in (open_pose, crossed_pose)
    )
    assert 0 <= open_fraction < crossed_fraction < 0.6


def test_atlas_reproduces_its_image_and_is_exported():
    pose, faces = make_walk(1), BODY.faces
    vertices, (y, x) = BODY.project_vertices(pose)[0], np.indices(SHAPE)
    image, mask = (
        np.dstack([x, y, 128 + 100 * np.sin(y / 5)]).astype("u1"),
        render_silhouette(vertices),
    )
    atlas = texture.bake_atlas(faces, [(image, mask, vertices, 1)])
    raster = rasterize_mesh(vertices, faces, SHAPE)
    coordinates = raster.interpolate_values(texture.compute_atlas_coordinates(len(faces)))
    rendered = cv2.remap(atlas, raster.to_image(coordinates), None, cv2.INTER_LINEAR).astype(int)
    assert np.abs(rendered - image)[mask].mean() < 1.5

    unused = np.zeros(0)
    avatar = Avatar(BODY, atlas, [image], pose, unused, unused, [], unused)
    exported = trimesh.load_mesh(BytesIO(encode_glb(avatar)), "glb")
    assert len(exported.faces) == len(faces)
    assert 1.4 < exported.extents[1] < 2


def test_newer_fit_format_is_rejected():
    np.savez("fit.npz", format=99)
    with pytest.raises(ModelError, match="fit format 99 needs a newer zoomsr"):
        Motion.load(Path("fit.npz"))


@given(st.floats(0, 1023), st.floats(60, 450))
def test_tangent_plane_is_conformal_at_any_latitude(x, y):
    viewport = Viewport(Size(1024, 512), Equirect(), anchor=(x, y))
    origin, right, below = viewport.map_to_image(np.array([[0, 0], [0.5, 0], [0, 0.5]]))
    stretch = 1 / np.cos((y + 0.5 - 256) * np.pi / 512)
    assert origin == pytest.approx([x, y], abs=0.01)
    assert right - origin == pytest.approx([stretch / 2, 0], abs=0.01)
    assert below - origin == pytest.approx([0, 0.5], abs=0.01)


class Ch:
    """An array wrapper that is pickled under chumpy's name, as in the official SMPL files."""

    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize("file_format", ["npz", "pkl", "chumpy"])
def test_smpl_file_is_posed_as_by_smplx(file_format):
    import smplx

    fields, path = make_smpl_fields(), Path(f"model.{file_format}")
    if file_format == "npz":
        np.savez(path, **fields)
    else:
        stored = fields | {"J_regressor": scipy.sparse.csc_matrix(fields["J_regressor"])}
        stored |= {"shapedirs": Ch(fields["shapedirs"])} if file_format == "chumpy" else {}
        data = pickle.dumps(stored, 2)
        path.write_bytes(data.replace(f"{__name__}\nCh".encode(), b"chumpy.ch\nCh"))
    angles, shape = make_walk(4).angles[3:], np.linspace(-1, 1, 10, dtype=np.float32)
    pose = Pose(angles, np.zeros((1, 2), np.float32), np.ones(1, np.float32))
    model = fields["v_template"], fields["shapedirs"], np.zeros((207, fields["v_template"].size))
    arguments = shape[None], angles.reshape(1, -1), *model, fields["J_regressor"]
    expected, _ = smplx.lbs.lbs(
        *(torch.tensor(argument).float() for argument in arguments),
        torch.tensor([-1, *PARENTS[1:]]),
        torch.tensor(fields["weights"]),
    )
    vertices = load_smpl(path).apply_shape(shape).project_vertices(pose)
    assert vertices == pytest.approx(expected.numpy(), abs=1e-4)


class CodeExecutionPayload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_smpl_file_with_code_is_rejected_without_executing_it():
    Path("model.pkl").write_bytes(pickle.dumps(make_smpl_fields() | {"x": CodeExecutionPayload()}))
    with pytest.raises(ModelError, match="the pickle calls pathlib"):
        load_smpl(Path("model.pkl"))
    assert not Path("executed").exists()
