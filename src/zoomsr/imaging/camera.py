"""A virtual pinhole camera at the centre of a panorama, and its path through keyframes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Panorama

YAW_SAMPLE_STEP = 1 / 4  # of the interval between two keyframes


class Camera(NamedTuple):
    """Angles in degrees, as in FFmpeg's v360 filter, applied in the order yaw, pitch, roll."""

    yaw: float  # positive turns right
    pitch: float  # positive tilts up
    fov: float  # horizontal
    roll: float = 0.0  # positive turns the camera clockwise

    @property
    def rotation(self) -> NDArray:
        """The matrix from camera to panorama coordinates: x right, y down and z forward."""
        angles = np.radians([self.yaw, self.pitch, self.roll])
        (cos_y, cos_p, cos_r), (sin_y, sin_p, sin_r) = np.cos(angles), np.sin(angles)
        yaw = np.array([[cos_y, 0, sin_y], [0, 1, 0], [-sin_y, 0, cos_y]])
        pitch = np.array([[1, 0, 0], [0, cos_p, -sin_p], [0, sin_p, cos_p]])
        roll = np.array([[cos_r, -sin_r, 0], [sin_r, cos_r, 0], [0, 0, 1]])
        return np.asarray(yaw @ pitch @ roll)

    def get_focal_length(self, size: Size) -> float:
        """Return the focal length in pixels, which is the pixels per radian at the centre."""
        return size.width / 2 / math.tan(math.radians(self.fov / 2))

    def unproject_pixels(self, pixel_coordinates: NDArray, size: Size) -> NDArray:
        """Return rays [..., 3], not normalized, through points [..., 2] of a frame of `size`."""
        points = (pixel_coordinates - (np.array(size) - 1) / 2) / self.get_focal_length(size)
        rotation = self.rotation
        return np.asarray(points @ rotation.T[:2] + rotation.T[2])

    def compute_frustum_distance(self, unit_rays: NDArray, size: Size) -> NDArray:
        """Return a lower bound on the angle in radians from each ray to the view; 0 inside it."""
        x_tangent, y_tangent = np.array(size) / 2 / self.get_focal_length(size)
        normals = np.array(
            [[1, 0, -x_tangent], [-1, 0, -x_tangent], [0, 1, -y_tangent], [0, -1, -y_tangent]]
        )
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        local_rays = unit_rays @ self.rotation
        to_planes = np.arcsin((local_rays @ normals.T).max(-1).clip(0, 1))
        # The planes of a narrow view also pass close to the rays behind the camera.
        half_diagonal = math.atan(math.hypot(x_tangent, y_tangent))
        to_cone = np.arccos(local_rays[..., 2].clip(-1, 1)) - half_diagonal
        return np.asarray(np.maximum(to_planes, to_cone))

    def compute_outline(self, size: Size, points_per_edge: int) -> NDArray:
        """Return the rays [4 * points_per_edge, 3] along the edges of the view, clockwise."""
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size - 0.5
        ends = np.roll(corners, -1, axis=0)
        points = np.linspace(corners, ends, points_per_edge, endpoint=False, axis=1)
        return self.unproject_pixels(points.reshape(-1, 2), size)


@dataclass(frozen=True)
class CameraPath:
    """Monotone cubic interpolation of keyframes, which never overshoots one.

    The velocity is continuous. The camera eases out of the first keyframe and into the last, and
    is stationary outside them. Yaw and roll take the shorter direction.
    """

    seconds: tuple[float, ...]  # strictly increasing
    cameras: tuple[Camera, ...]

    def get_camera(self, seconds: float) -> Camera:
        index = int(np.searchsorted(self._times, seconds, "right")) - 1
        if index < 0 or index == len(self.seconds) - 1:
            return self.cameras[max(index, 0)]
        duration = self.seconds[index + 1] - self.seconds[index]
        t = (seconds - self.seconds[index]) / duration
        start, end = self._angles[index : index + 2]
        start_slope, end_slope = self._slopes[index : index + 2] * duration
        eased = start + (end - start) * t * t * (3 - 2 * t)
        return Camera(*(eased + t * (1 - t) * (start_slope * (1 - t) - end_slope * t)).tolist())

    def sample_yaw(self) -> tuple[tuple[float, float], ...]:
        """Return pairs of seconds and yaw, dense enough to be interpolated linearly."""
        indices = np.arange(0, len(self.seconds) - 1 + YAW_SAMPLE_STEP / 2, YAW_SAMPLE_STEP)
        times = np.interp(indices, range(len(self.seconds)), self.seconds).tolist()
        return tuple((seconds, self.get_camera(seconds).yaw) for seconds in times)

    @cached_property
    def _times(self) -> NDArray:
        return np.array(self.seconds)

    @cached_property
    def _angles(self) -> NDArray:
        angles = np.array(self.cameras, float)
        angles[:, [0, 3]] = np.unwrap(angles[:, [0, 3]], axis=0, period=360)
        return angles

    @cached_property
    def _slopes(self) -> NDArray:
        """The harmonic mean of the secants on both sides of a keyframe, or 0 at an extremum."""
        secants = np.diff(self._angles, axis=0) / np.diff(self._times)[:, None]
        before, after = secants[:-1], secants[1:]
        slopes = np.zeros_like(self._angles)
        np.divide(2 * before * after, before + after, out=slopes[1:-1], where=before * after > 0)
        return slopes


@dataclass(frozen=True)
class View:
    """A flat shot of one eye of a panorama."""

    path: CameraPath
    size: Size
    panorama: Panorama
    panorama_size: Size  # of the whole frame, after upscaling
    scale: int  # of that upscaling
    eye_index: int = 0

    @property
    def eye_size(self) -> Size:
        """The size of the eye, after upscaling."""
        eye = self.panorama.get_eye_regions(self.panorama_size)[self.eye_index]
        return Size(eye.width, eye.height)
