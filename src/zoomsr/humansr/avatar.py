"""A body model fitted to a person's reference images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zoomsr.humansr import archive
from zoomsr.humansr.body import Body, Pose
from zoomsr.imaging.arrays import NDArray


@dataclass(frozen=True, eq=False)
class Avatar:
    body: Body  # with the person's shape, deformed to their silhouette
    atlas: NDArray
    images: list[NDArray]  # RGB, cropped to the person
    pose: Pose  # in each image
    is_consecutive: NDArray  # whether each image continues the motion of the previous one
    descriptors: NDArray  # of the person's appearance in each image
    skipped_images: list[str]  # the name of each unusable image, with the reason
    face_landmarks: NDArray  # [images, landmarks, 2]; empty in format 1

    def save(self, path: Path) -> None:
        arrays = {
            "atlas": self.atlas,
            "linked": self.is_consecutive,
            "signatures": self.descriptors,
            "skipped": np.array(self.skipped_images, str),
            "face_marks": self.face_landmarks,
        }
        images = {f"picture{index}": image for index, image in enumerate(self.images)}
        archive.save_arrays(path, self.body.to_arrays() | self.pose.to_arrays() | images | arrays)

    @classmethod
    def load(cls, path: Path) -> Avatar:
        arrays = archive.load_arrays(path)
        return cls(
            body=Body.from_arrays(arrays),
            atlas=arrays["atlas"],
            images=[arrays[f"picture{index}"] for index in range(len(arrays["linked"]))],
            pose=Pose.from_arrays(arrays),
            is_consecutive=arrays["linked"],
            descriptors=arrays["signatures"],
            skipped_images=arrays["skipped"].tolist(),
            face_landmarks=arrays.get("face_marks", np.zeros(0)),
        )
