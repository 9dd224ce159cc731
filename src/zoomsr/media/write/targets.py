"""The presets of `--target`. docs/formats.md cites the source of each vendor's figures."""

from dataclasses import dataclass
from fractions import Fraction

from zoomsr.imaging.frames import Size
from zoomsr.settings import AudioCodec, TargetName

FULL_HD, QUAD_HD, UHD_4K, UHD_8K = (Size(16 * n, 9 * n) for n in (120, 160, 240, 480))


@dataclass(frozen=True)
class Target:
    """Output defaults, which explicit options override. `Target()` changes no default."""

    suffix: str | None = None
    codec: str | None = None
    hdr_codec: str | None = None  # replaces `codec` for HDR
    large_codec: str | None = None  # replaces `codec` beyond the limits of H.264 hardware decoders
    subsampling: tuple[int, int] | None = None  # also selects limited range; 4:2:0 drops alpha
    max_bit_depth: int = 16
    min_hevc_bit_depth: int = 8
    max_bit_rate: int | None = None
    keyframe_seconds: Fraction | None = None
    max_b_frames: int | None = None
    constant_frame_rate: bool = False
    edit_lists: bool = True
    audio_codec: AudioCodec | None = None
    audio_sample_rate: int | None = None
    frame_sizes: tuple[Size, ...] = ()  # the standard sizes to choose from, in ascending order
    square_pixels: bool = False
    max_pixel_rate: int | None = None  # width * height * frame rate


TARGETS: dict[TargetName, Target] = {
    "youtube": Target(
        suffix=".mp4",
        codec="h264",
        hdr_codec="hevc",
        subsampling=(2, 2),
        max_bit_depth=10,
        min_hevc_bit_depth=10,
        keyframe_seconds=Fraction(1, 2),
        max_b_frames=2,
        edit_lists=False,
        audio_codec="aac",
        audio_sample_rate=48000,
        frame_sizes=(FULL_HD, QUAD_HD, UHD_4K, UHD_8K),
        square_pixels=True,
    ),
    "quest": Target(
        suffix=".mp4",
        codec="hevc",
        subsampling=(2, 2),
        max_bit_depth=10,
        max_bit_rate=60_000_000,
        keyframe_seconds=Fraction(2),
        audio_codec="aac",
        square_pixels=True,
        max_pixel_rate=7680 * 4320 * 60,
    ),
    "tv": Target(
        suffix=".mp4",
        codec="h264",
        hdr_codec="hevc",
        large_codec="hevc",
        subsampling=(2, 2),
        max_bit_depth=10,
        min_hevc_bit_depth=10,
        audio_codec="aac",
        frame_sizes=(FULL_HD, UHD_4K),
        square_pixels=True,
    ),
    "edit": Target(
        suffix=".mov",
        codec="prores",
        subsampling=(2, 1),
        max_bit_depth=10,
        constant_frame_rate=True,
        audio_codec="pcm",
    ),
}
