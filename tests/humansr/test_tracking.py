"""Which person the tracker follows, in synthetic scenes with known positions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoomsr.humansr.detection import appearance
from zoomsr.humansr.detection.pose_detection import (
    CROP_SIZE,
    LANDMARK_COUNT,
    Landmark,
    PoseDetection,
)
from zoomsr.humansr.detection.tracking import PersonTracker, TimedFrame, TrackerState
from zoomsr.humansr.viewport import RotatedRoi, Viewport
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import FLAT, Equirect

ROI_SIZE, FRAME_RATE = 100, 25
RED, BROWN, BLUE = (150, 60, 50), (140, 75, 50), (40, 60, 160)
KEYPOINTS = np.zeros((LANDMARK_COUNT, 2), np.float32)
KEYPOINTS[list(Landmark), 1] = np.linspace(-35, 35, len(Landmark))
MASK = np.pad(np.ones((200, 24), bool), ((28, 28), (116, 116)))


class FakeDetector:
    """Its images are lists of (x, colour), one for each person."""

    def __init__(self, projection=FLAT):
        self.viewport = Viewport(Size(1000, 500), projection)

    def track_from_roi(self, people, roi):
        by_distance = {
            self.viewport.compute_roi_distance(roi, detection.next_roi): detection
            for detection in self.detect_all(people)
        }
        return by_distance[min(by_distance)] if by_distance and min(by_distance) < 0.3 else None

    def detect_prominent(self, people):
        return []

    def detect_all(self, people, prominent=None):
        return [self.make_detection(*person) for person in people]

    def make_detection(self, x, colour):
        crop = np.broadcast_to(np.uint8(colour), (CROP_SIZE, CROP_SIZE, 3))
        landmarks = KEYPOINTS, np.ones(LANDMARK_COUNT), np.zeros((LANDMARK_COUNT, 3))
        roi, next_roi = RotatedRoi(0, 0, ROI_SIZE, 0), RotatedRoi(x, 250, ROI_SIZE, 0)
        return PoseDetection(self.viewport, roi, crop, MASK, *landmarks, next_roi, 1)


def track_red_person(images, cuts=(), block_frames=100, projection=FLAT):
    """Return the x at which the person in red is detected in each frame, or None."""
    detector, state, detections = FakeDetector(projection), TrackerState(), {}
    gallery = appearance.compute_descriptor(detector.make_detection(0, RED))[None]
    frames = [TimedFrame(n, n / FRAME_RATE, image, n in cuts) for n, image in enumerate(images)]
    for start in range(0, len(frames), block_frames):
        tracker = PersonTracker(detector, gallery, appearance.make_empty_gallery(), state)
        detections |= tracker.track_frames(frames[start : start + block_frames])
        state = TrackerState.from_arrays(state.to_arrays())
    return [detections[n].next_roi.x if n in detections else None for n in range(len(frames))]


@settings(max_examples=3)
@given(st.sampled_from([RED, BROWN]), st.integers(5, 40))
def test_distractor_that_crosses_the_last_position_is_rejected(colour, block_frames):
    images = [[(100, RED), (300 - 8 * n, colour)] for n in range(40)]
    for people in images[3:35]:
        del people[0]
    expected = [100] * 3 + [None] * 32 + [100] * 5
    assert track_red_person(images, block_frames=block_frames) == expected


def test_occluder_does_not_take_over_the_track():
    images = [[(100, RED)]] * 2 + [[(100 + 20 * n, BLUE)] for n in range(4)] + [[(100, RED)]]
    assert track_red_person(images) == [100, 100, None, None, None, None, 100]


def test_subject_is_reacquired_within_running_distance():
    images = [[(100, RED)]] * 2 + [[]] * 20 + [[(280, RED)]] * 6
    assert track_red_person(images) == [100] * 2 + [None] * 20 + [280] * 6


@pytest.mark.parametrize(("cuts", "expected"), [([2], 800), ([], None)])
def test_position_may_jump_only_at_a_cut(cuts, expected):
    assert track_red_person([[(100, RED)]] * 2 + [[(800, RED)]] * 2, cuts)[2:] == [expected] * 2


def test_distance_wraps_at_a_panorama_seam():
    images = [[(990, RED)], [], [], [], [(40, RED)]]
    assert track_red_person(images, projection=Equirect())[-1] == 40


def test_much_better_match_replaces_a_wrong_track():
    assert track_red_person([[(100, BROWN)]] * 2 + [[(800, RED)]] * 2)[2:] == [800, 800]


def test_descriptors_with_no_shared_zone_do_not_match():
    head, legs = np.ones((2, len(appearance.ZONES), 4))
    head[:8, 3] = legs[8:, 3] = 0
    assert appearance.compute_distance(head, head[None]) == 0
    assert appearance.compute_distance(head, legs[None]) == np.inf


@pytest.mark.parametrize(
    ("colour", "expected_match"),
    [((100, 65, 125), True), ((70, 35, 110), True), ((60, 125, 130), False)],
    ids=["paler", "deeper", "teal"],
)
def test_top_of_another_hue_does_not_match_although_everything_else_does(colour, expected_match):
    def make_descriptor(top_colour):
        descriptor = np.tile([*np.log([150, 130, 120]), 1], (len(appearance.ZONES), 1))
        descriptor[appearance.CHEST_ZONE, :3] = np.log(np.add(top_colour, 24))
        return descriptor

    distance = appearance.compute_distance(
        make_descriptor(colour), make_descriptor((95, 55, 130))[None]
    )
    assert (distance < appearance.MAX_DISTANCE) == expected_match
