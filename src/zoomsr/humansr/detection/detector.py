"""Detecting people in one image, whether it shows the whole body or only its upper part.

BlazePose needs an ROI around the whole body, even where that extends outside the frame, so several
framings are tried.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zoomsr.humansr.detection.estimator import BoundingBox, PoseEstimator
from zoomsr.humansr.detection.pose_detection import PoseDetection
from zoomsr.humansr.viewport import RotatedRoi, Viewport
from zoomsr.imaging.arrays import NDArray

ROI_SCALE = 1.35  # the ROI's size over the body's height
PARTIAL_BODY_HEIGHTS = 1.8, 3.2, 5.5  # over the height of a box around: half, bust, head
PROMINENT_BODY_HEIGHTS = 0.9, 1.6, 2.8, 4.5, 0.6  # over the image's height
SEARCH_STRIDE = 0.35  # in body heights
FAST_MOTION = 0.08  # in ROI sizes per frame; beyond it the estimate is repeated in the new ROI
GOOD_IOU = 0.75  # between a box and the bounds of the mask
GOOD_QUALITY = 0.55
MIN_BOX_SCORE = 0.1  # IoU times quality, below which a pose is not that of the person in a box
MAX_SIZE_RATIO = 1.5  # between two estimates of the same body
ROI_RESCALINGS = 1.6, 1 / 1.6  # tried for a body that is partly outside the frame
SEAM_OVERLAP = 0.1  # of a panorama's width


@dataclass(frozen=True)
class PersonDetector:
    estimator: PoseEstimator
    viewport: Viewport
    rotation_quadrants: int = 0  # anticlockwise, to make the stored image upright

    def detect_in_roi(
        self, image: NDArray, roi: RotatedRoi, iterations: int = 1
    ) -> PoseDetection | None:
        return self.estimator.estimate_pose(image, self.viewport, roi, iterations)

    def track_from_roi(self, image: NDArray, roi: RotatedRoi) -> PoseDetection | None:
        """Return the person who was in `roi` in an adjacent frame, or None."""
        detection = self.detect_in_roi(image, roi)
        if detection and self.viewport.compute_roi_distance(roi, detection.next_roi) > FAST_MOTION:
            detection = self.detect_in_roi(image, detection.next_roi) or detection
        if _get_quality(detection) > GOOD_QUALITY or roi.size < min(self.viewport.size):
            return detection
        # In a close-up, the estimate of the body's size can drift until tracking fails.
        rescaled = (self.detect_in_roi(image, _scale_roi(roi, f), 2) for f in ROI_RESCALINGS)
        return max(detection, *rescaled, key=_get_quality)

    def detect_prominent(self, image: NDArray) -> Iterator[PoseDetection]:
        """Yield people who fill at least half the image's height, with duplicates.

        This sliding-window search takes less time than loading DETR does.
        """
        if self.viewport.wraps:
            return
        height, width = self._rotate_upright(image).shape[:2]
        for body_height in height * np.array(PROMINENT_BODY_HEIGHTS):
            max_steps = min(int(0.4 * width / (SEARCH_STRIDE * body_height)), 5)
            for steps in sorted(range(-max_steps, max_steps + 1), key=abs):
                x = width / 2 + steps * SEARCH_STRIDE * body_height
                y = max(height / 2, 0.05 * height + body_height / 2)
                detection = self._detect_at_hips(image, x, y, body_height)
                if detection and detection.quality > GOOD_QUALITY:
                    yield detection

    def detect_boxes(self, image: NDArray) -> list[BoundingBox]:
        """Return DETR's boxes in the upright image, largest first. One may cross the seam."""
        if self.viewport.wraps:
            image = np.hstack([image, image[:, : round(image.shape[1] * SEAM_OVERLAP)]])
        return self.estimator.detect_boxes(self._rotate_upright(image))

    def detect_all(
        self, image: NDArray, prominent: PoseDetection | None = None
    ) -> list[PoseDetection]:
        """Return everyone whom DETR detects, largest first.

        `prominent` is appended, unless it overlaps one of them and contradicts that body's size.
        """
        boxes = self.detect_boxes(image)
        detections = list(filter(None, (self.detect_in_box(image, box) for box in boxes)))
        if prominent and not any(_contradicts(prominent, other) for other in detections):
            detections.append(prominent)
        return detections

    def detect_in_box(self, image: NDArray, box: BoundingBox) -> PoseDetection | None:
        """Return the person whose visible part best fills `box`, given in the upright image."""
        left, top, width, height = box
        framings = [(top + height / 2, margin * max(width, height)) for margin in (1, 1.33)]
        framings += [(top + ratio * height / 2, ratio * height) for ratio in PARTIAL_BODY_HEIGHTS]
        upright_corners = (left, top), (left + width, top + height)
        corners = np.array([self._map_to_stored(image, *corner) for corner in upright_corners])
        best_detection, best_score = None, MIN_BOX_SCORE
        for y, body_height in framings:
            if detection := self._detect_at_hips(image, left + width / 2, y, body_height):
                iou = _compute_iou(detection.compute_bounds(), (corners.min(0), corners.max(0)))
                if iou > GOOD_IOU and detection.quality > GOOD_QUALITY:
                    return detection
                if (score := iou * detection.quality) > best_score:
                    best_detection, best_score = detection, score
        return best_detection

    def _detect_at_hips(
        self, image: NDArray, x: float, y: float, body_height: float
    ) -> PoseDetection | None:
        """Detect a body whose hips are near (`x`, `y`) in the upright image."""
        angle = self.rotation_quadrants * np.pi / 2
        roi = RotatedRoi(*self._map_to_stored(image, x, y), ROI_SCALE * body_height, angle)
        return self.detect_in_roi(image, roi, iterations=3)

    def _rotate_upright(self, image: NDArray) -> NDArray:
        return np.rot90(image, self.rotation_quadrants)

    def _map_to_stored(self, image: NDArray, x: float, y: float) -> tuple[float, float]:
        height, width = self._rotate_upright(image).shape[:2]
        for _ in range(self.rotation_quadrants):
            x, y, height, width = height - y, x, width, height
        return x, y


def _get_quality(detection: PoseDetection | None) -> float:
    return detection.quality if detection else 0


def _contradicts(a: PoseDetection, b: PoseDetection) -> bool:
    """Return whether two detections overlap, but give the body very different sizes."""
    is_similar_size = 1 / MAX_SIZE_RATIO < a.next_roi.size / b.next_roi.size < MAX_SIZE_RATIO
    return not is_similar_size and _compute_iou(a.compute_bounds(), b.compute_bounds()) > 0.1


def _scale_roi(roi: RotatedRoi, factor: float) -> RotatedRoi:
    """Return the ROI of a body `factor` times as large, with the head in the same position."""
    offset = (factor - 1) * roi.size / 3
    x, y = roi.x - offset * np.sin(roi.angle), roi.y + offset * np.cos(roi.angle)
    return RotatedRoi(x, y, factor * roi.size, roi.angle)


def _compute_iou(a: tuple[NDArray, NDArray], b: tuple[NDArray, NDArray]) -> float:
    """Return the intersection over union of two boxes, each (minimum corner, maximum corner)."""
    intersection = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    union = (a[1] - a[0]).prod() + (b[1] - b[0]).prod() - intersection
    return float(intersection / (union + 1e-9))
