"""Fitting people to a video, through a cache. torch is imported only on a cache miss."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import dropwhile, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from zoomsr.cache import compute_file_digest, get_cache_directory
from zoomsr.callbacks import Callbacks, Progress
from zoomsr.engine.scene_cuts import make_thumbnail
from zoomsr.errors import InputError, require_extra
from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import Body
from zoomsr.humansr.cache import AvatarInputs, FitCache
from zoomsr.humansr.detection.appearance import make_empty_gallery
from zoomsr.humansr.detection.detector import PersonDetector
from zoomsr.humansr.detection.estimator import BoundingBox, PoseEstimator
from zoomsr.humansr.detection.tracking import (
    SEARCH_INTERVAL,
    PersonTracker,
    TimedFrame,
    TrackerState,
)
from zoomsr.humansr.motion import Fit, Motion, MotionBlock
from zoomsr.humansr.verification import verify_motion
from zoomsr.humansr.viewport import Viewport
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.projection import Projection
from zoomsr.reference.sources import (
    compute_reference_digest,
    list_reference_files,
    read_reference_images,
)
from zoomsr.reference.video import SeekableVideo, ShotFrame, read_blocks
from zoomsr.settings import PersonSettings

if TYPE_CHECKING:
    import torch

INITIAL_SAMPLES, SPREAD_SAMPLES = 6, 16  # frames to search: near the start, and over the video
MIN_CHANGE = 10  # in 8-bit values of a thumbnail; a frame that changed less is not searched again
LOCATION_HINT = (
    "set --start to a time at which the person is visible, and pass --box LEFT,TOP,WIDTH,HEIGHT"
)


class PersonFitter:
    def __init__(
        self,
        settings: PersonSettings,
        device: str,
        video: SeekableVideo,
        projection: Projection,
        callbacks: Callbacks,
    ) -> None:
        self._settings, self._device_name = settings, device
        self._video, self._callbacks = video, callbacks
        body_digest = compute_file_digest(settings.body) if settings.body else None
        self._avatar_inputs = {}
        for reference in settings.refs:
            with _add_error_context(reference):
                digest = compute_reference_digest(reference)
            self._avatar_inputs[reference] = AvatarInputs(digest, body_digest)
        metadata = video.video_metadata
        self._eye_regions = projection.get_eye_regions(metadata.size)
        eye_size = Size(self._eye_regions[0].width, self._eye_regions[0].height)
        self._viewport = Viewport(eye_size, projection, float(metadata.sample_aspect_ratio or 1))
        self._cache = FitCache(
            get_cache_directory("fits", settings.cache_dir),
            video.digest,
            video.frame_range,
            self._viewport,
            metadata.rotation_quadrants,
        )
        self._has_people = False

    def fit_people(self) -> tuple[Fit, ...]:
        """Return a fit for each reference. Raise `InputError` if the video shows no person."""
        references = self._settings.refs
        boxes = self._settings.boxes or [None] * len(references)
        return tuple(map(self._fit_person, references, boxes, strict=True))

    def _fit_person(self, reference: Path, box: BoundingBox | None) -> Fit:
        inputs = self._avatar_inputs
        others = [path for path in inputs if inputs[path] != inputs[reference]]
        people = [inputs[path] for path in (reference, *others)]
        stored = self._cache.find_format_1_fit(people, box)
        if stored and (fit := self._load_fit(reference, *stored)).frame_count:
            is_verified = all(self._verify_block(fit.avatar, block, box) for block in fit.blocks)
            if is_verified:
                return fit
        blocks = self._cache.list_blocks(people, box)
        if not (box or self._has_people or blocks[0].path.exists()):
            self._require_people()
        self._has_people = True
        avatar_path, *other_paths = map(self._ensure_avatar, (reference, *others))
        for _, eye_blocks in groupby(blocks, lambda block: block.eye_index):
            self._fit_missing_blocks(avatar_path, other_paths, list(eye_blocks), box)
        return self._load_fit(reference, avatar_path, blocks)

    def _load_fit(self, reference: Path, avatar_path: Path, blocks: Sequence[MotionBlock]) -> Fit:
        indices = {n for block in blocks for n in Motion.load(block.path).frame_indices.tolist()}
        return Fit(reference, avatar_path, tuple(blocks), self._viewport, len(indices))

    def _ensure_avatar(self, reference: Path) -> Path:
        """Return the path of the reference's avatar, building it if it is not cached."""
        path = self._cache.get_avatar_path(self._avatar_inputs[reference])
        if not path.exists():
            estimator = self._detector.estimator
            from zoomsr.humansr.fitting.avatar_builder import build_avatar
            from zoomsr.humansr.smpl import load_smpl

            body = load_smpl(self._settings.body) if self._settings.body else Body.load_shipped()
            with _add_error_context(reference):
                images = self._read_reference(reference)
                build_avatar(images, body, estimator, self._device).save(path)
        return path

    def _read_reference(self, reference: Path) -> Iterator[tuple[str, NDArray | str]]:
        """Yield the reference's images, and report progress. A video's total is unknown."""
        total = len(list_reference_files(reference)) if reference.is_dir() else 0
        for done, image in enumerate(read_reference_images(reference)):
            self._callbacks.progress(Progress("fitting the reference to", done, total))
            yield image

    def _fit_missing_blocks(
        self,
        avatar_path: Path,
        other_paths: list[Path],
        blocks: list[MotionBlock],
        box: BoundingBox | None,
    ) -> None:
        """Store one eye's `blocks`, from the first one that is missing or fails verification."""
        is_valid = partial(self._verify_block, avatar_path, box=box)
        if not (missing := list(dropwhile(is_valid, blocks))):
            return
        state, motion, detector = TrackerState(), None, self._detector
        from zoomsr.humansr.fitting.motion import fit_motion

        if stored := blocks[: -len(missing)]:
            motion = Motion.load(stored[-1].path)
            state, box = TrackerState.from_arrays(motion.tracker_state), None
        avatar = Avatar.load(avatar_path)
        galleries = [make_empty_gallery(), *(Avatar.load(path).descriptors for path in other_paths)]
        tracker = PersonTracker(detector, avatar.descriptors, np.concatenate(galleries), state, box)
        frame_ranges = [block.frame_range for block in missing]
        with closing(read_blocks(self._video, frame_ranges)) as block_frames:
            for block, frames in zip(missing, block_frames, strict=True):
                detections = tracker.track_frames(self._convert_frames(frames, block.eye_index))
                motion = fit_motion(avatar, detections, state.to_arrays(), self._device, motion)
                motion.save(block.path)

    def _verify_block(self, avatar_path: Path, block: MotionBlock, box: BoundingBox | None) -> bool:
        """Return whether `block` is stored and right. With a `box`, any appearance is accepted."""
        if not block.path.exists():
            return False
        if (motion := Motion.load(block.path)).is_verified:
            return True

        def read_image(frame_index: int) -> NDArray:
            (frame,) = self._video.read_frames(range(frame_index, frame_index + 1))
            return self._extract_rgb(frame, block.eye_index)

        avatar = Avatar.load(avatar_path)
        return verify_motion(motion, avatar, self._detector, read_image, check_identity=not box)

    def _require_people(self) -> None:
        """Raise `InputError` if sampled frames show no person, before anything is fitted."""
        frame_range, detector, searched = self._video.frame_range, self._detector, None
        indices = _choose_sample_indices(frame_range)
        for done, index in enumerate(indices):
            self._callbacks.progress(Progress("searching for people in", done, len(indices)))
            for frame in list(self._video.read_frames(range(index, index + 1))):
                if frame.size != self._video.video_metadata.size:
                    continue
                thumbnail, image = make_thumbnail(frame), self._extract_rgb(frame, 0)
                if searched is None and any(detector.detect_prominent(image)):
                    return
                if searched is None or np.abs(thumbnail - searched).max() > MIN_CHANGE:
                    if detector.detect_boxes(image):
                        return
                    searched = thumbnail
        raise InputError(
            f"no person detected in {len(indices)} sampled frames of {len(frame_range)};"
            f" {LOCATION_HINT}"
        )

    def _convert_frames(self, frames: Iterator[ShotFrame], eye_index: int) -> Iterator[TimedFrame]:
        """Yield the frames that have the video's initial size, and report progress."""
        video, frame_range = self._video, self._video.frame_range
        for frame, starts_shot in frames:
            done = frame.index - frame_range.start
            self._callbacks.progress(Progress("fitting", done, len(frame_range)))
            if frame.size == video.video_metadata.size:
                seconds = float(video.get_start_seconds(frame.index))
                yield TimedFrame(
                    frame.index, seconds, self._extract_rgb(frame, eye_index), starts_shot
                )

    def _extract_rgb(self, frame: Frame, eye_index: int) -> NDArray:
        top, bottom, left, right = self._eye_regions[eye_index]
        return colour.frame_to_rgb24(frame)[top:bottom, left:right]

    @cached_property
    def _detector(self) -> PersonDetector:
        require_extra("human", "torch", "scipy", "trimesh", "transformers", "timm")
        estimator = PoseEstimator(lambda: self._device, self._callbacks.inform)
        rotation_quadrants = self._video.video_metadata.rotation_quadrants
        return PersonDetector(estimator, self._viewport, rotation_quadrants)

    @cached_property
    def _device(self) -> torch.device:
        from zoomsr.devices.torch_selection import resolve_torch_device

        return resolve_torch_device(self._device_name, self._callbacks.inform)


def _choose_sample_indices(frame_range: range) -> list[int]:
    """Return the first and last index, and others at multiples of the tracker's search interval."""
    candidates = frame_range[::SEARCH_INTERVAL]
    spread = candidates[:: -(-len(candidates) // SPREAD_SAMPLES)]
    return sorted({*candidates[:INITIAL_SAMPLES], *spread, frame_range[-1]})


@contextmanager
def _add_error_context(reference: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--ref {reference}: {error}") from error
