"""The files that `--scene` names, and the reference images in them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import cv2

from zoomsr.cache import compute_cache_key, compute_file_digest
from zoomsr.errors import InputError
from zoomsr.files import write_bytes_atomically
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Projection
from zoomsr.reference import sources
from zoomsr.reference.scene.reference_images import (
    ReferenceImage,
    ReferenceThumbnail,
    list_candidate_projections,
)
from zoomsr.reference.scene.tracking import MAX_SEARCH_SIZE, get_eye_camera

FORMAT_VERSION = 2  # of everything in the scene cache
MIN_IMAGE_SIZE = 16


def list_scene_files(paths: Sequence[Path]) -> list[Path]:
    """Expand directories. Raise `InputError` for a missing path or a directory with no images."""
    scene_files = []
    for path in paths:
        with _add_error_context(path):
            if not (files := sources.list_reference_files(path, max_count=None)):
                raise InputError("the directory contains no images")
        scene_files += files
    return list(dict.fromkeys(scene_files))


class ReferenceSet:
    """Images are decoded only if their thumbnails are needed or their index is not cached."""

    def __init__(
        self, paths: Sequence[Path], projection: Projection, size: Size, cache_directory: Path
    ) -> None:
        """`projection` and `size` describe the video."""
        self._explicit_paths, self._projection, self._size = set(paths), projection, size
        self.files, self.digests = list_scene_files(paths), []
        for file in self.files:
            with _add_error_context(file):
                self.digests.append(compute_file_digest(file))
        self.cache_key = compute_cache_key(
            "references", FORMAT_VERSION, files=self.digests, projection=projection, size=size
        )
        if not (index_path := cache_directory / f"{self.cache_key}.json").exists():
            thumbnails, errors = self._contents
            index = {"images": [item.image.to_json() for item in thumbnails], "errors": errors}
            write_bytes_atomically(index_path, json.dumps(index).encode())
        stored = json.loads(index_path.read_bytes())
        self.images = [ReferenceImage.from_json(row) for row in stored["images"]]
        self.skipped_files = {self.files[index]: error for index, error in stored["errors"]}

    @property
    def thumbnails(self) -> list[ReferenceThumbnail]:
        return self._contents[0]

    @cached_property
    def _contents(self) -> tuple[list[ReferenceThumbnail], list[tuple[int, str]]]:
        """The thumbnails, and the error of each unreadable file. An explicit path raises it."""
        thumbnails, errors = [], []
        for file_index, file in enumerate(self.files):
            try:
                with _add_error_context(file):
                    thumbnails += list(self._read_thumbnails(file_index))
            except InputError as error:
                if file in self._explicit_paths:
                    raise
                errors.append((file_index, str(error.__cause__)))
        return thumbnails, errors

    def _read_thumbnails(self, file_index: int) -> Iterator[ReferenceThumbnail]:
        frame_camera = get_eye_camera(self._projection, self._size).limit_size(MAX_SEARCH_SIZE)
        for frame_index, rgb in sources.read_file_images(self.files[file_index]):
            luma = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
            if min(luma.shape) < MIN_IMAGE_SIZE:
                size = Size(*luma.shape[::-1])
                raise InputError(f"the image is {size}; the minimum is {MIN_IMAGE_SIZE} pixels")
            for candidate in list_candidate_projections(luma, self._projection, self._size):
                image = ReferenceImage(file_index, frame_index, *candidate)
                yield ReferenceThumbnail(image, luma, frame_camera)


@contextmanager
def _add_error_context(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"--scene {path}: {getattr(error, 'strerror', error)}") from error
