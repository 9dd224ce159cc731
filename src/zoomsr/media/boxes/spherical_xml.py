"""Spherical metadata in XML: Spherical Video V1 and Photo Sphere, which share field names."""

from contextlib import suppress
from dataclasses import replace

from zoomsr.imaging.frames import Size
from zoomsr.media.boxes.xmp import RDF_NAMESPACE, Xmp
from zoomsr.media.video_metadata import SphericalMetadata
from zoomsr.settings import Stereo

V1 = "http://ns.google.com/videos/1.0/spherical/"
PHOTO_SPHERE = "http://ns.google.com/photos/1.0/panorama/"
PREFIXES = {V1: "GSpherical", PHOTO_SPHERE: "GPano"}
PIXEL_FIELDS = (  # for x, then y: the full sphere's size, the image's size, and its offset
    ("FullPanoWidthPixels", "CroppedAreaImageWidthPixels", "CroppedAreaLeftPixels"),
    ("FullPanoHeightPixels", "CroppedAreaImageHeightPixels", "CroppedAreaTopPixels"),
)
V1_STEREO_MODES: dict[Stereo, str] = {
    "mono": "mono",
    "top-bottom": "top-bottom",
    "side-by-side": "left-right",
}


def parse_v1_xml(xml: bytes) -> tuple[SphericalMetadata, Stereo]:
    """Return the projection and the stereo layout in `xml`. Raises ValueError if it is invalid."""
    fields = Xmp.parse(xml).get_properties(V1)
    modes = {mode: stereo for stereo, mode in V1_STEREO_MODES.items()}
    sphere = replace(_parse_bounds(fields), v1_xml=xml, v1_only=True)
    return sphere, modes.get(fields.get("StereoMode", "").lower(), "mono")


def build_v1_xml() -> bytes:
    """Return V1 metadata of a full sphere. Many editors and players do not read V2."""
    xml = Xmp.parse(
        f'<?xml version="1.0"?><rdf:SphericalVideo xmlns:rdf="{RDF_NAMESPACE}"/>'.encode()
    )
    fields = {
        "Spherical": "true",
        "Stitched": "true",
        "StitchingSoftware": "zoomsr",
        "ProjectionType": "equirectangular",
    }
    xml.set_properties(V1, PREFIXES[V1], fields)
    return bytes(xml)


def set_v1_stereo_mode(xml: bytes, stereo: Stereo) -> bytes:
    parsed = Xmp.parse(xml)
    parsed.set_properties(V1, PREFIXES[V1], {"StereoMode": V1_STEREO_MODES[stereo]})
    return bytes(parsed)


def scale_pixel_fields(xml: bytes, namespace: str, old_size: Size, new_size: Size) -> bytes:
    """Return `xml` with its pixel dimensions scaled. Invalid XML is returned unchanged."""
    with suppress(ValueError):
        parsed = Xmp.parse(xml)
        fields = parsed.get_properties(namespace)
        scaled = {
            name: round(_parse_pixels(fields[name]) * new_size[axis] / old_size[axis])
            for axis, names in enumerate(PIXEL_FIELDS)
            for name in names
            if name in fields
        }
        parsed.set_properties(namespace, PREFIXES[namespace], scaled)
        return bytes(parsed)
    return xml


def parse_photo_sphere(xmp: bytes) -> SphericalMetadata | None:
    """Return the Photo Sphere projection in `xmp`, if any. Raises ValueError if it is invalid."""
    if PHOTO_SPHERE.encode() not in xmp:
        return None
    fields = Xmp.parse(xmp).get_properties(PHOTO_SPHERE)
    return _parse_bounds(fields) if fields else None


def update_photo_sphere_xmp(
    xmp: bytes,
    old_sphere: SphericalMetadata | None,
    new_sphere: SphericalMetadata | None,
    old_size: Size,
    size: Size,
) -> bytes:
    """Return an image's `xmp`, updated for its new size and projection."""
    if new_sphere == old_sphere:
        return scale_pixel_fields(xmp, PHOTO_SPHERE, old_size, size)
    try:
        parsed = Xmp.parse(xmp)
    except ValueError:
        parsed = Xmp.parse(b"")  # no reader could parse the original
    parsed.remove_properties(PHOTO_SPHERE)
    if new_sphere and (bounds := new_sphere.bounds):
        top, bottom, left, right = bounds
        fields: dict[str, object] = {"ProjectionType": "equirectangular"}
        fields["UsePanoramaViewer"] = "True"
        crops = (left, right), (top, bottom)
        for names, length, (before, after) in zip(PIXEL_FIELDS, size, crops, strict=True):
            full_length = round(length / (1 - before - after))
            fields |= zip(names, (full_length, length, round(full_length * before)), strict=True)
        parsed.set_properties(PHOTO_SPHERE, PREFIXES[PHOTO_SPHERE], fields)
    return bytes(parsed)


def _parse_bounds(fields: dict[str, str]) -> SphericalMetadata:
    if fields.get("ProjectionType", "equirectangular").lower() != "equirectangular" or not fields:
        raise ValueError("ProjectionType is not equirectangular")

    def get_bounds(full_name: str, length_name: str, start_name: str) -> list[int]:
        if not (full_length := _parse_pixels(fields.get(full_name, "0"))) > 0:
            return [0, 0]
        before = _parse_pixels(fields.get(start_name, "0"))
        after = full_length - before - _parse_pixels(fields.get(length_name, str(full_length)))
        return [min(max(pixels, 0) * 2**32 // full_length, 2**32 - 1) for pixels in (before, after)]

    x_bounds, y_bounds = (get_bounds(*names) for names in PIXEL_FIELDS)
    return SphericalMetadata.create_equirect(*y_bounds, *x_bounds)


def _parse_pixels(text: str) -> int:
    return int(text.partition(".")[0])  # some stitchers write 4096.0
