"""Renders a preview as one self-contained web page, or as a contact sheet."""

import base64
import json
from importlib.resources import files
from io import BytesIO

import cv2
from PIL import Image, ImageDraw, ImageFont, ImageOps

from zoomsr.humansr.viewport import RotatedRoi, Viewport
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Size
from zoomsr.preview.contents import Preview, PreviewSample

CELL_SIZE, CAPTION_HEIGHT = 480, 28  # in pixels of the contact sheet
CLOSE_UP_SIZE = 240  # the output pixels that a cell shows


def render_page(preview: Preview) -> bytes:
    """Return the HTML page, with every image embedded."""

    def encode_jpegs(images: list[NDArray]) -> list[str]:
        return [_encode_data_url(image, "jpeg") for image in images]

    data = {
        "name": preview.name,
        "sizes": "{} to {}".format(*preview.sizes),
        "wraps": preview.projection.wraps,
        "sampleAspectRatio": preview.sample_aspect_ratio,
        "samples": [
            {
                "timestamp": sample.timestamp,
                "focus": sample.focus,
                "input": _encode_data_url(sample.input_image, "png"),
                "overview": sample.overview is not None
                and _encode_data_url(sample.overview, "jpeg"),
            }
            for sample in preview.samples
        ],
        "models": [
            {"name": result.name, "cost": result.cost, "images": encode_jpegs(result.images)}
            for result in preview.model_results
        ],
        "details": [
            {"name": name, "images": encode_jpegs(images)}
            for name, images in preview.detail_images.items()
        ],
    }
    text = json.dumps(data).replace("<", "\\u003c")  # so that no name can end the script element
    template = (files("zoomsr.preview") / "preview.html").read_text("utf-8")
    return template.replace("PREVIEW_DATA", text).encode()


def render_contact_sheet(preview: Preview) -> bytes:
    """Return a PNG with a row of close-ups for each sample: input, each detail, each model."""
    rows = [_make_cells(preview, index) for index in range(len(preview.samples))]
    sheet = Image.new("RGB", (len(rows[0]) * CELL_SIZE, len(rows) * (CAPTION_HEIGHT + CELL_SIZE)))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for row_index, cells in enumerate(rows):
        for column_index, (caption, image) in enumerate(cells.items()):
            x, y = column_index * CELL_SIZE, row_index * (CAPTION_HEIGHT + CELL_SIZE)
            draw.text((x + 6, y + 4), caption, font=font)
            cell = ImageOps.pad(Image.fromarray(image), (CELL_SIZE, CELL_SIZE))
            sheet.paste(cell, (x, y + CAPTION_HEIGHT))
    sheet.save(file := BytesIO(), "PNG")
    return file.getvalue()


def _make_cells(preview: Preview, sample_index: int) -> dict[str, NDArray]:
    """Return one sample's images on the contact sheet, by caption."""
    sample = preview.samples[sample_index]
    output_size = preview.model_results[0].images[0].shape[1::-1]
    bicubic = cv2.resize(sample.input_image, output_size, interpolation=cv2.INTER_CUBIC)
    columns = preview.detail_images | {
        f"{r.name}: {r.cost}": r.images for r in preview.model_results
    }
    images = {f"before (bicubic), at {sample.timestamp}": bicubic}
    images |= {caption: column[sample_index] for caption, column in columns.items()}
    cells = {caption: _crop_close_up(image, sample, preview) for caption, image in images.items()}
    return cells if sample.overview is None else {"--view": sample.overview} | cells


def _crop_close_up(image: NDArray, sample: PreviewSample, preview: Preview) -> NDArray:
    height, width, _ = image.shape
    roi_size = min(CLOSE_UP_SIZE, height // 2 if preview.projection.wraps else min(width, height))
    anchor = sample.focus[0] * width - 0.5, sample.focus[1] * height - 0.5
    viewport = Viewport(
        Size(width, height), preview.projection, preview.sample_aspect_ratio, anchor
    )
    return viewport.crop_roi(image, RotatedRoi(0, 0, roi_size, 0), CELL_SIZE)


def _encode_data_url(image: NDArray, image_format: str) -> str:
    Image.fromarray(image).save(file := BytesIO(), image_format, quality=93, compress_level=1)
    return f"data:image/{image_format};base64,{base64.b64encode(file.getvalue()).decode()}"
