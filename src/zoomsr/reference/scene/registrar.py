"""Registering a scene's reference images to a video, through a cache."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from itertools import dropwhile
from pathlib import Path

import numpy as np

from zoomsr.cache import compute_cache_key, get_cache_directory
from zoomsr.callbacks import Callbacks, Progress
from zoomsr.engine.protocols import OutputFormat
from zoomsr.reference.alignment import OVERSAMPLING, Reference
from zoomsr.reference.scene.reference_set import FORMAT_VERSION, MIN_IMAGE_SIZE, ReferenceSet
from zoomsr.reference.scene.registered_scene import RegisteredScene, RegistrationBlock, StoredImage
from zoomsr.reference.scene.registration import (
    load_registrations,
    save_registrations,
)
from zoomsr.reference.scene.tracking import SceneTracker
from zoomsr.reference.sources import read_file_images
from zoomsr.reference.video import SeekableVideo, read_blocks, split_into_blocks

BLOCK_FRAMES = 120  # stored together
MAX_IMAGE_SIZE = 32000  # the limit of cv2.remap
SIZES_PER_OCTAVE = 4  # at which an image is stored, so that similar jobs share the file


class SceneRegistrar:
    def __init__(
        self,
        paths: Sequence[Path],
        video: SeekableVideo,
        output_format: OutputFormat,
        callbacks: Callbacks,
    ) -> None:
        self._video, self._callbacks, self._directory = (
            video,
            callbacks,
            get_cache_directory("scenes"),
        )
        self._size, self._projection = video.video_metadata.size, output_format.projection
        self._scale = output_format.size.width / self._size.width
        self._references = ReferenceSet(paths, self._projection, self._size, self._directory)

    def register_images(self) -> RegisteredScene:
        """Track whatever is not cached, and store the images that are used."""
        references, frame_range = self._references, self._video.frame_range
        for file, reason in references.skipped_files.items():
            self._callbacks.warn(f"--scene: skipping {file}: {reason}")
        cache_key = compute_cache_key(
            "registrations",
            FORMAT_VERSION,
            references=references.cache_key,
            video=self._video.digest,
            start=frame_range.start,
        )
        paths = {
            block: self._directory / f"{cache_key}-{block.start}-{block.stop}.npz"
            for block in split_into_blocks(frame_range, BLOCK_FRAMES)
        }
        self._track_missing_blocks(paths)
        blocks, densities = [], defaultdict(list)
        for block, path in paths.items():
            if registrations := load_registrations(path):
                image_indices = frozenset(item.image_index for item in registrations)
                blocks.append(RegistrationBlock(block, path, image_indices))
            for registration in registrations:
                densities[registration.image_index].append(registration.density)
        images = self._store_images({i: np.quantile(d, 0.05) for i, d in densities.items()})
        names = [b.path.name for b in blocks], [image.path.name for image in images.values()]
        identity = compute_cache_key("scene", FORMAT_VERSION, files=names)
        file_names = {
            index: str(file)
            for index, file in enumerate(references.files)
            if file not in references.skipped_files
        }
        return RegisteredScene(identity, self._projection, images, tuple(blocks), file_names)

    def _track_missing_blocks(self, paths: dict[range, Path]) -> None:
        """Store every block from the first missing one. Results are the same after a resume."""
        if not (missing := list(dropwhile(lambda block: paths[block].exists(), paths))):
            return
        self._report_progress(missing[0].start)
        trackers = [
            SceneTracker(self._references.thumbnails, self._projection, self._size, eye_index)
            for eye_index in range(len(self._projection.get_eye_regions(self._size)))
        ]
        paths_by_stop = {block.stop: path for block, path in paths.items()}
        with closing(read_blocks(self._video, missing)) as block_frames:
            for block, frames in zip(missing, block_frames, strict=True):
                previous_path = paths_by_stop.get(block.start)
                stored = load_registrations(previous_path) if previous_path else []
                current = [item for item in stored if item.frame_index == block.start - 1]
                registrations = []
                for frame, starts_shot in frames:
                    current = [
                        item
                        for tracker in trackers
                        for item in tracker.track_frame(frame, current, starts_shot)
                    ]
                    registrations += current
                    self._report_progress(frame.index + 1)
                save_registrations(registrations, paths[block])

    def _report_progress(self, frame_index: int) -> None:
        frame_range = self._video.frame_range
        done = frame_index - frame_range.start
        self._callbacks.progress(Progress("placing photographs in", done, len(frame_range)))

    def _store_images(self, densities: dict[int, float]) -> dict[int, StoredImage]:
        """Store each image in `densities` at the resolution that its closest view needs."""
        references, stored_images, missing = self._references, {}, defaultdict(list)
        for index, density in sorted(densities.items()):
            image = references.images[index]
            steps = np.round(SIZES_PER_OCTAVE * np.log2(OVERSAMPLING * self._scale / density))
            size = min(2 ** (steps / SIZES_PER_OCTAVE) * max(image.camera.size), MAX_IMAGE_SIZE)
            camera = image.camera.limit_size(max(size, MIN_IMAGE_SIZE))
            source = references.digests[image.file_index], image.frame_index, image.region
            name = compute_cache_key("photograph", FORMAT_VERSION, source=source, size=camera.size)
            stored_images[index] = StoredImage(
                self._directory / f"{name}.planes", camera, image.file_index
            )
            if not stored_images[index].path.exists():
                missing[image.file_index].append((image, stored_images[index]))
        for file_index, pairs in missing.items():
            frame_indices = {image.frame_index for image, _ in pairs}
            for frame_index, rgb in read_file_images(references.files[file_index], frame_indices):
                for image, stored in pairs:
                    if image.frame_index == frame_index:
                        top, bottom, left, right = image.region
                        crop = rgb[top:bottom, left:right]
                        stored.save(Reference.from_rgb_at_size(crop, stored.camera.size))
        return stored_images
