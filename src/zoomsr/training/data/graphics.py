"""Synthetic images. Photographs have few captions, logos or cartoon edges; users' videos do."""

import string

import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.colour import rgb_to_ycbcr
from zoomsr.imaging.frames import PixelFormat

OVERSAMPLING = 2
LETTERS = list(string.ascii_letters + string.digits + " " * 8)
LETTERING_AREA = 5000  # pixels for each line of text


def draw_shapes(output_size: int, rng: np.random.Generator) -> NDArray:
    """Return overlapping flat shapes, lines and text of many sizes, as [3, rows, columns]."""
    size = output_size * OVERSAMPLING
    canvas = np.full((size, size, 3), _pick_colour(rng), np.uint8)
    for _ in range(rng.integers(30, 250)):
        x, y = rng.integers(size, size=2).tolist()
        extent = int(np.exp(rng.uniform(np.log(8), np.log(size / 3))))
        dx, dy = rng.integers(-extent, extent + 1, size=2).tolist()
        colour, stroke = _pick_colour(rng), int(rng.integers(2, 12))
        match rng.integers(6):
            case 0:
                cv2.rectangle(canvas, (x, y), (x + dx, y + dy), colour, cv2.FILLED)
            case 1:
                box = (x, y), (abs(dx) + 2, abs(dy) + 2), rng.uniform(0, 180)
                cv2.ellipse(canvas, box, colour, int(rng.choice([cv2.FILLED, stroke])))
            case 2:
                cv2.line(canvas, (x, y), (x + 3 * dx, y + 3 * dy), colour, stroke)
            case 3:  # a fence, a facade or a flight of steps
                gap = stroke * rng.uniform(2, 6) / (np.hypot(dx, dy) + 1)
                for index in range(rng.integers(3, 14)):
                    u, v = round(x - dy * gap * index), round(y + dx * gap * index)
                    cv2.line(canvas, (u, v), (u + dx, v + dy), colour, stroke)
            case 4:
                corners = rng.integers(-extent, extent + 1, size=(4, 2)) + np.array([x, y])
                cv2.fillPoly(canvas, [corners.astype(np.int32)], colour)
            case _:
                _draw_text(canvas, rng.uniform(1, 6), rng)
    return np.array(
        cv2.split(cv2.resize(canvas, (output_size, output_size), interpolation=cv2.INTER_AREA))
    )


def add_text_overlay(image: NDArray, rng: np.random.Generator) -> NDArray:
    """Return `image` [3, rows, columns] with titles and captions drawn all over it."""
    canvas = cv2.merge(list(image))
    for _ in range(image[0].size // LETTERING_AREA):
        _draw_text(canvas, rng.uniform(0.45, 1.8), rng)
    return np.array(cv2.split(canvas))


def _draw_text(canvas: NDArray, height: float, rng: np.random.Generator) -> None:
    y, x = rng.integers(canvas.shape[:2]).tolist()
    text = "".join(rng.choice(LETTERS, rng.integers(3, 14)))
    font, weight = int(rng.integers(5)), int(rng.integers(1, 4))
    cv2.putText(canvas, text, (x, y), font, height, _pick_colour(rng), weight, cv2.LINE_AA)


def _pick_colour(rng: np.random.Generator) -> tuple[float, ...]:
    """Return Y, Cb and Cr of a primary, black, white, or any colour from vivid to grey."""
    if rng.random() < 0.3:
        red, green, blue = rng.integers(2, size=3) * 255.0
    else:
        vivid = rng.uniform(0, 255, 3)
        red, green, blue = vivid + rng.random() * (rng.uniform(0, 255) - vivid)
    return tuple(map(float, rgb_to_ycbcr(red, green, blue, PixelFormat())))
