"""Record the source's frame size in subtitle headers whose layout is in pixels."""

import re
from pathlib import Path

import numpy as np

from zoomsr.imaging import colour
from zoomsr.imaging.frames import PixelFormat, Size
from zoomsr.media import dvd
from zoomsr.media.video_metadata import BT601, LUMA_COEFFICIENTS

ASS_SCRIPT_INFO = re.compile(rb"\[Script Info\][ \t]*(\r?\n)", re.IGNORECASE)
ASS_VALID_LAYOUT = re.compile(rb"^LayoutResX\s*:\s*0*[1-9]", re.MULTILINE)
ASS_LAYOUT_LINE = re.compile(rb"^LayoutRes[XY]\s*:.*\n", re.MULTILINE)
DVD_SIZE_LINE = re.compile(rb"^size:", re.MULTILINE)


def add_canvas_size(codec: str, header: bytes, video_path: Path, canvas_size: Size) -> bytes:
    """Return a subtitle stream's `header` with `canvas_size`, unless it already declares one."""
    if codec == "ass" and not ASS_VALID_LAYOUT.search(header):
        # Blur, and outlines unless the script scales them, are measured in this resolution.
        layout = rb"\g<0>LayoutResX: %d\1LayoutResY: %d\1" % canvas_size
        return ASS_SCRIPT_INFO.sub(layout, ASS_LAYOUT_LINE.sub(b"", header), count=1)
    if codec == "dvd_subtitle" and not DVD_SIZE_LINE.search(header):
        return b"size: %dx%d\n" % canvas_size + (header or _format_dvd_palette(video_path))
    return header


def _format_dvd_palette(video_path: Path) -> bytes:
    """Return the palette in the title's IFO file as a header line. Players guess a missing one."""
    if not (palette := dvd.read_subtitle_palette(video_path)):
        return b""
    luma, cb, cr = np.array(palette, np.float32).T
    pixel_format = PixelFormat(matrix=LUMA_COEFFICIENTS[BT601])
    rgb = np.stack(colour.ycbcr_to_rgb(luma, cb, cr, pixel_format), -1)
    hex_colours = (entry.tobytes().hex() for entry in rgb.round().clip(0, 255).astype(np.uint8))
    return f"palette: {', '.join(hex_colours)}\n".encode()
