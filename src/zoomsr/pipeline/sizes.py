"""Chooses the output size. A requested size is a display size: after crop, aspect and rotation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from zoomsr.callbacks import Notice
from zoomsr.errors import InputError, InputTooLargeError
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Projection
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.media.write.targets import TARGETS, Target
from zoomsr.settings import (
    HEADSET_MAX_DIMENSION,
    HEADSET_MAX_PIXELS,
    MAX_DIMENSION,
    MAX_PIXELS,
    SCALE_FACTORS,
    STANDARD_SIZES,
    Settings,
)

DEFAULT_SCALES = 2, 3, 4
PANORAMA_DEFAULT_MAX_WIDTH = STANDARD_SIZES["8k"][0]


class OutputSize(NamedTuple):
    size: Size  # as stored
    sample_aspect_ratio: Fraction | None
    label: str  # for the output's name
    option: str  # that requests this size
    notices: tuple[Notice, ...] = ()


def choose_output_size(
    metadata: VideoStreamMetadata,
    projection: Projection,
    alignment: tuple[int, int],
    settings: Settings,
    frame_rate: Fraction | None = None,
) -> OutputSize:
    """Return the size that `settings` request, with stored dimensions aligned to `alignment`.

    `frame_rate` is None unless the output is a video, and only then does `--target` apply.
    """
    target = TARGETS[settings.target] if settings.target and frame_rate else Target()
    calculator = _SizeCalculator(metadata, projection, alignment, target.square_pixels)
    if settings.scale:
        output = calculator.scale_by(settings.scale)
    elif isinstance(settings.size, str):
        output = calculator.fit_standard_size(settings.size)
    elif settings.size or settings.width or settings.height:
        output = calculator.fit_inside(*settings.size or (settings.width, settings.height))
    elif target.frame_sizes:
        output = calculator.choose_standard_size(target.frame_sizes)
    else:
        max_pixel_rate = target.max_pixel_rate or math.inf
        output = calculator.choose_default(max_pixel_rate / float(frame_rate or 1))
    if calculator.get_factor(output) < 1:
        size = get_display_size(metadata)
        raise InputTooLargeError(f"at {size}, it is already larger than {output.option}")
    if not _is_within_limits(output.size):
        limit = f"{MAX_DIMENSION} pixels a side and {MAX_PIXELS // 10**6} megapixels"
        largest = calculator.find_largest(SCALE_FACTORS[2:], _is_within_limits, MAX_DIMENSION)
        advice = largest.option if largest else "no larger size"
        raise InputError(f"{output.size} is past the limit of {limit}; {advice} would fit")
    if calculator.is_panorama and not _is_within_8k(output.size):
        warning = Notice(f"{output.size} is past 8K, which is the most that headsets decode")
        return output._replace(notices=(*output.notices, warning))
    return output


def get_display_size(metadata: VideoStreamMetadata) -> Size:
    """Return the size after the container's crop, the sample aspect ratio and the rotation."""
    width, height = _get_visible_size(metadata, metadata.size)
    size = Size(max(round(width * (metadata.sample_aspect_ratio or 1)), 1), height)
    return Size(*size[::-1]) if metadata.rotation_quadrants % 2 else size


@dataclass(frozen=True)
class _SizeCalculator:
    metadata: VideoStreamMetadata
    projection: Projection
    alignment: tuple[int, int]
    square_pixels: bool

    @property
    def is_panorama(self) -> bool:
        return bool(self.metadata.spherical or self.projection.wraps)

    def get_factor(self, output: OutputSize) -> float:
        """Return the larger of the horizontal and the vertical scale factor."""
        return max(new / old for new, old in zip(output.size, self.metadata.size, strict=True))

    def scale_by(self, scale: float) -> OutputSize:
        """Multiply the stored dimensions by `scale`, and one by more if pixels must be square."""
        aspect, stretch = self.metadata.sample_aspect_ratio, (Fraction(1), Fraction(1))
        if self.square_pixels and aspect:
            aspect, stretch = Fraction(1), (max(aspect, stretch[0]), max(1 / aspect, stretch[1]))
        is_exact = scale % 1 == 0 and max(stretch) == 1 and len(self.projection.faces) == 1
        alignment = self.alignment if is_exact else self._get_face_alignment()
        width, height = (
            _round_to_multiple(length * Fraction(scale) * factor, multiple)
            for length, factor, multiple in zip(self.metadata.size, stretch, alignment, strict=True)
        )
        return OutputSize(Size(width, height), aspect, f"x{scale:g}", f"-x{scale:g}")

    def fit_standard_size(self, name: str) -> OutputSize:
        """Fit inside a standard frame in the input's orientation. A panorama takes its width."""
        width, height = STANDARD_SIZES[name]
        display_size = get_display_size(self.metadata)
        if self.is_panorama:
            output = self.fit_inside(width, None)
        elif display_size.height > display_size.width:
            output = self.fit_inside(height, width)
        else:
            output = self.fit_inside(width, height)
        return output._replace(label=name, option=f"--size {name}")

    def fit_inside(self, width: int | None, height: int | None) -> OutputSize:
        """Return the largest square-pixel size that displays within `width` and `height`."""
        metadata = self.metadata
        visible = _get_visible_size(metadata, metadata.size)
        lengths = visible.width * Fraction(metadata.sample_aspect_ratio or 1), visible.height
        limits = (height, width) if metadata.rotation_quadrants % 2 else (width, height)
        factor = min(Fraction(limit) / lengths[axis] for axis, limit in enumerate(limits) if limit)
        stored_lengths = []
        for axis, multiple in enumerate(self._get_face_alignment()):
            crop_ratio, limit = Fraction(metadata.size[axis], visible[axis]), limits[axis]
            length = _round_to_multiple(lengths[axis] * factor * crop_ratio, multiple)
            if width and height and limit and length >= (limit + 1) * crop_ratio:
                length = max(length - multiple, multiple)
            stored_lengths.append(length)
        size, aspect = Size(*stored_lengths), metadata.sample_aspect_ratio and Fraction(1)
        if width and height:
            return OutputSize(size, aspect, f"{width}x{height}", f"--size {width}x{height}")
        name, requested = ("width", width) if width else ("height", height)
        actual = _get_visible_size(metadata, size)[limits.index(requested)]
        text = f"its {name} will be {actual}, the nearest to {requested} that its format allows"
        notices = () if actual == requested else (Notice(text),)
        return OutputSize(size, aspect, f"{name[0]}{requested}", f"--{name} {requested}", notices)

    def choose_standard_size(self, frame_sizes: tuple[Size, ...]) -> OutputSize:
        """Return the largest of `frame_sizes` that is a default scale at most, or the smallest."""
        names = (name for name, size in STANDARD_SIZES.items() if size in frame_sizes)
        smallest, *others = map(self.fit_standard_size, names)
        for output in reversed(others):
            if self.get_factor(output) <= max(DEFAULT_SCALES) and _is_within_8k(output.size):
                break
        else:
            output = smallest
        notice = Notice(f"upscaling to {output.label}, for --target", warning=False)
        return output._replace(notices=(*output.notices, notice))

    def choose_default(self, max_pixels: float) -> OutputSize:
        """Return the largest of `DEFAULT_SCALES` that is within 8K, or else the largest width."""
        max_width = PANORAMA_DEFAULT_MAX_WIDTH if self.is_panorama else HEADSET_MAX_DIMENSION

        def is_allowed(size: Size) -> bool:
            return size.width <= max_width and math.prod(size) <= max_pixels and _is_within_8k(size)

        limit = "8K" if max_pixels >= HEADSET_MAX_PIXELS else "the pixel rate of --target"
        if not (output := self.find_largest(DEFAULT_SCALES, is_allowed, max_width)):
            size = self.metadata.size
            raise InputTooLargeError(f"at {size}, it already reaches {limit}; pass -x or --width")
        reason = "" if output.label == "x4" else f", the most that stays within {limit}"
        text = f"upscaling {output.option.replace('-x', 'x')}{reason}"
        return output._replace(notices=(Notice(text, warning=False),))

    def find_largest(
        self, scales: tuple[float, ...], is_allowed: Callable[[Size], bool], max_width: int
    ) -> OutputSize | None:
        """Return the largest allowed of `scales`, or else the largest allowed width."""
        for scale in reversed(scales):
            if is_allowed((output := self.scale_by(scale)).size):
                return output
        for width in range(max_width, get_display_size(self.metadata).width, -4):
            if is_allowed((output := self.fit_inside(width, None)).size) and not output.notices:
                return output
        return None

    def _get_face_alignment(self) -> tuple[int, ...]:
        """Return the multiples that give each eye and each cubemap face whole chroma samples."""
        return tuple(
            multiple * eye_count * (face_count if length % face_count == 0 else 1)
            for length, multiple, eye_count, face_count in zip(
                self.metadata.size,
                self.alignment,
                self.projection.eyes,
                self.projection.face_grid,
                strict=True,
            )
        )


def _get_visible_size(metadata: VideoStreamMetadata, size: Size) -> Size:
    return metadata.crop.get_visible_size(size) if metadata.crop else size


def _round_to_multiple(length: Fraction, multiple: int) -> int:
    """Round half up, so that -x1 never shrinks a frame."""
    return max(math.floor(length / multiple + Fraction(1, 2)), 1) * multiple


def _is_within_8k(size: Size) -> bool:
    return max(size) <= HEADSET_MAX_DIMENSION and math.prod(size) <= HEADSET_MAX_PIXELS


def _is_within_limits(size: Size) -> bool:
    return max(size) <= MAX_DIMENSION and math.prod(size) <= MAX_PIXELS
