"""Reading image files: headers and metadata first, and pixels on request."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from zoomsr.errors import InputError
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.media.boxes.display_metadata import UNREADABLE_TAG_WARNING
from zoomsr.media.boxes.spherical_xml import parse_photo_sphere, update_photo_sphere_xmp
from zoomsr.media.stills import attachments, avif, exif, jpeg, jpeg_segments, png, png_chunks, tiff
from zoomsr.media.stills.cicp import ColourTags
from zoomsr.media.stills.metadata import COMMENT_KEYWORD, ImageMetadata, TextEntry
from zoomsr.media.stills.pixel_conversion import (
    convert_to_srgb,
    decode_with_opencv,
    get_srgb_transform,
    make_frame,
)
from zoomsr.media.video_metadata import BT709, VideoStreamMetadata

# Pillow's other formats are excluded: EPS would start a subprocess.
SUPPORTED_FORMATS = "JPEG", "PNG", "TIFF", "BMP", "WEBP", "AVIF", "HEIF", "GIF"
HEIF_PROPERTY_KEYS = (
    "nclx_profile",
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
    "pixel_aspect_ratio",
)
MAX_DPI = 0xFFFF  # JFIF's limit
_WARNINGS_LOCK = threading.RLock()  # warnings.catch_warnings changes process-wide state


@dataclass(frozen=True)
class ImageHeader:
    """Everything about one image except its pixels."""

    video_metadata: VideoStreamMetadata
    metadata: ImageMetadata
    is_grey: bool = False  # also with alpha, although the frame is then held as RGB
    image_index: int = 0  # in a HEIF file
    warnings: tuple[str, ...] = ()

    def adapt_to_output(self, output: VideoStreamMetadata) -> ImageHeader:
        """Return the header with EXIF and XMP that match the size and projection of `output`."""
        source, metadata = self.video_metadata, self.metadata
        xmp = update_photo_sphere_xmp(
            metadata.xmp, source.spherical, output.spherical, source.size, output.size
        )
        metadata = replace(metadata, exif=exif.update_exif(metadata.exif, output), xmp=xmp)
        return replace(self, video_metadata=output, metadata=metadata)


@dataclass(frozen=True)
class EncodedImage:
    """One image of a file, before decoding. Its methods raise InputError if it is corrupt."""

    header: ImageHeader
    data: bytes  # the file, without the metadata on which a decoder could fail
    icc_profile: bytes  # of the stored samples; `header` omits a CMYK profile

    def decode_frame(self, index: int = 0) -> Frame:
        """Return the pixels as stored; the header's orientation and ICC profile still apply."""
        frame = make_frame(index, *self._decode_pixels())
        return colour.convert_pixel_format(frame, self.header.video_metadata.pixel_format)

    def decode_video_frame(self, index: int) -> Frame:
        """Return the image as a video stores it: upright, and in sRGB if it has 8 bits."""
        pixels, bit_depth = self._decode_pixels()
        if bit_depth == 8 and pixels.ndim == 3:
            pixels = np.asarray(convert_to_srgb(Image.fromarray(pixels), self.icc_profile))
        return make_frame(index, self._orient_pixels(pixels), bit_depth)

    def decode_upright_rgb(self) -> NDArray:
        """Return the image as upright 8-bit RGB [rows, columns, 3]."""
        pixels, bit_depth = self._decode_pixels()
        if bit_depth > 8:
            pixels = cv2.convertScaleAbs(pixels, alpha=255 / (2**bit_depth - 1))
        rgb = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels[..., :3]
        return self._orient_pixels(rgb)

    def _orient_pixels(self, pixels: NDArray) -> NDArray:
        display_matrix = self.header.video_metadata.display_matrix
        return np.ascontiguousarray(exif.orient_pixels(pixels, display_matrix))

    def _decode_pixels(self) -> tuple[NDArray, int]:
        """Return grey, RGB or RGBA pixels and their bit depth. Pillow decodes only 8-bit colour."""
        bit_depth, image_index = self.header.video_metadata.bit_depth, self.header.image_index
        with _open_image(self.data) as image:
            if image.format == "HEIF" and bit_depth > 8:
                options = {"convert_hdr_to_8bit": False, "hdr_to_16bit": False}
                heif = import_pillow_heif().open_heif(BytesIO(self.data), **options)
                return np.array(heif[image_index]), bit_depth
            image.seek(image_index)
            # Loading a TIFF parses its tags. Load for OpenCV too, whose errors give no reason.
            with _suppress_warnings() if image.format == "TIFF" else nullcontext():
                image.load()
            if bit_depth > 8:
                return decode_with_opencv(image, self.data, bit_depth)
            if image.mode == "CMYK":
                image = convert_to_srgb(image, self.icc_profile)
            mode = "RGBA" if image.has_transparency_data else "L" if _is_grey(image) else "RGB"
            return np.asarray(image if image.mode == mode else image.convert(mode)), 8


def read_images(path: Path, *, allow_animation: bool = False) -> list[EncodedImage]:
    """Return the images of the file at `path`, as `parse_images` does."""
    try:
        return parse_images(path.read_bytes(), allow_animation=allow_animation)
    except OSError as error:
        raise InputError(error.strerror) from error


def parse_images(data: bytes, *, allow_animation: bool = False) -> list[EncodedImage]:
    """Return the images of a file, the primary one first, without decoding them.

    A HEIF file can have several, and a Cardboard Camera JPEG has its right eye as the second.
    With `allow_animation`, an animation gives its first frame. Raises InputError otherwise.
    """
    primary, *others = _parse_container(data, allow_animation)
    if not data.startswith(jpeg_segments.SOI):
        return [primary, *others]
    header = primary.header
    try:
        if embedded_file := jpeg.extract_embedded_image(header.metadata):
            image = _parse_container(embedded_file, allow_animation=False)[0]
            video_metadata = replace(
                image.header.video_metadata,
                spherical=header.video_metadata.spherical,
                display_matrix=header.video_metadata.display_matrix,
            )
            return [
                primary,
                replace(image, header=replace(image.header, video_metadata=video_metadata)),
            ]
    except ValueError, InputError:
        metadata = header.metadata.report_malformed("embedded image")
        primary = replace(primary, header=replace(header, metadata=metadata))
    return [primary]


def read_upright_rgb(path: Path) -> NDArray:
    """Return the primary image of the file at `path` as upright 8-bit RGB [rows, columns, 3]."""
    return read_images(path)[0].decode_upright_rgb()


def has_non_srgb_profile(header: ImageHeader) -> bool:
    return get_srgb_transform(header.metadata.icc_profile, "RGB") is not None


@cache
def import_pillow_heif() -> Any:
    """Return the pillow_heif module, registered with Pillow. Importing it is slow."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return pillow_heif


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _open_image(data: bytes) -> Iterator[Image.Image]:
    """Open `data` with Pillow, and convert decoding errors inside the block to InputError."""
    if data[4:8] == b"ftyp" and data[8:11] != b"avi":
        import_pillow_heif()  # chosen by content, because HEIC files get renamed to .jpg
    Image.init()
    formats = [name for name in SUPPORTED_FORMATS if name in Image.OPEN]
    try:
        with _suppress_warnings():
            image = Image.open(BytesIO(data), formats=formats)
        with image:
            yield image
    except UnidentifiedImageError as error:
        raise InputError("not an image file, or its header is corrupt") from error
    except Image.DecompressionBombError as error:
        limit = f"{2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6} megapixels"
        raise InputError(f"its size is past the limit of {limit} for an input image") from error
    except (*exif.PARSE_ERRORS, EOFError, RuntimeError, cv2.error) as error:
        raise InputError(f"cannot decode the image: {error}") from error


def _parse_container(data: bytes, allow_animation: bool) -> list[EncodedImage]:
    decoder_data, metadata = data, None
    if data.startswith(png_chunks.SIGNATURE):
        decoder_data, metadata = png.split_png(data)
    elif data.startswith(jpeg_segments.SOI):
        decoder_data, metadata = jpeg.split_jpeg(data)
    elif data[4:11] == b"ftypavi":
        decoder_data = avif.mask_metadata_items(data)
    with _suppress_warnings(), _open_image(decoder_data) as image:
        image_indices = [image.tell()]
        if image.format == "HEIF":
            image_indices += sorted(set(range(getattr(image, "n_frames", 1))) - {image.tell()})
        elif not allow_animation and getattr(image, "n_frames", 1) > 1:
            raise InputError("it has several pages or frames; export them as separate images")
        images = []
        for image_index in image_indices:
            image.seek(image_index)
            images.append(
                _describe_image(image, decoder_data, metadata or _get_metadata(image, data))
            )
        return images


def _get_metadata(image: Image.Image, data: bytes) -> ImageMetadata:
    """Return the metadata that Pillow read from a file that is neither a PNG nor a JPEG."""
    if isinstance(image, TiffImageFile):
        return tiff.read_tiff_metadata(image)
    info, malformed = image.info, tuple[str, ...]()
    if image.format == "AVIF":  # `image` has its metadata items masked
        try:
            with _open_image(data) as unmasked_image:
                info = unmasked_image.info
        except InputError:
            malformed = ("EXIF",)
    is_heif = image.format in ("AVIF", "HEIF")
    return ImageMetadata(
        exif=info.get("exif") or b"",
        xmp=bytes(info.get("xmp") or b""),
        icc_profile=info.get("icc_profile") or b"",
        text=(TextEntry(COMMENT_KEYWORD, info["comment"]),) if info.get("comment") else (),
        heif_properties={key: info[key] for key in HEIF_PROPERTY_KEYS if key in info},
        attachments=attachments.find_heif_attachments(data, info)
        if is_heif
        else attachments.NO_ATTACHMENTS,
        malformed=malformed,
    )


def _describe_image(image: Image.Image, data: bytes, metadata: ImageMetadata) -> EncodedImage:
    if image.mode in ("I", "F"):
        raise InputError("32-bit images are not supported; export it with 16 bits a channel")
    metadata = _validate_metadata(image, metadata)
    bit_depth, is_grey = _get_bit_depth(image, data), _is_grey(image)
    is_rgb = image.has_transparency_data or not is_grey
    try:
        spherical, messages = parse_photo_sphere(metadata.xmp), tuple[str, ...]()
    except ValueError:
        spherical, messages = None, (UNREADABLE_TAG_WARNING.format("360°"),)
    video_metadata = VideoStreamMetadata(
        Size(*image.size),
        colour.get_rgb_pixel_format(alpha=image.has_transparency_data)
        if is_rgb
        else PixelFormat(bit_depth, None, full_range=True),
        bit_depth if is_rgb else None,
        BT709,
        *_get_colour_tags(image, data, metadata),
        display_matrix=exif.get_display_matrix(metadata.exif),
        spherical=spherical,
    )
    icc_profile = metadata.icc_profile
    if image.mode == "CMYK":
        metadata = replace(metadata, icc_profile=b"")  # decoding converts it to sRGB
    header = ImageHeader(video_metadata, metadata, is_grey, image.tell(), messages)
    return EncodedImage(header, data, icc_profile)


def _validate_metadata(image: Image.Image, metadata: ImageMetadata) -> ImageMetadata:
    """Return `metadata` without the parts that an encoder would refuse, listed as malformed."""
    with _WARNINGS_LOCK, warnings.catch_warnings(record=True, action="always") as recorded:
        try:
            tags = image.getexif() if image.format == "TIFF" else exif.parse_exif(metadata.exif)
            if image.format == "TIFF":  # the decoder applies the orientation to the pixels
                tags.pop(ExifTags.Base.Orientation, None)
            exif_data, is_complete = exif.serialize_valid_tags(tags)
        except exif.PARSE_ERRORS:
            exif_data, is_complete = b"", False
    if not is_complete or any("TiffImagePlugin" in warning.filename for warning in recorded):
        metadata = metadata.report_malformed("EXIF")
    if metadata.icc_profile and metadata.icc_profile[36:40] != b"acsp":
        metadata = replace(metadata, icc_profile=b"").report_malformed("ICC profile")
    dpi = metadata.dpi or image.info.get("dpi")
    is_valid_dpi = dpi and all(1 < value <= MAX_DPI for value in dpi)
    return replace(metadata, exif=exif_data, dpi=dpi if is_valid_dpi else None)


def _get_colour_tags(image: Image.Image, data: bytes, metadata: ImageMetadata) -> ColourTags:
    if nclx := metadata.heif_properties.get("nclx_profile"):
        return ColourTags(nclx["color_primaries"], nclx["transfer_characteristics"])
    if image.format == "AVIF":
        return avif.read_colour_tags(data)
    return ColourTags.from_png_chunks(metadata.png_colour_chunks)


def _get_bit_depth(image: Image.Image, data: bytes) -> int:
    if image.format == "HEIF":
        return int(image.info.get("bit_depth", 8))
    if image.format == "AVIF":
        return avif.read_bit_depth(data)
    if isinstance(image, TiffImageFile) and image.mode != "CMYK":
        return 16 if max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8 else 8
    return 16 if image.format == "PNG" and data[24] == 16 else 8


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode.startswith("I")
