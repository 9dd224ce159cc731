"""Transparent frames are upscaled with premultiplied alpha."""

import numpy as np
import pytest
from helpers import make_panning_frames, read_frame_arrays, write_video
from PIL import Image, ImageDraw

from zoomsr import upscale

FAST_X2 = {"scale": 2, "model": "fast"}


def make_disc_alpha(size):
    mask = Image.new("L", (512, 512))
    ImageDraw.Draw(mask).ellipse((100, 100, 400, 400), 255)
    return np.array(mask.resize((size, size), Image.BOX))


def make_rgba(colour, alpha, hidden_colour):
    return np.dstack([np.where(alpha[..., None], colour, hidden_colour), alpha]).astype(np.uint8)


def upscale_image(pixels):
    Image.fromarray(pixels).save("in.png")
    return np.array(Image.open(upscale("in.png", overwrite=True, **FAST_X2).output), float)


def upscale_video(pixels):
    write_video("in.mkv", [pixels] * 3, codec="ffv1", pix_fmt="bgra")
    return read_frame_arrays(upscale("in.mkv", lossless=True, **FAST_X2).output, "rgba")[1]


def composite(pixels, background):
    alpha = pixels[..., 3:] / 255
    return pixels[..., :3] * alpha + np.multiply(background, 1 - alpha)


@pytest.mark.parametrize("upscale_pixels", [upscale_image, upscale_video])
@pytest.mark.parametrize(("colour", "hidden"), [((240, 240, 240), 0), ((10, 30, 160), 255)])
def test_outline_has_no_rim(upscale_pixels, colour, hidden):
    result = upscale_pixels(make_rgba(colour, make_disc_alpha(48), hidden))
    assert np.abs(composite(result, colour) - colour).max() < 4


def test_faint_shadow_does_not_darken_adjacent_opaque_pixels():
    pixels = np.full((32, 32, 4), 240, np.uint8)
    pixels[:, :16], pixels[:, 16:, 3] = (0, 0, 0, 20), 255
    shadow_value = composite(pixels, 240).min()
    assert composite(upscale_image(pixels), 240).min() > shadow_value - 12


def test_invisible_colours_are_kept_and_do_not_affect_visible_pixels():
    (texture,), alpha = make_panning_frames(1, (48, 48)), make_disc_alpha(48)
    over_black, over_red = (upscale_image(make_rgba(texture, alpha, c)) for c in (0, (255, 0, 0)))
    assert np.abs(composite(over_black, 0) - composite(over_red, 0)).max() <= 1
    assert over_red[0, 0].tolist() == [255, 0, 0, 0]


def test_translucent_frame_has_the_detail_of_an_opaque_one():
    (texture,) = make_panning_frames(1)
    alpha = np.tile(np.linspace(20, 40, 64).astype(np.uint8), (32, 1))
    translucent = upscale_image(np.dstack([texture, alpha]))
    assert np.abs(translucent[..., :3] - upscale_image(texture)).mean() < 1


def test_alpha_has_no_ringing_away_from_an_edge():
    pixels = np.full((16, 32, 4), 255, np.uint8)
    pixels[:, :16, 3] = 0
    alpha = upscale_image(pixels)[..., 3]
    assert alpha[:, :30].max() == 0
    assert alpha[:, 34:].min() == 255


def test_nearly_invisible_end_of_an_alpha_ramp_keeps_its_colour():
    pixels = np.zeros((16, 64, 4), np.uint8)
    pixels[:, :8, 0] = pixels[:, 8:, 1] = 255
    pixels[..., 3] = np.arange(0, 128, 2)
    assert np.abs(upscale_video(pixels)[:, :4, :3] - (255, 0, 0)).mean() < 10
