"""Make the before-and-after images in `docs/`, from the samples' originals.

Usage: python scripts/make_pictures.py BALANCE.mp4
"""

import sys
import tempfile
from pathlib import Path

import av
from make_samples import PERSON_BOX, PERSON_FRAMES, PERSON_SIZE, SAMPLES
from PIL import Image, ImageDraw, ImageFont

import zoomsr

DOCS = SAMPLES.parent / "docs"
CAPTION_HEIGHT = 26  # pixels
CAMERA_BOX = 1680, 1200, 2120, 1640


def read_frame(path: Path | str, index: int) -> Image.Image:
    with av.open(path) as container:
        return next(f for n, f in enumerate(container.decode(video=0)) if n == index).to_image()


def save_comparison(
    images: dict[str, Image.Image], box: tuple[int, ...], zoom: int, path: Path
) -> None:
    """Save the region `box` of each image side by side, magnified by `zoom`."""
    width, height = zoom * (box[2] - box[0]), zoom * (box[3] - box[1])
    sheet = Image.new("RGB", (len(images) * (width + 4) - 4, CAPTION_HEIGHT + height), "white")
    for position, (caption, image) in enumerate(images.items()):
        left = position * (width + 4)
        sheet.paste(image.crop(box).resize((width, height)), (left, CAPTION_HEIGHT))
        ImageDraw.Draw(sheet).text((left + 4, 2), caption, "black", ImageFont.load_default(18))
    sheet.save(path, quality=92)


def main(video: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "out.mkv")
        options = {"output": output, "lossless": True, "overwrite": True}

        upscaled = read_frame(zoomsr.upscale(video, scale=2, end=0.01, **options).output, 0)
        images = {
            "Lanczos x2": read_frame(video, 0).resize(upscaled.size, Image.Resampling.LANCZOS),
            "zoomsr x2": upscaled,
        }
        save_comparison(images, CAMERA_BOX, 1, DOCS / "camera.jpg")

        options["scale"] = 4
        source, index, size = SAMPLES / "person.mp4", 5, (PERSON_SIZE, PERSON_SIZE)
        images = {
            "bicubic x4": read_frame(source, index).resize(size),
            "upscale": read_frame(zoomsr.upscale(source, **options).output, index),
        }
        for blend in ("paste", "detail"):
            zoomsr.human(source, SAMPLES / "person_ref", blend=blend, **options)
            images[f"human --blend {blend}"] = read_frame(output, index)
        ground_truth = read_frame(video, PERSON_FRAMES[index])
        images["the truth"] = ground_truth.resize(size, Image.Resampling.LANCZOS, PERSON_BOX)
        save_comparison(images, (300, 130, 470, 420), 2, DOCS / "person.jpg")


if __name__ == "__main__":
    main(*sys.argv[1:])
