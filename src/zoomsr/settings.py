"""The options that the commands and the Python API accept, and their validation."""

import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, get_args

from zoomsr.device_spec import DeviceSpec, parse_devices
from zoomsr.errors import SettingsError

ProjectionName = Literal["auto", "equirect", "equirect180", "cubemap", "eac", "flat"]
Stereo = Literal["auto", "mono", "top-bottom", "side-by-side"]
Fields = Literal["auto", "progressive", "top-first", "bottom-first", "telecine"]
Blend = Literal["detail", "paste"]
TargetName = Literal["youtube", "quest", "tv", "edit"]
AudioCodec = Literal["copy", "aac", "opus", "flac", "pcm"]

type PathLike = str | os.PathLike[str]
type CropRectangle = tuple[int, int, int, int]  # width, height, x, y
type ViewAngles = tuple[float, float, float, float]  # yaw, pitch, fov, roll, in degrees

MODEL_SCALES = (2, 3, 4, 8)  # that a network can be trained for
SCALE_FACTORS = (1, 1.5, *MODEL_SCALES)  # that --scale accepts
STANDARD_SIZES = {
    "720p": (1280, 720),
    "1080p": (1920, 1080),
    "1440p": (2560, 1440),
    "4k": (3840, 2160),
    "8k": (7680, 4320),
}
VIEW_ANGLE_RANGES = {"yaw": (-360, 360), "pitch": (-90, 90), "fov": (1, 179), "roll": (-360, 360)}
DEFAULT_FPS = 30.0
MIN_BITRATE = 1000
MIN_TILE_SIZE = 16
HEADSET_MAX_DIMENSION, HEADSET_MAX_PIXELS = 8192, 35_000_000  # the largest frame that they decode
MAX_DIMENSION, MAX_PIXELS = 16384, 16384 * 15360  # FFmpeg allocates no larger frame
MUTUALLY_EXCLUSIVE = (
    ("scale", "width", "height", "size"),
    ("crf", "lossless"),
    ("bitrate", "lossless"),
    ("overwrite", "skip_existing"),
)

VIDEO_SUFFIXES = frozenset(
    (
        *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
        *(".ts", ".m2t", ".m2ts", ".mts", ".mpg", ".mpeg", ".vob", ".mxf", ".dv", ".gif", ".y4m"),
        *(".mod", ".tod", ".vro", ".m1v", ".m2v", ".mpe", ".m2p", ".trp", ".tp", ".wtv", ".dif"),
        *(".3g2", ".qt", ".f4v", ".divx", ".ogm", ".rm", ".rmvb", ".nut", ".ivf", ".apng"),
        *(".264", ".h264", ".265", ".h265", ".hevc", ".266", ".vvc"),
    )
)
STILL_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".webp", ".tif", ".tiff", ".bmp")
)
UNSTITCHED_SUFFIXES = frozenset((".360", ".insp", ".insv", ".osv"))


class FrameOptions(TypedDict, total=False):
    """The keyword arguments that determine the output's pixels."""

    scale: float | None
    width: int | None
    height: int | None
    size: tuple[int, int] | str | None
    view: Sequence[float] | PathLike | None
    model: PathLike
    detail: float | None
    projection: ProjectionName
    stereo: Stereo
    input_matrix: str | None
    input_transfer: str | None
    input_primaries: str | None
    input_range: str | None
    fps: float | None
    device: str
    tile: int | None


class Options(FrameOptions, total=False):
    """`Settings` as keyword arguments."""

    crop: CropRectangle | str | None
    scene: PathLike | Sequence[PathLike]
    reference_strength: float
    fields: Fields
    target: TargetName | None
    codec: str
    pixel_format: str | None
    audio_codec: AudioCodec | None
    crf: float | None
    bitrate: int | str | None
    preset: str | None
    lossless: bool
    start: float | None
    end: float | None
    drop_unsupported: bool
    cluster: str | None
    chunk_frames: int | None
    overwrite: bool
    skip_existing: bool


@dataclass(frozen=True)
class Settings:
    """The validated options of `zoomsr upscale`, under the same names."""

    scale: float | None = None
    width: int | None = None
    height: int | None = None
    size: tuple[int, int] | str | None = None  # a bounding box, or a key of `STANDARD_SIZES`
    crop: CropRectangle | Literal["auto"] | None = None
    view: ViewAngles | Path | None = None  # a path is a CSV file of keyframes
    model: str = "auto"
    detail: float | None = None  # None selects the model's default
    scene: tuple[Path, ...] = ()
    reference_strength: float = 1.0
    projection: ProjectionName = "auto"
    stereo: Stereo = "auto"
    fields: Fields = "auto"
    input_matrix: str | None = None
    input_transfer: str | None = None
    input_primaries: str | None = None
    input_range: str | None = None
    target: TargetName | None = None
    codec: str = "auto"
    pixel_format: str | None = None
    audio_codec: AudioCodec | None = None
    crf: float | None = None
    bitrate: int | None = None  # the maximum, in bits per second
    preset: str | None = None
    lossless: bool = False
    start: float | None = None  # seconds
    end: float | None = None
    fps: float | None = None  # of an image sequence
    drop_unsupported: bool = False
    device: str = "auto"
    cluster: str | None = None
    tile: int | None = None
    chunk_frames: int | None = None
    overwrite: bool = False
    skip_existing: bool = False

    @classmethod
    def from_options(cls, **options: Unpack[Options]) -> Settings:
        """Build settings from keywords, whose values may be spelled as on the command line."""
        values: dict[str, Any] = dict(options)
        if isinstance(model := values.get("model"), os.PathLike):
            values["model"] = str(Path(model).absolute())  # a file, even if it is named "best"
        for name, parse in PARSERS.items():
            if isinstance(values.get(name), str):
                values[name] = parse(values[name])
        if isinstance(view := values.get("view"), os.PathLike):
            values["view"] = Path(view)
        elif _has_length(view, 3):
            values["view"] = (*values["view"], 0.0)
        values["scene"] = to_paths(values.get("scene") or ())
        values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        return cls(**values)

    def __post_init__(self) -> None:
        self._check_choices()
        self._check_numbers()
        self._check_geometry()
        for names in MUTUALLY_EXCLUSIVE:
            if len(options := self.get_explicit_options(*names)) > 1:
                raise SettingsError(f"pass {options[0]} or {options[1]}, not both")
        kinds = [device.kind for device in self.devices]
        if self.cluster and len(kinds) > 1:
            raise SettingsError(f"--device is {self.device}, but --cluster takes one device")
        if kinds.count("gpu") > 1:
            raise SettingsError(
                f"--device is {self.device}, but may list one gpu; for several, use cuda:0,cuda:1"
            )
        if self.end is not None and self.end <= (start := self.start or 0):
            raise SettingsError(f"--end is {self.end:g}, but must come after --start ({start:g})")

    @property
    def devices(self) -> tuple[DeviceSpec, ...]:
        return parse_devices(str(self.device))

    def get_explicit_options(self, *names: str) -> list[str]:
        """Return the option spelling of each of the fields `names` that is not at its default."""
        return [_to_option(n) for n in names if getattr(self, n) != getattr(Settings, n)]

    def _check_choices(self) -> None:
        for name, choices in (
            ("scale", SCALE_FACTORS),
            ("projection", get_args(ProjectionName)),
            ("stereo", get_args(Stereo)),
            ("fields", get_args(Fields)),
            ("target", get_args(TargetName)),
            ("audio_codec", get_args(AudioCodec)),
        ):
            if self.get_explicit_options(name):
                _check_choice(name, getattr(self, name), choices)

    def _check_numbers(self) -> None:
        for name, minimum in (
            ("width", 2),
            ("height", 2),
            ("tile", MIN_TILE_SIZE),
            ("chunk_frames", 1),
            ("bitrate", MIN_BITRATE),
        ):
            _check_number(name, getattr(self, name), minimum, integer=True)
        for name in ("crf", "start", "end"):
            _check_number(name, getattr(self, name), 0)
        for name in ("detail", "reference_strength"):
            _check_number(name, getattr(self, name), 0, 1)
        _check_number("fps", self.fps, 0.01, 1000)

    def _check_geometry(self) -> None:
        if isinstance(self.size, str):
            _check_choice("size", self.size, STANDARD_SIZES)
        elif self.size is not None:
            for length in _check_tuple("size", self.size, "width", "height").values():
                _check_number("size", length, 2, integer=True)
        if self.crop not in (None, "auto"):
            for name, value in _check_tuple("crop", self.crop, "W", "H", "X", "Y").items():
                _check_number(f"crop {name}", value, 2 if name in "WH" else 0, integer=True)
        if not isinstance(self.view, Path | None):
            angles = _check_tuple("view", self.view, *VIEW_ANGLE_RANGES)
            for name, limits in VIEW_ANGLE_RANGES.items():
                _check_number(f"view {name}", angles[name], *limits)


@dataclass(frozen=True)
class PersonSettings:
    """The options that `zoomsr human` and `zoomsr fit` add."""

    refs: tuple[Path, ...]  # one for each person
    boxes: tuple[tuple[float, float, float, float], ...] = ()  # left, top, width, height
    body: Path | None = None
    cache_dir: Path | None = None

    def __post_init__(self) -> None:
        if not self.refs:
            raise SettingsError("pass at least one --ref")
        if self.boxes and len(self.boxes) != len(self.refs):
            raise SettingsError(
                f"got {len(self.boxes)} --box and {len(self.refs)} --ref;"
                " pass one --box for each --ref, or none"
            )
        for box in self.boxes:
            if len(box) != 4 or not min(box[2:]) > 0:
                raise SettingsError(
                    f"--box is {box}, not LEFT,TOP,WIDTH,HEIGHT with a positive width and height"
                )


def parse_size(text: str) -> tuple[int, int] | str:
    """Parse `WxH` into a width and a height, or return the key of a standard size."""
    if text.lower() in STANDARD_SIZES:
        return text.lower()
    if not (match := re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text)):
        names = ", ".join(STANDARD_SIZES)
        raise SettingsError(f"--size is {text}, not one of {names} or a size such as 1920x1080")
    return int(match[1]), int(match[2])


def parse_bitrate(text: str) -> int:
    """Parse text such as `60M` or `800k` into bits per second."""
    if not (match := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([kmg]?)", text.lower())):
        raise SettingsError(f"--bitrate is {text}, not bits per second such as 60M or 800k")
    return round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[match[2]])


def parse_crop(text: str) -> tuple[int, ...] | str:
    """Parse `W:H:X:Y` into four integers, or return `auto`. FFmpeg's `crop=` prefix is allowed."""
    if text == "auto":
        return text
    if not (match := re.fullmatch("(?:crop=)?" + ":".join(["([0-9]{1,9})"] * 4), text)):
        raise SettingsError(f"--crop is {text}, not auto or W:H:X:Y such as 720:360:0:60")
    return tuple(map(int, match.groups()))


def parse_view(text: str) -> tuple[float, ...] | Path:
    """Parse `YAW,PITCH,FOV[,ROLL]` into four angles, or return the path of a keyframe file."""
    try:
        angles = tuple(map(float, text.split(",")))
    except ValueError:
        angles = ()
    if len(angles) in (3, 4):
        return (*angles, 0.0)[:4]
    if not Path(text).exists():
        raise SettingsError(f"--view is {text}, not YAW,PITCH,FOV[,ROLL] or an existing CSV file")
    return Path(text)


PARSERS = {"size": parse_size, "bitrate": parse_bitrate, "crop": parse_crop, "view": parse_view}


def to_paths(paths: PathLike | Sequence[PathLike]) -> tuple[Path, ...]:
    """Convert one path or a sequence of paths to a tuple of `Path`."""
    return tuple(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))


def _to_option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _has_length(value: object, length: int) -> bool:
    return isinstance(value, tuple | list) and len(value) == length


def _check_tuple(name: str, value: Any, *element_names: str) -> dict[str, Any]:
    """Return the elements of `value` by name, or raise if it has another length."""
    if not _has_length(value, len(element_names)):
        raise SettingsError(f"{_to_option(name)} is {value!r}, not ({', '.join(element_names)})")
    return dict(zip(element_names, value, strict=True))


def _check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        allowed = ", ".join(map(str, choices))
        raise SettingsError(f"{_to_option(name)} is {value!r}, not one of {allowed}")


def _check_number(
    name: str, value: Any, minimum: float, maximum: float = math.inf, *, integer: bool = False
) -> None:
    if value is None:
        return
    if not isinstance(value, Integral if integer else Real):
        kind = "an integer" if integer else "a number"
        raise SettingsError(f"{_to_option(name)} is {value!r}, not {kind}")
    if not (minimum <= float(value) <= maximum and math.isfinite(value)):
        limits = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise SettingsError(f"{_to_option(name)} is {value}, but must be {limits}")
