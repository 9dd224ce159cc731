"""The output's metadata: tags that remain valid, timecode, recording date and chapters."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from typing import TYPE_CHECKING

from zoomsr.media.boxes.spherical import V1_TAG
from zoomsr.media.containers import read_first_packet
from zoomsr.media.read.probe import ContainerMetadata
from zoomsr.media.write.output_timeline import TimeRange

if TYPE_CHECKING:
    from av.container.core import Chapter

Metadata = dict[str, str]

STATISTICS_PREFIXES = "encoder", "duration", "bps", "number_of_", "_statistics_"
REGENERATED_PREFIXES = "alpha_mode", "stereo_mode", V1_TAG
TIMECODE_PATTERN = re.compile(r"(\d+):(\d\d):(\d\d)([:;.])(\d+)")
DV_BLOCK_BYTES, DV_VAUX_BLOCKS, DV_DATE_PACK, DV_TIME_PACK = 80, (3, 4, 5), 0x62, 0x63
AVCHD_SIGNATURE = bytes.fromhex("17ee8c60f84d11d98cd60800200c9a66") + b"MDPM"
AVCHD_MONTH_PACK, AVCHD_DAY_PACK = 0x18, 0x19


def remove_statistics(metadata: Metadata) -> Metadata:
    """Return `metadata` without the keys that become invalid when a stream's packets change."""
    return {
        k: value for k, value in metadata.items() if not k.lower().startswith(STATISTICS_PREFIXES)
    }


def update_metadata(
    metadata: Metadata, skipped_seconds: Fraction, frame_rate: Fraction
) -> Metadata:
    """Return container or video `metadata` for an output that starts `skipped_seconds` later."""
    updated = {}
    for key, value in remove_statistics(metadata).items():
        if key.lower() == "timecode":
            skipped_frames = round(skipped_seconds * frame_rate)
            updated[key] = advance_timecode(value, skipped_frames, round(frame_rate) or 1)
        elif key.lower() == "creation_time":
            updated[key] = value.partition(";")[
                0
            ]  # FFmpeg concatenates a date that is stored twice
        elif not key.lower().startswith(REGENERATED_PREFIXES):
            updated[key] = value
    return updated


def advance_timecode(timecode: str, frame_count: int, frame_rate: int) -> str:
    """Return `timecode` plus `frame_count`. A semicolon marks a drop-frame timecode."""
    if not frame_count or not (match := TIMECODE_PATTERN.fullmatch(timecode)):
        return timecode
    hours, minutes, seconds, frame = map(int, match.group(1, 2, 3, 5))
    # Drop-frame timecodes skip this many frame numbers in nine minutes out of ten.
    dropped = frame_rate // 15 if match[4] != ":" and frame_rate % 30 == 0 else 0
    minutes += 60 * hours
    index = (60 * minutes + seconds) * frame_rate + frame - dropped * (minutes - minutes // 10)
    index += frame_count
    ten_minutes, remainder = divmod(index, 600 * frame_rate - 9 * dropped)
    index += dropped * (
        9 * ten_minutes + max(remainder - dropped, 0) // (60 * frame_rate - dropped)
    )
    seconds, frame = divmod(index, frame_rate)
    return (
        f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{match[4]}{frame:02}"
    )


def trim_chapters(chapters: list[Chapter], time_range: TimeRange) -> Iterator[Chapter]:
    """Yield the chapters that overlap `time_range`, clipped to it and on the output's clock."""
    for chapter in chapters:
        time_base = chapter["time_base"] or Fraction(1)
        origin, end = round(time_range.origin / time_base), chapter["end"]
        if time_range.end:
            end = min(end, round(time_range.end / time_base))
        start = max(chapter["start"], origin)
        if start < end or start == end == chapter["start"]:
            yield {**chapter, "start": start - origin, "end": end - origin}


def read_recording_date(source: ContainerMetadata) -> Metadata:
    """Return `creation_time` if a camcorder stored its local time in the video bitstream."""
    parsers = {"dvvideo": _parse_dv_date, "h264": _parse_avchd_date}
    if parse_date := parsers.get(source.codec):
        with suppress(KeyError, ValueError):  # there is no date, or the clock was never set
            date = parse_date(read_first_packet(source.path, source.stream_index))
            return {"creation_time": f"{date.isoformat()}Z"}
    return {}


def _parse_dv_date(frame: bytes) -> datetime:
    """Parse the date and time packs of the VAUX blocks (IEC 61834-4)."""
    blocks = (frame[DV_BLOCK_BYTES * n + 3 : DV_BLOCK_BYTES * (n + 1) - 2] for n in DV_VAUX_BLOCKS)
    packs = _parse_packs(b"".join(blocks))
    _, day, month, year = packs[DV_DATE_PACK]
    _, second, minute, hour = packs[DV_TIME_PACK]
    digits = bytes([year, month & 0x1F, day & 0x3F, hour & 0x3F, minute & 0x7F, second & 0x7F])
    return datetime.strptime(digits.hex(), "%y%m%d%H%M%S")


def _parse_avchd_date(frame: bytes) -> datetime:
    """Parse the date and time packs of the MDPM SEI message."""
    message = frame.partition(AVCHD_SIGNATURE)[2][:2048].replace(b"\0\0\3", b"\0\0")
    packs = _parse_packs(message[1 : 1 + 5 * int.from_bytes(message[:1])])
    digits = packs[AVCHD_MONTH_PACK][1:] + packs[AVCHD_DAY_PACK]
    return datetime.strptime(digits.hex(), "%Y%m%d%H%M%S")


def _parse_packs(data: bytes) -> dict[int, bytes]:
    """Return the four-byte payload of each five-byte pack, by its ID."""
    return {data[start]: data[start + 1 : start + 5] for start in range(0, len(data) - 4, 5)}
