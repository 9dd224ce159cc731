"""A person's position and pose in each frame of a video."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from zoomsr.humansr import archive
from zoomsr.humansr.body import Body, Pose
from zoomsr.humansr.viewport import RotatedRoi, Viewport, transform_points
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.reference.video import ranges_overlap

STATE_PREFIX = "memory."  # of the stored names of the tracker's arrays


class ProjectedMesh(NamedTuple):
    """A person in one image, in its pixels. A fit of format 1 has no landmarks or contours."""

    vertices: NDArray  # [vertices, 3], with depth
    scale: float  # pixels per metre
    face_landmarks: NDArray | None  # [landmarks, 2]
    contours: list[NDArray]  # each [points, 2]: of the segmentation mask and of its holes

    def crop_and_scale(self, left: float, top: float, factor: float = 1) -> ProjectedMesh:
        """Convert to the pixels of a crop at (`left`, `top`) that is resized by `factor`."""
        origin = np.array([left, top, 0], np.float32)

        def convert(points: NDArray) -> NDArray:
            return np.asarray((points - origin[: points.shape[1]] + 0.5) * factor - 0.5)

        landmarks = None if self.face_landmarks is None else convert(self.face_landmarks)
        contours = [convert(contour) for contour in self.contours]
        return ProjectedMesh(convert(self.vertices), self.scale * factor, landmarks, contours)


@dataclass(frozen=True, eq=False)
class Motion:
    """The person in one eye of a block of frames. Coordinates are in each frame's viewport."""

    frame_indices: NDArray  # sorted: the frames that show the person
    pose: Pose
    anchors: NDArray  # [frames, 2], of the viewports
    face_landmarks: NDArray  # [frames, landmarks, 2]; this and the rest are empty in format 1
    rois: NDArray  # [frames, 4], which the masks cover
    masks: NDArray  # [frames, size, size / 8], bit-packed
    tracker_state: dict[str, NDArray]  # after the last frame, for the next block
    is_verified: bool = True  # false for a block that was stored before poses were checked

    def project_mesh(
        self, frame_index: int, body: Body, viewport: Viewport, size: Size
    ) -> ProjectedMesh | None:
        """Return the person in a frame whose eye is upscaled to `size`, or None if absent."""
        if frame_index not in self.frame_indices:
            return None
        index = int(np.searchsorted(self.frame_indices, frame_index))
        viewport = replace(viewport, anchor=tuple(self.anchors[index].tolist()))
        factors = np.divide(size, viewport.size, dtype=np.float32)

        def map_to_output(points: NDArray) -> NDArray:
            return np.asarray((viewport.map_to_image(points) + 0.5) * factors - 0.5, np.float32)

        points = body.project_vertices(self.pose.select_frames([index]))[0].astype(np.float32)
        vertices = np.column_stack([map_to_output(points[:, :2]), points[:, 2] * factors[1]])
        scale = float(self.pose.scale[index] * factors[1])
        if not len(self.masks):
            return ProjectedMesh(vertices, scale, None, [])
        mask = np.unpackbits(self.masks[index], axis=1)
        to_plane = RotatedRoi(*self.rois[index]).get_affine_matrix(len(mask))
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        contours = [map_to_output(transform_points(points[:, 0], to_plane)) for points in contours]
        return ProjectedMesh(vertices, scale, map_to_output(self.face_landmarks[index]), contours)

    def save(self, path: Path) -> None:
        arrays = {
            "numbers": self.frame_indices,
            "anchors": self.anchors,
            "face_marks": self.face_landmarks,
            "squares": self.rois,
            "masks": self.masks,
            "verified": np.array(self.is_verified),
        }
        state = {STATE_PREFIX + name: array for name, array in self.tracker_state.items()}
        archive.save_arrays(path, arrays | self.pose.to_arrays() | state)

    @classmethod
    def load(cls, path: Path) -> Motion:
        arrays = archive.load_arrays(path)
        return cls(
            frame_indices=arrays["numbers"],
            pose=Pose.from_arrays(arrays),
            anchors=arrays["anchors"],
            face_landmarks=arrays.get("face_marks", np.zeros(0)),
            rois=arrays.get("squares", np.zeros(0)),
            masks=arrays.get("masks", np.zeros(0)),
            tracker_state={
                name.removeprefix(STATE_PREFIX): array
                for name, array in arrays.items()
                if name.startswith(STATE_PREFIX)
            },
            is_verified=bool(arrays.get("verified", False)),
        )


class MotionBlock(NamedTuple):
    frame_range: range
    eye_index: int
    path: Path  # of the stored `Motion`


@dataclass(frozen=True)
class Fit:
    """One person's fit to one video, as files in the cache."""

    reference: Path  # as the user passed it
    avatar: Path
    blocks: tuple[MotionBlock, ...]
    viewport: Viewport  # of one eye
    frame_count: int  # of the frames that show the person

    def select_frames(self, frame_range: range, relocate: Callable[[Path], Path]) -> Fit:
        """Return a copy with only the files that `frame_range` needs, each one relocated."""
        blocks = tuple(
            block._replace(path=relocate(block.path))
            for block in self.blocks
            if ranges_overlap(block.frame_range, frame_range)
        )
        return replace(self, avatar=relocate(self.avatar), blocks=blocks)
