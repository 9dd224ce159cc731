"""Reading a TIFF's metadata blocks, and writing a TIFF, which Pillow does only for 8-bit colour."""

from contextlib import suppress
from dataclasses import replace

from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.stills.attachments import Attachments
from zoomsr.media.stills.exif import EXIF_IDENTIFIER, parse_exif
from zoomsr.media.stills.metadata import ImageMetadata

TIFF_NAMESPACE = "http://ns.adobe.com/tiff/1.0/"
PHOTOSHOP_LAYERS_TAG = 37724
UNCOMPRESSED, BLACK_IS_ZERO, RGB, INCH = 1, 1, 2, 2
ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 1, 2


def read_tiff_metadata(image: TiffImageFile) -> ImageMetadata:
    """Return the metadata of `image` other than its EXIF tags."""

    def read_block(tag: int) -> bytes:
        if tag not in image.tag_v2:
            return b""
        # Editors declare these bytes as integers, of which Pillow would keep only the first.
        image.tag_v2.tagtype[tag] = TiffTags.UNDEFINED
        value = image.tag_v2[tag]
        return value if isinstance(value, bytes) else b""

    xmp = image.info.get("xmp")
    xmp = xmp if isinstance(xmp, bytes) else xmp.encode() if isinstance(xmp, str) else b""
    with suppress(ValueError):  # the decoder applies the orientation to the pixels
        packet = Xmp.parse(xmp)
        packet.remove_properties(TIFF_NAMESPACE, "Orientation")
        xmp = bytes(packet)
    metadata = ImageMetadata(
        xmp=xmp,
        icc_profile=read_block(Tag.InterColorProfile),
        attachments=Attachments(("layers",) if PHOTOSHOP_LAYERS_TAG in image.tag_v2 else ()),
    ).add_photoshop_resources(read_block(Tag.ImageResources))
    return replace(metadata, iptc=read_block(Tag.IPTCNAA) or metadata.iptc)


def has_premultiplied_alpha(image: TiffImageFile) -> bool:
    return image.tag_v2.get(Tag.ExtraSamples) == (ASSOCIATED_ALPHA,)


def encode_tiff(pixels: NDArray, metadata: ImageMetadata) -> bytes:
    """Return an uncompressed TIFF of uint8 or uint16 `pixels` [rows, columns, 1 to 4 channels]."""
    height, width, channel_count = pixels.shape
    tags = parse_exif(metadata.exif)
    tags.endian = tags.endian or "<"
    if metadata.dpi and Tag.XResolution not in tags:
        tags[Tag.XResolution], tags[Tag.YResolution] = metadata.dpi
        tags[Tag.ResolutionUnit] = INCH
    values = {
        Tag.ImageWidth: width,
        Tag.ImageLength: height,
        Tag.BitsPerSample: (8 * pixels.itemsize,) * channel_count,
        Tag.Compression: UNCOMPRESSED,
        Tag.PhotometricInterpretation: RGB if channel_count > 2 else BLACK_IS_ZERO,
        Tag.SamplesPerPixel: channel_count,
        Tag.RowsPerStrip: height,
        Tag.StripByteCounts: pixels.nbytes,
        Tag.ExtraSamples: UNASSOCIATED_ALPHA if channel_count % 2 == 0 else None,
        Tag.XMLPacket: metadata.xmp,
        Tag.InterColorProfile: metadata.icc_profile,
        Tag.IPTCNAA: metadata.iptc,
        Tag.ImageResources: metadata.photoshop_resources,
    }
    tags.update({tag: value for tag, value in values.items() if value})
    tags[Tag.StripOffsets] = 0  # Pillow adds the offset of the end of the directory
    samples = pixels.astype(f"{tags.endian}u{pixels.itemsize}", copy=False)
    return tags.tobytes().removeprefix(EXIF_IDENTIFIER) + samples.tobytes()
