"""Bodies animated from known parameters, with the detections that they would give."""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from zoomsr.humansr.body import JOINT_COUNT, PARENTS, Body, Joint, Pose, project_points
from zoomsr.humansr.detection.pose_detection import CROP_SIZE, LANDMARK_COUNT, PoseDetection
from zoomsr.humansr.fitting.landmarks import BODY_LANDMARKS, pose_landmarks
from zoomsr.humansr.raster import rasterize_mesh
from zoomsr.humansr.viewport import RotatedRoi, Viewport
from zoomsr.imaging.frames import Size

SHAPE = CROP_SIZE, CROP_SIZE
load_body = cache(Body.load_shipped)


def make_walk(frame_count, period=16):
    """Return a walk on the spot in three-quarter view, centred in an image of `SHAPE`."""
    swing = np.sin(np.arange(frame_count) * 2 * np.pi / period)
    angles = np.zeros((frame_count, JOINT_COUNT, 3), np.float32)
    angles[:, Joint.PELVIS] = Rotation.from_euler("yx", [0.7, np.pi]).as_rotvec()
    angles[:, Joint.LEFT_HIP, 0], angles[:, Joint.RIGHT_HIP, 0] = 0.6 * swing, -0.6 * swing
    angles[:, Joint.LEFT_KNEE, 0] = 0.5 + 0.4 * swing
    angles[:, Joint.RIGHT_SHOULDER, 2] = 0.5 * swing
    pose = Pose(angles, np.zeros((frame_count, 2), np.float32), np.full(frame_count, 110, "f4"))
    points = load_body().project_vertices(pose)[..., :2]
    return pose._replace(translation=CROP_SIZE / 2 - (points.min(1) + points.max(1)) / 2)


def render_silhouette(vertices):
    return rasterize_mesh(vertices, load_body().faces, SHAPE).to_image() > 0


def simulate_detections(body, pose, noise_pixels=1.5):
    """Return detections with exact masks, noisy keypoints and noisier 3D joints."""
    rng, roi = (
        np.random.default_rng(0),
        RotatedRoi(CROP_SIZE / 2 - 1, CROP_SIZE / 2 - 1, CROP_SIZE, 0),
    )
    joints = np.zeros((len(pose.scale), LANDMARK_COUNT, 3), np.float32)
    joints[:, BODY_LANDMARKS] = pose_landmarks(body, pose.angles)
    keypoints = project_points(joints, pose)[..., :2]
    keypoints = keypoints + rng.normal(0, noise_pixels, keypoints.shape)
    joints += rng.normal(0, 0.02, joints.shape)
    detections = []
    for index, vertices in enumerate(body.project_vertices(pose)):
        mask = render_silhouette(vertices)
        crop = np.dstack([200 * mask] * 3).astype(np.uint8)
        landmarks = keypoints[index], np.ones(LANDMARK_COUNT), joints[index]
        detections.append(
            PoseDetection(Viewport(Size(*SHAPE)), roi, crop, mask, *landmarks, roi, 1)
        )
    return detections


def make_smpl_fields():
    """Return the shipped body in SMPL's file layout. Each joint is a mean of nearby vertices."""
    body = load_body()
    nearest = np.linalg.norm(body.joints[:, None] - body.vertices, axis=-1).argsort(1)[:, :12]
    regressor = np.zeros((JOINT_COUNT, len(body.vertices)))
    np.put_along_axis(regressor, nearest, 1 / 12, 1)
    return {
        "v_template": body.vertices,
        "f": body.faces.astype(np.uint32),
        "shapedirs": body.vertex_shapes,
        "posedirs": np.zeros((len(body.vertices), 3, 207), np.float32),
        "weights": body.skinning,
        "J_regressor": regressor,
        "kintree_table": np.array([[2**32 - 1, *PARENTS[1:]], range(JOINT_COUNT)], np.uint32),
    }
