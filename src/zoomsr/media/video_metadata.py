"""The properties of a video stream, other than its pixels and timestamps."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from zoomsr.imaging.frames import PixelFormat, Size
from zoomsr.settings import Stereo

# Code points of ITU-T H.273.
RGB, BT709, UNSPECIFIED, BT601, BT2020 = 0, 1, 2, 6, 9
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
LUMA_COEFFICIENTS = {  # (Kr, Kb) by matrix
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
CHROMA_SITINGS = {
    "left": (0.0, 0.5),
    "center": (0.5, 0.5),
    "topleft": (0.0, 0.0),
    "top": (0.5, 0.0),
}
EQUIRECT, CUBEMAP, MESH = b"equi", b"cbmp", b"mshp"  # box types of Spherical Video V2
SPHERE_NAMES = {CUBEMAP: "cubemap", MESH: "mesh", b"fish": "fisheye", b"prim": "parametric fisheye"}


@dataclass(frozen=True)
class SphericalMetadata:
    """A 360° projection. `data` is the body of its V2 box, which Matroska stores unchanged."""

    kind: bytes
    data: bytes
    pose: tuple[int, int, int] = (0, 0, 0)  # yaw, pitch and roll in 1/65536 degrees
    v1_xml: bytes = b""  # Spherical Video V1, the only version with an initial view
    v1_only: bool = False

    @classmethod
    def create_equirect(
        cls, top: int = 0, bottom: int = 0, left: int = 0, right: int = 0
    ) -> SphericalMetadata:
        """Return an equirectangular projection, cropped at each edge by a 0.32 fixed-point part."""
        return cls(EQUIRECT, struct.pack(">5I", 0, top, bottom, left, right))

    @classmethod
    def create_cubemap(cls, padding: int = 0) -> SphericalMetadata:
        """Return a cubemap projection with `padding` pixels around each face."""
        return cls(CUBEMAP, struct.pack(">3I", 0, 0, padding))

    @property
    def bounds(self) -> tuple[float, float, float, float] | None:
        """The fractions cropped from the top, bottom, left and right, if equirectangular."""
        if self.kind != EQUIRECT or len(self.data) < 20:
            return None
        crops = struct.unpack_from(">4I", self.data, 4)
        top, bottom, left, right = (crop / 2**32 for crop in crops)
        return (top, bottom, left, right) if max(top + bottom, left + right) < 1 else None

    @property
    def padding(self) -> int | None:
        """The pixels around each face, if it is a cubemap in the one layout that V2 defines."""
        if self.kind != CUBEMAP or len(self.data) < 12 or any(self.data[4:8]):
            return None
        return int.from_bytes(self.data[8:12])

    @property
    def is_vexu_only(self) -> bool:
        """Whether only Apple's `vexu` box, and so only MP4 and QuickTime, can store it."""
        return self.kind not in (EQUIRECT, CUBEMAP, MESH)

    @property
    def is_supported(self) -> bool:
        """Whether the projection is known and its parameters are valid."""
        if self.kind in (EQUIRECT, CUBEMAP):
            return self.bounds is not None or self.padding is not None
        return self.kind in SPHERE_NAMES

    @property
    def name(self) -> str:
        """The projection's name, as `info` prints it."""
        if not self.bounds:
            return SPHERE_NAMES.get(self.kind, "unknown")
        if self.bounds == (0, 0, 0.25, 0.25):
            return "equirect180"
        return "partial equirect" if any(self.bounds[2:]) else "equirect"


class MasteringDisplay(NamedTuple):
    """HDR10's mastering display colour volume (SMPTE ST 2086)."""

    red: tuple[Fraction, Fraction]
    green: tuple[Fraction, Fraction]
    blue: tuple[Fraction, Fraction]
    white: tuple[Fraction, Fraction]
    max_nits: Fraction
    min_nits: Fraction

    def to_sei_values(self) -> list[int]:
        """Return the values in the order and units of H.265's SEI and MP4's `mdcv` box."""
        points = *self.green, *self.blue, *self.red, *self.white
        nits = self.max_nits, self.min_nits
        return [*(round(x * 50000) for x in points), *(round(x * 10000) for x in nits)]


class DisplayCrop(NamedTuple):
    """The fraction of the frame that players hide at each edge."""

    left: Fraction
    right: Fraction
    top: Fraction
    bottom: Fraction

    @classmethod
    def from_pixels(cls, size: Size, *pixels: Fraction | int) -> DisplayCrop | None:
        """Return the crop, or None if it is empty or invalid, in which case players ignore it."""
        crop = cls(*(Fraction(edge, size[index // 2]) for index, edge in enumerate(pixels)))
        is_valid = min(crop) >= 0 and max(crop.left + crop.right, crop.top + crop.bottom) < 1
        return crop if is_valid and any(crop) else None

    def to_pixels(self, size: Size) -> list[int]:
        """Return each edge in pixels, rounded down so that the visible region is never empty."""
        return [int(fraction * size[index // 2]) for index, fraction in enumerate(self)]

    def get_visible_size(self, size: Size) -> Size:
        """Return `size` after the crop."""
        left, right, top, bottom = self.to_pixels(size)
        return Size(size.width - left - right, size.height - top - bottom)


@dataclass(frozen=True)
class VideoStreamMetadata:
    """The geometry and colour properties of a video stream or an image."""

    size: Size
    pixel_format: PixelFormat  # of its decoded frames
    rgb_bit_depth: int | None = None  # set if it is stored as RGB
    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    sample_aspect_ratio: Fraction | None = None
    crop: DisplayCrop | None = None
    display_matrix: tuple[int, ...] | None = None
    mastering_display: MasteringDisplay | None = None
    content_light_level: tuple[int, int] | None = None  # MaxCLL and MaxFALL
    spherical: SphericalMetadata | None = None
    stereo: Stereo = "mono"
    eyes_swapped: bool = False
    custom_stereo: bool = False  # stereo whose layout only its meshes define
    has_malformed_tags: bool = False  # FFmpeg opens it only with its spherical metadata masked
    stored_subsampling: tuple[int, int] | None = None  # in the file, such as (4, 1) for 4:1:1
    is_matrix_guessed: bool = False

    @property
    def bit_depth(self) -> int:
        """The bits per stored sample."""
        return self.rgb_bit_depth or self.pixel_format.bit_depth

    @property
    def dynamic_range(self) -> str:
        """One of SDR, PQ and HLG."""
        return HDR_TRANSFERS.get(self.transfer, "SDR")

    @property
    def display_axes(self) -> tuple[int, int, int, int]:
        """The signs with which stored x and y map to displayed x and y: xx, xy, yx and yy."""
        xx, xy, _, yx, yy, *_ = ((n > 0) - (n < 0) for n in self.display_matrix or (1, 0, 0, 0, 1))
        return (xx, 0, 0, yy or 1) if xx else (0, xy or 1, yx or 1, 0)

    @property
    def rotation_quadrants(self) -> int:
        """The anticlockwise quarter rotations from the stored frame to the displayed one."""
        a, b, _, _, d, *_ = self.display_matrix or (1, 0, 0, 0, 1)  # as in ISO/IEC 14496-12
        if a:
            return 2 * (d < 0)
        return 1 if b < 0 else 3
