"""The degradation model: from a ground-truth clip to low-resolution footage."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from PIL.Image import Resampling as Kernel

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, PixelFormat, Size
from zoomsr.media.compress import Compression

SITING_MARGIN = 8  # high-resolution pixels; no siting moves a sample further


@dataclass(frozen=True)
class Noise:
    luma: float = 0.0  # standard deviations, in levels
    chroma: float = 0.0
    luma_grain: float = 0.0  # Gaussian sigmas in samples: demosaicing and denoising clump noise
    chroma_grain: float = 0.0
    tilt: float = 0.0  # from -1, all in the shadows, to 1, all in the highlights


@dataclass(frozen=True)
class Degradation:
    """The steps, in the order in which they are applied. Lengths are in low-resolution pixels."""

    blur: tuple[float, float] = (0.0, 0.0)  # Gaussian sigmas, x and y
    bleeding: float = 0.0  # the same for chroma alone, horizontally, as on tape
    kernel: Kernel = Kernel.BICUBIC  # NEAREST is any downscaling with no anti-aliasing
    pixel_format: PixelFormat = PixelFormat()  # noqa: RUF009 (it is frozen)
    previous_upscale: float = 1.0  # the footage was already upscaled once by this factor
    noise: Noise = Noise()
    sharpening: float = 0.0  # an unsharp mask's amount
    sharpening_radius: float = 1.0
    interlaced: bool = False
    compressions: tuple[Compression, ...] = ()

    def apply(self, clip: NDArray, size: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Return the luma and chroma of `clip` [frames, 3, rows, columns], `size` pixels square."""
        x_sigma, y_sigma = (sigma * clip.shape[-1] / size for sigma in self.blur)
        chroma_sigma = float(np.hypot(x_sigma, self.bleeding * clip.shape[-1] / size))
        luma = np.array(
            [
                self._downscale_plane(_blur_plane(y, x_sigma, y_sigma), (size, size))
                for y in clip[:, 0]
            ]
        )
        chroma = np.array(
            [
                [
                    self.downscale_chroma(_blur_plane(plane, chroma_sigma, y_sigma), size)
                    for plane in frame[1:]
                ]
                for frame in clip
            ]
        )
        if self.previous_upscale > 1:
            luma, chroma = (self._simulate_upscaling(planes) for planes in (luma, chroma))
        strength = 1 + self.noise.tilt * (luma / np.float32(128) - 1)
        luma = luma + strength * _generate_noise(luma, self.noise.luma, self.noise.luma_grain, rng)
        chroma = chroma + _generate_noise(chroma, self.noise.chroma, self.noise.chroma_grain, rng)
        if self.sharpening:
            radius = self.sharpening_radius
            luma += self.sharpening * (
                luma - np.array([_blur_plane(y, radius, radius) for y in luma])
            )
        if self.interlaced:
            luma, chroma = _simulate_deinterlacing(luma), _simulate_deinterlacing(chroma)
        luma, chroma = (planes.round().clip(0, 255).astype(np.uint8) for planes in (luma, chroma))
        for compression in self.compressions:
            luma, chroma = compression.apply(luma, chroma)
        return luma, chroma

    def downscale_chroma(self, plane: NDArray, size: int) -> NDArray:
        """Return a full-resolution `plane` as the chroma of a frame `size` pixels square."""
        rows, columns = self.pixel_format.get_plane_shape(CB, Size(size, size))
        x_offset, y_offset = self.pixel_format.get_chroma_offset(CB)
        left = SITING_MARGIN + x_offset * len(plane) / columns
        top = SITING_MARGIN + y_offset * len(plane) / rows
        padded = Image.fromarray(np.pad(plane, SITING_MARGIN, "edge"))
        kernel = Kernel.BILINEAR if self.kernel == Kernel.NEAREST else self.kernel
        box = left, top, left + len(plane), top + len(plane)
        return np.asarray(padded.resize((columns, rows), kernel, box))

    def _downscale_plane(self, plane: NDArray, size: tuple[int, int]) -> NDArray:
        if self.kernel == Kernel.NEAREST:  # Pillow's is half a pixel off centre at even scales
            return cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC)
        return np.asarray(Image.fromarray(plane).resize(size, self.kernel))

    def _simulate_upscaling(self, planes: NDArray) -> NDArray:
        *_, rows, columns = planes.shape
        smaller = round(columns / self.previous_upscale), round(rows / self.previous_upscale)
        resampled = [
            Image.fromarray(self._downscale_plane(plane, smaller)).resize(
                (columns, rows), Kernel.BICUBIC
            )
            for plane in planes.reshape(-1, rows, columns)
        ]
        return np.array(resampled).reshape(planes.shape)


def _blur_plane(plane: NDArray, x_sigma: float, y_sigma: float) -> NDArray:
    if not x_sigma and not y_sigma:
        return plane
    return cv2.GaussianBlur(plane, (0, 0), max(x_sigma, 0.01), sigmaY=max(y_sigma, 0.01))


def _generate_noise(
    planes: NDArray, deviation: float, grain: float, rng: np.random.Generator
) -> NDArray:
    if not deviation:
        return np.zeros(planes.shape, np.float32)
    white = rng.standard_normal((planes.size // planes.shape[-1], planes.shape[-1]), np.float32)
    noise = _blur_plane(white, grain, grain)
    return np.asarray(noise.reshape(planes.shape) * np.float32(deviation / noise.std()))


def _simulate_deinterlacing(planes: NDArray) -> NDArray:
    """Keep one field of each frame, and interpolate the other within its neighbours' range."""
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(3, 3), (0, 0)], "reflect")
    near, far = (
        padded[..., 2:-4, :] + padded[..., 4:-2, :],
        padded[..., :-6, :] + padded[..., 6:, :],
    )
    spatial = (9 * near - far) / 16
    before = np.concatenate([planes[1:2], planes[:-1]])
    after = np.concatenate([planes[1:], planes[-2:-1]])
    interpolated = spatial.clip(np.minimum(before, after), np.maximum(before, after))
    result = planes.copy()
    result[::2, ..., 1::2, :] = interpolated[::2, ..., 1::2, :]
    result[1::2, ..., ::2, :] = interpolated[1::2, ..., ::2, :]
    return result
