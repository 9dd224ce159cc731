"""Conversion of the arrays and PyAV frames that `upscale_frames` takes and returns."""

from typing import Any, NamedTuple

import av
import numpy as np

from zoomsr.errors import InputError
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, Size
from zoomsr.media import pixels
from zoomsr.media.colour_override import NO_OVERRIDE, ColourOverride
from zoomsr.media.containers import to_fraction
from zoomsr.media.read.letterbox import GeometryChange, letterbox_frame
from zoomsr.media.read.stream_metadata import ColourTags, build_video_metadata
from zoomsr.media.video_metadata import VideoStreamMetadata

type UserFrame = NDArray | av.VideoFrame

ARRAY_FORMATS = {  # by channel count: FFmpeg's names at 8 and at 16 bits
    1: ("gray", "gray16le"),
    3: ("rgb24", "rgb48le"),
    4: ("rgba", "rgba64le"),
}
MAX_16BIT = 65535


class FrameTemplate(NamedTuple):
    """What an output frame inherits from its input frame. It holds no pixels."""

    video_metadata: VideoStreamMetadata
    format_name: str
    attributes: dict[str, Any]  # of a PyAV frame
    dtype: np.dtype[Any] | None = None  # set for an array
    channel_shape: tuple[int, ...] = ()  # an array's dimensions after the first two


def get_frame_metadata(
    item: UserFrame, colour_override: ColourOverride = NO_OVERRIDE
) -> VideoStreamMetadata:
    """Return the metadata of a video whose frames are like `item`, or raise InputError."""
    return _get_metadata(_copy_to_av_frame(item, colour_override))


def import_frame(
    item: UserFrame,
    index: int,
    video_metadata: VideoStreamMetadata,
    colour_override: ColourOverride = NO_OVERRIDE,
) -> tuple[Frame, FrameTemplate]:
    """Return a copy of `item` in the format of `video_metadata`, and the template to export it."""
    av_frame = _copy_to_av_frame(item, colour_override)
    expected, actual = video_metadata.dynamic_range, _get_metadata(av_frame).dynamic_range
    if actual != expected:
        raise InputError(f"frame {index} is {actual}, but the first frame is {expected}")
    frame = pixels.from_av_frame(av_frame, index, video_metadata)
    frame = letterbox_frame(frame, GeometryChange(0, None, None), video_metadata)
    if not isinstance(item, av.VideoFrame):
        return frame, FrameTemplate(
            video_metadata, av_frame.format.name, {}, item.dtype, item.shape[2:]
        )
    attributes = {name: getattr(item, name) for name in ("pts", "duration", "chroma_location")}
    if item.time_base:
        attributes["time_base"] = to_fraction(item.time_base)
    return frame, FrameTemplate(video_metadata, item.format.name, attributes)


def export_frame(frame: Frame, template: FrameTemplate) -> UserFrame:
    """Return `frame` with the type, pixel format, colour tags and timestamps of `template`."""
    metadata = template.video_metadata
    av_frame = pixels.to_av_frame(frame, metadata.rgb_bit_depth)
    if not metadata.rgb_bit_depth:
        # The guessed matrix is written, since a consumer would guess differently at the new size.
        av_frame.colorspace = metadata.matrix
        av_frame.color_range = pixels.FULL_RANGE if frame.pixel_format.full_range else 1
    av_format = av.VideoFormat(template.format_name)
    if av_format.has_palette or av_format.is_bayer:  # it cannot represent the upscaled colours
        av_format = av.VideoFormat("rgba" if frame.pixel_format.alpha else "rgb24")
    if av_frame.format.name != av_format.name:
        av_frame = pixels.repack_frame(av_frame, av_format.name)
    if template.dtype is None:
        av_frame.color_primaries, av_frame.color_trc = metadata.primaries, metadata.transfer
        for name, value in template.attributes.items():
            setattr(av_frame, name, value)
        return av_frame
    array: NDArray = np.array(av_frame.to_ndarray()).reshape(
        *frame.size[::-1], *template.channel_shape
    )
    return (array / MAX_16BIT if template.dtype.kind == "f" else array).astype(template.dtype)


def _get_metadata(frame: av.VideoFrame) -> VideoStreamMetadata:
    tags = ColourTags(chroma_location=frame.chroma_location).merge_frame_tags(frame)
    return build_video_metadata(frame.format, Size(frame.width, frame.height), tags)


def _copy_to_av_frame(item: UserFrame, colour_override: ColourOverride) -> av.VideoFrame:
    """Return a copy, since the caller may reuse its buffer, with the override applied."""
    if not isinstance(item, av.VideoFrame):
        return colour_override.tag_frame(_convert_array(item))
    if not (item.width and item.height and item.format.components):
        raise InputError(
            f"a frame must have pixels in system memory, not {item.width}x{item.height} in"
            f" {item.format.name}"
        )
    planar = pixels.to_planar(item)
    copy = av.VideoFrame(item.width, item.height, planar.format.name)
    bit_depth = pixels.get_planar_format(planar.format).bit_depth
    for source, target in zip(planar.planes, copy.planes, strict=True):
        pixels.get_plane_view(target, bit_depth)[...] = pixels.get_plane_view(source, bit_depth)
    for name in ("colorspace", "color_range", "color_primaries", "color_trc", "chroma_location"):
        setattr(copy, name, getattr(item, name))
    if not item.color_range and (pixels.is_grey(item.format) or "yuvj" in item.format.name):
        copy.color_range = pixels.FULL_RANGE
    return colour_override.tag_frame(copy)


def _convert_array(array: NDArray) -> av.VideoFrame:
    if not isinstance(array, np.ndarray):
        raise InputError(
            f"a frame must be a NumPy array or an av.VideoFrame, not {type(array).__name__}"
        )
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in ARRAY_FORMATS or not array.size:
        raise InputError(
            "a frame's shape must be (height, width) or (height, width, channels) with 1, 3 or 4"
            f" channels, not {array.shape}"
        )
    if array.dtype.kind == "f":
        if not (array.min() > -1 and array.max() < 2):  # it allows a filter's overshoot, not NaN
            raise InputError(
                f"a float frame must have values from 0 to 1, not {array.min()} to {array.max()}"
            )
        array = np.rint(array.astype(np.float32).clip(0, 1) * MAX_16BIT).astype(np.uint16)
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise InputError(f"a frame's dtype must be uint8, uint16 or a float, not {array.dtype}")
    array = np.array(array, f"<u{array.itemsize}", order="C")
    format_name = ARRAY_FORMATS[channel_count][array.itemsize - 1]
    return av.VideoFrame.from_ndarray(
        array.reshape(array.shape[: 2 + (channel_count > 1)]), format_name
    )
