"""`--crop`: the first stage, which removes borders from the source's frames."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from zoomsr.cache import compute_cache_key, get_cache_directory
from zoomsr.callbacks import Callbacks, Notice, Progress
from zoomsr.errors import InputError
from zoomsr.files import write_bytes_atomically
from zoomsr.imaging.borders import detect_active_region
from zoomsr.imaging.cropping import crop_frame
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.regions import Region
from zoomsr.media.boxes.spherical import override_projection
from zoomsr.media.video_metadata import VideoStreamMetadata
from zoomsr.pipeline.protocols import FrameSource, Stage
from zoomsr.pipeline.sources.mapped import MappedSource
from zoomsr.settings import CropRectangle, Settings

DETECTION_VERSION = 1
SAMPLE_POSITIONS = tuple((np.arange(16) + 0.5) / 16)  # fractions of the duration
HINT_POSITIONS = 0.5, 0.1, 0.3, 0.7, 0.9
MIN_HINTED_FRACTION = 0.04  # of the width or the height; thinner borders are not worth a notice
STANDARD_ASPECT_RATIOS = Fraction(4, 3), Fraction(16, 9)
# DVD and DV tag all 720 pixels as the picture, but many fill only the 704 of analogue video.
MAX_ASPECT_ERROR = 0.03


@dataclass(frozen=True)
class CropStage(Stage):
    source_metadata: VideoStreamMetadata
    region: Region  # of the stored frame
    is_detected: bool = False

    @property
    def rectangle(self) -> str:
        """The region as `W:H:X:Y`, in the upright image."""
        metadata = self.source_metadata
        visible = _get_visible_region(metadata)
        region = _orient_region(
            self.region.make_relative_to(visible), visible, metadata.display_axes
        )
        return f"{region.width}:{region.height}:{region.left}:{region.top}"

    def map_source(self, source: FrameSource) -> FrameSource:
        size = Size(self.region.width, self.region.height)
        metadata = replace(source.video_metadata, size=size, crop=None, spherical=None)
        if self.is_detected:
            metadata = replace(metadata, sample_aspect_ratio=_correct_aspect_ratio(metadata))
        return MappedSource(source, metadata, self.get_key_fields(), self._crop_frame)

    def get_key_fields(self) -> dict[str, object]:
        return {"crop": self.region}

    def _crop_frame(self, frame: Frame) -> Frame:
        """Crop `frame`, in proportion if the video's size changes midway."""
        (width, height), region = self.source_metadata.size, self.region
        top, left = (
            region.top * frame.size.height // height,
            region.left * frame.size.width // width,
        )
        bottom = -(-region.bottom * frame.size.height // height)
        right = -(-region.right * frame.size.width // width)
        return crop_frame(frame, Region(top, bottom, left, right))


def plan_crop(
    source: FrameSource, settings: Settings, scan_callbacks: Callbacks | None
) -> tuple[CropStage | None, list[Notice]]:
    """Return the stage that `--crop` requests, if any, and the notices about borders.

    With `scan_callbacks`, the source has been scanned, and `auto` examines every selected frame.
    Otherwise it estimates the rectangle from a few.
    """
    metadata, crop = source.video_metadata, settings.crop
    tagged = override_projection(metadata, settings.projection, settings.stereo)
    if tagged.spherical or tagged.stereo != "mono" or settings.projection == "eac" or settings.view:
        if isinstance(crop, tuple):
            raise InputError(
                "--crop would break a panorama or a stereo pair; use --view, or add"
                " --projection flat and --stereo mono"
            )
        return None, [Notice("ignoring --crop: it is a panorama or a stereo pair")] * bool(crop)
    if not crop:
        return None, _hint_at_bars(source) if source.container else []
    if crop != "auto":
        return CropStage(metadata, _locate_rectangle(crop, metadata)), []
    region = _detect_region(source, scan_callbacks)
    if region == _get_visible_region(metadata):
        return None, [Notice("--crop auto found no borders", warning=False)]
    stage = CropStage(metadata, region, is_detected=True)
    return stage, [Notice(f"cropping to {stage.rectangle} (W:H:X:Y)", warning=False)]


def _locate_rectangle(rectangle: CropRectangle, metadata: VideoStreamMetadata) -> Region:
    """Return the region of the stored frame that a player shows at `rectangle`."""
    (width, height, x, y), visible = rectangle, _get_visible_region(metadata)
    x_to_x, x_to_y, y_to_x, y_to_y = metadata.display_axes
    upright = _orient_region(visible.make_relative_to(visible), visible, metadata.display_axes)
    if x + width > upright.width or y + height > upright.height:
        raise InputError(
            f"--crop is {width}:{height}:{x}:{y}, which extends past its"
            f" {upright.width}x{upright.height} pixels"
        )
    inverse = x_to_x, y_to_x, x_to_y, y_to_y
    region = _orient_region(Region(y, y + height, x, x + width), upright, inverse)
    return region.shift_by(visible.top, visible.left)


def _orient_region(region: Region, frame: Region, axes: tuple[int, int, int, int]) -> Region:
    """Return `region` of an image with the size of `frame`, after rotating or mirroring it."""
    x_to_x, x_to_y, y_to_x, y_to_y = axes
    top, bottom, left, right = region
    if x_to_x + x_to_y < 0:
        left, right = frame.width - right, frame.width - left
    if y_to_x + y_to_y < 0:
        top, bottom = frame.height - bottom, frame.height - top
    return Region(top, bottom, left, right) if x_to_x else Region(left, right, top, bottom)


def _get_visible_region(metadata: VideoStreamMetadata) -> Region:
    """Return the region that is left by the container's own crop."""
    left, right, top, bottom = metadata.crop.to_pixels(metadata.size) if metadata.crop else [0] * 4
    return Region(top, metadata.size.height - bottom, left, metadata.size.width - right)


def _correct_aspect_ratio(metadata: VideoStreamMetadata) -> Fraction | None:
    """Return the sample aspect ratio that makes a nearly standard anamorphic picture exactly so."""
    aspect, (width, height) = metadata.sample_aspect_ratio, metadata.size
    if aspect and aspect != 1:
        for standard in STANDARD_ASPECT_RATIOS:
            if abs(aspect * width / height / standard - 1) < MAX_ASPECT_ERROR:
                return standard * height / width
    return aspect


def _detect_region(source: FrameSource, scan_callbacks: Callbacks | None) -> Region:
    """Return the region inside the borders. The result of a full scan is cached."""
    if not scan_callbacks:
        return _examine_frames(source, SAMPLE_POSITIONS)
    frame_range, size = source.frame_range, source.video_metadata.size
    key = compute_cache_key(
        "crop", DETECTION_VERSION, source=source.digest, frames=frame_range, size=size
    )
    with suppress(OSError, ValueError, TypeError):
        return Region(*json.loads((get_cache_directory("crops") / key).read_bytes()))

    def read_frames() -> Iterator[Frame]:
        with closing(source.read_frames(frame_range)) as frames:
            for done, frame in enumerate(frames, 1):
                scan_callbacks.progress(Progress("finding borders", done, len(frame_range)))
                yield frame

    region = _examine_frames(source, SAMPLE_POSITIONS, read_frames())
    with suppress(OSError):  # a read-only cache only means another scan next time
        write_bytes_atomically(get_cache_directory("crops") / key, json.dumps(region).encode())
    return region


def _examine_frames(
    source: FrameSource, positions: Iterable[float], frames: Iterable[Frame] = ()
) -> Region:
    """Return the visible region inside the borders of `frames` and of samples at `positions`."""
    metadata, visible = source.video_metadata, _get_visible_region(source.video_metadata)
    positions = [0] if len(source.frame_range) == 1 and not source.container else positions
    samples = [frame for position in positions for frame in source.sample_frames(position, 1)]
    region = detect_active_region(frames, samples, metadata.size).intersect_with(visible)
    return region if min(region.width, region.height) > 1 else visible


def _hint_at_bars(source: FrameSource) -> list[Notice]:
    """Return a notice if a few frames have bars. Without bars, only one frame is decoded."""
    visible = _get_visible_region(source.video_metadata)
    for positions in (HINT_POSITIONS[:1], HINT_POSITIONS):
        region = _examine_frames(source, positions)
        kept_fraction = min(region.width / visible.width, region.height / visible.height)
        if kept_fraction > 1 - MIN_HINTED_FRACTION:
            return []
    return [Notice("it has black bars; --crop auto removes them", warning=False)]
