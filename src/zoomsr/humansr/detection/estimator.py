"""The perception networks: BlazePose for landmarks and masks, and DETR for bounding boxes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoomsr.devices.openvino import FULL_PRECISION, openvino
from zoomsr.humansr.detection import downloads
from zoomsr.humansr.detection.pose_detection import CROP_SIZE, LANDMARK_COUNT, PoseDetection
from zoomsr.humansr.viewport import RotatedRoi, Viewport, transform_points
from zoomsr.imaging.arrays import NDArray

if TYPE_CHECKING:
    import torch

ROI_CENTRE, ROI_TOP = 33, 34  # auxiliary landmarks that define the next ROI
MIN_PRESENCE, MIN_DETECTION_SCORE = 0.5, 0.6
MAX_ROI_SIZE = 10  # times the image's longer dimension: in a close-up, most of the body is outside
DETECTOR_SIZE_RANGE = 640, 1333  # of the image's longer dimension

BoundingBox = tuple[float, float, float, float]  # left, top, width, height


class PoseEstimator:
    """Each network is loaded on first use, once per process."""

    def __init__(
        self, get_device: Callable[[], torch.device], message_callback: downloads.MessageCallback
    ) -> None:
        """`get_device` is called only for DETR, so that pose estimates do not import torch."""
        self._get_device, self._message_callback = get_device, message_callback

    def estimate_pose(
        self, image: NDArray, viewport: Viewport, roi: RotatedRoi, iterations: int = 1
    ) -> PoseDetection | None:
        """Return the person in `roi` of an RGB `image`, or None. Each iteration updates the ROI."""
        x = roi.x % viewport.size.width if viewport.wraps else roi.x
        viewport, roi = replace(viewport, anchor=(x, roi.y)), roi._replace(x=0, y=0)
        crop = viewport.crop_roi(image, roi, CROP_SIZE)
        outputs = self._run_pose_network(crop[None] / np.float32(255)).to_tuple()
        landmarks, presence, mask_logits, heatmaps, joints = outputs
        landmarks = landmarks.reshape(-1, 5)
        keypoints = transform_points(landmarks[:, :2] - 0.5, roi.get_affine_matrix(CROP_SIZE))
        dx, dy = (keypoints[ROI_TOP] - keypoints[ROI_CENTRE]).tolist()
        x, y = viewport.map_to_image(keypoints[ROI_CENTRE]).tolist()
        next_roi = RotatedRoi(x, y, 2.5 * float(np.hypot(dx, dy)), float(np.arctan2(dx, -dy)))
        max_size = MAX_ROI_SIZE * max(viewport.size)
        if presence.item() < MIN_PRESENCE or not 8 < next_roi.size < max_size:
            return None
        if iterations > 1:
            return self.estimate_pose(image, viewport, next_roi, iterations - 1)
        probabilities = _apply_sigmoid(mask_logits.reshape(CROP_SIZE, CROP_SIZE))
        probabilities *= viewport.compute_valid_mask(roi, CROP_SIZE)
        keypoints, mask = keypoints[:LANDMARK_COUNT], probabilities > 0.5
        if not (mask.any() and (is_in_frame := viewport.contains_points(keypoints)).any()):
            return None
        # The presence score is near 1 even for a spurious body, so it cannot serve as the quality.
        peaks = _apply_sigmoid(heatmaps[0].max((0, 1))[:LANDMARK_COUNT][is_in_frame])
        quality = float(peaks.mean() * np.square(probabilities).sum() / probabilities.sum())
        joints = joints.reshape(-1, 3)[:LANDMARK_COUNT].copy()
        joints[:, :2] = joints[:, :2] @ roi.get_affine_matrix(1)[:, :2].T / roi.size
        confidence = _apply_sigmoid(landmarks[:LANDMARK_COUNT, 3])
        detection = PoseDetection(
            viewport, roi, crop, mask, keypoints, confidence, joints, next_roi, quality
        )
        return detection if detection.is_plausible else None

    def detect_boxes(self, image: NDArray) -> list[BoundingBox]:
        """Return the boxes of the people in an upright RGB `image`, largest first."""
        import torch

        processor, model = self._detector
        size = int(np.clip(max(image.shape[:2]), *DETECTOR_SIZE_RANGE))
        inputs = processor(
            image.copy(),  # torch warns about a read-only array
            size={"max_height": size, "max_width": size},
            input_data_format="channels_last",
            return_tensors="pt",
        )
        with torch.inference_mode():
            outputs = model(**inputs.to(model.device))
        (objects,) = processor.post_process_object_detection(
            outputs, MIN_DETECTION_SCORE, [image.shape[:2]]
        )
        corners = objects["boxes"][objects["labels"] == model.config.label2id["person"]].tolist()
        boxes = [(left, top, right - left, bottom - top) for left, top, right, bottom in corners]
        return sorted(boxes, key=lambda box: -box[2] * box[3])

    @cached_property
    def _run_pose_network(self) -> Any:
        path = downloads.fetch_pose_network(self._message_callback)
        return _load_pose_network(path).create_infer_request().infer

    @cached_property
    def _detector(self) -> tuple[Any, Any]:
        path = downloads.fetch_detector_network(self._message_callback)
        return _load_detector(path, self._get_device())


@cache
def _load_pose_network(path: Path) -> Any:
    return openvino.Core().compile_model(path, "CPU", FULL_PRECISION)


@cache
def _load_detector(path: Path, device: torch.device) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model: Any = transformers.DetrForObjectDetection.from_pretrained(path, local_files_only=True)
    return transformers.DetrImageProcessor(), model.to(device).eval()


def _apply_sigmoid(logits: NDArray) -> NDArray:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)
