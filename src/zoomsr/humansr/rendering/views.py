"""The avatar's reference images with the mesh in each, resized on demand."""

from functools import lru_cache

import cv2
import numpy as np

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.body import JOINT_COUNT
from zoomsr.humansr.raster import Raster
from zoomsr.imaging.arrays import NDArray
from zoomsr.reference.alignment import Reference
from zoomsr.reference.maps import blur_image, resize_image

SCALES_PER_OCTAVE = 4
THUMBNAIL_DENSITY = 2  # pixels per cell


class ReferenceViews:
    """A `magnification` is the number of the frame's pixels, or cells, per pixel of a view."""

    def __init__(self, avatar: Avatar) -> None:
        self._images, self.faces = avatar.images, avatar.body.faces
        self.vertices = avatar.body.project_vertices(avatar.pose).astype(np.float32)
        self.scales = avatar.pose.scale
        self.face_landmarks = avatar.face_landmarks if len(avatar.face_landmarks) else None
        self.vertex_joints = avatar.body.skinning.argmax(1)
        sizes = np.array([image.shape[1::-1] for image in avatar.images])
        points = self.vertices[..., :2]
        is_inside = ((points >= 0) & (points < sizes[:, None])).all(-1)
        membership = np.eye(JOINT_COUNT)[self.vertex_joints]
        # [views, JOINT_COUNT]: the fraction of each joint's vertices that are inside each image.
        self.joint_coverage = is_inside @ (membership / membership.sum(0).clip(1))
        self._get_cached_reference = lru_cache(maxsize=32)(self._make_reference)
        self._get_cached_thumbnail = lru_cache(maxsize=128)(self._make_thumbnail)

    def get_pixel_joints(self, raster: Raster) -> NDArray:
        """Return the dominant joint at each covered pixel of `raster`."""
        return np.asarray(self.vertex_joints[self.faces[raster.face_indices, 0]])

    def project_fragments(
        self, raster: Raster, fragments: NDArray | slice, view_indices: NDArray
    ) -> NDArray:
        """Return [views, fragments, 2]: where each view shows those covered pixels of `raster`."""
        faces = self.faces[raster.face_indices[fragments]]
        corners = self.vertices[view_indices[:, None, None], faces, :2]
        return np.asarray(np.einsum("nc,vnck->vnk", raster.barycentric_weights[fragments], corners))

    def get_reference(self, view_index: int, magnification: float) -> Reference:
        return self._get_cached_reference(view_index, min(_quantize_scale(magnification), 1))

    def get_thumbnail(self, view_index: int, magnification: float) -> tuple[NDArray, NDArray]:
        """Return the view's luma, low-passed to the cell grid, and its scale in x and y."""
        return self._get_cached_thumbnail(view_index, _quantize_scale(magnification))

    def _make_reference(self, view_index: int, magnification: float) -> Reference:
        return Reference.from_rgb(self._images[view_index], magnification)

    def _make_thumbnail(self, view_index: int, magnification: float) -> tuple[NDArray, NDArray]:
        luma = cv2.cvtColor(self._images[view_index], cv2.COLOR_RGB2GRAY).astype(np.float32)
        shape = tuple(max(round(n * magnification * THUMBNAIL_DENSITY), 2) for n in luma.shape)
        return blur_image(resize_image(luma, shape), 0.6), np.divide(shape, luma.shape)[::-1]


def _quantize_scale(scale: float) -> float:
    """Round `scale` logarithmically, so that the caches hit."""
    return float(2 ** (round(SCALES_PER_OCTAVE * np.log2(scale)) / SCALES_PER_OCTAVE))
