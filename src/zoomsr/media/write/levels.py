"""Levels and tiers: the frame size, frame rate and bit rate limits that a bitstream declares.

The limits are from Annex A of H.264, H.265 and AV1, for the most restrictive profile of each.
Levels below 4.1 are omitted: every decoder supports 4.1, and their bit rates are too low.
"""

from fractions import Fraction
from typing import NamedTuple

from zoomsr.imaging.frames import Size

MEGA = 1_000_000
HEADROOM = 2.5  # the Main tier is declared only if it allows this multiple of the expected bit rate


class Level(NamedTuple):
    name: str
    max_size: Size  # limits each dimension independently
    max_frame_pixels: int
    max_pixel_rate: int
    main_tier_mbps: int
    high_tier_mbps: int


def _build_h264_level(name: str, macroblocks: int, macroblock_rate: int, mbps: int) -> Level:
    length = 16 * int((8 * macroblocks) ** 0.5)
    return Level(name, Size(length, length), 256 * macroblocks, 256 * macroblock_rate, mbps, mbps)


def _build_hevc_level(name: str, pixels: int, pixel_rate: int, main: int, high: int) -> Level:
    length = int((8 * pixels) ** 0.5)
    return Level(name, Size(length, length), pixels, pixel_rate, main, high)


LEVELS = {
    "h264": (
        _build_h264_level("4.1", 8192, 245_760, 50),
        _build_h264_level("4.2", 8704, 522_240, 50),
        _build_h264_level("5.0", 22_080, 589_824, 135),
        _build_h264_level("5.1", 36_864, 983_040, 240),
        _build_h264_level("5.2", 36_864, 2_073_600, 240),
        _build_h264_level("6.0", 139_264, 4_177_920, 240),
        _build_h264_level("6.1", 139_264, 8_355_840, 480),
        _build_h264_level("6.2", 139_264, 16_711_680, 800),
    ),
    "hevc": (
        _build_hevc_level("4.1", 2_228_224, 133_693_440, 20, 50),
        _build_hevc_level("5.0", 8_912_896, 267_386_880, 25, 100),
        _build_hevc_level("5.1", 8_912_896, 534_773_760, 40, 160),
        _build_hevc_level("5.2", 8_912_896, 1_069_547_520, 60, 240),
        _build_hevc_level("6.0", 35_651_584, 1_069_547_520, 60, 240),
        _build_hevc_level("6.1", 35_651_584, 2_139_095_040, 120, 480),
        _build_hevc_level("6.2", 35_651_584, 4_278_190_080, 240, 800),
    ),
    "av1": (
        Level("4.1", Size(6144, 3456), 2_359_296, 141_557_760, 20, 50),
        Level("5.0", Size(8192, 4352), 8_912_896, 267_386_880, 30, 100),
        Level("5.1", Size(8192, 4352), 8_912_896, 534_773_760, 40, 160),
        Level("5.2", Size(8192, 4352), 8_912_896, 1_069_547_520, 60, 240),
        Level("6.0", Size(16384, 8704), 35_651_584, 1_069_547_520, 60, 240),
        Level("6.1", Size(16384, 8704), 35_651_584, 2_139_095_040, 100, 480),
        Level("6.2", Size(16384, 8704), 35_651_584, 4_278_190_080, 160, 800),
    ),
}
BLOCK_SIZES = {"h264": 16, "hevc": 32, "av1": 1}  # the coded size is a multiple of these


class LevelConstraints(NamedTuple):
    """The level and tier that a bitstream declares, and its resulting maximum bit rate."""

    level: Level | None = None
    high_tier: bool = False
    max_bit_rate: int | None = None  # bits per second, with a one-second buffer
    is_rate_limited: bool = False  # complex footage is likely to reach `max_bit_rate`


def select_level(
    codec: str,
    size: Size,
    frame_rate: Fraction,
    expected_bit_rate: float,
    max_bit_rate: int | None = None,
) -> LevelConstraints:
    """Return the lowest level that supports the video at the lesser of the two bit rates.

    The level is None if `size` and `frame_rate` exceed every level of `codec`.
    """
    levels = [
        level for level in LEVELS.get(codec, ()) if _supports_video(level, codec, size, frame_rate)
    ]
    if not levels:
        return LevelConstraints(max_bit_rate=max_bit_rate)
    peak_bit_rate = HEADROOM * expected_bit_rate
    required = min(expected_bit_rate, max_bit_rate or expected_bit_rate)
    level = next((level for level in levels if level.high_tier_mbps * MEGA >= required), levels[-1])
    main_limit, high_limit = level.main_tier_mbps * MEGA, level.high_tier_mbps * MEGA
    high_tier = min(peak_bit_rate, max_bit_rate or high_limit, high_limit) > main_limit
    limit = min(max_bit_rate or high_limit, high_limit if high_tier else main_limit)
    return LevelConstraints(level, high_tier, limit, limit < peak_bit_rate)


def _supports_video(level: Level, codec: str, size: Size, frame_rate: Fraction) -> bool:
    width, height = (length + -length % BLOCK_SIZES[codec] for length in size)
    return (
        width <= level.max_size.width
        and height <= level.max_size.height
        and width * height <= min(level.max_frame_pixels, level.max_pixel_rate // frame_rate)
    )


class VbvParameters(NamedTuple):
    """The `maxrate` and `bufsize` of an encoder's video buffering verifier."""

    bit_rate: int
    buffer_bits: int


def get_chunk_vbv(max_bit_rate: int, chunk_seconds: Fraction | None) -> VbvParameters:
    """Return VBV parameters under which concatenated chunks stay within `max_bit_rate`.

    An encoder assumes a full buffer at the start of each chunk, so the buffer size is deducted from
    the chunk's bit rate. The buffer is at most half of the decoder's, because the end of one chunk
    and the start of the next may each drain one.
    """
    if chunk_seconds is None:
        return VbvParameters(max_bit_rate, max_bit_rate)
    buffer_bits = max_bit_rate * min(chunk_seconds, Fraction(1)) / 2
    return VbvParameters(int(max_bit_rate - buffer_bits / chunk_seconds), int(buffer_bits))


def has_vbv_underflow(max_bit_rate: int, packets: list[tuple[float, int]]) -> bool:
    """Return whether a one-second decoder buffer that fills at `max_bit_rate` underflows.

    Each item of `packets` is a DTS in seconds and a size in bytes.
    """
    buffer_bits, previous_dts = float(max_bit_rate), packets[0][0] if packets else 0
    for dts, size in packets:
        buffer_bits = (
            min(buffer_bits + (dts - previous_dts) * max_bit_rate, max_bit_rate) - 8 * size
        )
        if buffer_bits < 0:
            return True
        previous_dts = dts
    return False
