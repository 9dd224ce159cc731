"""`--view` agrees with FFmpeg's v360 filter, and upscales only what the camera sees."""

import math
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from cubes import apply_v360, render_with_v360
from helpers import (
    PANORAMA_VIDEO,
    invoke_cli,
    load_courtyard_image,
    make_panning_frames,
    read_frame_arrays,
    read_side_data,
    write_video,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from zoomsr import InputError, SettingsError, upscale, upscale_frames
from zoomsr.devices.cpu import CpuDevice
from zoomsr.engine.protocols import OutputFormat
from zoomsr.engine.reframing import ReframeBackend, estimate_visible_fraction
from zoomsr.imaging.camera import Camera, CameraPath, View
from zoomsr.imaging.cubemap import Cubemap
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.imaging.projection import FLAT, Equirect

VIEW_SIZE = Size(160, 90)
FAST = {"model": "fast", "detail": 0, "lossless": True}
EAC = Cubemap(arrangement="youtube", equi_angular=True, padding=(2 / 384, 2 / 128))
DEVICE = CpuDevice()


def render_reference(luma, camera, projection="e", size=VIEW_SIZE):
    """Return v360's view of the grey image `luma`."""
    tangent = math.tan(math.radians(camera.fov / 2)) * size.height / size.width
    options = (
        f"{projection}:flat:w={size.width}:h={size.height}:interp=cubic:h_fov={camera.fov}"
        f":v_fov={2 * math.degrees(math.atan(tangent))}"
        f":yaw={camera.yaw}:pitch={camera.pitch}:roll={camera.roll}"
    )
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(luma, np.uint8), "gray")
    return apply_v360(frame, options).to_ndarray()


def measure_largest_shift(image, expected):
    """Return the largest translation between the quadrants of two images, in pixels."""
    shifts = []
    for quadrants in zip(*(split_quadrants(each) for each in (image, expected)), strict=True):
        actual, reference = (cv2.GaussianBlur(np.float32(q), (0, 0), 1.5) for q in quadrants)
        terms = [*np.gradient((actual + reference) / 2), np.ones_like(actual)]  # v360 rounds down
        y, x, _ = np.linalg.lstsq(np.reshape(terms, (3, -1)).T, (actual - reference).ravel())[0]
        shifts.append(math.hypot(x, y))
    return max(shifts)


def split_quadrants(image):
    return [quadrant for half in np.vsplit(image, 2) for quadrant in np.hsplit(half, 2)]


def compute_psnr(image, expected):
    return 10 * np.log10(255**2 / np.square(np.float32(image) - expected).mean())


def upscale_luma(luma, **options):
    Image.fromarray(luma).save("in.png")
    return np.asarray(
        Image.open(upscale("in.png", "out.png", overwrite=True, **FAST | options).output)
    )


class RegionsOnlyBackend:
    """Returns the source frame, with `filler` outside the requested regions unless it is None."""

    identity, radius, max_concurrent_frames, pixels_per_minute = "", 0, 1, 1.0

    def __init__(self, filler=None):
        self.filler = filler

    def upscale_frame(self, window, output_format):
        (frame,), projection = window, output_format.projection
        if self.filler is None:
            return frame
        planes = {}
        for name, plane in frame.planes.items():
            is_requested = np.zeros(plane.shape, bool)
            for _, face_index, region in output_format.regions:
                face = projection.faces[face_index].get_view(is_requested)
                top, bottom, left, right = region.downscale_by(
                    *frame.pixel_format.get_subsampling(name)
                )
                face[top:bottom, np.arange(left, right) % face.shape[1]] = True
            planes[name] = np.where(is_requested, plane, self.filler)
        return replace(frame, planes=planes)


def reframe(frame, panorama, camera, filler=None, size=VIEW_SIZE):
    view = View(CameraPath((0,), (camera,)), size, panorama, frame.size, 1)
    backend = ReframeBackend(RegionsOnlyBackend(filler), DEVICE, 1)
    return backend.upscale_frame((frame,), OutputFormat(size, frame.pixel_format, FLAT, view=view))


def make_noise_frame(size):
    generator, pixel_format = np.random.default_rng(0), PixelFormat()
    shapes = {name: pixel_format.get_plane_shape(name, size) for name in pixel_format.planes}
    planes = {name: generator.integers(0, 128, shape, np.uint8) for name, shape in shapes.items()}
    return Frame(0, planes, pixel_format)


@pytest.mark.parametrize(
    ("scale", "camera"),
    [
        (2, Camera(0, 0, 90)),
        (2, Camera(40, -20, 90, 10)),
        (2, Camera(180, 5, 90)),
        (2, Camera(-120, 85, 90, -30)),
        (4, Camera(170, -70, 80)),
    ],
)
def test_view_is_as_accurate_as_upscaling_the_sphere_and_reprojecting(scale, camera):
    original = load_courtyard_image().convert("L").resize((512, 256), Image.Resampling.LANCZOS)
    reduced = np.asarray(original.resize((512 // scale, 256 // scale)))
    expected = render_reference(np.asarray(original), camera)
    baseline = render_reference(upscale_luma(reduced, scale=scale, projection="equirect"), camera)
    view = upscale_luma(reduced, view=camera, size=VIEW_SIZE)
    assert measure_largest_shift(view, expected) < 0.25
    assert compute_psnr(view, expected) > compute_psnr(baseline, expected) - 0.1


@pytest.mark.parametrize(("projection", "v360_name"), [("cubemap", "c3x2"), ("eac", "eac")])
@pytest.mark.parametrize("camera", [Camera(45, 35, 90), Camera(-140, -50, 100, 20)])
def test_view_of_a_cubemap_matches_that_of_its_original(projection, v360_name, camera):
    faces = np.ascontiguousarray(render_with_v360(v360_name, 384, 256)[..., 1])
    view = upscale_luma(faces, view=camera, size=VIEW_SIZE, projection=projection)
    original = np.asarray(load_courtyard_image().resize((512, 256)))[..., 1]
    expected = render_reference(original, camera)
    assert measure_largest_shift(view, expected) < 0.25
    assert compute_psnr(view, expected) > 30


def test_view_of_a_half_sphere_is_black_beyond_its_edge():
    luma = np.asarray(load_courtyard_image().convert("L").resize((256, 256))).clip(40)
    options = {"size": VIEW_SIZE, "projection": "equirect180"}
    inside, across, behind = (
        upscale_luma(luma, view=(yaw, 0, 90), **options) for yaw in (20, 90, 180)
    )
    assert measure_largest_shift(inside, render_reference(luma, Camera(20, 0, 90), "he")) < 0.25
    assert across[:, :78].min() > 0
    assert across[:, 82:].max() == 0
    assert behind.max() == 0


@pytest.mark.parametrize(
    ("stereo", "stack"), [("top-bottom", np.vstack), ("side-by-side", np.hstack)]
)
def test_view_takes_the_left_eye(stereo, stack):
    left = np.asarray(load_courtyard_image().convert("L").resize((256, 128)))
    options = {"view": (170, 10, 90), "size": VIEW_SIZE}
    view = upscale_luma(stack([left, 255 - left]), stereo=stereo, **options)
    assert np.array_equal(view, upscale_luma(left, **options))


@settings(max_examples=40)
@given(
    st.sampled_from(
        [
            (Equirect(), Size(512, 256)),
            (Equirect(), Size(500, 250)),
            (Equirect(top=0.25), Size(512, 192)),
            (Equirect(left=0.25, right=0.25), Size(256, 256)),
            (Cubemap(), Size(384, 256)),
            (EAC, Size(384, 256)),
        ]
    ),
    st.builds(Camera, *(st.integers(*r) for r in [(-180, 180), (-90, 90), (1, 179), (-180, 180)])),
)
def test_no_pixel_outside_the_requested_regions_reaches_the_view(source, camera):
    panorama, size = source
    frame = make_noise_frame(size)
    view, expected = (reframe(frame, panorama, camera, f, Size(64, 36)) for f in (255, None))
    for name, plane in view.planes.items():
        assert np.array_equal(plane, expected.planes[name])


@pytest.mark.parametrize("yaw", [0, 180])
def test_view_of_90_degrees_needs_a_tenth_of_the_sphere(yaw):
    path = CameraPath((0,), (Camera(yaw, 0, 90),))
    view = View(path, Size(1920, 1080), Equirect(), Size(11520, 5760), 2)
    assert 0.08 < estimate_visible_fraction(view) < 0.1


@pytest.mark.parametrize("siting", [(0, 0.5), (0.5, 0.5), (0, 0)])
def test_chroma_keeps_its_siting(siting):
    def make_waves(sample_count, step, offsets):
        x, y = (
            step * np.arange(n) + offset for n, offset in zip(sample_count, offsets, strict=True)
        )
        return np.uint16(32768 + 8000 * np.sin(x / 8) + 8000 * np.sin(y / 8)[:, None])

    chroma = make_waves((256, 128), 2, siting)
    planes = {"Y": make_waves((512, 256), 1, (0, 0)), "Cb": chroma, "Cr": chroma}
    frame = Frame(0, planes, PixelFormat(16, chroma_siting=siting))
    view = reframe(frame, Equirect(), Camera(30, 20, 80, 90)).planes
    x, y = np.float32(np.meshgrid(2 * np.arange(80) + siting[0], 2 * np.arange(45) + siting[1]))
    expected = cv2.remap(np.float32(view["Y"]), x, y, cv2.INTER_LINEAR)
    assert measure_largest_shift(view["Cb"][:44], expected[:44]) < 0.05


def test_wide_view_of_fine_detail_does_not_shimmer():
    checkerboard = np.uint8(np.indices((1024, 2048)).sum(0) // 3 % 2 * 200)
    frame = Frame(0, {"Y": checkerboard}, PixelFormat(subsampling=None))
    views = [reframe(frame, Equirect(), Camera(yaw, 0, 90), size=Size(96, 54)) for yaw in (0, 0.4)]
    assert np.abs(np.int16(views[0].planes["Y"]) - views[1].planes["Y"]).max() <= 4


def test_keyframes_follow_the_inputs_clock_whatever_the_chunks_and_the_start():
    Path("move.csv").write_text("time,yaw,pitch,fov\n0,170,0,90\n0.2,-170,10,70\n")
    options = {"size": "96x54", "end": 0.3, **FAST}
    whole = upscale(PANORAMA_VIDEO, "whole.mkv", view="move.csv", **options).output
    late = upscale(
        PANORAMA_VIDEO, "late.mkv", view="move.csv", start=0.1, chunk_frames=2, **options
    )
    fixed = upscale(PANORAMA_VIDEO, "fixed.mkv", view=(180, 5, 80), **options).output
    frames = read_frame_arrays(whole)
    assert np.array_equal(read_frame_arrays(late.output), frames[3:])
    assert np.abs(read_frame_arrays(fixed)[3] - frames[3]).max() <= 1  # at 0.1 s, half way
    assert "SPHERICAL" not in read_side_data(whole)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "1920x1080"),
        (["--size", "4k"], "3840x2160"),
        (["--size", "1080x1920"], "1080x1920"),
        (["--height", "720"], "1280x720"),
        (["-x4"], "256x144"),
    ],
)
def test_info_shows_the_size_of_the_view(options, expected):
    lines = invoke_cli("info", PANORAMA_VIDEO, "--view", "-30,0,90", *options).stdout.splitlines()
    assert ["output", "size", expected] in [line.split() for line in lines]
    assert ["plays", "as", "360", "no"] in [line.split() for line in lines]


def test_flat_input_is_refused():
    source = write_video("in.mp4", make_panning_frames(1, (64, 48)))
    with pytest.raises(InputError, match=r"not tagged as a panorama; --projection"):
        upscale(source, view=(0, 0, 90))


def test_upscale_frames_takes_fixed_angles():
    rgb = np.asarray(load_courtyard_image().resize((128, 64)))
    (view,) = upscale_frames([rgb], view=(0, 0, 90), size=(64, 36), model="fast")
    assert view.shape == (36, 64, 3)
    with pytest.raises(SettingsError, match="only fixed angles"):
        upscale_frames([rgb], view=Path("move.csv"))
