"""Resolves `--view` into a camera path, an output size and the panorama's scale factor."""

import math
from pathlib import Path

from zoomsr.errors import InputError, SettingsError
from zoomsr.imaging.camera import Camera, CameraPath, View
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Panorama, Projection
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.keyframes import read_camera_path
from zoomsr.settings import MAX_DIMENSION, MAX_PIXELS, STANDARD_SIZES, Settings

DEFAULT_SIZE = Size(*STANDARD_SIZES["1080p"])
MAX_X2_MAGNIFICATION = 3  # at the view's centre; above it the panorama is upscaled x4
MAX_UPSCALED_WIDTH = 32000  # OpenCV addresses pixels with 16-bit integers


def resolve_view(
    metadata: VideoStreamMetadata,
    projection: Projection,
    settings: Settings,
    alignment: tuple[int, int],
) -> View:
    """Return the view that `settings` request, with its size a multiple of `alignment`."""
    if not isinstance(projection, Panorama):
        kind = metadata.spherical.name if metadata.spherical else "not tagged as a panorama"
        raise InputError(
            f"--view needs an equirectangular or cubemap input, but this one is {kind};"
            " --projection sets the projection"
        )
    path = _load_path(settings, metadata)
    eye_index = int(metadata.eyes_swapped and projection.eyes != (1, 1))
    eye = projection.get_eye_regions(metadata.size)[eye_index]
    density = min(projection.get_pixels_per_radian(Size(eye.width, eye.height)))
    narrowest = min(path.cameras, key=lambda camera: camera.fov)
    size = _choose_size(settings, density * math.radians(narrowest.fov), alignment)
    needs_x4 = narrowest.get_focal_length(size) > MAX_X2_MAGNIFICATION * density
    scale = 4 if needs_x4 and 4 * eye.width <= MAX_UPSCALED_WIDTH else 2
    if scale * eye.width > MAX_UPSCALED_WIDTH:
        limit = MAX_UPSCALED_WIDTH // scale
        raise InputError(f"--view takes at most {limit} pixels across, but it has {eye.width}")
    panorama_size = Size(scale * metadata.size.width, scale * metadata.size.height)
    return View(path, size, projection, panorama_size, scale, eye_index)


def _load_path(settings: Settings, metadata: VideoStreamMetadata) -> CameraPath:
    """Return the camera path in the stored frame, which a player may mirror or turn over."""
    assert settings.view is not None
    if isinstance(settings.view, Path):
        path = read_camera_path(settings.view)
    else:
        path = CameraPath((0,), (Camera(*settings.view),))
    x_sign, _, _, y_sign = metadata.display_axes
    if not x_sign:
        raise InputError("--view cannot reframe a panorama that is tagged with a 90° rotation")
    cameras = (
        Camera(yaw * x_sign, pitch * y_sign, fov, roll * x_sign * y_sign)
        for yaw, pitch, fov, roll in path.cameras
    )
    return CameraPath(path.seconds, tuple(cameras))


def _choose_size(settings: Settings, input_width: float, alignment: tuple[int, int]) -> Size:
    """Return the frame's size. `input_width` is the number of input pixels across the view."""
    aspect = DEFAULT_SIZE.width / DEFAULT_SIZE.height
    lengths: tuple[float, float]
    if settings.size:
        lengths = STANDARD_SIZES[settings.size] if isinstance(settings.size, str) else settings.size
    elif settings.height:
        lengths = settings.width or settings.height * aspect, settings.height
    else:
        width = settings.width or input_width * (settings.scale or 0) or DEFAULT_SIZE.width
        lengths = width, width / aspect
    size = Size(
        *(max(round(n / step), 1) * step for n, step in zip(lengths, alignment, strict=True))
    )
    if max(size) > MAX_DIMENSION or math.prod(size) > MAX_PIXELS:
        raise SettingsError(f"a {size} view is past the limit of {MAX_DIMENSION} pixels a side")
    return size
