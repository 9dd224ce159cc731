"""Clips synthesized from stills, with camera motion, parallax, occlusion and depth of field.

An image is [3, rows, columns] and a clip [frames, 3, size, size], in 8-bit Y, Cb and Cr.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect

FIXED_CAMERA_PROBABILITY = 0.28
OCCLUDER_PROBABILITY = 0.35
# Frames that match too well teach a network to rely on neighbours more than real footage allows.
PARALLAX_PROBABILITY = 0.7
# Blurred ground truth teaches a network to keep a hand in front of the lens out of focus.
BLUR_PROBABILITY = 0.05
OCCLUDER_BLUR_PROBABILITY, BACKGROUND_BLUR_PROBABILITY = 0.4, 0.2

type SamplingMaps = Iterator[
    tuple[NDArray, NDArray]
]  # for each frame, the source x and y of each pixel


def synthesize_clip(
    image: NDArray, is_panorama: bool, size: int, frame_count: int, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return a clip of a random part of `image`, and each row's weight in the loss."""
    height = image.shape[1]
    top, left = pick_textured_corner(image[0], size, rng)
    speed = 0.0 if rng.random() < FIXED_CAMERA_PROBABILITY else _draw_speed(rng)
    trajectory = _draw_trajectory(speed, frame_count, rng)
    if is_panorama:
        maps = _move_on_sphere(height, top, left, size, trajectory)
        weights = Equirect().compute_area_weights(Size(2 * height, height))[top : top + size, 0]
    else:
        maps, weights = _move_on_plane(top, left, size, trajectory), np.ones(size, np.float32)
    if speed and rng.random() < PARALLAX_PROBABILITY:
        maps = _add_parallax(maps, size, frame_count, rng)
    clip = _render_frames(image, maps)
    if rng.random() < OCCLUDER_PROBABILITY:
        clip = _add_occluder(clip, image, rng)
    elif rng.random() < BLUR_PROBABILITY:
        clip = _filter_clip(clip, _draw_blur_kernel(trajectory, rng))
    return clip, weights


def pick_textured_corner(luma: NDArray, size: int, rng: np.random.Generator) -> tuple[int, int]:
    """Return the top and left of the more textured of two random squares."""
    height, width = luma.shape
    corners = rng.integers(0, (height - size + 1, width - size + 1), (2, 2)).tolist()

    def measure_texture(corner: list[int]) -> float:
        square = luma[corner[0] : corner[0] + size : 4, corner[1] : corner[1] + size : 4]
        return float(np.abs(np.diff(square.astype(np.int16))).mean())

    top, left = max(corners, key=measure_texture)
    return top, left


def _draw_speed(rng: np.random.Generator) -> float:
    """Return a speed in high-resolution pixels per frame."""
    return _draw_log_uniform(0.15, 10, rng)


def _draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_trajectory(speed: float, frame_count: int, rng: np.random.Generator) -> NDArray:
    """Return [frames, 4]: the x and y shifts, and a corner's shifts by roll and by zoom."""
    shake = rng.uniform(0, 0.6) * rng.normal(size=(frame_count, 4))
    steps = speed * (rng.normal(size=4) + shake) * (1, 0.7, 0.25, 0.25)
    trajectory = steps.cumsum(axis=0)
    return np.asarray(trajectory - trajectory[frame_count // 2])


def _move_on_plane(top: int, left: int, size: int, trajectory: NDArray) -> SamplingMaps:
    centre = (size - 1) / 2
    x = np.arange(size, dtype=np.float32)[None] - centre
    y = x.T
    for x_shift, y_shift, roll, zoom in trajectory.tolist():
        angle, stretch = roll / centre, 1 + zoom / centre
        yield (
            (stretch * x + (left + centre + x_shift)) - angle * y,
            (stretch * y + (top + centre + y_shift)) + angle * x,
        )


def _move_on_sphere(
    height: int, top: int, left: int, size: int, trajectory: NDArray
) -> SamplingMaps:
    projection, eye_size = Equirect(), Size(2 * height, height)
    pixels = np.dstack(np.meshgrid(np.arange(left, left + size), np.arange(top, top + size)))
    rays = projection.unproject_pixels(pixels, eye_size).astype(np.float32)
    for yaw, pitch, roll, _ in trajectory * np.pi / height:
        rotation, _ = cv2.Rodrigues(np.array([pitch, yaw, roll], np.float32))
        x, y = cv2.split(projection.project_rays(rays @ rotation.T, eye_size).astype(np.float32))
        yield x, y


def _add_parallax(
    maps: SamplingMaps, size: int, frame_count: int, rng: np.random.Generator
) -> SamplingMaps:
    """Give each part of the image a slow drift of its own."""
    cells, speed = int(rng.integers(3, 12)), _draw_log_uniform(0.05, 1.5, rng)
    dx, dy = (speed * _draw_smooth_field(cells, size, rng) for _ in "xy")
    for time, (x, y) in enumerate(maps, -(frame_count // 2)):
        yield x + time * dx, y + time * dy


def _draw_smooth_field(cells: int, size: int, rng: np.random.Generator) -> NDArray:
    values = rng.normal(size=(cells, cells)).astype(np.float32)
    return cv2.resize(values, (size, size), interpolation=cv2.INTER_CUBIC)


def _render_frames(image: NDArray, maps: SamplingMaps) -> NDArray:
    kernels = cv2.INTER_LANCZOS4, cv2.INTER_CUBIC, cv2.INTER_CUBIC
    return np.array(
        [
            [
                cv2.remap(plane, x, y, kernel, borderMode=cv2.BORDER_REFLECT)
                for plane, kernel in zip(image, kernels, strict=True)
            ]
            for x, y in maps
        ]
    )


def _add_occluder(clip: NDArray, image: NDArray, rng: np.random.Generator) -> NDArray:
    """Overlay blobs with their own motion and focus, so that some of the flow is wrong."""
    frame_count, _, size, _ = clip.shape
    trajectory = _draw_trajectory(_draw_speed(rng), frame_count, rng)
    occluder = _render_frames(
        image, _move_on_plane(*pick_textured_corner(image[0], size, rng), size, trajectory)
    )
    values = _draw_smooth_field(int(rng.integers(4, 9)), size, rng)
    blobs = ((values - 0.5) * rng.uniform(15, 60)).clip(0, 1)
    alpha = np.array(
        [
            [cv2.remap(blobs, x, y, cv2.INTER_LINEAR)]
            for x, y in _move_on_plane(0, 0, size, trajectory)
        ]
    )
    focus = rng.random()
    if focus < OCCLUDER_BLUR_PROBABILITY:
        kernel = _draw_blur_kernel(trajectory, rng)
        occluder, alpha = _filter_clip(occluder, kernel), _filter_clip(alpha, kernel)
    elif focus < OCCLUDER_BLUR_PROBABILITY + BACKGROUND_BLUR_PROBABILITY:
        clip = _filter_clip(clip, _draw_defocus_kernel(rng))
    return np.asarray((clip + alpha * (occluder.astype(np.float32) - clip)).round(), np.uint8)


def _draw_blur_kernel(trajectory: NDArray, rng: np.random.Generator) -> NDArray:
    """Return motion blur along `trajectory` if that is fast enough, or else defocus."""
    x_shift, y_shift = (
        (trajectory[-1, :2] - trajectory[0, :2]) / len(trajectory) * rng.uniform(0.5, 1.5)
    )
    if (length := np.hypot(x_shift, y_shift)) < 2:
        return _draw_defocus_kernel(rng)
    half_size = int(length) + 1
    y, x = np.ogrid[-half_size : half_size + 1, -half_size : half_size + 1]
    along, normal = (x * x_shift + y * y_shift) / length, (y * x_shift - x * y_shift) / length
    kernel = (length - np.abs(along)).clip(0, 1) * (1 - np.abs(normal)).clip(0)
    return np.asarray(kernel / kernel.sum())


def _draw_defocus_kernel(rng: np.random.Generator) -> NDArray:
    radius = _draw_log_uniform(2.5, 14, rng)
    half_size = int(radius) + 1
    y, x = np.ogrid[-half_size : half_size + 1, -half_size : half_size + 1]
    kernel = (radius + 0.5 - np.hypot(x, y)).clip(0, 1)
    return np.asarray(kernel / kernel.sum())


def _filter_clip(clip: NDArray, kernel: NDArray) -> NDArray:
    return np.array([[cv2.filter2D(plane, -1, kernel) for plane in frame] for frame in clip])
