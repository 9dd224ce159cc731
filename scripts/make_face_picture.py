"""Render `docs/face.jpg`: a face in the sample video, with and without one earlier photograph.

The man's face is pixelated in the source, so the subject is the woman behind him.

Usage: python scripts/make_face_picture.py
"""

import tempfile
from pathlib import Path

from make_pictures import DOCS, SAMPLES, read_frame, save_comparison
from PIL import Image

import zoomsr

VIDEO, PHOTOGRAPH, FRAME_INDEX = SAMPLES / "person.mp4", SAMPLES / "person_ref/08.jpg", 2
REFERENCE_BOX, CROP_BOX = (495, 120, 630, 480), (515, 135, 605, 245)
INPUT_BOX = 128, 35, 24, 78  # left, top, width and height in the video


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        output, reference = Path(directory, "out.mkv"), Path(directory, "reference.png")
        Image.open(PHOTOGRAPH).crop(REFERENCE_BOX).save(reference)
        options = {"scale": 4, "end": 0.2, "lossless": True, "overwrite": True}
        before = read_frame(zoomsr.upscale(VIDEO, output, **options).output, FRAME_INDEX)
        zoomsr.human(VIDEO, reference, output, boxes=[INPUT_BOX], **options)
        after = read_frame(output, FRAME_INDEX)
    images = {
        "bicubic x4": read_frame(VIDEO, FRAME_INDEX).resize(after.size),
        "upscale -x4": before,
        "human -x4": after,
        "the earlier photograph": Image.open(PHOTOGRAPH),
    }
    save_comparison(images, CROP_BOX, 3, DOCS / "face.jpg")


if __name__ == "__main__":
    main()
