"""Conversion between PyAV's frames and zoomsr's."""

from dataclasses import replace

import av
import numpy as np
from av.video.plane import VideoPlane

from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, PixelFormat
from zoomsr.media.video_metadata import LUMA_COEFFICIENTS, RGB, UNSPECIFIED, VideoStreamMetadata

SUBSAMPLINGS = {(2, 2): "420", (2, 1): "422", (1, 1): "444"}
GBRA = (1, 2, 0, 3)  # the RGBA channel in each of FFmpeg's planes
INTERPOLATION = "LANCZOS"
FULL_RANGE = 2  # AVColorRange


def is_rgb(av_format: av.VideoFormat) -> bool:
    """Return whether `av_format` is RGB or paletted."""
    return av_format.is_rgb or av_format.has_palette


def is_grey(av_format: av.VideoFormat) -> bool:
    """Return whether `av_format` is greyscale, with or without alpha."""
    return len(av_format.components) < 3 and not av_format.has_palette


def get_planar_format(av_format: av.VideoFormat) -> PixelFormat:
    """Return the smallest planar pixel format that represents `av_format` without loss."""
    components = av_format.components
    has_alpha = len(components) in (2, 4) or av_format.has_palette
    bit_count = max(component.bits for component in components)
    bit_depth = next((depth for depth in (8, 10, 12) if bit_count <= depth), 16)
    if len(components) < 3 and not has_alpha:
        return PixelFormat(bit_depth, None)
    x_factor = 1 + (av_format.chroma_width(16) < 16)
    y_factor = 1 + (x_factor == 2 and av_format.chroma_height(16) < 16)
    if has_alpha and bit_depth == 12 and y_factor == 2:
        bit_depth = 16  # FFmpeg has no yuva420p12
    return PixelFormat(bit_depth, (x_factor, y_factor), has_alpha)


def get_format_name(pixel_format: PixelFormat, rgb_bit_depth: int | None = None) -> str:
    """Return FFmpeg's name for `pixel_format`, or for planar RGB if `rgb_bit_depth` is given."""
    bit_depth, alpha = rgb_bit_depth or pixel_format.bit_depth, "a" * pixel_format.alpha
    if rgb_bit_depth:
        family = f"gbr{alpha}p"
    elif pixel_format.subsampling:
        family = f"yuv{alpha}{SUBSAMPLINGS[pixel_format.subsampling]}p"
    else:
        family = "gray"
    return family if bit_depth == 8 else f"{family}{bit_depth}le"


def to_planar(frame: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` with one plane per channel and its range unchanged."""
    planar_format = get_planar_format(frame.format)
    name = get_format_name(planar_format, planar_format.bit_depth if is_rgb(frame.format) else None)
    return frame if frame.format.name.replace("yuvj", "yuv") == name else repack_frame(frame, name)


def repack_frame(frame: av.VideoFrame, format_name: str) -> av.VideoFrame:
    """Convert `frame` to another FFmpeg pixel format of its family, with its range unchanged."""
    if is_rgb(frame.format):
        return frame.reformat(format=format_name, interpolation=INTERPOLATION)
    # swscale treats all greyscale as full range.
    has_grey = is_grey(frame.format) or is_grey(av.VideoFormat(format_name))
    name = "JPEG" if frame.color_range == FULL_RANGE or has_grey else "MPEG"
    repacked = frame.reformat(
        format=format_name, interpolation=INTERPOLATION, src_color_range=name, dst_color_range=name
    )
    repacked.color_range, repacked.colorspace = frame.color_range, frame.colorspace
    return repacked


def from_av_frame(frame: av.VideoFrame, index: int, metadata: VideoStreamMetadata) -> Frame:
    """Convert `frame` to `metadata.pixel_format`, from whatever format, range and matrix it has."""
    target_format = metadata.pixel_format
    pixel_format = copy_colour_properties(get_planar_format(frame.format), target_format)
    planes = [get_plane_view(plane, pixel_format.bit_depth) for plane in to_planar(frame).planes]
    if is_rgb(frame.format):
        rgb = np.dstack([planes[GBRA.index(channel)] for channel in range(len(planes))])
        source_frame = colour.frame_from_rgb(index, rgb, pixel_format.bit_depth)
        return colour.convert_pixel_format(source_frame, target_format)
    if frame.color_range:
        pixel_format = replace(pixel_format, full_range=frame.color_range == FULL_RANGE)
    elif not pixel_format.subsampling and target_format.subsampling:
        pixel_format = replace(pixel_format, full_range=True)
    if frame.colorspace not in (UNSPECIFIED, RGB, metadata.matrix):
        matrix = LUMA_COEFFICIENTS.get(frame.colorspace, PixelFormat.matrix)
        pixel_format = replace(pixel_format, matrix=matrix)
    source_frame = Frame(index, dict(zip(pixel_format.planes, planes, strict=True)), pixel_format)
    return colour.convert_pixel_format(source_frame, target_format)


def get_luma_8bit(frame: av.VideoFrame) -> NDArray:
    """Return the top eight bits of the luma plane, or of the green plane for RGB."""
    bit_depth = get_planar_format(frame.format).bit_depth
    code_values = get_plane_view(to_planar(frame).planes[0], bit_depth)
    return code_values if bit_depth == 8 else (code_values >> bit_depth - 8).astype(np.uint8)


def to_av_frame(frame: Frame, rgb_bit_depth: int | None) -> av.VideoFrame:
    """Copy `frame` into a new PyAV frame, with no picture type or side data to steer an encoder."""
    planes = list(frame.planes.values())
    if rgb_bit_depth:
        rgb = colour.frame_to_rgb(frame, rgb_bit_depth)
        planes = [rgb[..., channel] for channel in GBRA[: len(planes)]]
    av_frame = av.VideoFrame(*frame.size, get_format_name(frame.pixel_format, rgb_bit_depth))
    for values, plane in zip(planes, av_frame.planes, strict=True):
        get_plane_view(plane, rgb_bit_depth or frame.pixel_format.bit_depth)[...] = values
    return av_frame


def copy_colour_properties(pixel_format: PixelFormat, template: PixelFormat) -> PixelFormat:
    """Return `pixel_format` with the range, matrix and chroma siting of `template`."""
    return replace(
        template,
        bit_depth=pixel_format.bit_depth,
        subsampling=pixel_format.subsampling,
        alpha=pixel_format.alpha,
    )


def get_plane_view(plane: VideoPlane, bit_depth: int) -> NDArray:
    """Return a writable array view of `plane`, without its row padding."""
    values: NDArray = np.frombuffer(plane, np.uint8 if bit_depth == 8 else np.uint16)
    return values.reshape(plane.height, -1)[:, : plane.width]
