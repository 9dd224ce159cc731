"""The renderers that `--blend` selects."""

from collections.abc import Callable
from typing import Protocol

import cv2
import numpy as np

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.motion import ProjectedMesh
from zoomsr.humansr.raster import Raster, compute_view_cosines, rasterize_mesh
from zoomsr.humansr.rendering.detail import DetailRenderer
from zoomsr.humansr.rendering.mask import get_bounding_region
from zoomsr.humansr.texture import compute_atlas_coordinates
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, CR, LUMA
from zoomsr.reference.eye_view import EyeView

OVERLAY_RGB, OVERLAY_ALPHA = (40, 255, 120), 0.55


class Renderer(Protocol):
    def render_person(self, eye: EyeView, mesh: ProjectedMesh) -> float:
        """Modify `eye` in place. Return the fraction of the person's area that received detail."""


class PasteRenderer:
    """The paper's result: the textured mesh, composited over the frame."""

    def __init__(self, avatar: Avatar, strength: float) -> None:
        self._avatar, self._strength = avatar, strength
        self._atlas_coordinates = compute_atlas_coordinates(len(avatar.body.faces))

    def render_person(self, eye: EyeView, mesh: ProjectedMesh) -> float:
        if not (region := get_bounding_region(mesh.vertices[:, :2], 2, eye)):
            return 0
        vertices = mesh.crop_and_scale(region.left, region.top).vertices
        raster = rasterize_mesh(vertices, self._avatar.body.faces, (region.height, region.width))
        rgb, alpha = self._shade_fragments(raster, vertices)
        red, green, blue = cv2.split(rgb.astype(np.float32))
        planes = colour.rgb_to_ycbcr(red, green, blue, eye.pixel_format)
        alpha = alpha * self._strength
        for name, plane in zip((LUMA, CB, CR), planes, strict=True):
            if name in eye.pixel_format.planes:
                eye.update_plane(name, region, plane * alpha, 1 - alpha)
        return float(alpha.any())

    def _shade_fragments(self, raster: Raster, vertices: NDArray) -> tuple[NDArray, NDArray]:
        """Return the RGB and alpha images."""
        x, y = cv2.split(raster.to_image(raster.interpolate_values(self._atlas_coordinates)))
        rgb, mask = cv2.remap(self._avatar.atlas, x, y, cv2.INTER_LINEAR), raster.to_image()
        return rgb, mask * cv2.GaussianBlur(mask, (3, 3), 0)


class OverlayRenderer(PasteRenderer):
    """The untextured mesh, shaded and translucent, for inspecting a fit."""

    def _shade_fragments(self, raster: Raster, vertices: NDArray) -> tuple[NDArray, NDArray]:
        cosines = compute_view_cosines(vertices, self._avatar.body.faces)
        shading = 0.3 + 0.7 * cosines[raster.face_indices, None]
        return raster.to_image(shading * OVERLAY_RGB), OVERLAY_ALPHA * raster.to_image()


RENDERERS: dict[str, Callable[[Avatar, float], Renderer]] = {
    "detail": DetailRenderer,
    "paste": PasteRenderer,
    "overlay": OverlayRenderer,
}
