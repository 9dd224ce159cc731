"""Make the videos in `samples/`, from the originals that its README credits.

Usage: python scripts/make_samples.py COURTYARD.png BALANCE.mp4
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect
from zoomsr.media.boxes import mp4_boxes, spherical, spherical_xml

FRAME_COUNT, FRAME_RATE, SAMPLE_RATE = 60, 30, 48000
SAMPLES = Path(__file__).parents[1] / "samples"
OUTPUT = SAMPLES / "pano.mp4"
PERSON_BOX, PERSON_SIZE = (56, 288, 1080, 1312), 768
REFERENCE_FRAMES, PERSON_FRAMES = range(8, 52, 6), range(52, 100, 2)


def make_person(video: str) -> None:
    """Write early frames as the reference, and later ones, downscaled, as the input."""
    with av.open(video) as container:
        frames = [
            frame.to_image().resize((PERSON_SIZE,) * 2, Image.Resampling.LANCZOS, PERSON_BOX)
            for frame in container.decode(video=0)
        ]
    (SAMPLES / "person_ref").mkdir(exist_ok=True)
    for index in REFERENCE_FRAMES:
        frames[index].save(SAMPLES / "person_ref" / f"{index:02}.jpg", quality=88)
    size = PERSON_SIZE // 4
    with av.open(SAMPLES / "person.mp4", "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "10"}, width=size, height=size)
        for index in PERSON_FRAMES:
            image = frames[index].resize((size, size), Image.Resampling.BICUBIC)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def rotate_panorama(panorama: Image.Image, index: int) -> Image.Image:
    pixels, height = np.asarray(panorama.convert("RGB")), panorama.height
    size = Size(2 * height, height)
    rays = Equirect().unproject_pixels(np.dstack(np.meshgrid(*map(range, size))), size)
    rotation = np.array([0.012 * np.sin(index / 4), index / 110, 0.004 * np.sin(index / 5)])
    points = Equirect().project_rays(rays @ cv2.Rodrigues(rotation)[0].T, size)
    x, y = np.moveaxis(points, -1, 0).astype(np.float32, order="C")
    y = y.clip(0, height - 1)
    return Image.fromarray(cv2.remap(pixels, x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_WRAP))


def make_panorama(panorama: str) -> None:
    """Write a slow rotation, downscaled to 256x128, with a sine tone."""
    with av.open(OUTPUT, "w", options={"moov_size": "8192"}) as container:
        video = container.add_stream("libx264", FRAME_RATE, {"crf": "12"}, width=256, height=128)
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=32000)
        for index in range(FRAME_COUNT):
            image = rotate_panorama(Image.open(panorama), index).resize((256, 128))
            container.mux(video.encode(av.VideoFrame.from_image(image)))
        sample_indices = np.arange(SAMPLE_RATE * FRAME_COUNT // FRAME_RATE)
        tone = 0.05 * np.sin(sample_indices * 2 * np.pi * 220 / SAMPLE_RATE)
        samples = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "fltp", "mono")
        samples.sample_rate = SAMPLE_RATE
        container.mux([*video.encode(), *audio.encode(samples), *audio.encode()])

    def add_spherical_boxes(trak: mp4_boxes.Mp4Box) -> mp4_boxes.Mp4Box:
        if mp4_boxes.get_track_id(trak) != 1:
            return trak
        entry = mp4_boxes.get_sample_entry(trak).with_boxes(
            [spherical.build_sv3d_box(spherical.OVERRIDE_METADATA["equirect"])]
        )
        return mp4_boxes.replace_sample_entry(trak, entry).with_boxes(
            [spherical.build_v1_box(spherical_xml.build_v1_xml())]
        )

    with OUTPUT.open("r+b") as file:
        mp4_boxes.rewrite_moov(file, lambda moov: moov.map_boxes((b"trak",), add_spherical_boxes))


if __name__ == "__main__":
    make_panorama(sys.argv[1])
    make_person(sys.argv[2])
