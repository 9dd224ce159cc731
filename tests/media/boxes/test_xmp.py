"""XMP is read and edited as XML, whatever its serialization."""

from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoomsr.imaging.frames import Size
from zoomsr.media.boxes import spherical_xml
from zoomsr.media.boxes.spherical_xml import PHOTO_SPHERE
from zoomsr.media.boxes.xmp import RDF_NAMESPACE, Xmp
from zoomsr.media.video_metadata import SphericalMetadata

PACKET = f"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="{RDF_NAMESPACE}">
<!-- <p:FullPanoWidthPixels>1</p:FullPanoWidthPixels> -->
<r:Description xmlns:p="{PHOTO_SPHERE}" xmlns:GPano="urn:other" GPano:caption="Été &amp;&#10;co"
  p:ProjectionType = 'equirectangular' p:FullPanoHeightPixels="100.0" GPano:FullPanoWidthPixels="7">
 <p:CroppedAreaImageHeightPixels> <![CDATA[50]]> </p:CroppedAreaImageHeightPixels>
 <p:CroppedAreaTopPixels>&#50;5</p:CroppedAreaTopPixels>
</r:Description></r:RDF></x:xmpmeta><?xpacket end="w"?>\0""".encode()


def test_properties_are_matched_by_namespace_not_prefix():
    assert spherical_xml.parse_photo_sphere(PACKET).bounds == (0.25, 0.25, 0, 0)


def test_scaling_pixel_fields_preserves_other_properties():
    xmp = spherical_xml.scale_pixel_fields(PACKET, PHOTO_SPHERE, Size(200, 50), Size(600, 150))
    assert Xmp.parse(xmp).get_properties(PHOTO_SPHERE) == {
        "ProjectionType": "equirectangular",
        "FullPanoHeightPixels": "300",
        "CroppedAreaImageHeightPixels": "150",
        "CroppedAreaTopPixels": "75",
    }
    description = ElementTree.fromstring(xmp).find(f".//{{{RDF_NAMESPACE}}}Description")
    assert description.get("{urn:other}caption") == "Été &\nco"
    assert description.get("{urn:other}FullPanoWidthPixels") == "7"
    assert xmp.startswith(b"<?xpacket begin")


def test_unmodified_packet_keeps_its_bytes():
    xmp = Xmp.parse(PACKET)
    xmp.remove_properties("urn:absent")
    assert bytes(xmp) == PACKET


@pytest.mark.parametrize("old", [b"", b"<broken", PACKET])
@pytest.mark.parametrize(
    "sphere",
    [
        None,
        SphericalMetadata.create_equirect(),
        SphericalMetadata.create_equirect(0, 0, 2**30, 2**30),
    ],
)
def test_new_projection_replaces_existing_one(old, sphere):
    size = Size(64, 32)
    xmp = spherical_xml.update_photo_sphere_xmp(
        old, SphericalMetadata.create_cubemap(), sphere, size, size
    )
    assert spherical_xml.parse_photo_sphere(xmp) == sphere


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_property_values_are_escaped(text):
    xmp = Xmp.parse(PACKET)
    xmp.set_properties("urn:other", "o", {"caption": text, "added": text})
    fields = Xmp.parse(bytes(xmp)).get_properties("urn:other")
    assert fields["caption"] == text
    assert fields["added"] == text


def test_merged_packet_keeps_namespaces_declared_on_ancestors():
    xmp = Xmp.parse(b"")
    xmp.merge_packet(Xmp.parse(PACKET))
    assert spherical_xml.parse_photo_sphere(bytes(xmp)).bounds == (0.25, 0.25, 0, 0)


@pytest.mark.parametrize(
    "data",
    [
        b"<a>",
        b"<p:a/>",
        b'<!DOCTYPE a [<!ENTITY e "e">]><a>&e;</a>',
        b"<a>" * 5000 + b"</a>" * 5000,
    ],
    ids=["unclosed", "no namespace", "entity", "deep"],
)
def test_invalid_xml_raises_value_error(data):
    with pytest.raises(ValueError, match="XML"):
        Xmp.parse(data)
