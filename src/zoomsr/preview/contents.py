"""The data of a preview. Its images are upright 8-bit RGB, of the first eye."""

from dataclasses import dataclass
from datetime import timedelta

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Projection


@dataclass(frozen=True)
class PreviewSample:
    seconds: float
    input_image: NDArray
    focus: tuple[float, float]  # where the model changes most, as fractions of width and height
    overview: NDArray | None = None  # with --view: the panorama, with the view's outline

    @property
    def timestamp(self) -> str:
        """The time, in the format of --start."""
        minutes, tenths = divmod(round(self.seconds * 10), 600)
        hours, minutes = divmod(minutes, 60)
        prefix = f"{hours}:{minutes:02}" if hours else str(minutes)
        return f"{prefix}:{tenths / 10:04.1f}"


@dataclass(frozen=True)
class ModelResult:
    """One model's output images, and its estimates for the whole job."""

    name: str
    seconds: float
    byte_count: int
    images: list[NDArray]  # one for each sample

    @property
    def cost(self) -> str:
        megabytes = self.byte_count / 1e6
        size = f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes:.1f} MB"
        return f"about {timedelta(seconds=round(self.seconds))} and {size}"


@dataclass(frozen=True)
class Preview:
    name: str
    sizes: tuple[Size, Size]  # of the input and the output
    projection: Projection  # of the output
    sample_aspect_ratio: float  # of the upright output
    model: str  # that `upscale` would use
    device: str
    samples: list[PreviewSample]
    model_results: list[ModelResult]  # the first is what `upscale` would give
    detail_images: dict[str, list[NDArray]]  # `model` at each --detail; empty if it ignores that
