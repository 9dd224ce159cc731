"""The degradations that `eval` applies. They are fixed, so that scores stay comparable."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, groupby

import numpy as np
from PIL import Image, ImageFilter
from PIL.Image import Resampling as Kernel

from zoomsr.evaluation.resizing import resize_frame
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import CB, CR, LUMA, Frame, Size
from zoomsr.media.compress import Compression

SHARPENING_RADIUS = 1.2  # in low-resolution pixels
GOP_FRAMES = 32  # encoded together, while their ground truth stays in memory


@dataclass(frozen=True)
class Condition:
    kernel: Kernel = Kernel.BICUBIC
    blur: float = 0  # Gaussian sigma, in low-resolution pixels
    luma_noise: float = 0  # standard deviation, in 8-bit code values
    chroma_noise: float = 0
    sharpening: int = 0  # percentage of luma's unsharp mask
    compression: Compression | None = None

    @property
    def min_dimension(self) -> int:
        """The smallest low-resolution width or height. x265 needs at least one block."""
        return 16 if self.compression else 2

    def degrade_frames(self, frames: Iterable[Frame], scale: int) -> Iterator[Frame]:
        """Downscale and degrade 8-bit 4:2:0 `frames`, whose dimensions `2 * scale` divides."""
        rng = np.random.default_rng(0)
        downscaled = (self._downscale_frame(frame, scale, rng) for frame in frames)
        return _compress_frames(downscaled, self.compression) if self.compression else downscaled

    def _downscale_frame(self, frame: Frame, scale: int, rng: np.random.Generator) -> Frame:
        blurred = {
            name: _filter_plane(plane, ImageFilter.GaussianBlur(self.blur * scale / subsampling))
            for name, plane in frame.planes.items()
            for subsampling in frame.pixel_format.get_subsampling(name)[:1]
        }
        size = Size(*(length // scale for length in frame.size))
        downscaled = resize_frame(replace(frame, planes=blurred), size, self.kernel)
        planes = {
            name: _add_noise(plane, self.luma_noise if name == LUMA else self.chroma_noise, rng)
            for name, plane in downscaled.planes.items()
        }
        sharpen = ImageFilter.UnsharpMask(SHARPENING_RADIUS, self.sharpening, threshold=0)
        return replace(downscaled, planes=planes | {LUMA: _filter_plane(planes[LUMA], sharpen)})


CONDITIONS = {
    "clean": Condition(),  # the SMFN paper's protocol
    "h264": Condition(compression=Compression("h264", 23)),
    "aliased": Condition(Kernel.BOX, compression=Compression("h264", 18)),
    "soft": Condition(blur=0.5, luma_noise=2, compression=Compression("h264", 26)),
    "camera": Condition(
        blur=0.9, luma_noise=2, chroma_noise=2, sharpening=60, compression=Compression("hevc", 22)
    ),
    "night": Condition(blur=0.5, luma_noise=9, chroma_noise=9, compression=Compression("h264", 20)),
    "dvd": Condition(
        blur=0.4,
        luma_noise=4,
        chroma_noise=4,
        sharpening=40,
        compression=Compression("mpeg2video", 7),
    ),
    "web": Condition(compression=Compression("h264", 27)),
}


def _compress_frames(frames: Iterable[Frame], compression: Compression) -> Iterator[Frame]:
    for _, same_size_frames in groupby(frames, lambda frame: frame.size):
        for gop in batched(same_size_frames, GOP_FRAMES, strict=False):
            lumas = np.array([frame.planes[LUMA] for frame in gop])
            chromas = np.array([(frame.planes[CB], frame.planes[CR]) for frame in gop])
            for frame, luma, (cb, cr) in zip(gop, *compression.apply(lumas, chromas), strict=True):
                yield replace(frame, planes={LUMA: luma, CB: cb, CR: cr})


def _filter_plane(plane: NDArray, image_filter: ImageFilter.Filter) -> NDArray:
    return np.asarray(Image.fromarray(plane).filter(image_filter))


def _add_noise(plane: NDArray, sigma: float, rng: np.random.Generator) -> NDArray:
    if not sigma:
        return plane
    return (plane + rng.normal(0, sigma, plane.shape)).round().clip(0, 255).astype(np.uint8)
