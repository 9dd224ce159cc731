"""Signs for `blend_examples.py`, whose characters may differ between a frame and its references."""

from string import ascii_uppercase, digits

import cv2
import numpy as np
from numpy.random import Generator

from zoomsr.imaging.arrays import NDArray

ALPHABETS = digits, digits, "0356889", ascii_uppercase
FONTS = cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX
CHANGE_PROBABILITIES = 0, 0.1, 0.2, 0.5  # of each character; one is drawn for each sign


class Sign:
    """Lines of random characters on a square image of `size` pixels, to be downscaled `scale`x."""

    def __init__(self, size: int, scale: float, rng: Generator) -> None:
        font, font_scale = int(rng.choice(FONTS)), rng.uniform(0.09, 0.24) * scale
        thickness = 1 + int(rng.random() < font_scale - 0.4)
        alphabet = list(ALPHABETS[rng.integers(len(ALPHABETS))])
        change_probability = rng.choice(CHANGE_PROBABILITIES)
        (width, height), _ = cv2.getTextSize("8", font, font_scale, thickness)
        pitch, line_pitch = round(width * rng.uniform(0.9, 1.2)), round(height * 1.5)
        column_count, row_count = rng.integers(4, 12), rng.choice([1, 1, 2, 3])
        left, top = rng.integers(4, size // 3), rng.integers(8, size // 2)
        self._frame_ink, self._reference_ink, self._plate = np.zeros((3, size, size), np.uint8)
        self.changed_mask = np.zeros((size, size), np.float32)
        for row, column in np.ndindex(row_count, column_count):
            x, y = int(left + column * pitch), int(top + row * line_pitch)
            first, second = rng.choice(alphabet, 2)
            second = second if rng.random() < change_probability else first
            self._plate[y - 6 : y + height + 6, max(x - 6, 0) : x + pitch + 6] = 255
            if rng.random() < 0.12:  # a space
                continue
            self.changed_mask[y : y + height, x : x + pitch] = first != second
            for ink, text in (self._frame_ink, first), (self._reference_ink, second):
                origin = x, y + height
                cv2.putText(ink, text, origin, font, font_scale, 255, thickness, cv2.LINE_AA)
        self._plate *= rng.random() < 0.7
        colours = rng.normal([[215], [35]], 20) + rng.normal(0, 12, (2, 3))
        self._colours = colours[:: rng.choice([1, 1, -1])].clip(0, 255).astype(np.float32)

    def draw_onto(self, image: NDArray, *, is_reference: bool) -> NDArray:
        ink = self._reference_ink if is_reference else self._frame_ink
        for alpha, colour in zip((self._plate, ink), self._colours, strict=True):
            image = image + alpha[..., None] / np.float32(255) * (colour - image)
        return image
