"""An appearance descriptor, robust to pose, camera and framing: mean colours by body zone."""

import cv2
import numpy as np

from zoomsr.humansr.detection.pose_detection import Landmark, PoseDetection
from zoomsr.imaging.arrays import NDArray

MAX_DISTANCE = 0.43
MAX_ZONE_DISTANCE = 0.8  # a larger difference is as likely to be occlusion or a landmark error
MIN_SHARED_ZONES = 0.4  # that must be visible in both descriptors for them to be compared
ZONES = (  # start, end and the interval along that segment; each is mirrored to the other side
    (Landmark.LEFT_SHOULDER, Landmark.RIGHT_HIP, (0.1, 0.4)),
    (Landmark.LEFT_SHOULDER, Landmark.RIGHT_HIP, (0.55, 0.8)),
    (Landmark.LEFT_SHOULDER, Landmark.LEFT_ELBOW, (0.2, 0.7)),
    (Landmark.LEFT_ELBOW, Landmark.LEFT_WRIST, (0.1, 1.1)),
    (Landmark.LEFT_HIP, Landmark.LEFT_KNEE, (0.0, 0.4)),
    (Landmark.LEFT_HIP, Landmark.LEFT_KNEE, (0.6, 1.0)),
    (Landmark.LEFT_KNEE, Landmark.LEFT_ANKLE, (0.1, 0.7)),
    (Landmark.LEFT_HEEL, Landmark.LEFT_TOE, (0.1, 0.9)),
    (Landmark.LEFT_EAR, Landmark.NOSE, (0.0, 1.0)),
    (Landmark.LEFT_SHOULDER, Landmark.LEFT_EAR, (1.3, 1.5)),  # the hair
)
RGB_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1.5, 0, -1.5], [-1, 2, -1]]).T
MAX_LIGHTING_SHIFT = np.array([0.45, 0.2, 0.12])  # of each opponent channel, between two cameras
CHEST_ZONE = 0
POINTS_PER_SEGMENT = 4
ZONE_SOFTNESS = 6  # crop pixels over which adjacent zones blend
FULL_ZONE_SAMPLES = 60  # from which a zone has full weight


def compute_descriptor(detection: PoseDetection) -> NDArray:
    """Return [zones, 4]: each zone's mean log red, green and blue, and its visibility, 0 to 1."""
    landmarks = detection.map_to_crop(detection.keypoints)
    centres = np.array(
        [
            landmarks[a] + fraction * (landmarks[b] - landmarks[a])
            for start, end, interval in ZONES
            for a, b in ((start, end), (_mirror_landmark(start), _mirror_landmark(end)))
            for fraction in np.linspace(*interval, POINTS_PER_SEGMENT)
        ],
        np.float32,
    )
    interior = cv2.erode(detection.mask.astype(np.uint8), np.ones((3, 3)))
    y, x = 2 * np.array(np.nonzero(interior[::2, ::2]))
    distances = np.hypot(x[:, None] - centres[:, 0], y[:, None] - centres[:, 1])
    distances = distances.reshape(len(x), len(ZONES), 2 * POINTS_PER_SEGMENT).min(2)
    weights = np.exp(-(((distances - distances.min(1, keepdims=True)) / ZONE_SOFTNESS) ** 2))
    weights /= weights.sum(1, keepdims=True)
    sample_counts = weights.sum(0)[:, None]
    colours = weights.T @ np.log(detection.crop[y, x] + 24.0) / (sample_counts + 1e-6)
    return np.hstack([colours, (sample_counts / FULL_ZONE_SAMPLES).clip(0, 1)]).astype(np.float32)


def make_empty_gallery() -> NDArray:
    """Return an array of zero descriptors."""
    return np.zeros((0, len(ZONES), 4), np.float32)


def compute_distance(descriptor: NDArray, gallery: NDArray) -> float:
    """Return the distance to the nearest descriptor in `gallery`, over the zones visible in both.

    Exposure and white balance are compensated first. The result is infinite if none is comparable.
    """
    weights = descriptor[:, 3:] * gallery[..., 3:]
    shared_zones = weights.sum((1, 2))
    weights = weights / (shared_zones[:, None, None] + 1e-6)
    difference = (descriptor[:, :3] - gallery[..., :3]) @ RGB_TO_OPPONENT
    lighting_shift = (difference * weights).sum(1, keepdims=True)
    difference -= lighting_shift.clip(-MAX_LIGHTING_SHIFT, MAX_LIGHTING_SHIFT)
    zone_distances = np.linalg.norm(difference, axis=2, keepdims=True).clip(0, MAX_ZONE_DISTANCE)
    distances = (zone_distances * weights).sum((1, 2))
    distances = np.maximum(distances, _compute_hue_distances(descriptor, gallery))
    return float(distances.min(initial=np.inf, where=shared_zones > MIN_SHARED_ZONES))


def _compute_hue_distances(descriptor: NDArray, gallery: NDArray) -> NDArray:
    """Return a distance between the chests' hues, which a mean over all zones would dilute.

    It is not positive if only the saturation differs, by a factor of up to 2.
    """
    visibility = descriptor[CHEST_ZONE, 3] * gallery[:, CHEST_ZONE, 3:]
    a, b = (
        colours @ RGB_TO_OPPONENT[:, 1:] * 1.5 * visibility / (visibility + 0.5)
        for colours in (descriptor[CHEST_ZONE, :3], gallery[:, CHEST_ZONE, :3])
    )
    saturation = np.linalg.norm([a, b], axis=-1).max(0)
    return np.asarray(2 * np.linalg.norm(a - b, axis=-1) - saturation)


def _mirror_landmark(landmark: Landmark) -> int:
    if landmark == Landmark.NOSE:
        return landmark
    return landmark + 1 if landmark % 2 else landmark - 1
