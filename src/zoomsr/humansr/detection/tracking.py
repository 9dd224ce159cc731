"""Tracking one person through a video without identity switches.

BlazePose jumps to an occluder at full confidence, and appearance alone is ambiguous. So a detection
must match the subject's appearance and also be reachable from their last position.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from zoomsr.humansr.detection.appearance import (
    MAX_DISTANCE,
    compute_descriptor,
    compute_distance,
    make_empty_gallery,
)
from zoomsr.humansr.detection.detector import PersonDetector
from zoomsr.humansr.detection.estimator import BoundingBox
from zoomsr.humansr.detection.pose_detection import PoseDetection
from zoomsr.humansr.viewport import RotatedRoi
from zoomsr.imaging.arrays import NDArray

SEARCH_INTERVAL = 24  # frames; DETR costs as much as a hundred pose estimates
MAX_TRACKING_DISTANCE = 1.3 * MAX_DISTANCE  # the looser threshold for an uninterrupted track
CONFIDENT_DISTANCE = 0.6 * MAX_DISTANCE  # below it, DETR is not run to look for a better match
IDENTITY_SWITCH_RATIO = 0.5  # a match this much closer than the track shows that the track is wrong
MAX_CHANGE, MAX_CHANGE_PER_SECOND = 0.35, 0.15  # in appearance, within one shot
MAX_DISTRACTORS = 8

# In ROI sizes. An ROI is about 1.4 times the body's height.
SAME_POSITION = 0.2
MAX_JUMP, MAX_SPEED = 0.35, 2.5  # at once, and per second: a sprint


class TimedFrame(NamedTuple):
    frame_index: int
    seconds: float
    image: NDArray  # RGB
    starts_shot: bool


@dataclass
class TrackerState:
    """Everything that a tracker carries from one block of frames to the next."""

    last_roi: RotatedRoi | None = None
    last_seconds: float = -np.inf  # of the last detection, if that was in the current shot
    last_descriptor: NDArray = field(default_factory=make_empty_gallery)
    box_descriptor: NDArray = field(default_factory=make_empty_gallery)  # from the user's box
    distractor_rois: list[RotatedRoi] = field(default_factory=list)  # while the subject is lost
    distractor_descriptors: NDArray = field(default_factory=make_empty_gallery)

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the fields under their stored names."""
        return {
            "aim": np.array(self.last_roi or []),
            "seen_at": np.array(self.last_seconds),
            "recent": self.last_descriptor,
            "boxed": self.box_descriptor,
            "bystanders": np.array(self.distractor_rois),
            "strangers": self.distractor_descriptors,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> TrackerState:
        return cls(
            RotatedRoi(*arrays["aim"].tolist()) if len(arrays["aim"]) else None,
            float(arrays["seen_at"]),
            arrays["recent"],
            arrays["boxed"],
            [RotatedRoi(*row) for row in arrays["bystanders"].tolist()],
            arrays["strangers"],
        )


type Tracklet = list[tuple[TimedFrame, PoseDetection]]  # of one person, latest first


class PersonTracker:
    def __init__(
        self,
        detector: PersonDetector,
        gallery: NDArray,
        other_subjects: NDArray,
        state: TrackerState,
        box: BoundingBox | None = None,
    ) -> None:
        """`gallery` and `other_subjects` are descriptors from this reference and from the others.

        `box` locates the subject in the first frame, whatever their appearance. `state` is updated
        in place.
        """
        self._detector, self._gallery, self._other_subjects = detector, gallery, other_subjects
        self._state, self._box = state, box
        self._compute_roi_distance = detector.viewport.compute_roi_distance

    def track_frames(self, frames: Iterable[TimedFrame]) -> dict[int, PoseDetection]:
        """Return the subject's detection in each frame that shows them, by frame index."""
        detections: dict[int, PoseDetection] = {}
        history: deque[TimedFrame] = deque(maxlen=SEARCH_INTERVAL + 2)  # from the last detection on

        def accept_tracklet(tracklet: Tracklet) -> None:
            for frame, detection in tracklet:
                detections.setdefault(frame.frame_index, detection)
            if tracklet:
                self._record_detection(*tracklet[0])
                history.clear()
                history.append(tracklet[0][0])

        search_delay = 0
        for frame in frames:
            if frame.starts_shot:
                self._reset_shot()
                history.clear()
                search_delay = 0
            history.append(frame)
            self._track_distractors(frame.image)
            tracklet = self._detect_in_box(frame) or self._track_from_last_roi(history)
            if not tracklet and search_delay == 0:
                tracklet, search_delay = self._search_frame(history), SEARCH_INTERVAL
            accept_tracklet(tracklet)
            if tracklet:
                search_delay = min(search_delay, SEARCH_INTERVAL // 4)
            search_delay = max(search_delay - 1, 0)
        is_lost = history and history[-1].frame_index not in detections
        if is_lost and search_delay < SEARCH_INTERVAL - 1:
            accept_tracklet(self._search_frame(history))
        return _stabilize_leg_labels(dict(sorted(detections.items())))

    def _detect_in_box(self, frame: TimedFrame) -> Tracklet:
        box, self._box = self._box, None
        if not (box and (detection := self._detector.detect_in_box(frame.image, box))):
            return []
        self._state.box_descriptor = compute_descriptor(detection)[None]
        return [(frame, detection)]

    def _track_from_last_roi(self, history: deque[TimedFrame]) -> Tracklet:
        *earlier, frame = history
        roi = self._state.last_roi
        if not (roi and (detection := self._detector.track_from_roi(frame.image, roi))):
            return []
        is_continuous = not earlier or earlier[-1].seconds == self._state.last_seconds
        if is_continuous and not frame.starts_shot:
            is_subject = self._compute_gated_distance(detection, frame) < MAX_TRACKING_DISTANCE
            return [(frame, detection)] if is_subject else []
        return self._verify_candidate(detection, history)

    def _search_frame(self, history: deque[TimedFrame]) -> Tracklet:
        for detection in self._generate_candidates(history[-1]):
            if tracklet := self._verify_candidate(detection, history):
                return tracklet
        return []

    def _generate_candidates(self, frame: TimedFrame) -> Iterator[PoseDetection]:
        """Yield the people in `frame`, most similar first. DETR runs only if the first fails."""
        get_distance = partial(self._compute_gated_distance, frame=frame)
        matches = [
            detection
            for detection in self._detector.detect_prominent(frame.image)
            if get_distance(detection) <= MAX_DISTANCE
        ]
        # The appearance distance cannot rank framings: it falls as fewer zones are compared.
        prominent = min(matches, key=lambda d: (not d.shows_bust, get_distance(d)), default=None)
        if prominent and prominent.shows_bust and get_distance(prominent) < CONFIDENT_DISTANCE:
            yield prominent
        yield from sorted(self._detector.detect_all(frame.image, prominent), key=get_distance)

    def _verify_candidate(self, detection: PoseDetection, history: deque[TimedFrame]) -> Tracklet:
        """Track a candidate backwards; return the tracklet if it can continue the subject's."""
        *earlier, frame = history
        state, distance = self._state, self._compute_gated_distance(detection, frame)
        if distance > MAX_DISTANCE:
            return []
        tracklet = [(frame, detection)]
        for earlier_frame in reversed(earlier):
            previous = self._detector.track_from_roi(earlier_frame.image, tracklet[-1][1].next_roi)
            if not previous:
                break
            if self._compute_subject_distance(compute_descriptor(previous)) > MAX_TRACKING_DISTANCE:
                break
            tracklet.append((earlier_frame, previous))
        first_frame, first = tracklet[-1]
        radius = MAX_JUMP + MAX_SPEED * (first_frame.seconds - state.last_seconds)
        if (
            not state.last_roi
            or self._compute_roi_distance(state.last_roi, first.next_roi) < radius
        ):
            return tracklet
        track_distance = self._compute_subject_distance(state.last_descriptor[0])
        if distance < IDENTITY_SWITCH_RATIO * track_distance:
            return tracklet
        if first_frame.seconds == state.last_seconds:  # both were in one frame, so they differ
            state.distractor_rois.append(detection.next_roi)
            descriptors = [*state.distractor_descriptors, compute_descriptor(detection)]
            state.distractor_descriptors = np.array(descriptors[-MAX_DISTRACTORS:])
        return []

    def _compute_subject_distance(self, descriptor: NDArray) -> float:
        gallery = np.concatenate([self._gallery, self._state.box_descriptor])
        return compute_distance(descriptor, gallery)

    def _compute_gated_distance(self, detection: PoseDetection, frame: TimedFrame) -> float:
        """Return the distance to the subject, or infinity if this is probably someone else."""
        state, descriptor = self._state, compute_descriptor(detection)
        distance = self._compute_subject_distance(descriptor)
        change = compute_distance(descriptor, state.last_descriptor)
        max_change = MAX_CHANGE + MAX_CHANGE_PER_SECOND * (frame.seconds - state.last_seconds)
        gaps = (
            self._compute_roi_distance(roi, detection.next_roi) for roi in state.distractor_rois
        )
        if (
            (change > max_change and distance > CONFIDENT_DISTANCE)
            or compute_distance(descriptor, self._other_subjects) < distance
            or compute_distance(descriptor, state.distractor_descriptors) < min(distance, change)
            or any(gap < SAME_POSITION for gap in gaps)
        ):
            return np.inf
        return distance

    def _track_distractors(self, image: NDArray) -> None:
        state = self._state
        detections = (self._detector.track_from_roi(image, roi) for roi in state.distractor_rois)
        state.distractor_rois = [detection.next_roi for detection in detections if detection]

    def _record_detection(self, frame: TimedFrame, detection: PoseDetection) -> None:
        state = self._state
        state.last_roi, state.last_seconds = detection.next_roi, frame.seconds
        state.last_descriptor, state.distractor_rois = compute_descriptor(detection)[None], []

    def _reset_shot(self) -> None:
        """Drop the motion constraint and the distractors. The last ROI is still tried first."""
        state = self._state
        state.last_seconds, state.distractor_rois = -np.inf, []
        state.distractor_descriptors = make_empty_gallery()


def _stabilize_leg_labels(detections: dict[int, PoseDetection]) -> dict[int, PoseDetection]:
    stabilized: dict[int, PoseDetection] = {}
    for frame_index, detection in detections.items():
        previous = stabilized.get(frame_index - 1)
        stabilized[frame_index] = detection.match_leg_labels(previous) if previous else detection
    return stabilized
