"""The images that a preview adds for `--view`."""

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.camera import Camera, View
from zoomsr.imaging.colour import frame_to_rgb24
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.projection import Equirect
from zoomsr.imaging.regions import Region
from zoomsr.pipeline.geometry import Geometry

OVERVIEW_SIZE = Size(960, 480)
OUTLINE_COLOUR, OUTLINE_POINTS_PER_EDGE = (255, 220, 0), 200
WRAPPED_PIXELS = 2  # that the cubic kernel reads past the seam


def render_view_images(frame: Frame, geometry: Geometry, seconds: float) -> tuple[NDArray, NDArray]:
    """Return the view of the input `frame` by interpolation alone, and the sphere's overview."""
    assert geometry.view is not None
    view, rgb = geometry.view, frame_to_rgb24(frame)
    camera = view.path.get_camera(seconds)
    rays = camera.unproject_pixels(_make_pixel_grid(view.size), view.size)
    before, overview = (
        np.ascontiguousarray(np.rot90(image, geometry.video_metadata.rotation_quadrants))
        for image in (_sample_rays(rgb, view, rays), _render_overview(rgb, view, camera))
    )
    return before, overview


def _render_overview(panorama_rgb: NDArray, view: View, camera: Camera) -> NDArray:
    """Return the whole sphere as an equirectangular image, with the outline of the view."""
    sphere, sampled_size = Equirect(), Size(*(2 * length for length in OVERVIEW_SIZE))
    rays = sphere.unproject_pixels(_make_pixel_grid(sampled_size), sampled_size)
    image = _sample_rays(panorama_rgb, view, rays)
    image = cv2.resize(image, OVERVIEW_SIZE, interpolation=cv2.INTER_AREA)
    outline = camera.compute_outline(view.size, OUTLINE_POINTS_PER_EDGE)
    points = sphere.project_rays(outline, OVERVIEW_SIZE).round().astype(np.int32)
    points = np.vstack([points, points[:1]])
    seam_crossings = np.flatnonzero(abs(np.diff(points[:, 0])) > OVERVIEW_SIZE.width / 2) + 1
    cv2.polylines(image, np.split(points, seam_crossings), False, OUTLINE_COLOUR, 2, cv2.LINE_AA)
    return image


def _make_pixel_grid(size: Size) -> NDArray:
    return np.dstack(np.meshgrid(np.arange(size.width), np.arange(size.height)))


def _sample_rays(panorama_rgb: NDArray, view: View, rays: NDArray) -> NDArray:
    """Return the colour along each ray, which is black where the panorama has none."""
    planes = np.moveaxis(panorama_rgb, -1, 0)
    regions = view.panorama.get_eye_regions(Size(*panorama_rgb.shape[1::-1]))
    eye = regions[view.eye_index].crop_array(planes)
    padded = view.panorama.crop_eye(eye, Region.from_array(eye).expand_by(WRAPPED_PIXELS))
    points = view.panorama.project_rays(rays, Size(*eye.shape[:0:-1])) + WRAPPED_PIXELS
    x, y = np.moveaxis(points, -1, 0).astype(np.float32, order="C")
    return np.asarray(cv2.remap(cv2.merge(list(padded)), x, y, cv2.INTER_CUBIC))
