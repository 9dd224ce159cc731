"""A photograph's attachments are preserved, or dropped with a warning along with their XMP."""

import base64
import hashlib
import re
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from helpers import downscale_by_mean, make_panning_frames, write_video
from PIL import Image

from zoomsr import upscale
from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.stills.attachments import AUDIO_NAMESPACE, CAMERA_NAMESPACE, IMAGE_NAMESPACE
from zoomsr.media.stills.image_files import read_images
from zoomsr.media.stills.jpeg_segments import APP1, build_segment

GAIN_MAP_NAMESPACE = "http://ns.adobe.com/hdr-gain-map/1.0/"
NOTE_NAMESPACE, DUBLIN_CORE = "http://ns.adobe.com/xmp/note/", "http://purl.org/dc/elements/1.1/"
EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
FAST_X2 = {"scale": 2, "model": "fast"}


@pytest.fixture
def motion_clip():
    """Write in.jpg with a gain map and a motion clip, and return the clip."""
    clip, xmp = write_video("clip.mp4", make_panning_frames(2)).read_bytes(), Xmp.parse(b"")
    xmp.set_properties(
        CAMERA_NAMESPACE, "GCamera", {"MicroVideo": 1, "MicroVideoOffset": len(clip)}
    )
    xmp.set_properties(GAIN_MAP_NAMESPACE, "hdrgm", {"Version": "1.0"})
    xmp.set_properties(DUBLIN_CORE, "dc", {"source": "a phone"})
    image = Image.fromarray(make_panning_frames(1)[0])
    gain_map = image.convert("L").reduce(2)
    image.save("in.jpg", "MPO", save_all=True, append_images=[gain_map], xmp=bytes(xmp))
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes() + clip)
    return clip


@pytest.fixture
def right_eye():
    """Write in.jpg as Cardboard Camera does, and return the pixels of its right eye."""
    left, *_, right = make_panning_frames(9)
    Image.fromarray(right).save(file := BytesIO(), "JPEG", quality=98)
    extended, standard = Xmp.parse(b""), Xmp.parse(b"")
    text = base64.b64encode(file.getvalue()).decode().rstrip("=")
    extended.set_properties(IMAGE_NAMESPACE, "GImage", {"Data": text})
    extended.set_properties(AUDIO_NAMESPACE, "GAudio", {"Data": "c291bmQ"})
    packet = bytes(extended)
    digest = hashlib.md5(packet).hexdigest().upper()
    standard.set_properties(IMAGE_NAMESPACE, "GImage", {"Mime": "image/jpeg"})
    standard.set_properties(AUDIO_NAMESPACE, "GAudio", {"Mime": "audio/mp4"})
    standard.set_properties(NOTE_NAMESPACE, "xmpNote", {"HasExtendedXMP": digest})
    header = EXTENDED_XMP + digest.encode() + len(packet).to_bytes(4)
    segments = b"".join(
        build_segment(APP1, header + offset.to_bytes(4) + packet[offset : offset + 500])
        for offset in range(0, len(packet), 500)
    )
    Image.fromarray(left).save("in.jpg", xmp=bytes(standard), extra=segments)
    return right


def read_second_image(path):
    with Image.open(path) as image:
        image.seek(1)
        return np.asarray(image)


def read_xmp(path):
    with Image.open(path) as image:
        return Xmp.parse(image.info["xmp"])


def test_jpeg_keeps_its_gain_map_and_motion_clip(motion_clip):
    result = upscale("in.jpg", **FAST_X2)
    xmp = read_xmp(result.output)
    offset = int(xmp.get_properties(CAMERA_NAMESPACE)["MicroVideoOffset"])
    assert result.warnings == []
    assert np.array_equal(read_second_image(result.output), read_second_image("in.jpg"))
    assert result.output.read_bytes()[-offset:] == motion_clip
    assert xmp.get_properties(GAIN_MAP_NAMESPACE) == {"Version": "1.0"}


def test_other_formats_drop_attachments_and_their_xmp(motion_clip):
    result = upscale("in.jpg", "out.webp", **FAST_X2)
    xmp = read_xmp(result.output)
    assert result.warnings == ["dropping its gain map and motion clip"]
    assert xmp.get_properties(CAMERA_NAMESPACE) == {}
    assert xmp.get_properties(GAIN_MAP_NAMESPACE) == {}
    assert xmp.get_properties(DUBLIN_CORE) == {"source": "a phone"}


def test_camera_trailer_is_copied_to_a_jpeg_and_otherwise_reported():
    trailer = b"Image_UTC_Data1700000000000SEFH\x6b\0\0\0SEFT"
    Image.fromarray(make_panning_frames(1)[0]).save("in.jpg")
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes() + trailer)
    assert upscale("in.jpg", **FAST_X2).output.read_bytes().endswith(b"\xff\xd9" + trailer)
    assert upscale("in.jpg", "out.png", **FAST_X2).warnings == ["dropping its trailer"]


def test_cardboard_right_eye_is_upscaled_and_audio_is_kept(right_eye):
    result = upscale("in.jpg", **FAST_X2)
    with Image.open(result.output) as image:
        parts = [body for _, body in image.applist if body.startswith(EXTENDED_XMP)]
    packet = b"".join(part[len(EXTENDED_XMP) + 40 :] for part in parts)
    digest = read_xmp(result.output).get_properties(NOTE_NAMESPACE)["HasExtendedXMP"]
    assert digest == hashlib.md5(packet).hexdigest().upper()
    assert Xmp.parse(packet).get_properties(AUDIO_NAMESPACE) == {"Data": "c291bmQ"}
    data = base64.b64decode(Xmp.parse(packet).get_properties(IMAGE_NAMESPACE)["Data"])
    upscaled = np.asarray(Image.open(BytesIO(data)))
    assert np.abs(downscale_by_mean(upscaled, 2) - right_eye).mean() < 3
    assert result.warnings == []


def test_other_formats_drop_the_right_eye_with_a_warning(right_eye):
    result = upscale("in.jpg", "out.png", **FAST_X2)
    assert re.search("audio.*only the primary one of its 2 images", " ".join(result.warnings))
    assert read_xmp("out.png").get_properties(IMAGE_NAMESPACE) == {}


@pytest.mark.parametrize(
    "options",
    [
        {"crop": (32, 16, 8, 4), "scale": 2},
        {"view": (0, 0, 60), "projection": "equirect", "size": (64, 32)},
    ],
)
def test_crop_and_view_drop_attachments_that_show_the_whole_image(motion_clip, options):
    result = upscale("in.jpg", model="fast", **options)
    assert "dropping its gain map and motion clip" in result.warnings
    assert motion_clip not in result.output.read_bytes()
    assert Image.open(result.output).size == (64, 32)
    assert read_xmp(result.output).get_properties(GAIN_MAP_NAMESPACE) == {}


def test_crop_applies_to_both_cardboard_eyes(right_eye):
    result = upscale("in.jpg", crop=(32, 16, 8, 4), **FAST_X2)
    _, image = read_images(result.output)
    assert (
        np.abs(downscale_by_mean(image.decode_upright_rgb(), 2) - right_eye[4:20, 8:40]).mean() < 3
    )
