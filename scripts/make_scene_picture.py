"""Render `docs/scene.jpg`: a sample video, upscaled with and without one earlier photograph.

Usage: python scripts/make_scene_picture.py
"""

import tempfile
from pathlib import Path

from make_pictures import DOCS, SAMPLES, read_frame, save_comparison
from PIL import Image

import zoomsr

VIDEO, PHOTOGRAPH, FRAME_INDEX = SAMPLES / "person.mp4", SAMPLES / "person_ref/08.jpg", 12
CROP_BOX = 500, 130, 768, 360


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        output, options = (
            Path(directory, "out.mkv"),
            {"scale": 4, "lossless": True, "overwrite": True},
        )
        images = {
            caption: read_frame(
                zoomsr.upscale(VIDEO, output, scene=scene, **options).output, FRAME_INDEX
            )
            for caption, scene in {"upscale -x4": (), "with --scene": PHOTOGRAPH}.items()
        }
    images["the photograph, from another moment"] = Image.open(PHOTOGRAPH)
    save_comparison(images, CROP_BOX, 2, DOCS / "scene.jpg")


if __name__ == "__main__":
    main()
