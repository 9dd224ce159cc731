"""Building an avatar from high-resolution images of a person."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np
import torch

from zoomsr.errors import InputError
from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import Body, Pose
from zoomsr.humansr.detection import appearance
from zoomsr.humansr.detection.detector import PersonDetector
from zoomsr.humansr.detection.estimator import PoseEstimator
from zoomsr.humansr.detection.pose_detection import CROP_SIZE, FACE_LANDMARK_COUNT, PoseDetection
from zoomsr.humansr.fitting import deformation
from zoomsr.humansr.fitting.landmarks import BODY_LANDMARKS
from zoomsr.humansr.fitting.optimization import fit_body
from zoomsr.humansr.texture import bake_atlas
from zoomsr.humansr.viewport import Viewport
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size

MAX_PERSON_SIZE = 1600  # pixels; a reference that shows the person larger is downscaled
CROP_MARGIN = 0.08  # of the person's height
MAX_CONSECUTIVE_MOTION = 0.04  # of keypoints between consecutive frames, in ROI sizes
SILHOUETTE_SIZE, OCCLUSION_SIZE = 480, 128  # pixels, for deforming and for choosing the key frame
KEY_FRAME_WEIGHT = 30.0  # the other views are aligned less well, so they mostly fill its occlusions
MIN_SUBJECT_HEIGHT = 0.6  # of the image, for a person to be taken as its subject without DETR


def build_avatar(
    images: Iterable[tuple[str, NDArray | str]],
    body: Body,
    estimator: PoseEstimator,
    device: torch.device,
) -> Avatar:
    """Fit and texture `body`. `images` are names with upright RGB pixels or an error message."""
    crops: list[NDArray] = []
    detections: list[PoseDetection] = []
    skipped_images, previous = [], None
    for name, image in images:
        if isinstance(image, str):
            skipped_images.append(f"{name}: {image}")
        elif previous := _detect_subject(image, estimator, previous, detections[:1]):
            crop, detection = _crop_to_person(image, previous)
            crops.append(crop)
            detections.append(detection)
        else:
            skipped_images.append(f"{name}: the person was not detected")
    if not crops:
        reasons = "; ".join(skipped_images[:3]) or "it contains no images"
        raise InputError(f"no person detected in the reference ({reasons})")

    is_consecutive = np.zeros(len(detections), bool)
    for index in range(1, len(detections)):
        relabelled = detections[index].match_leg_labels(detections[index - 1])
        if _measure_motion(detections[index - 1], relabelled) < MAX_CONSECUTIVE_MOTION:
            detections[index], is_consecutive[index] = relabelled, True
    pose, shape = fit_body(body, detections, is_consecutive, device, is_reference=True)
    anchors = np.array([detection.viewport.anchor for detection in detections], np.float32)
    pose = pose._replace(translation=pose.translation + anchors)
    landmarks = np.array([d.keypoints[:FACE_LANDMARK_COUNT] for d in detections]) + anchors[:, None]
    masks = [_warp_mask(detection) for detection in detections]
    body, key_index = _deform_to_key_frame(body.apply_shape(shape), pose, crops, masks)
    weights = [KEY_FRAME_WEIGHT if n == key_index else 1 / len(crops) for n in range(len(crops))]
    views = zip(crops, masks, body.project_vertices(pose), weights, strict=True)
    atlas = bake_atlas(body.faces, views)
    descriptors = np.array([appearance.compute_descriptor(detection) for detection in detections])
    return Avatar(body, atlas, crops, pose, is_consecutive, descriptors, skipped_images, landmarks)


def _detect_subject(
    image: NDArray,
    estimator: PoseEstimator,
    previous: PoseDetection | None,
    exemplars: list[PoseDetection],
) -> PoseDetection | None:
    """Return whoever matches `exemplars`: at the `previous` position, or else the largest."""
    height, width, _ = image.shape
    detector = PersonDetector(estimator, Viewport(Size(width, height)))

    def generate_candidates() -> Iterator[PoseDetection | None]:
        if previous and abs(previous.viewport.size.height / height - 1) < 0.2:
            yield detector.detect_in_roi(image, previous.next_roi, iterations=2)
        prominent = max(detector.detect_prominent(image), key=_compute_prominence, default=None)
        if prominent and prominent.shows_bust:
            top, bottom = (corner[1] for corner in prominent.compute_bounds())
            if bottom - top > MIN_SUBJECT_HEIGHT * height:
                yield detector.detect_in_roi(image, prominent.next_roi, iterations=2)
        yield from detector.detect_all(image, prominent)

    gallery = np.array([appearance.compute_descriptor(exemplar) for exemplar in exemplars])
    for detection in filter(None, generate_candidates()):
        if not exemplars:
            return detection
        distance = appearance.compute_distance(appearance.compute_descriptor(detection), gallery)
        if distance < 1.35 * appearance.MAX_DISTANCE:
            return detection
    return None


def _compute_prominence(detection: PoseDetection) -> float:
    return float(detection.quality * detection.area**0.25)


def _crop_to_person(image: NDArray, detection: PoseDetection) -> tuple[NDArray, PoseDetection]:
    """Return the crop around the person, and the detection in that crop's coordinates."""
    minimum, maximum = detection.compute_bounds()
    size = float((maximum - minimum).max())
    left, top = (minimum - CROP_MARGIN * size).clip(0).astype(int).tolist()
    right, bottom = (maximum + CROP_MARGIN * size).clip(1).astype(int).tolist()
    scale = MAX_PERSON_SIZE / max(size, MAX_PERSON_SIZE)
    crop = image[top : bottom + 1, left : right + 1]
    crop = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    x, y = ((np.array(detection.viewport.anchor) - (left, top) + 0.5) * scale - 0.5).tolist()
    return crop, replace(
        detection,
        viewport=Viewport(Size(crop.shape[1], len(crop)), anchor=(x, y)),
        roi=detection.roi._replace(size=detection.roi.size * scale),
        keypoints=detection.keypoints * scale,
    )


def _measure_motion(first: PoseDetection, second: PoseDetection) -> float:
    """Return the mean keypoint displacement in ROI sizes, ignoring translation."""
    a, b = (d.keypoints[BODY_LANDMARKS] / d.roi.size for d in (first, second))
    return float(np.linalg.norm(a - a.mean(0) - b + b.mean(0), axis=1).mean())


def _warp_mask(detection: PoseDetection) -> NDArray:
    """Return the detection's mask in the pixels of its flat image."""
    matrix = detection.roi.get_affine_matrix(CROP_SIZE)
    matrix[:, 2] += detection.viewport.anchor
    return cv2.warpAffine(detection.mask.astype(np.float32), matrix, detection.viewport.size) > 0.5


def _deform_to_key_frame(
    body: Body, pose: Pose, crops: list[NDArray], masks: list[NDArray]
) -> tuple[Body, int]:
    """Return the body deformed to the least self-occluded view's silhouette, and that index."""
    meshes = body.project_vertices(pose)

    def measure_occlusion(index: int) -> float:
        height, width = masks[index].shape
        scale = OCCLUSION_SIZE / max(height, width)
        shape = round(height * scale), round(width * scale)
        return deformation.compute_self_occlusion(meshes[index] * scale, body.faces, shape)

    key_index = min(range(len(crops)), key=measure_occlusion)
    scale = min(SILHOUETTE_SIZE / max(masks[key_index].shape), 1)
    image, mask = (
        cv2.resize(array, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for array in (crops[key_index], masks[key_index].astype(np.float32))
    )
    mask = deformation.refine_mask(image, mask > 0.5)
    deformed = deformation.deform_mesh(meshes[key_index] * scale, body.faces, mask)
    vertices = body.unproject_vertices(deformed / scale, pose.select_frames([key_index]))
    return replace(body, vertices=vertices), key_index
