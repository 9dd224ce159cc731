"""The interfaces of a backend and of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from zoomsr.devices.ops import DeviceOps
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.engine.windows import Window
from zoomsr.imaging.arrays import Array
from zoomsr.imaging.camera import View
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.imaging.projection import Projection
from zoomsr.imaging.regions import Region


class FaceRegion(NamedTuple):
    """A rectangle of one face of one eye, in output pixels from that face's top left corner.

    If the projection wraps, `region.right` may exceed the width.
    """

    eye_index: int
    face_index: int
    region: Region


@dataclass(frozen=True)
class OutputFormat:
    """The frames that a backend is asked to produce."""

    size: Size
    pixel_format: PixelFormat
    projection: Projection
    from_rgb: bool = False  # chroma has as much detail as luma, and may be on the gamut boundary
    view: View | None = None  # if set, the frames are this view of the input
    # If set, the caller reads only these, so a backend may leave other pixels undefined.
    regions: tuple[FaceRegion, ...] | None = None


class Backend(Protocol):
    """Upscales a window's target frame. The result depends on that window alone."""

    @property
    def identity(self) -> str:
        """A hash that changes whenever the results would."""

    @property
    def radius(self) -> int:
        """The number of frames on each side of a window's target."""

    @property
    def max_concurrent_frames(self) -> int:
        """The number of `upscale_frame` calls that should run concurrently."""

    @property
    def pixels_per_minute(self) -> float:
        """A conservative estimate of input pixels per minute, which sets the chunk length."""

    def upscale_frame(self, window: Window, output_format: OutputFormat) -> Frame: ...


class Model(Protocol):
    """Maps a window's planes to the target frame's upscaled planes, for any region."""

    @property
    def identity(self) -> str: ...

    @property
    def scale(self) -> int: ...

    @property
    def chroma_scale(self) -> int:
        """The scale of its chroma output relative to the input's luma, or 0 if it has none."""

    @property
    def radius(self) -> int: ...

    @property
    def macs_per_pixel(self) -> int:
        """Multiply-accumulate operations per input pixel."""

    @property
    def is_traceable(self) -> bool:
        """Whether it computes only through `ops`, so that a device can trace it as a graph."""

    def get_input_region(self, region: Region, wraps: bool) -> Region:
        """Return the region that is read to upscale `region`.

        If `wraps`, it is wide enough that the seam does not affect the result. Each edge is a
        multiple of 4, and so falls between chroma samples.
        """

    def prepare(self, planes: WindowPlanes, ops: DeviceOps) -> Callable[[Region], Sequence[Array]]:
        """Return a function from a region to its upscaled luma, and chroma if `planes` has any.

        Both are [1, planes, height, width] on the 8-bit scale, with centred samples.
        """
