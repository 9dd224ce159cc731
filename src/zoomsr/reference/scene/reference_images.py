"""A photograph of the scene under each projection that it may have: flat, spherical or stereo."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import FLAT, Equirect, Flat, Projection
from zoomsr.imaging.regions import Region
from zoomsr.imaging.seam import detect_seam
from zoomsr.reference.maps import resize_image
from zoomsr.reference.scene import matching
from zoomsr.reference.scene.geometry import Camera

ASPECT_TOLERANCE = 0.02
MAX_THUMBNAIL_SIZE = 1600  # pixels along the longer dimension
NORMALIZED_DEVIATION = 50  # in 8-bit values


@dataclass(frozen=True)
class ReferenceImage:
    """One eye of one image, under one projection."""

    file_index: int
    frame_index: int  # 0 for a still
    region: Region
    projection: Projection

    @property
    def camera(self) -> Camera:
        return Camera(self.projection, Size(self.region.width, self.region.height))

    def to_json(self) -> list[object]:
        """Return the stored form: the two indices, the region, and a panorama's bounds or None."""
        match self.projection:
            case Equirect(top=top, bottom=bottom, left=left, right=right):
                return [self.file_index, self.frame_index, self.region, [top, bottom, left, right]]
        return [self.file_index, self.frame_index, self.region, None]

    @classmethod
    def from_json(cls, row: list[Any]) -> ReferenceImage:
        file_index, frame_index, region, bounds = row
        projection = Equirect((1, 1), *bounds) if bounds else FLAT
        return cls(file_index, frame_index, Region(*region), projection)


class ReferenceThumbnail:
    """A reference image's luma at the resolution that matching and tracking need."""

    def __init__(self, image: ReferenceImage, luma: NDArray, frame_camera: Camera) -> None:
        """`frame_camera` is the camera in which the video's features are detected."""
        self.image, self.camera = image, image.camera
        # An upper bound on how many frame widths the image spans.
        span = {(True, False): 5, (False, True): 0.7}.get(
            (self.camera.is_spherical, frame_camera.is_spherical), 2
        )
        max_dimension = np.clip(span * max(frame_camera.size), 400, MAX_THUMBNAIL_SIZE)
        self._thumbnail_camera = self.camera.limit_size(max_dimension)
        shape = self._thumbnail_camera.size[::-1]
        self._luma = normalize_contrast(resize_image(image.region.crop_array(luma), shape))

    @cached_property
    def features(self) -> matching.Features:
        return matching.detect_features(self._luma, self._thumbnail_camera)

    def resize_luma(self, factor: float) -> tuple[NDArray, Camera]:
        """Return the luma at `factor` times the image's size, limited to the thumbnail's size."""
        camera = self._thumbnail_camera.limit_size(max(self.camera.size) * factor)
        return resize_image(self._luma, camera.size[::-1]), camera


def normalize_contrast(luma: NDArray) -> NDArray:
    """Return uint8 luma with a fixed mean and standard deviation."""
    mean, deviation = (float(value.item()) for value in cv2.meanStdDev(luma))
    gain = NORMALIZED_DEVIATION / max(deviation, 8)
    return cv2.addWeighted(luma, gain, luma, 0, 128 - gain * mean, dtype=cv2.CV_8U)


def list_candidate_projections(
    luma: NDArray, video_projection: Projection, video_size: Size
) -> list[tuple[Region, Projection]]:
    """Return each eye region and projection that the image's shape allows; matching picks one."""

    def has_aspect_ratio(width: int, height: int) -> bool:
        return abs(size.width / size.height / (width / height) - 1) < ASPECT_TOLERANCE

    def has_seam(region: Region) -> bool:
        row_count = min(region.height, 256)  # downsampling suppresses noise
        shape = row_count, max(row_count * region.width // region.height, 8)
        return bool(detect_seam(resize_image(region.crop_array(luma), shape)))

    size = Size(*luma.shape[::-1])
    top_eye = Equirect((1, 2)).get_eye_regions(size)[0]
    projections: list[Projection] = []
    if has_aspect_ratio(2, 1):
        projections.append(Equirect())
    if has_aspect_ratio(1, 1) and len(luma) > 1 and has_seam(top_eye):
        projections.append(Equirect((1, 2)))
    if not (has_aspect_ratio(2, 1) and has_seam(Region.from_array(luma))):
        projections.append(FLAT)
    if isinstance(video_projection, Flat | Equirect):  # the same camera may have taken it
        eye = video_projection.get_eye_regions(video_size)[0]
        if has_aspect_ratio(*video_size):
            projections.append(video_projection)
        if has_aspect_ratio(eye.width, eye.height):
            projections.append(replace(video_projection, eyes=(1, 1)))
    return [
        (region, replace(projection, eyes=(1, 1)))
        for projection in dict.fromkeys(projections)
        for region in projection.get_eye_regions(size)
    ]
