"""Stills keep their pixel format, colour space and images, and bad ones are refused."""

from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from helpers import downscale_by_mean, make_panning_frames
from PIL import ExifTags, Image, ImageOps

from zoomsr import InputError, OutputError, upscale
from zoomsr.imaging import colour
from zoomsr.media.stills import avif, image_files, tiff
from zoomsr.media.stills.cicp import ColourTags
from zoomsr.media.stills.metadata import ImageMetadata

pillow_heif.register_heif_opener()
FAST_X2 = {"scale": 2, "model": "fast"}
BT2020_PQ = ColourTags(9, 16)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("mode", "expected_mode"), [("L", "L"), ("RGBA", "RGBA"), ("P", "RGB"), ("LA", "LA")]
)
def test_image_mode_is_preserved(mode, expected_mode, suffix):
    Image.fromarray(make_panning_frames(1)[0]).convert(mode).save(f"in{suffix}")
    with Image.open(upscale(f"in{suffix}", **FAST_X2).output) as image:
        assert image.mode == expected_mode
        assert image.size == (128, 64)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
@pytest.mark.parametrize("value", [(1000,), (1000, 20001, 40002), (1000, 20001, 40002, 30000)])
def test_16_bit_values_are_preserved(name, value):
    cv2.imwrite(name, np.full((16, 16, len(value)), value, np.uint16))
    output = upscale(name, **FAST_X2).output
    assert output.suffix == Path(name).suffix
    assert np.abs(cv2.imread(str(output), cv2.IMREAD_UNCHANGED) - np.array(value)).max() <= 4
    with pytest.raises(OutputError, match="16-bit depth"):
        upscale(name, "out.jpg")


def test_16_bit_grey_png_keeps_its_transparent_value():
    Image.fromarray(np.array([[1000, 2000]], np.uint16)).save("in.png", transparency=2000)
    frame = image_files.read_images(Path("in.png"))[0].decode_frame()
    assert colour.frame_to_rgb(frame, 16)[0, :, 3].tolist() == [0xFFFF, 0]


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".heic", ".bmp", ".tif"])
def test_single_pixel_is_upscaled_into_every_format(suffix):
    Image.new("RGB", (1, 1), (200, 40, 90)).save("in.png")
    with Image.open(upscale("in.png", f"out{suffix}", **FAST_X2).output) as image:
        assert np.abs(np.asarray(image, int) - (200, 40, 90)).max() <= 4


def test_16_bit_tiff_with_associated_alpha_is_unpremultiplied(monkeypatch):
    pixels = np.full((8, 8, 4), (5000, 10000, 20000, 0x8000), np.uint16)
    with monkeypatch.context() as patch:
        patch.setattr(tiff, "UNASSOCIATED_ALPHA", tiff.ASSOCIATED_ALPHA)
        frame = image_files.parse_images(tiff.encode_tiff(pixels, ImageMetadata()))[
            0
        ].decode_frame()
    assert (
        np.abs(colour.frame_to_rgb(frame, 16) - np.array((10000, 20000, 40000, 0x8000))).max() < 5
    )


@pytest.mark.parametrize("bit_depth", [8, 10, 12])
@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_hdr_still_keeps_its_bit_depth_and_colour_tags(suffix, bit_depth):
    rgb = np.array((101, 502, 903)) * 2**bit_depth // 1024
    pixels = np.full((32, 32, 3), rgb, np.uint8 if bit_depth == 8 else np.uint16)
    if suffix == ".avif":
        options = [cv2.IMWRITE_AVIF_DEPTH, bit_depth, cv2.IMWRITE_AVIF_QUALITY, 100]
        data = cv2.imencode(suffix, pixels[..., ::-1], options)[1].tobytes()
        Path("in.avif").write_bytes(avif.set_colour_tags(data, BT2020_PQ))
    else:
        heif = pillow_heif.from_bytes(
            f"RGB;{bit_depth}".removesuffix(";8"), (32, 32), pixels.tobytes()
        )
        heif.save("in.heic", quality=100, color_primaries=9, transfer_characteristics=16)
    for name, bits in ((f"out{suffix}", bit_depth), ("out.png", 8 if bit_depth == 8 else 16)):
        (image,) = image_files.read_images(upscale(f"in{suffix}", name, **FAST_X2).output)
        error = colour.frame_to_rgb(image.decode_frame(), bit_depth) - rgb
        assert np.abs(error).max() <= max(2**bit_depth / 200, 2)
        assert ColourTags.from_video_metadata(image.header.video_metadata) == BT2020_PQ
        with av.open(name) as container:
            assert next(container.decode(video=0)).format.components[0].bits == bits
    with pytest.raises(OutputError, match="colour space"):
        upscale(f"in{suffix}", "out.jpg")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_avif_bitstream_has_the_colour_tags_of_its_container(dtype, channel_count):
    pixels = np.full((32, 32, channel_count), 99, dtype)
    options = [cv2.IMWRITE_AVIF_DEPTH, 8 if dtype is np.uint8 else 10]
    data = cv2.imencode(".avif", pixels, options)[1].tobytes()
    Path("in.avif").write_bytes(avif.set_colour_tags(data, BT2020_PQ))
    with av.open(upscale("in.avif", **FAST_X2).output) as container:
        bitstream = bytes(next(container.demux(video=0)))
    decoder = av.CodecContext.create("libdav1d", "r")
    (frame,) = decoder.decode(av.Packet(bitstream)) + decoder.decode(None)
    assert ColourTags(frame.color_primaries, frame.color_trc) == BT2020_PQ


@pytest.fixture
def burst():
    """Write in.heic with three images of which the second is primary, and return their pixels."""
    first = make_panning_frames(1)[0]
    arrays = [first, first[::-1], np.rot90(first)]
    images = list(map(Image.fromarray, arrays))
    images[0].save("in.heic", save_all=True, append_images=images[1:], primary_index=1, quality=95)
    return arrays


def test_every_image_of_a_heic_is_upscaled(burst):
    result = upscale("in.heic", **FAST_X2)
    heif = pillow_heif.open_heif(result.output)
    assert result.warnings == []
    assert heif.primary_index == 1
    for image, original in zip(heif, burst, strict=True):
        assert np.abs(downscale_by_mean(np.asarray(image), 2) - original).mean() < 3


def test_single_image_format_takes_the_primary_image_and_a_pattern_takes_all(burst):
    result = upscale("in.heic", "out.png", **FAST_X2)
    assert "only the primary one of its 3 images" in result.warnings[0]
    assert np.abs(downscale_by_mean(np.asarray(Image.open("out.png")), 2) - burst[1]).mean() < 3
    upscale("in.heic", "all/%d.png", **FAST_X2)
    assert sorted(path.name for path in Path("all").iterdir()) == ["1.png", "2.png", "3.png"]


def test_file_that_is_not_an_image_is_refused():
    Path("in.jpg").write_text("junk")
    with pytest.raises(InputError, match=r"in\.jpg: not an image"):
        upscale("in.jpg")


@pytest.mark.parametrize("name", ["in.jpg", "in.png", "in.tif"])
def test_truncated_image_is_refused(name):
    Image.fromarray(make_panning_frames(1)[0]).save(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        upscale(name, **FAST_X2)
    assert [path.name for path in Path().glob("*in*")] == [name]


@pytest.mark.parametrize("size", [(9000, 9000), (12000, 6000), (14000, 14000)])
def test_oversized_image_is_refused_before_decoding(size, monkeypatch):
    Image.new("1", size).save("in.png", compress_level=1)
    monkeypatch.delattr(image_files.EncodedImage, "_decode_pixels")
    with pytest.raises(InputError, match="past the limit"):
        upscale("in.png", scale=2)


def test_read_upright_rgb_applies_the_orientation():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(make_panning_frames(1)[0]).convert("L").save("in.jpg", exif=exif)
    with Image.open("in.jpg") as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert np.array_equal(image_files.read_upright_rgb(Path("in.jpg")), expected)


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_crop_is_relative_to_the_upright_image(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(make_panning_frames(1)[0]).save("in.png", exif=exif)
    output = upscale("in.png", crop=(16, 20, 2, 4), **FAST_X2).output
    expected = image_files.read_upright_rgb(Path("in.png"))[4:24, 2:18]
    assert np.abs(downscale_by_mean(image_files.read_upright_rgb(output), 2) - expected).mean() < 3
