"""The result of registering a scene's reference images to a video, as files in the cache."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoomsr.files import replace_atomically
from zoomsr.imaging.projection import Projection
from zoomsr.reference.alignment import Reference
from zoomsr.reference.scene.geometry import Camera
from zoomsr.reference.video import ranges_overlap


class StoredImage(NamedTuple):
    """A reference image at the resolution that a job needs, as raw planes to memory-map."""

    path: Path
    camera: Camera
    file_index: int

    def save(self, reference: Reference) -> None:
        with replace_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            for plane in (reference.luma, reference.chroma):
                plane.tofile(file)

    def load(self) -> Reference:
        width, height = self.camera.size
        luma, chroma = np.split(np.asarray(np.memmap(self.path, mode="r")), [width * height])
        planes = luma.reshape(height, width), chroma.reshape(height // 2, width // 2, 2)
        return Reference(*planes, wraps=self.camera.projection.wraps)


class RegistrationBlock(NamedTuple):
    frame_range: range
    path: Path  # of the stored registrations
    image_indices: frozenset[int]


@dataclass(frozen=True)
class RegisteredScene:
    identity: str
    projection: Projection  # of the video
    images: dict[int, StoredImage]
    blocks: tuple[RegistrationBlock, ...]
    file_names: dict[int, str]  # of the readable files, by index

    @property
    def matched_files(self) -> set[int]:
        """The indices of the files that are registered in any frame."""
        return {image.file_index for image in self.images.values()}

    def select_frames(
        self, frame_range: range, relocate: Callable[[Path], Path]
    ) -> RegisteredScene:
        """Return a copy with only the files that `frame_range` needs, each one relocated."""
        blocks = tuple(
            block._replace(path=relocate(block.path))
            for block in self.blocks
            if ranges_overlap(block.frame_range, frame_range)
        )
        images = {
            index: image._replace(path=relocate(image.path))
            for index, image in self.images.items()
            if any(index in block.image_indices for block in blocks)
        }
        return replace(self, images=images, blocks=blocks)
