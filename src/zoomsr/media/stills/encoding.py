"""Encoding still images with their metadata, and what each file format can store."""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from zoomsr.errors import OutputError
from zoomsr.imaging import colour
from zoomsr.imaging.arrays import NDArray
from zoomsr.imaging.frames import Frame, Size
from zoomsr.media.stills import avif, jpeg, png, tiff
from zoomsr.media.stills.cicp import ColourTags, build_png_colour_chunks
from zoomsr.media.stills.exif import EXIF_IDENTIFIER, update_exif
from zoomsr.media.stills.image_files import ImageHeader, import_pillow_heif
from zoomsr.media.stills.jpeg_segments import MAX_BODY_BYTES
from zoomsr.media.stills.metadata import ImageMetadata
from zoomsr.media.stills.pixel_conversion import swap_red_and_blue

QUALITY, HEIF_QUALITY = 95, 75
PNG_COMPRESSION_LEVEL = 2


class ImageFormat(NamedTuple):
    name: str  # Pillow's
    bit_depths: tuple[int, ...] = (8,)
    has_alpha: bool = True
    has_colour_tags: bool = False
    has_lossless_mode: bool = False
    has_exif: bool = True  # and XMP and an ICC profile
    has_iptc: bool = False
    has_text: bool = False
    max_dimension: int | None = None


PNG = ImageFormat(
    "PNG", (8, 16), has_colour_tags=True, has_lossless_mode=True, has_iptc=True, has_text=True
)
JPEG = ImageFormat("JPEG", has_alpha=False, has_iptc=True, has_text=True)
TIFF = ImageFormat("TIFF", (8, 16), has_lossless_mode=True, has_iptc=True)
HEIF = ImageFormat("HEIF", (8, 10, 12), has_colour_tags=True)
AVIF = ImageFormat("AVIF", (8, 10, 12), has_colour_tags=True)
WEBP = ImageFormat("WEBP", has_lossless_mode=True, max_dimension=16383)
BMP = ImageFormat("BMP", has_alpha=False, has_lossless_mode=True, has_exif=False)
FORMATS_BY_SUFFIX = {
    **{".png": PNG, ".jpg": JPEG, ".jpeg": JPEG, ".tif": TIFF, ".tiff": TIFF},
    **{".heic": HEIF, ".heif": HEIF, ".avif": AVIF, ".webp": WEBP, ".bmp": BMP},
}


class OutputImage(NamedTuple):
    frame: Frame  # 16-bit 4:4:4, or grey
    header: ImageHeader  # already adapted to the output


def can_store_size(size: Size, image_format: ImageFormat) -> bool:
    return max(size) <= (image_format.max_dimension or max(size))


def find_unsupported_features(
    header: ImageHeader, image_format: ImageFormat, lossless: bool
) -> list[str]:
    """Return the properties of the image that a PNG stores and `image_format` does not."""
    video_metadata, metadata = header.video_metadata, header.metadata
    needs_tags = not (
        metadata.icc_profile or ColourTags.from_video_metadata(video_metadata).is_srgb_compatible
    )
    is_unsupported = {
        f"{video_metadata.bit_depth}-bit depth": video_metadata.bit_depth > 8
        and image_format.bit_depths == (8,),
        "colour space": needs_tags and not image_format.has_colour_tags,
        "alpha": video_metadata.pixel_format.alpha and not image_format.has_alpha,
        "exact pixels": lossless and not image_format.has_lossless_mode,
        "metadata": (metadata.exif or metadata.xmp or metadata.icc_profile)
        and not image_format.has_exif,
    }
    return [name for name, value in is_unsupported.items() if value]


def can_store_secondary_images(header: ImageHeader, image_format: ImageFormat) -> bool:
    """Return whether `image_format` stores all images of a file whose primary one has `header`."""
    is_from_jpeg = header.metadata.attachments.is_copyable
    return image_format is (JPEG if is_from_jpeg else HEIF)


def get_metadata_warnings(header: ImageHeader, image_format: ImageFormat) -> list[str]:
    """Return a warning for metadata that is malformed, and one for what `image_format` drops."""
    metadata, warnings = header.metadata, list(header.warnings)
    if metadata.malformed:
        warnings.append(f"skipping malformed metadata: {', '.join(metadata.malformed)}")
    is_dropped = dict.fromkeys(
        metadata.attachments.kinds, not _keeps_attachments(metadata, image_format)
    ) | {
        "EXIF, which exceeds 64 KiB": _has_oversized_exif(metadata, image_format),
        "IPTC metadata": bool(metadata.iptc) and not image_format.has_iptc,
        "text comments": bool(metadata.text) and not image_format.has_text,
    }
    return warnings + describe_dropped([name for name, value in is_dropped.items() if value])


def describe_dropped(names: Sequence[str]) -> list[str]:
    """Return one warning that lists `names`, or none if there are none."""
    return [f"dropping its {' and '.join(names)}"] if names else []


def encode_images(
    images: Sequence[OutputImage], image_format: ImageFormat, lossless: bool
) -> bytes:
    """Return a file with `images`, the primary one first.

    There may be several only if `can_store_secondary_images` is true.
    """
    try:
        if image_format is HEIF:
            return _encode_heif(images)
        return _encode_single_image(images, image_format, lossless)
    except (ValueError, RuntimeError, cv2.error) as error:
        size = images[0].frame.size
        raise OutputError(f"cannot encode a {size} {image_format.name} image: {error}") from error


def get_pillow_options(metadata: ImageMetadata) -> dict[str, Any]:
    """Return the keywords of `Image.save` for lossy formats: the quality and `metadata`."""
    blocks = {name: getattr(metadata, name) for name in ("exif", "xmp", "icc_profile", "dpi")}
    options = {name: value for name, value in blocks.items() if value}
    return options | {"quality": QUALITY, "subsampling": "4:4:4"}


def _encode_single_image(
    images: Sequence[OutputImage], image_format: ImageFormat, lossless: bool
) -> bytes:
    """Return a file with `images[0]`. A JPEG embeds any second image in its XMP."""
    pixels, bit_depth, metadata = _prepare_image(images[0], image_format)
    video_metadata = images[0].header.video_metadata
    if image_format is TIFF:
        return tiff.encode_tiff(np.atleast_3d(pixels), metadata)
    if image_format is PNG:
        colour_chunks = metadata.png_colour_chunks or build_png_colour_chunks(video_metadata)
        if bit_depth > 8:
            data = _encode_with_opencv(pixels, ".png", ImageMetadata(), [])
        else:
            data = _encode_with_pillow(pixels, PNG, compress_level=PNG_COMPRESSION_LEVEL)
        return png.add_png_metadata(data, replace(metadata, png_colour_chunks=colour_chunks))
    options = get_pillow_options(metadata) | {"lossless": lossless}
    if image_format is JPEG:
        if len(images) > 1:
            metadata = jpeg.replace_embedded_image(metadata, encode_images(images[1:], JPEG, False))
        return jpeg.add_jpeg_metadata(
            _encode_with_pillow(pixels, JPEG, **options | {"xmp": b""}), metadata
        )
    tags = ColourTags.from_video_metadata(video_metadata)
    if bit_depth > 8:
        if pixels.ndim == 2 and not tags.is_srgb_compatible:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)  # OpenCV's grey has no tags to patch
        parameters = [cv2.IMWRITE_AVIF_DEPTH, bit_depth, cv2.IMWRITE_AVIF_QUALITY, QUALITY]
        data = _encode_with_opencv(pixels, ".avif", metadata, parameters)
    else:
        data = _encode_with_pillow(pixels, image_format, **options)
    return avif.set_colour_tags(data, tags) if image_format is AVIF else data


def _keeps_attachments(metadata: ImageMetadata, image_format: ImageFormat) -> bool:
    return metadata.attachments.is_copyable and image_format is JPEG


def _has_oversized_exif(metadata: ImageMetadata, image_format: ImageFormat) -> bool:
    return image_format is JPEG and len(metadata.exif) > MAX_BODY_BYTES


def _prepare_image(
    image: OutputImage, image_format: ImageFormat
) -> tuple[NDArray, int, ImageMetadata]:
    """Return the pixels, their bit depth and the metadata, as `image_format` can store them."""
    frame, header = image
    bit_depths, metadata = image_format.bit_depths, header.metadata
    bit_depth = next(
        (n for n in bit_depths if n >= header.video_metadata.bit_depth), bit_depths[-1]
    )
    alpha = frame.pixel_format.alpha and image_format.has_alpha
    if header.is_grey and (not alpha or (bit_depth == 8 and image_format in (PNG, TIFF))):
        grey = replace(
            frame.pixel_format, bit_depth=bit_depth, subsampling=None, alpha=alpha, full_range=True
        )
        planes = list(colour.convert_pixel_format(frame, grey).planes.values())
        pixels = np.dstack(planes) if alpha else planes[0]
    else:
        pixels = colour.frame_to_rgb(frame, bit_depth)[..., : 4 if alpha else 3]
        if header.is_grey:
            metadata = replace(metadata, icc_profile=b"")  # it describes one channel
    if not _keeps_attachments(metadata, image_format):
        metadata = metadata.remove_attachments()
    if _has_oversized_exif(metadata, image_format):
        metadata = replace(metadata, exif=update_exif(b"", header.video_metadata))
    return np.ascontiguousarray(pixels), bit_depth, metadata


def _encode_with_pillow(pixels: NDArray, image_format: ImageFormat, **options: Any) -> bytes:
    Image.fromarray(pixels).save(file := BytesIO(), image_format.name, **options)
    return file.getvalue()


def _encode_with_opencv(
    pixels: NDArray, suffix: str, metadata: ImageMetadata, parameters: list[int]
) -> bytes:
    blocks = {
        cv2.IMAGE_METADATA_EXIF: metadata.exif.removeprefix(EXIF_IDENTIFIER),
        cv2.IMAGE_METADATA_XMP: metadata.xmp,
        cv2.IMAGE_METADATA_ICCP: metadata.icc_profile,
    }
    arrays = {key: np.frombuffer(block, np.uint8) for key, block in blocks.items() if block}
    is_encoded, data = cv2.imencodeWithMetadata(
        suffix, swap_red_and_blue(pixels), list(arrays), list(arrays.values()), parameters
    )
    if not is_encoded:
        raise OutputError(f"OpenCV cannot encode the image as {suffix}")
    return data.tobytes()


def _encode_heif(images: Sequence[OutputImage]) -> bytes:
    heif = import_pillow_heif().HeifFile()
    for image in sorted(images, key=lambda image: image.header.image_index):
        pixels, bit_depth, metadata = _prepare_image(image, HEIF)
        mode = "L" if pixels.ndim == 2 else "RGBA"[: pixels.shape[2]]
        mode = mode if bit_depth == 8 else f"{mode};{bit_depth}"
        info = heif.add_frombytes(mode, image.frame.size, pixels.tobytes()).info
        blocks = {name: getattr(metadata, name) for name in ("exif", "xmp", "icc_profile")}
        info.update({name: block for name, block in blocks.items() if block})
        info.update(metadata.heif_properties, primary=image is images[0])
        tags = ColourTags.from_video_metadata(image.header.video_metadata)
        if not tags.is_srgb_compatible:
            info.update(color_primaries=tags.primaries, transfer_characteristics=tags.transfer)
    heif.save(
        file := BytesIO(), quality=HEIF_QUALITY, chroma=444, enc_params={"preset": "ultrafast"}
    )
    return file.getvalue()
