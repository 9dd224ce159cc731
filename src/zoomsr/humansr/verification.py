"""Checking a fit against the video: that the mesh covers a person, and that it is the right one."""

from collections.abc import Callable

import numpy as np

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import Body, Pose
from zoomsr.humansr.detection.appearance import (
    MAX_DISTANCE,
    compute_descriptor,
    compute_distance,
    make_empty_gallery,
)
from zoomsr.humansr.detection.detector import PersonDetector
from zoomsr.humansr.detection.estimator import PoseEstimator
from zoomsr.humansr.detection.pose_detection import PoseDetection
from zoomsr.humansr.detection.tracking import SEARCH_INTERVAL
from zoomsr.humansr.motion import Motion
from zoomsr.humansr.raster import rasterize_mesh
from zoomsr.humansr.viewport import RotatedRoi, Viewport
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size

MIN_SILHOUETTE_IOU, SILHOUETTE_STRIDE = 0.4, 2
ROI_METRES = 2.3  # of the region around the mesh in which the person is detected again


def covers_detection(body: Body, pose: Pose, detection: PoseDetection) -> bool:
    """Return whether the mesh in a single-frame `pose` overlaps the mask, inside the frame."""
    vertices = body.project_vertices(pose)[0]
    vertices[:, :2] = detection.map_to_crop(vertices[:, :2]) / SILHOUETTE_STRIDE
    mask = detection.mask[::SILHOUETTE_STRIDE, ::SILHOUETTE_STRIDE]
    silhouette = rasterize_mesh(vertices, body.faces, mask.shape).to_image() > 0
    silhouette &= detection.viewport.compute_valid_mask(detection.roi, len(mask))
    return bool((silhouette & mask).sum() > MIN_SILHOUETTE_IOU * (silhouette | mask).sum())


def verify_motion(
    motion: Motion,
    avatar: Avatar,
    detector: PersonDetector,
    read_image: Callable[[int], NDArray],
    *,
    check_identity: bool,
) -> bool:
    """Return whether the person is detected under the mesh in every sampled frame of `motion`.

    Each track is sampled at its start and every `SEARCH_INTERVAL` frames. `read_image` returns the
    RGB image at a frame index.
    """
    frame_indices = motion.frame_indices
    gallery = _get_gallery(avatar, detector.estimator)
    is_sampled = (np.diff(frame_indices, prepend=-2) > 1) | (frame_indices % SEARCH_INTERVAL == 0)
    for index in np.flatnonzero(is_sampled).tolist():
        pose, anchor = motion.pose.select_frames([index]), tuple(motion.anchors[index].tolist())
        if len(motion.rois):
            roi = RotatedRoi(*motion.rois[index].tolist())._replace(x=anchor[0], y=anchor[1])
        else:  # format 1
            angle = detector.rotation_quadrants * np.pi / 2
            roi = RotatedRoi(anchor[0], anchor[1], ROI_METRES * float(pose.scale[0]), angle)
        detection = detector.detect_in_roi(read_image(int(frame_indices[index])), roi)
        if not (detection and covers_detection(avatar.body, pose, detection)):
            return False
        distance = compute_distance(compute_descriptor(detection), gallery)
        if check_identity and distance > MAX_DISTANCE:
            return False
    return True


def _get_gallery(avatar: Avatar, estimator: PoseEstimator) -> NDArray:
    """Return the avatar's descriptors. Those of format 1 have other zones, so are recomputed."""
    gallery = make_empty_gallery()
    if avatar.descriptors.shape[1:] == gallery.shape[1:]:
        return avatar.descriptors
    for image, (x, y), scale in zip(avatar.images, *avatar.pose[1:], strict=True):
        viewport = Viewport(Size(*image.shape[1::-1]))
        roi = RotatedRoi(float(x), float(y), ROI_METRES * float(scale), 0)
        if detection := estimator.estimate_pose(image, viewport, roi, 2):
            gallery = np.concatenate([gallery, compute_descriptor(detection)[None]])
    return gallery
