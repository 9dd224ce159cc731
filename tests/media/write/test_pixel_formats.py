"""Every input pixel format keeps its colours and its alpha in every default output."""

import re

import av
import numpy as np
import pytest
from helpers import decode_video
from output_helpers import upscale_2x

WIDTH, HEIGHT = 16, 16
RGBA = (224, 150, 40, 160)
JPEG_RANGE, MPEG_RANGE = 2, 1


def list_storable_formats():
    """Return FFV1's formats, which cover every planar layout, and packed ones of other codecs."""
    formats = {f.name: "ffv1" for f in av.Codec("ffv1", "w").video_formats}
    formats |= {f.name: "png" for f in av.Codec("png", "w").video_formats}
    formats |= dict.fromkeys(("nv12", "nv21", "yuyv422", "uyvy422", "rgb565le"), "rawvideo")
    formats |= dict.fromkeys(("yuvj420p", "yuvj422p", "yuvj444p"), "mjpeg")
    # FFmpeg's scaler cannot write Bayer or floating-point formats, and it dithers monochrome.
    return sorted(item for item in formats.items() if not re.search("bayer|f16|f32|mono", item[0]))


def list_cases():
    for name, codec in list_storable_formats():
        is_yuv = codec == "ffv1" and name.startswith(("yuv", "gray"))
        for color_range in (MPEG_RANGE, JPEG_RANGE) if is_yuv else (0,):
            yield name, codec, color_range


def write_flat_video(pixel_format, codec, color_range):
    path = "in.nut" if codec == "rawvideo" else "in.mov" if codec == "png" else "in.mkv"
    frame = av.VideoFrame.from_ndarray(np.full((HEIGHT, WIDTH, 4), RGBA, np.uint8), "rgba")
    if pixel_format == "pal8":
        palette = np.full((256, 4), np.roll(RGBA, 1), np.uint8)  # ARGB
        frame = av.VideoFrame.from_ndarray((np.zeros((HEIGHT, WIDTH), np.uint8), palette), "pal8")
    else:
        frame = frame.reformat(format=pixel_format, dst_color_range=color_range or None)
    with av.open(path, "w") as container:
        stream = container.add_stream(
            codec, 25, {"strict": "-2", "level": "3"} if codec == "ffv1" else {}
        )
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = WIDTH, HEIGHT, pixel_format
        context.color_range = frame.color_range = color_range or frame.color_range
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def measure_rgba(path):
    """Return the mean colour, as FFmpeg converts it according to the frame's tags."""
    (frame,) = decode_video(path)
    rgba = frame.to_ndarray(format="rgba64le").mean((0, 1)) / 257
    if frame.format.name.startswith("gray") and frame.color_range == MPEG_RANGE:
        rgba[:3] = (rgba[:3] - 16) * 255 / 219  # its scaler converts all grey as full range
    return rgba


@pytest.mark.parametrize(("pixel_format", "codec", "color_range"), list(list_cases()))
def test_default_outputs_keep_colour_and_alpha(pixel_format, codec, color_range):
    source = write_flat_video(pixel_format, codec, color_range)
    expected = measure_rgba(source)
    for name in (None, "out.mov", "out.webm"):
        result = upscale_2x(source, name, detail=0, drop_unsupported=name is not None)
        drops_alpha = any("alpha" in warning for warning in result.warnings)
        expected_rgba = [*expected[:3], 255 if drops_alpha else expected[3]]
        assert measure_rgba(result.output) == pytest.approx(expected_rgba, abs=3), name
