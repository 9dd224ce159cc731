"""Interpret, override, parse and build spherical and stereo metadata.

The boxes are those of Google's Spherical Video V1 and V2, and Apple's `vexu`.
"""

import struct
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product

from zoomsr.errors import InputError
from zoomsr.imaging.cubemap import Cubemap, detect_cubemap
from zoomsr.imaging.frames import Frame, Size
from zoomsr.imaging.projection import Equirect, Flat, Projection
from zoomsr.media.boxes import spherical_xml
from zoomsr.media.boxes.mp4_boxes import Mp4Box
from zoomsr.media.video_metadata import (
    CUBEMAP,
    EQUIRECT,
    MESH,
    SphericalMetadata,
    VideoStreamMetadata,
)
from zoomsr.settings import ProjectionName, Stereo

V1_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
V1_TAG = "spherical-video"  # its name in Matroska
YOUTUBE_MESH = b"ytmp"  # YouTube's name for a mesh, which predates V2
ST3D_MODES: dict[int, tuple[Stereo, bool]] = {  # the layout, and whether the right eye is first
    0: ("mono", False),
    1: ("top-bottom", False),
    2: ("side-by-side", False),
    4: ("side-by-side", True),
}
ST3D_CUSTOM = 3
EYE_GRIDS = {"mono": (1, 1), "top-bottom": (1, 2), "side-by-side": (2, 1)}
OVERRIDE_METADATA: dict[ProjectionName, SphericalMetadata] = {
    "equirect": SphericalMetadata.create_equirect(),
    "equirect180": SphericalMetadata.create_equirect(left=1 << 30, right=1 << 30),
    "cubemap": SphericalMetadata.create_cubemap(),
}
APPLE_PROJECTIONS = {
    b"rect": None,
    b"equi": OVERRIDE_METADATA["equirect"],
    b"hequ": OVERRIDE_METADATA["equirect180"],
}
APPLE_PACKINGS: dict[bytes, Stereo] = {b"side": "side-by-side", b"over": "top-bottom"}
EAC_PADDINGS = 2, 0, 1, 4, 8  # pixels around each row of faces: YouTube's, then after resizing


def override_projection(
    video: VideoStreamMetadata, projection: ProjectionName, stereo: Stereo
) -> VideoStreamMetadata:
    """Return `video` with the metadata that `--projection` and `--stereo` request."""
    sphere, has_new_v1 = video.spherical, False
    if projection == "eac":  # only a mesh can describe it
        sphere = sphere if sphere and sphere.kind == MESH else None
    elif projection != "auto" and not (sphere and _matches_projection(sphere, projection)):
        pose = sphere.pose if sphere else (0, 0, 0)
        sphere = (
            replace(OVERRIDE_METADATA[projection], pose=pose)
            if projection in OVERRIDE_METADATA
            else None
        )
        if sphere and projection == "equirect":
            sphere, has_new_v1 = replace(sphere, v1_xml=spherical_xml.build_v1_xml()), True
    has_new_stereo = stereo != "auto" and (stereo != video.stereo or video.custom_stereo)
    if has_new_stereo:
        if sphere and sphere.is_vexu_only:
            raise InputError(
                f"--stereo {stereo} cannot override the layout of {sphere.name} metadata"
            )
        video = replace(video, stereo=stereo, eyes_swapped=False, custom_stereo=False)
    if sphere and sphere.v1_xml and (has_new_stereo or has_new_v1):
        sphere = replace(
            sphere, v1_xml=spherical_xml.set_v1_stereo_mode(sphere.v1_xml, video.stereo)
        )
    return replace(video, spherical=sphere)


def _matches_projection(sphere: SphericalMetadata, projection: ProjectionName) -> bool:
    if projection == "cubemap":
        return sphere.padding is not None
    return projection in OVERRIDE_METADATA and sphere.bounds == OVERRIDE_METADATA[projection].bounds


def resolve_projection(
    video: VideoStreamMetadata,
    requested: ProjectionName,
    sample_frames: Callable[[], Iterable[Frame]],
) -> tuple[Projection, list[str]]:
    """Return the projection of `video`, and any warnings.

    Tools rotate a cubemap's faces differently, and a mesh may be YouTube's cubemap. In those cases
    the seams of the sampled frames, which have the size of `video`, determine the layout.
    """
    flat, sphere = Flat(EYE_GRIDS[video.stereo]), video.spherical
    if sphere and sphere.bounds:
        return Equirect(flat.eyes, *sphere.bounds), []
    eye = flat.get_eye_regions(video.size)[0]
    candidates = _list_cubemap_candidates(sphere, requested, flat.eyes, Size(eye.width, eye.height))
    if not candidates:
        return flat, []
    luma_planes = (
        flat.get_eye_regions(frame.size)[0].crop_array(frame.get_luma_8bit())
        for frame in sample_frames()
    )
    detected = detect_cubemap(candidates, luma_planes)
    warnings = []
    if requested == "eac" and not sphere:
        warnings.append("no metadata describes an equi-angular cubemap; select it in the player")
    if detected or (requested == "auto" and sphere and sphere.kind == MESH):
        return detected or flat, warnings
    return candidates[0], [
        *warnings,
        "its cubemap faces do not meet at their edges; check --projection",
    ]


def _list_cubemap_candidates(
    sphere: SphericalMetadata | None, requested: ProjectionName, eyes: tuple[int, int], eye: Size
) -> list[Cubemap]:
    """Return the cubemap layouts that the metadata allows, the most likely first."""
    if requested == "eac" or (sphere and sphere.kind == MESH):
        paddings: tuple[int, ...] = EAC_PADDINGS
        is_portrait = eye.height > eye.width  # YouTube rotates each eye of a stereo video
        candidates = [
            Cubemap(eyes, "youtube", True, rotated) for rotated in (is_portrait, not is_portrait)
        ]
    elif sphere and sphere.padding is not None:
        paddings = (sphere.padding,)
        candidates = [Cubemap(eyes, "spherical-v2"), Cubemap(eyes, "ffmpeg")]
    else:
        return []
    padded = []
    for cubemap, padding in product(candidates, paddings):
        width, height = eye.width / cubemap.face_grid[0], eye.height / cubemap.face_grid[1]
        if min(width, height) >= 2 * padding + 2:
            padded.append(replace(cubemap, padding=(padding / width, padding / height)))
    return padded


def scale_spherical_metadata(
    sphere: SphericalMetadata, old_size: Size, new_size: Size
) -> SphericalMetadata:
    """Return `sphere` with its pixel dimensions scaled from `old_size` to `new_size`."""
    if sphere.padding:
        padding = min(round(sphere.padding * new_size.width / old_size.width), 2**32 - 1)
        sphere = replace(sphere, data=SphericalMetadata.create_cubemap(padding).data)
    xml = spherical_xml.scale_pixel_fields(sphere.v1_xml, spherical_xml.V1, old_size, new_size)
    return replace(sphere, v1_xml=xml)


def parse_sv3d(sv3d: Mp4Box) -> SphericalMetadata:
    """Return the projection in `sv3d`. Raises ValueError if its type is unknown."""
    projection = sv3d.find(b"proj") or Mp4Box.from_children(b"proj")
    pose = (projection.find(b"prhd") or Mp4Box(b"prhd", b"")).body.ljust(16, b"\0")
    for box in projection.find_all(EQUIRECT, CUBEMAP, MESH, YOUTUBE_MESH):
        kind = MESH if box.kind == YOUTUBE_MESH else box.kind
        return SphericalMetadata(kind, box.body, struct.unpack_from(">3i", pose, 4))
    raise ValueError("sv3d has no equi, cbmp or mshp box")


def apply_vexu(vexu: Mp4Box, video: VideoStreamMetadata) -> VideoStreamMetadata:
    """Return `video` with the stereo layout and the projection in Apple's `vexu` box."""

    def read_field(*path: bytes) -> bytes:
        box = vexu.find(*path)
        return box.body[4:8] if box else b""  # after the version and the flags

    if stereo := APPLE_PACKINGS.get(read_field(b"pack", b"pkin")):
        eyes_swapped = int.from_bytes(read_field(b"eyes", b"stri")[:1]) & 8
        video = replace(video, stereo=stereo, eyes_swapped=bool(eyes_swapped))
    if kind := read_field(b"proj", b"prji"):
        video = replace(video, spherical=APPLE_PROJECTIONS.get(kind, SphericalMetadata(kind, b"")))
    return video


def build_sv3d_box(sphere: SphericalMetadata) -> Mp4Box:
    pose = Mp4Box(b"prhd", struct.pack(">I3i", 0, *sphere.pose))
    projection = Mp4Box.from_children(b"proj", pose, Mp4Box(sphere.kind, sphere.data))
    return Mp4Box.from_children(b"sv3d", Mp4Box(b"svhd", b"\0\0\0\0zoomsr\0"), projection)


def get_st3d_mode(video: VideoStreamMetadata) -> int | None:
    """Return the `st3d` mode of the stereo layout, or None if there is no such mode."""
    modes = {layout: mode for mode, layout in ST3D_MODES.items()}
    if video.custom_stereo:
        return ST3D_CUSTOM
    return modes.get((video.stereo, video.eyes_swapped and video.stereo != "mono"))


def build_st3d_box(mode: int) -> Mp4Box:
    return Mp4Box(b"st3d", bytes([0, 0, 0, 0, mode]))


def build_v1_box(xml: bytes) -> Mp4Box:
    return Mp4Box(b"uuid", V1_UUID + xml)


def is_v1_box(box: Mp4Box) -> bool:
    return box.kind == b"uuid" and box.body.startswith(V1_UUID)
