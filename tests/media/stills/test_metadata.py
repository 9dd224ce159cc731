"""An image's metadata is preserved, and malformed metadata costs only a warning."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from helpers import downscale_by_mean, make_panning_frames
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin, TiffTags

from zoomsr import upscale
from zoomsr.imaging.frames import Size
from zoomsr.media.boxes import spherical_xml
from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.stills import encoding, image_files
from zoomsr.media.stills.jpeg_segments import APP1, APP2, APP13, COM, build_segment
from zoomsr.media.stills.png_chunks import HEADER_END, build_chunk
from zoomsr.media.video_metadata import SphericalMetadata

pillow_heif.register_heif_opener()
FAST_X2 = {"scale": 2, "model": "fast"}
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
DUBLIN_CORE = "http://purl.org/dc/elements/1.1/"
IPTC_KEYWORDS = b"\x1c\x02\x19\x00\x07harbour"
IPTC_RESOURCE = b"8BIM\x04\x04\0\0" + len(IPTC_KEYWORDS).to_bytes(4) + IPTC_KEYWORDS
Tag = ExifTags.Base


def save_photo(name, inserted=b"", **options):
    """Write an image, with `inserted` as its first JPEG segments or ancillary PNG chunks."""
    Image.fromarray(make_panning_frames(1)[0]).save(name, **options)
    data, offset = Path(name).read_bytes(), HEADER_END if name.endswith(".png") else 2
    Path(name).write_bytes(data[:offset] + inserted + data[offset:])
    return name


def make_exif(**values):
    exif = Image.Exif()
    exif.update({Tag[name]: value for name, value in values.items()})
    return exif.tobytes()


def make_xmp(source):
    xmp = Xmp.parse(b"")
    xmp.set_properties(DUBLIN_CORE, "dc", {"source": source})
    return bytes(xmp)


def make_photo_sphere_xmp(width):
    size, sphere = Size(width, width // 2), SphericalMetadata.create_equirect()
    return spherical_xml.update_photo_sphere_xmp(b"", None, sphere, size, size)


def make_raw_profile(name, payload, trailing_text=""):
    text = f"\n{name}\n{len(payload):8}\n{payload.hex()}\n{trailing_text}".encode()
    return build_chunk(b"zTXt", f"Raw profile type {name}\0\0".encode() + zlib.compress(text))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".HEIC"])
def test_photo_keeps_its_orientation_profile_and_exif(suffix):
    exif = make_exif(Orientation=6, Make="Maker")
    name = save_photo(f"in{suffix}", exif=exif, icc_profile=SRGB_PROFILE, quality=95)
    result = upscale(name, **FAST_X2)
    assert result.output.name == f"in_x2{suffix}"
    assert result.warnings == []
    with Image.open(name) as original, Image.open(result.output) as output:
        assert output.info["icc_profile"] == SRGB_PROFILE
        assert output.getexif()[Tag.Make] == "Maker"
        small, large = (np.asarray(ImageOps.exif_transpose(image)) for image in (original, output))
    assert small.shape == (64, 32, 3)
    assert np.abs(downscale_by_mean(large, 2) - small).mean() < 3


@pytest.mark.parametrize("output_suffix", [".tif", ".jpg", ".png"])
@pytest.mark.parametrize("input_suffix", [".tif", ".jpg"])
def test_every_exif_directory_and_the_dpi_are_preserved(input_suffix, output_suffix):
    groups, exif = ExifTags.IFD, Image.Exif()
    exif[groups.Exif] = {Tag.LensModel: "Wide lens", Tag.ExifImageWidth: 64}
    exif[groups.Exif][groups.Interop] = {ExifTags.Interop.InteropIndex: "R98"}
    exif[groups.GPSInfo] = {ExifTags.GPS.GPSLatitude: (1, 2, 3)}
    name = save_photo(f"in{input_suffix}", exif=exif.tobytes(), tiffinfo=dict(exif), dpi=(300, 300))
    with Image.open(upscale(name, f"out{output_suffix}", **FAST_X2).output) as image:
        get_ifd = image.getexif().get_ifd
        assert get_ifd(groups.Exif)[Tag.LensModel] == "Wide lens"
        assert get_ifd(groups.Exif)[Tag.ExifImageWidth] == 128
        assert get_ifd(groups.Interop)[ExifTags.Interop.InteropIndex] == "R98"
        assert get_ifd(groups.GPSInfo)[ExifTags.GPS.GPSLatitude] == (1, 2, 3)
        assert round(image.info["dpi"][0]) == 300


def test_tiff_keeps_iptc_that_is_declared_as_integers():
    path = Path(save_photo("in.tif", tiffinfo={Tag.IPTCNAA: IPTC_KEYWORDS}))
    as_bytes, as_integers = (
        struct.pack("<HHI", Tag.IPTCNAA, *type_and_count)
        for type_and_count in ((TiffTags.UNDEFINED, 12), (TiffTags.LONG, 3))
    )
    assert as_bytes in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(as_bytes, as_integers))
    with Image.open(upscale(path, **FAST_X2).output) as image:
        assert image.tag_v2[Tag.IPTCNAA] == IPTC_KEYWORDS


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_iptc_survives_a_round_trip_through_each_format_that_stores_it(suffix):
    save_photo("in.jpg", build_segment(APP13, b"Photoshop 3.0\0" + IPTC_RESOURCE))
    upscale("in.jpg", f"between{suffix}", scale=1, model="fast")
    with Image.open(upscale(f"between{suffix}", "out.jpg", **FAST_X2).output) as image:
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 25): b"harbour"}


def test_format_without_iptc_or_comments_warns():
    save_photo("in.jpg", build_segment(APP13, b"Photoshop 3.0\0" + IPTC_RESOURCE), comment="note")
    result = upscale("in.jpg", "out.webp", **FAST_X2)
    assert result.warnings == ["dropping its IPTC metadata and text comments"]


def test_jpeg_keeps_comments_and_vendor_segments():
    segments = build_segment(COM, b"first \xff"), build_segment(COM, b"second")
    segments += (build_segment(0xE6, b"GoPro\0telemetry"),)
    data = upscale(save_photo("in.jpg", b"".join(segments)), **FAST_X2).output.read_bytes()
    for segment in segments:
        assert segment in data


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_text_chunks_on_either_side_of_its_pixels(dtype):
    data = cv2.imencode(".png", np.zeros((8, 8, 3), dtype))[1].tobytes()
    before = build_chunk(b"tEXt", b"Copyright\0\xa9 Example")
    after = build_chunk(b"iTXt", "Title\0\0\0ja\0題\0港".encode())
    Path("in.png").write_bytes(
        data[:HEADER_END] + before + data[HEADER_END:-12] + after + data[-12:]
    )
    with Image.open(upscale("in.png", **FAST_X2).output) as image:
        assert image.text == {"Copyright": "© Example", "Title": "港"}
        assert image.text["Title"].lang == "ja"


def test_png_text_and_jpeg_comments_convert_to_each_other():
    save_photo("in.png", build_chunk(b"tEXt", b"Author\0Ren\xe9e"))
    upscale("in.png", "between.jpg", scale=1, model="fast")
    with Image.open(upscale("between.jpg", "out.png", **FAST_X2).output) as image:
        assert image.text == {"Comment": "Author: Renée"}


def test_png_raw_profiles_become_standard_metadata():
    xmp = make_xmp("scanner")
    chunks = make_raw_profile("exif", make_exif(Make="Maker"), "#!") + make_raw_profile("xmp", xmp)
    save_photo("in.png", chunks + make_raw_profile("iptc", IPTC_KEYWORDS))
    with Image.open(upscale("in.png", "out.jpg", **FAST_X2).output) as image:
        assert image.getexif()[Tag.Make] == "Maker"
        assert image.info["xmp"] == xmp
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 25): b"harbour"}


def test_xmp_larger_than_a_jpeg_segment_survives_as_extended_xmp():
    save_photo("in.webp", xmp=make_xmp("x" * 150_000))
    upscale("in.webp", "between.jpg", scale=1, model="fast")
    with Image.open(upscale("between.jpg", "out.png", **FAST_X2).output) as image:
        assert Xmp.parse(image.info["xmp"]).get_properties(DUBLIN_CORE) == {"source": "x" * 150_000}


def test_exif_larger_than_a_jpeg_segment_is_dropped_but_for_the_orientation():
    save_photo("in.png", exif=make_exif(Orientation=6, ImageDescription="x" * 70_000))
    result = upscale("in.png", "out.jpg", **FAST_X2)
    assert result.warnings == ["dropping its EXIF, which exceeds 64 KiB"]
    assert dict(Image.open("out.jpg").getexif()) == {Tag.Orientation: 6}


def test_photo_sphere_sizes_are_scaled_or_added():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", make_photo_sphere_xmp(64))
    for result in (
        upscale(save_photo("a.jpg", xmp=make_photo_sphere_xmp(64)), **FAST_X2),
        upscale(save_photo("b.png", pnginfo=info), **FAST_X2),
        upscale(save_photo("c.jpg"), projection="equirect", **FAST_X2),
    ):
        with Image.open(result.output) as image:
            assert image.info["xmp"] == make_photo_sphere_xmp(128)


@pytest.mark.parametrize(
    ("name", "inserted", "block_name"),
    [
        ("in.jpg", build_segment(APP1, b"Exif\0\0junk"), "EXIF"),
        ("in.jpg", build_segment(APP1, make_exif(Make="a long name")[:-6]), "EXIF"),
        ("in.jpg", build_segment(APP2, b"ICC_PROFILE\0" + b"\1\1junk"), "ICC profile"),
        ("in.jpg", build_segment(APP13, b"Photoshop 3.0\0" + IPTC_RESOURCE[:-3]), "IPTC"),
        ("in.png", build_chunk(b"eXIf", b"junk"), "EXIF"),
        ("in.png", build_chunk(b"iCCP", b"name\0\7junk"), "iCCP chunk"),
        ("in.png", build_chunk(b"pHYs", b"\1"), "pHYs chunk"),
        ("in.png", build_chunk(b"tEXt", b"Title\0text")[:-4] + bytes(4), "tEXt chunk"),
        (
            "in.png",
            build_chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
            "tEXt chunk",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_block_costs_a_warning(name, inserted, block_name):
    result = upscale(save_photo(name, inserted), **FAST_X2)
    assert result.warnings == [f"skipping malformed metadata: {block_name}"]
    assert Image.open(result.output).size == (128, 64)


@pytest.mark.parametrize("suffix", [".webp", ".avif", ".heic"])
def test_malformed_exif_item_costs_a_warning(suffix):
    path = Path(save_photo(f"in{suffix}", exif=make_exif(Make="Maker")))
    path.write_bytes(path.read_bytes().replace(b"MM\0*", b"junk"))
    assert upscale(path, **FAST_X2).warnings == ["skipping malformed metadata: EXIF"]


@given(st.lists(st.tuples(st.integers(6, 155), st.integers(0, 255)), max_size=4))
def test_any_corruption_of_exif_leaves_an_image_that_every_format_encodes(corruptions):
    exif = Image.Exif()
    exif.update({Tag.Orientation: 6, Tag.Make: "Maker", Tag.XResolution: 72.0})
    exif[ExifTags.IFD.Exif] = {Tag.ExifImageWidth: 8, Tag.ExposureTime: 0.01}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (1, 2, 3)}
    block = bytearray(exif.tobytes())
    for offset, value in corruptions:
        block[offset] = value
    data = cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8))[1].tobytes()
    (image,) = image_files.parse_images(data[:2] + build_segment(APP1, bytes(block)) + data[2:])
    header = image.header.adapt_to_output(image.header.video_metadata)
    for image_format in (encoding.JPEG, encoding.PNG, encoding.TIFF, encoding.WEBP):
        output = [encoding.OutputImage(image.decode_frame(), header)]
        (result,) = image_files.parse_images(encoding.encode_images(output, image_format, False))
        assert result.decode_frame().size == (8, 8)
