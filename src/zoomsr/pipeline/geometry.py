"""The output's size and metadata, and the projection in which frames are upscaled."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from zoomsr.callbacks import Notice
from zoomsr.engine.protocols import OutputFormat
from zoomsr.errors import InputError
from zoomsr.imaging.camera import View
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.imaging.projection import Equirect, Flat, Projection
from zoomsr.imaging.seam import detect_seam
from zoomsr.media.boxes import spherical
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline import sizes
from zoomsr.pipeline.view import resolve_view
from zoomsr.settings import Settings

STEREO_NAME = re.compile(r"(?<![a-z])(h?sbs|h?tb)(?![a-z])", re.IGNORECASE)
HALF_SPHERE_NAME = re.compile(r"(?<!\d)180(?![\dp])")
SAMPLE_POSITIONS = (0, 0.35, 0.7)  # fractions of the duration
SEAM_MISMATCH = "its left and right edges do not meet: is it equirectangular?"
UNTAGGED_PANORAMA = (
    "it looks like an equirectangular panorama but has no 360° metadata, so the output will play"
    " as flat; pass --projection equirect to tag it"
)

type FrameSampler = Callable[[], Iterable[Frame]]


@dataclass(frozen=True)
class Geometry:
    video_metadata: VideoStreamMetadata  # of the output
    projection: Projection  # of the output
    source_projection: Projection
    factor: float
    label: str  # for the output's default name
    notices: tuple[Notice, ...]
    view: View | None = None

    def make_output_format(self, pixel_format: PixelFormat, from_rgb: bool = False) -> OutputFormat:
        size = self.video_metadata.size
        return OutputFormat(size, pixel_format, self.projection, from_rgb, self.view)


class ResolvedProjection(NamedTuple):
    video_metadata: VideoStreamMetadata  # with `--projection` and `--stereo` applied
    projection: Projection
    notices: list[Notice]


def resolve_geometry(
    name: str,
    video_metadata: VideoStreamMetadata,
    settings: Settings,
    sample_frames: FrameSampler,
    alignment: tuple[int, int] = (1, 1),
    frame_rate: Fraction | None = None,
) -> Geometry:
    """Return the output's geometry, whose width and height are multiples of `alignment`."""
    tagged, projection, notices = resolve_projection(name, video_metadata, settings, sample_frames)
    if settings.view:
        view = resolve_view(tagged, projection, settings, alignment)
        flat = replace(
            tagged,
            spherical=None,
            size=view.size,
            sample_aspect_ratio=Fraction(1),
            crop=None,
            stereo="mono",
            eyes_swapped=False,
            custom_stereo=False,
        )
        return Geometry(flat, Flat(), projection, view.scale, "view", tuple(notices), view)
    output = sizes.choose_output_size(tagged, projection, alignment, settings, frame_rate)
    factor = max(new / old for new, old in zip(output.size, video_metadata.size, strict=True))
    return Geometry(
        replace(tagged, size=output.size, sample_aspect_ratio=output.sample_aspect_ratio),
        projection,
        projection,
        min(factor, settings.scale or factor),  # rounding up to an even size does not count
        output.label,
        (*output.notices, *notices),
    )


def resolve_projection(
    name: str, video_metadata: VideoStreamMetadata, settings: Settings, sample_frames: FrameSampler
) -> ResolvedProjection:
    """Return the input's projection. `sample_frames` is called only if pixels must decide it."""
    size = video_metadata.size
    tagged = spherical.override_projection(video_metadata, settings.projection, settings.stereo)
    eyes = spherical.EYE_GRIDS[tagged.stereo]
    if min(size.width // eyes[0], size.height // eyes[1]) < 1:
        raise InputError(f"{size} is too small to hold two eyes")
    projection, warnings = spherical.resolve_projection(tagged, settings.projection, sample_frames)
    warnings = list(warnings)
    if settings.projection == "equirect":
        if _count_seam_votes(sample_frames(), eyes) < 0:
            warnings.append(SEAM_MISMATCH)
    elif settings.projection == "auto" and not tagged.spherical:
        eye_aspect = size.width * eyes[1] / (size.height * eyes[0])
        pixel_aspects = 1, video_metadata.sample_aspect_ratio or 1
        is_two_to_one = any(abs(eye_aspect * aspect - 2) < 0.01 for aspect in pixel_aspects)
        if is_two_to_one and settings.view:
            projection = Equirect(eyes)
            warnings += [SEAM_MISMATCH] * (_count_seam_votes(sample_frames(), eyes) < 0)
        elif is_two_to_one and _count_seam_votes(sample_frames(), eyes) > 0:
            projection = Equirect(eyes)
            warnings.append(UNTAGGED_PANORAMA)
        if HALF_SPHERE_NAME.search(name):
            warnings.append("its name says 180, but it has no tags; see --projection")
    if settings.stereo == "auto" and video_metadata.stereo == "mono" and STEREO_NAME.search(name):
        warnings.append("its name says stereo, but it has no tags; see --stereo")
    return ResolvedProjection(tagged, projection, list(map(Notice, warnings)))


def validate_source_size(size: Size, settings: Settings) -> None:
    """Refuse an input by the `size` in its header, if that alone shows it to be too large."""
    needs_more = "crop", "view", "width", "height", "size", "target"
    if not settings.get_explicit_options(*needs_more):
        sizes.choose_output_size(VideoStreamMetadata(size, PixelFormat()), Flat(), (1, 1), settings)


def sample_evenly(sample_frames: Callable[[float, int], list[Frame]]) -> Iterator[Frame]:
    """Yield a few frames from across a video, given its source's `sample_frames` method."""
    for position in SAMPLE_POSITIONS:
        yield from sample_frames(position, 1)


def _count_seam_votes(frames: Iterable[Frame], eyes: tuple[int, int]) -> int:
    """Return how many more frames wrap horizontally than do not."""
    votes = [
        detect_seam(Flat(eyes).get_eye_regions(frame.size)[0].crop_array(frame.get_luma_8bit()))
        for frame in frames
    ]
    return votes.count(True) - votes.count(False)
