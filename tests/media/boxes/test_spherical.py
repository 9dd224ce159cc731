"""Spherical and stereo metadata is kept, or the container is rejected if it cannot store it."""

import struct

import av
import numpy as np
import pytest
from cubes import render_with_v360
from helpers import (
    PANORAMA_VIDEO,
    add_to_sample_entry,
    edit_track,
    make_panning_frames,
    open_container,
    read_luma_planes,
    read_moov_box,
    read_sample_entry,
    read_side_data,
    write_video,
)
from output_helpers import upscale_2x

from zoomsr import InputError, OutputError
from zoomsr.media.boxes import spherical, spherical_xml
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.boxes.spherical import build_st3d_box, build_sv3d_box
from zoomsr.media.boxes.xmp import Xmp
from zoomsr.media.video_metadata import SphericalMetadata

MESH = SphericalMetadata(b"mshp", bytes(range(256)) * 20, (1 << 16, 0, 0))
POSED = SphericalMetadata(b"equi", bytes(20), (90 << 16, -10 << 16, 5 << 16))


def write_video_with_boxes(*boxes):
    return add_to_sample_entry(write_video("in.mp4", make_panning_frames(2)), *boxes)


def build_v1_xml(**fields):
    xml = Xmp.parse(spherical_xml.build_v1_xml())
    xml.set_properties(spherical_xml.V1, "GSpherical", fields)
    return bytes(xml)


def build_vexu_box(kind, *children):
    return Mp4Box.from_children(
        b"vexu", Mp4Box.from_children(b"proj", Mp4Box(b"prji", bytes(4) + kind)), *children
    )


@pytest.mark.parametrize(
    ("sphere", "mode"),
    [(POSED, 1), (spherical.OVERRIDE_METADATA["equirect180"], 2), (MESH, 3), (POSED, 4)],
)
def test_projection_and_stereo_mode_round_trip_through_matroska(sphere, mode):
    source = write_video_with_boxes(build_st3d_box(mode), build_sv3d_box(sphere))
    mkv_path = upscale_2x(source, "there.mkv").output
    for result in (upscale_2x(source).output, upscale_2x(mkv_path, "back.mp4").output):
        assert read_sample_entry(result).find_all(b"st3d", b"sv3d") == read_sample_entry(
            source
        ).find_all(b"st3d", b"sv3d")
    if sphere is not MESH:
        assert read_side_data(mkv_path)["SPHERICAL"] == read_side_data(source)["SPHERICAL"]
        with open_container(mkv_path) as container:
            names = {1: "top_bottom", 2: "left_right", 4: "right_left"}
            assert container.streams[0].metadata["stereo_mode"] == names[mode]


@pytest.mark.parametrize("mode", [3, 4])
def test_stereo_layout_is_rejected_for_mpegts(mode):
    with pytest.raises(OutputError, match="stereo layout"):
        upscale_2x(write_video_with_boxes(build_st3d_box(mode)), "out.ts")


def test_spherical_boxes_precede_clap_and_pasp():
    crop = Mp4Box(b"clap", struct.pack(">8i", 60, 1, 30, 1, 0, 1, 0, 1))
    result = upscale_2x(
        write_video_with_boxes(crop, build_st3d_box(1), build_sv3d_box(POSED))
    ).output
    kinds = [
        box.kind for box in read_sample_entry(result).find_all(b"st3d", b"sv3d", b"clap", b"pasp")
    ]
    assert kinds[:2] == [b"st3d", b"sv3d"]
    assert b"clap" in kinds


def test_v1_metadata_is_kept_and_scaled_in_both_containers():
    xml = build_v1_xml(
        FullPanoWidthPixels=64, InitialViewHeadingDegrees=90, StereoMode="top-bottom"
    )

    def read_v1_tag(path):
        with open_container(path) as container:
            return container.streams[0].metadata["SPHERICAL-VIDEO"].encode()

    def add_v1_tag(container):
        container.streams[0].metadata["spherical-video"] = xml.decode()

    mp4 = edit_track(
        write_video("a.mp4", make_panning_frames(2)),
        lambda t: t.with_boxes([spherical.build_v1_box(xml)]),
    )
    expected = xml.replace(b">64<", b">128<")
    for source in (
        mp4,
        mkv := write_video("b.mkv", make_panning_frames(2), add_streams=add_v1_tag),
    ):
        assert read_v1_tag(upscale_2x(source, f"{source.stem}2.mkv").output) == expected
        result = upscale_2x(source, f"{source.stem}2.mp4").output
        assert read_moov_box(result).require(b"trak", b"uuid") == spherical.build_v1_box(expected)
    assert read_sample_entry(result).find_all(b"st3d") == [build_st3d_box(1)]
    assert "SPHERICAL" not in read_side_data("b2.mkv")  # V2 would override the view
    with pytest.raises(OutputError, match="360° projection"):
        upscale_2x(mkv, "out.ts")
    with open_container(upscale_2x(mkv, "flat.mkv", projection="flat").output) as container:
        assert "SPHERICAL-VIDEO" not in container.streams[0].metadata


@pytest.mark.parametrize("kind", [b"fish", b"prim"])
def test_apple_fisheye_requires_mp4_or_quicktime(kind):
    boxes = [build_vexu_box(kind), Mp4Box(b"hfov", (180_000).to_bytes(4))]
    source = write_video_with_boxes(*boxes)
    assert (
        read_sample_entry(upscale_2x(source, "out.mov").output).find_all(b"vexu", b"hfov") == boxes
    )
    with pytest.raises(OutputError, match=r"360° projection; .* in \.mp4 can"):
        upscale_2x(source, "out.mkv")
    with pytest.raises(InputError, match="fisheye"):
        upscale_2x(source, stereo="top-bottom")
    assert "SPHERICAL" not in read_side_data(
        upscale_2x(source, "out.mkv", drop_unsupported=True).output
    )


def test_apple_half_equirect_becomes_v2_in_matroska():
    pack = Mp4Box.from_children(b"pack", Mp4Box(b"pkin", bytes(4) + b"side"))
    side_data = read_side_data(
        upscale_2x(write_video_with_boxes(build_vexu_box(b"hequ", pack)), "out.mkv").output
    )
    assert struct.unpack("4i5I", side_data["SPHERICAL"])[4:8] == (2**30, 0, 2**30, 0)
    assert side_data["STEREO3D"][:4] == struct.pack("i", 1)


@pytest.mark.parametrize(
    "box",
    [build_sv3d_box(SphericalMetadata(b"what", bytes(8))), build_st3d_box(9)],
    ids=["sv3d", "st3d"],
)
def test_unknown_box_is_reported_and_copied(box):
    result = upscale_2x(write_video_with_boxes(box))
    (warning,) = result.warnings
    assert "cannot be read" in warning
    assert read_sample_entry(result.output).find_all(box.kind) == [box]


@pytest.mark.parametrize(
    "box",
    [
        Mp4Box(b"sv3d", b"\xff" * 60),
        build_sv3d_box(SphericalMetadata.create_equirect(3 << 30, 3 << 30)),
        Mp4Box(b"vexu", b"\xff" * 20),
    ],
    ids=["junk", "bounds", "vexu"],
)
def test_box_that_ffmpeg_rejects_is_reported_and_removed(box):
    source = write_video_with_boxes(build_st3d_box(1), box)
    with pytest.raises(av.FFmpegError):
        open_container(source)
    result = upscale_2x(source)
    (warning,) = result.warnings
    assert "360°" in warning
    assert read_sample_entry(result.output).find_all(b"st3d", b"sv3d", b"vexu") == [
        build_st3d_box(1)
    ]
    assert len(read_luma_planes(result.output)) == 2


def test_matroska_projection_that_ffmpeg_rejects_is_reported_and_removed():
    bounds = struct.pack(">2I", 12345, 12345)
    source = upscale_2x(
        write_video_with_boxes(build_sv3d_box(SphericalMetadata.create_equirect(12345, 12345))),
        "in.mkv",
    ).output
    source.write_bytes(source.read_bytes().replace(bounds, b"\xff" * 8))
    result = upscale_2x(source)
    assert "360° tag cannot be read" in result.warnings[0]
    assert "SPHERICAL" not in read_side_data(result.output)


def test_malformed_v1_is_reported():
    box = spherical.build_v1_box(build_v1_xml()[:-9])
    result = upscale_2x(
        edit_track(
            write_video("in.mp4", make_panning_frames(2)), lambda trak: trak.with_boxes([box])
        )
    )
    assert "V1 tag cannot be read" in result.warnings[0]


def test_metadata_is_added_only_on_request():
    source = write_video("in_180_SBS.mp4", make_panning_frames(2))
    untagged = upscale_2x(source, "plain.mp4")
    assert "SPHERICAL" not in read_side_data(untagged.output)
    assert [w[:20] for w in untagged.warnings] == ["its name says 180, b", "its name says stereo"]
    vr180 = upscale_2x(source, "vr.mp4", projection="equirect180", stereo="side-by-side")
    assert struct.unpack("4i5I", read_side_data(vr180.output)["SPHERICAL"])[4:8] == (
        2**30,
        0,
        2**30,
        0,
    )
    assert vr180.warnings == []
    assert "do not meet" in upscale_2x(source, "ball.mp4", projection="equirect").warnings[0]
    assert "SPHERICAL" not in read_side_data(
        upscale_2x(PANORAMA_VIDEO, "flat.mp4", projection="flat", end=0.05).output
    )


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_cubemap_padding_is_scaled(name):
    source = write_video("in.mp4", [render_with_v360("c3x2:fout_pad=2")])
    result = upscale_2x(
        add_to_sample_entry(source, build_sv3d_box(SphericalMetadata.create_cubemap(2))), name
    )
    kind, *_, padding = struct.unpack("4i5I", read_side_data(result.output)["SPHERICAL"])
    assert kind == 1
    assert padding == 4
    assert result.warnings == []


@pytest.mark.parametrize(
    ("projection", "tag", "option"),
    [
        ("c3x2", SphericalMetadata.create_cubemap(), "auto"),
        ("eac", MESH, "auto"),
        ("eac", None, "eac"),
    ],
)
def test_cubemap_projection_reduces_the_error_at_face_edges(projection, tag, option):
    """With a flat projection, the top row of faces is filtered with the unrelated bottom row."""
    high_resolution = av.VideoFrame.from_ndarray(render_with_v360(projection, 384, 256), "rgb24")
    ground_truth = read_luma_planes(write_video("truth.mp4", [high_resolution.to_ndarray()]))[0]
    source = write_video(
        "in.mp4", [high_resolution.reformat(192, 128, interpolation="AREA").to_ndarray()]
    )
    if tag:
        add_to_sample_entry(source, build_sv3d_box(tag))

    def measure_edge_error(name, projection):
        result = read_luma_planes(
            upscale_2x(source, name, projection=projection, lossless=True).output
        )[0]
        return np.abs(result - ground_truth)[126:130].mean()

    assert measure_edge_error("cube.mp4", option) < 0.85 * measure_edge_error("flat.mp4", "flat")


def test_forced_cubemap_with_discontinuous_faces_is_reported():
    result = upscale_2x(write_video("in.mp4", [render_with_v360("e")]), projection="cubemap")
    assert "faces do not meet" in result.warnings[0]
    assert read_sample_entry(result.output).require(b"sv3d", b"proj", b"cbmp").body == bytes(12)
