"""Select the output's pixel format from the input's, the options and the encoder's formats."""

import math
from dataclasses import replace

import av

from zoomsr.errors import OutputError, SettingsError
from zoomsr.imaging.frames import PixelFormat
from zoomsr.media import pixels
from zoomsr.media.video_metadata import HDR_TRANSFERS, VideoStreamMetadata
from zoomsr.media.write.encoders import Encoder
from zoomsr.media.write.options import OutputOptions

INTERLEAVED_FORMATS = "nv12", "p010le", "bgr0", "bgra"  # PyAV converts planar frames to these
FFV1_RGB_FORMATS = {"gbrp": "bgr0", "gbrap": "bgra"}
HARDWARE_FORMATS = {  # FFmpeg lists more formats for these encoders than they can open
    "h264_amf": ("yuv420p", "nv12"),
    "av1_nvenc": ("yuv420p", "nv12", "p010le"),
    **dict.fromkeys(("h264_mf", "hevc_mf", "av1_mf"), ("nv12",)),
}


def apply_format_options(
    video_metadata: VideoStreamMetadata, codec: str, options: OutputOptions
) -> VideoStreamMetadata:
    """Return `video_metadata` with the pixel format that `options` request of `codec`."""
    source_format, target = video_metadata.pixel_format, options.target
    if options.pixel_format:
        return _replace_format(video_metadata, _parse_pixel_format(options.pixel_format))
    bit_depth, subsampling = video_metadata.bit_depth, source_format.subsampling
    if subsampling and math.prod(video_metadata.stored_subsampling or (1, 1)) >= 4:
        subsampling = (2, 2)  # such as DV's 4:1:1, which is decoded as 4:2:2
    if (
        not options.lossless
        and codec in ("h264", "hevc")
        and (bit_depth, subsampling) == (8, (2, 1))
    ):
        subsampling = (2, 2)  # few players decode 4:2:2
    if options.lossless or not target.codec:
        return replace(video_metadata, pixel_format=replace(source_format, subsampling=subsampling))
    is_hdr = video_metadata.transfer in HDR_TRANSFERS
    if codec == "h264" and not is_hdr:
        bit_depth = 8
    elif codec == "hevc":
        bit_depth = max(bit_depth, 10 if is_hdr else target.min_hevc_bit_depth)
    pixel_format = replace(
        source_format,
        bit_depth=min(bit_depth, target.max_bit_depth),
        subsampling=target.subsampling or subsampling,
        alpha=source_format.alpha and target.subsampling != (2, 2),
    )
    return replace(video_metadata, pixel_format=pixel_format, rgb_bit_depth=None)


def select_pixel_format(
    encoder: Encoder, video_metadata: VideoStreamMetadata, requested_name: str | None
) -> tuple[str, VideoStreamMetadata]:
    """Return the name of the smallest format of `encoder` that loses the fewest features.

    The second value is `video_metadata` in that format. Raises OutputError if `encoder` does not
    support `requested_name` or the frame size.
    """
    formats = _list_pixel_formats(encoder)
    if requested_name:
        name = _parse_pixel_format(requested_name).name
        if name not in formats:
            raise OutputError(
                f"{encoder.name} does not support --pixel-format {requested_name};"
                f" it supports {', '.join(formats)}"
            )
        names = [name]
    elif encoder.name == "ffv1" and video_metadata.rgb_bit_depth:
        name = pixels.get_format_name(video_metadata.pixel_format, video_metadata.rgb_bit_depth)
        return FFV1_RGB_FORMATS.get(name, name), video_metadata
    else:
        names = [name for name in formats if not pixels.is_rgb(av.VideoFormat(name))]

    def is_aligned(name: str) -> bool:
        step_x, step_y = formats[name].subsampling or (1, 1)
        return encoder.supports_odd_sizes or not (size.width % step_x or size.height % step_y)

    def rank_format(name: str) -> tuple[int, bool, int, bool]:
        return (
            len(list_lost_features(video_metadata, formats[name])),
            formats[name].bit_depth == video_metadata.rgb_bit_depth,  # YCbCr needs more bits
            av.VideoFormat(name).bits_per_pixel,
            name in INTERLEAVED_FORMATS,
        )

    size = video_metadata.size
    if size.width < encoder.min_size.width or size.height < encoder.min_size.height:
        raise OutputError(f"{encoder.name} cannot encode {size}; its minimum is {encoder.min_size}")
    if not (names := list(filter(is_aligned, names))):
        raise OutputError(f"{encoder.name} cannot encode the odd size {size}")
    name = min(names, key=rank_format)
    return name, _replace_format(video_metadata, av.VideoFormat(name))


def list_lost_features(video_metadata: VideoStreamMetadata, pixel_format: PixelFormat) -> list[str]:
    """Return the features of `video_metadata` that `pixel_format` cannot represent."""
    old, new = video_metadata.pixel_format.subsampling, pixel_format.subsampling
    is_coarser = old and (not new or new[0] > old[0] or new[1] > old[1])
    is_lost = {
        f"{video_metadata.bit_depth}-bit depth": pixel_format.bit_depth < video_metadata.bit_depth,
        f"{':'.join(pixels.SUBSAMPLINGS[old or (1, 1)])} chroma": is_coarser,
        "alpha": video_metadata.pixel_format.alpha > pixel_format.alpha,
        "colour": old and not new,
    }
    return [feature for feature in is_lost if is_lost[feature]]


def _parse_pixel_format(name: str) -> av.VideoFormat:
    try:
        if (av_format := av.VideoFormat(name)).components:
            return av_format
    except ValueError:
        pass
    raise SettingsError(
        f"--pixel-format is {name}, not an FFmpeg pixel format such as yuv420p or yuv422p10le"
    )


def _replace_format(
    video_metadata: VideoStreamMetadata, av_format: av.VideoFormat
) -> VideoStreamMetadata:
    """Return `video_metadata` with the planes of `av_format`, in the same range and matrix."""
    planar_format, rgb_bit_depth = pixels.get_planar_format(av_format), None
    if pixels.is_rgb(av_format):  # RGB is computed from 16-bit YCbCr
        planar_format, rgb_bit_depth = replace(planar_format, bit_depth=16), planar_format.bit_depth
    pixel_format = pixels.copy_colour_properties(planar_format, video_metadata.pixel_format)
    return replace(video_metadata, pixel_format=pixel_format, rgb_bit_depth=rgb_bit_depth)


def _list_pixel_formats(encoder: Encoder) -> dict[str, PixelFormat]:
    """Return the formats of `encoder` that zoomsr can produce, by FFmpeg's name."""
    if encoder.name == "rawvideo":  # the formats that Y4M defines
        planar_formats = (
            PixelFormat(bit_depth, subsampling)
            for bit_depth in (8, 10, 12, 16)
            for subsampling in (None, *pixels.SUBSAMPLINGS)
        )
        return {pixels.get_format_name(planar): planar for planar in planar_formats}
    listed_names = [av_format.name for av_format in av.Codec(encoder.name, "w").video_formats or ()]
    formats = {}
    for name in HARDWARE_FORMATS.get(encoder.name) or listed_names or ["yuv420p"]:
        if not (av_format := av.VideoFormat(name)).components:  # a hardware surface
            continue
        planar = pixels.get_planar_format(av_format)
        rgb_bit_depth = planar.bit_depth if pixels.is_rgb(av_format) else None
        is_producible = name in (
            pixels.get_format_name(planar, rgb_bit_depth),
            *INTERLEAVED_FORMATS,
        )
        is_supported = planar.alpha <= encoder.supports_alpha and (
            planar.subsampling or encoder.supports_grey
        )
        if is_producible and is_supported:
            formats[name] = planar
    return formats
