"""One pose estimate of a person: landmarks, a segmentation mask and the ROI for the next one."""

from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from zoomsr.humansr.viewport import RotatedRoi, Viewport, transform_points
from zoomsr.imaging.arrays import NDArray

CROP_SIZE = 256  # of BlazePose's input and mask
LANDMARK_COUNT = 33
FACE_LANDMARK_COUNT = 11  # the first landmarks: nose, eyes, ears and mouth
HIGH_CONFIDENCE = 0.9


class Landmark(IntEnum):
    """The BlazePose landmarks that the body model has too. Each right one follows its left."""

    NOSE, LEFT_EAR, RIGHT_EAR = 0, 7, 8
    LEFT_SHOULDER, RIGHT_SHOULDER, LEFT_ELBOW, RIGHT_ELBOW, LEFT_WRIST, RIGHT_WRIST = range(11, 17)
    LEFT_INDEX, RIGHT_INDEX = 19, 20
    LEFT_HIP, RIGHT_HIP, LEFT_KNEE, RIGHT_KNEE, LEFT_ANKLE, RIGHT_ANKLE = range(23, 29)
    LEFT_HEEL, RIGHT_HEEL, LEFT_TOE, RIGHT_TOE = range(29, 33)


UPPER_BODY, LEGS = slice(Landmark.LEFT_ELBOW), slice(Landmark.LEFT_KNEE, None)


@dataclass(frozen=True, eq=False)
class PoseDetection:
    """Coordinates are in the plane of `viewport`. Landmarks outside the frame are extrapolated."""

    viewport: Viewport
    roi: RotatedRoi
    crop: NDArray  # [CROP_SIZE, CROP_SIZE, 3], RGB of `roi`
    mask: NDArray  # [CROP_SIZE, CROP_SIZE], bool: the part of the person inside the frame
    keypoints: NDArray  # [LANDMARK_COUNT, 2]
    confidence: NDArray  # [LANDMARK_COUNT]
    joints: NDArray  # [LANDMARK_COUNT, 3], in metres
    next_roi: RotatedRoi  # around the whole body, centred on an image point
    quality: float  # 0 to 1: about 0.7 for a correct estimate, and below 0.5 for a spurious one

    @property
    def is_in_frame(self) -> NDArray:
        """Whether each landmark is inside the frame.

        If the hips are outside it, BlazePose folds the legs up into the frame.
        """
        is_inside = self.viewport.contains_points(self.keypoints)
        if not is_inside[[Landmark.LEFT_HIP, Landmark.RIGHT_HIP]].any():
            is_inside[LEGS] &= self.confidence[LEGS] > HIGH_CONFIDENCE
        return is_inside

    @property
    def is_plausible(self) -> bool:
        """Whether the head or a shoulder is in the frame and on the mask.

        Given too large an ROI, BlazePose can explain a whole person as one limb of a giant.
        """
        keypoints = self.keypoints[UPPER_BODY][self.is_in_frame[UPPER_BODY]]
        x, y = self.map_to_crop(keypoints).round().clip(0, CROP_SIZE - 1).astype(int).T
        return bool(self.mask[y, x].any())

    @property
    def shows_bust(self) -> bool:
        """Whether the face and both shoulders are in the frame, which fixes the body's scale."""
        return bool(self.is_in_frame[UPPER_BODY].all())

    @property
    def area(self) -> float:
        """The mask's area in image pixels."""
        return float(np.count_nonzero(self.mask) * (self.roi.size / CROP_SIZE) ** 2)

    def map_to_crop(self, points: NDArray) -> NDArray:
        to_plane = self.roi.get_affine_matrix(CROP_SIZE)
        return transform_points(points, cv2.invertAffineTransform(to_plane))

    def compute_bounds(self) -> tuple[NDArray, NDArray]:
        """Return the mask's minimum and maximum (x, y) in the image."""
        pixels = cv2.findNonZero(self.mask.astype(np.uint8)).reshape(-1, 2)
        points = transform_points(pixels, self.roi.get_affine_matrix(CROP_SIZE))
        coordinates = self.viewport.map_to_image(points)
        return coordinates.min(0), coordinates.max(0)

    def match_leg_labels(self, previous: PoseDetection) -> PoseDetection:
        """Swap the legs if that fits `previous` far better.

        BlazePose confuses left and right in side views, which would halve the gait's period.
        """
        order = np.arange(LANDMARK_COUNT)
        order[LEGS] = order[LEGS].reshape(-1, 2)[:, ::-1].ravel()
        expected, actual = (d.keypoints - d.keypoints[Landmark.LEFT_HIP] for d in (previous, self))
        error, swapped_error = (
            np.abs(keypoints - expected)[LEGS].sum() for keypoints in (actual, actual[order])
        )
        if swapped_error > 0.4 * error:
            return self
        return replace(
            self,
            keypoints=self.keypoints[order],
            confidence=self.confidence[order],
            joints=self.joints[order],
        )
