"""`--scene`, from the command's options to the output frames."""

import json
import pickle
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from cubes import render_with_v360
from helpers import (
    COURTYARD_IMAGE,
    PANORAMA_VIDEO,
    invoke_cli,
    list_imported_modules,
    load_courtyard_image,
    read_frame_arrays,
    read_luma_planes,
    write_video,
)
from PIL import Image, ImageDraw, ImageFont

from zoomsr import InputError, upscale
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect
from zoomsr.reference import sources
from zoomsr.reference.maps import sample_image
from zoomsr.reference.scene import backend, registrar
from zoomsr.reference.scene.geometry import Camera
from zoomsr.reference.scene.registration import load_registrations

OPTIONS = {"scale": 4, "model": "fast", "detail": 0, "lossless": True, "overwrite": True}
SPHERE = Camera(Equirect(), Size(*load_courtyard_image().size))
HOUSE, WALL, DOG = (440, 170), (90, 190), (55, 315)  # origins of crops of the courtyard
AROUND_HOUSE = (420, 150), (330, 210)
MIN_DETAIL_FRACTION = 0.7  # of a fully matched image: its flat areas have no detail to receive


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("ZOOMSR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def crop_courtyard(origin=HOUSE, size=(256, 160), x_offset=0.0):
    left, top = origin[0] + x_offset, origin[1]
    box = left, top, left + size[0], top + size[1]
    return np.asarray(load_courtyard_image().resize(size, Image.Resampling.LANCZOS, box))


def sample_sphere(rays, rotation):
    coordinates = SPHERE.project_rays(rays @ cv2.Rodrigues(np.array(rotation, float))[0])
    return sample_image(np.asarray(load_courtyard_image()), coordinates, cv2.INTER_CUBIC, True)


def rotate_panorama(rotation, width=1024):
    image = sample_sphere(SPHERE.unproject_grid(), rotation)
    return cv2.resize(image, (width, width // 2), interpolation=cv2.INTER_AREA)


def render_perspective(rotation, focal_length=170, size=(256, 192)):
    rays = np.dstack(np.meshgrid(*(np.arange(n) - n / 2 for n in size), [focal_length]))
    return sample_sphere(rays, rotation)


def write_photograph(rgb, name="scene.png", **options):
    """Save `rgb` darker and warmer than the video, and return `name`."""
    graded = 255 * (rgb / 255) ** 1.2 * (1, 0.95, 0.85)
    Image.fromarray(graded.round().astype(np.uint8)).save(name, **options)
    return name


def write_downscaled_video(frames):
    size = frames[0].shape[1] // 4, len(frames[0]) // 4
    return write_video("in.mp4", [np.asarray(Image.fromarray(rgb).resize(size)) for rgb in frames])


class Comparison:
    """A clip that is downscaled by 4, and upscaled with and without `scene`."""

    def __init__(self, frames, scene, **options):
        self.ground_truth = np.array(
            [av.VideoFrame.from_ndarray(rgb).to_ndarray(format="yuv420p") for rgb in frames]
        )
        source = write_downscaled_video(frames)
        self.baseline = read_frame_arrays(upscale(source, "base.mkv", **OPTIONS | options).output)
        self.result = upscale(source, "scene.mkv", scene=scene, **OPTIONS | options)
        self.restored, self._height = read_frame_arrays(self.result.output), len(frames[0])

    def measure_gain_db(self, region=np.s_[:], chroma=False):
        rows = np.s_[:, self._height :] if chroma else np.s_[:, : self._height]
        before, after = (
            np.square(output - self.ground_truth)[rows][region].mean()
            for output in (self.baseline, self.restored)
        )
        return 10 * np.log10(before / after)


def test_flat_photograph_improves_luma_and_chroma_of_a_pan():
    photograph = write_photograph(crop_courtyard(*AROUND_HOUSE))
    comparison = Comparison([crop_courtyard(x_offset=2.7 * n) for n in range(3)], photograph)
    assert comparison.measure_gain_db() > 6
    assert comparison.measure_gain_db(chroma=True) > 1
    assert comparison.result.scene[photograph] > MIN_DETAIL_FRACTION
    assert comparison.result.warnings == []


@pytest.mark.parametrize("rotation", [(0, 2.1, 0), (1.4, 0.5, -0.8)], ids=["yaw", "oblique"])
def test_rotated_panorama_is_registered_without_a_seam(rotation):
    photograph = write_photograph(rotate_panorama(rotation))
    comparison = Comparison([rotate_panorama((0, 0, 0), 512)], photograph, projection="equirect")
    columns = [np.s_[:, 30:-30, x : x + 8] for x in range(0, 512, 8)]
    assert min(map(comparison.measure_gain_db, columns)) > 4
    assert comparison.measure_gain_db(np.s_[:, 30:-30]) > 6


@pytest.mark.parametrize("rotation", [(0, np.pi, 0.2), (-0.9, 0, 0)], ids=["seam", "tilted"])
def test_flat_photograph_changes_only_its_part_of_a_panorama(rotation):
    photograph = write_photograph(render_perspective(rotation))
    comparison = Comparison([np.asarray(load_courtyard_image())], photograph, projection="equirect")
    cosines = SPHERE.unproject_grid() @ cv2.Rodrigues(np.array(rotation, float))[0][2]
    assert comparison.measure_gain_db(np.s_[:, cosines > 0.9]) > 4
    assert not (comparison.restored - comparison.baseline)[0, :512][cosines < 0].any()
    assert 0.03 < comparison.result.scene[photograph] < 0.12


def test_panorama_improves_a_flat_video():
    assert Comparison([render_perspective((0.1, 0.4, 0))], COURTYARD_IMAGE).measure_gain_db() > 4


def test_panorama_improves_a_cubemap():
    cubemap = np.ascontiguousarray(render_with_v360("eac", 384, 256))
    assert Comparison([cubemap], COURTYARD_IMAGE, projection="eac").measure_gain_db() > 2


def test_both_eyes_are_improved():
    frame = np.vstack([crop_courtyard(), crop_courtyard(x_offset=9)])
    photograph = write_photograph(crop_courtyard(*AROUND_HOUSE))
    comparison = Comparison([frame], photograph, stereo="top-bottom")
    assert comparison.measure_gain_db(np.s_[:, :160]) > 6
    assert comparison.measure_gain_db(np.s_[:, 160:]) > 6


def test_changed_content_is_not_taken_from_the_photograph():
    def render_scene(text, occluder_x):
        image = Image.fromarray(crop_courtyard())
        draw = ImageDraw.Draw(image)
        draw.rectangle((20, 20, 110, 50), "white")
        draw.text((26, 22), text, "black", ImageFont.load_default(22))
        image.paste(Image.fromarray(crop_courtyard(DOG, (40, 80))), (occluder_x, 70))
        return np.asarray(image)

    comparison = Comparison(
        [render_scene("OPEN", 130)], write_photograph(render_scene("SHUT", 200))
    )
    for changed in np.s_[:, 24:48, 26:90], np.s_[:, 72:148, 132:168], np.s_[:, 72:148, 202:238]:
        assert comparison.measure_gain_db(changed) > -0.5
    assert comparison.measure_gain_db(np.s_[:, 70:, :110]) > 5


def render_sign(text):
    image = crop_courtyard().copy()
    cv2.rectangle(image, (20, 46), (190, 74), (235,) * 3, -1)
    return cv2.putText(image, text, (26, 68), 0, 0.55, (20,) * 3, 1, cv2.LINE_AA)


@pytest.mark.parametrize("text", ["BAY 86 $980", "BAY 38 $580", "DAY 33 $560"])
def test_changed_characters_are_not_taken_from_the_photograph(text):
    scene, photograph = render_sign("BAY 38 $560"), render_sign(text)
    comparison = Comparison([scene], write_photograph(photograph))
    difference = photograph[..., 1].astype(int) - scene[..., 1]
    residual = (comparison.restored - comparison.baseline)[0, :160]
    assert (residual * difference).sum() < 0.05 * np.square(difference).sum()
    assert comparison.measure_gain_db(np.s_[:, 90:]) > 6


def test_unchanged_digits_are_restored():
    scene = render_sign("BAY 38 $560")
    assert Comparison([scene], write_photograph(scene)).measure_gain_db(np.s_[:, 52:72, 26:130]) > 5


@pytest.mark.parametrize("kernel_size", [(13, 1), (9, 9)], ids=["motion", "defocus"])
def test_local_blur_in_the_video_is_kept(kernel_size):
    frame = crop_courtyard().copy()
    frame[:, 128:] = cv2.blur(frame, kernel_size)[:, 128:]
    comparison = Comparison([frame], write_photograph(crop_courtyard()))
    assert comparison.measure_gain_db(np.s_[:, :, 144:]) > -0.1
    assert comparison.measure_gain_db(np.s_[:, :, :112]) > 6


def test_flat_view_of_a_panorama_is_improved():
    source = write_downscaled_video([np.asarray(load_courtyard_image())])
    options = OPTIONS | {"projection": "equirect", "view": "170,0,60", "size": "160x120"}
    del options["scale"]
    original = write_video("original.mp4", [np.asarray(load_courtyard_image())])
    expected = read_luma_planes(upscale(original, "expected.mkv", **options).output)
    before, after = (
        np.square(read_luma_planes(upscale(source, "out.mkv", **options | extra).output) - expected)
        for extra in ({}, {"scene": COURTYARD_IMAGE})
    )
    assert after.mean() < before.mean() / 2


def test_each_shot_uses_its_own_photograph_and_unused_files_are_reported():
    Path("photos").mkdir()
    write_photograph(crop_courtyard(), "photos/house.jpg", quality=95)
    write_photograph(crop_courtyard(WALL), "photos/wall.png")
    write_photograph(crop_courtyard((740, 330)), "photos/unrelated.png")
    Path("photos/corrupt.jpg").write_bytes(b"not an image")
    comparison = Comparison([crop_courtyard()] * 2 + [crop_courtyard(WALL)] * 2, "photos")
    assert min(map(comparison.measure_gain_db, range(4))) > 5
    fractions = {Path(name).stem: value for name, value in comparison.result.scene.items()}
    assert MIN_DETAIL_FRACTION / 2 < fractions["house"] <= 0.5
    assert MIN_DETAIL_FRACTION / 2 < fractions["wall"] <= 0.5
    assert fractions["unrelated"] == 0
    corrupt, unused = comparison.result.warnings
    assert "corrupt.jpg" in corrupt
    assert "unrelated.png is not used" in unused


def test_photograph_of_another_scene_changes_nothing():
    comparison = Comparison([crop_courtyard()], write_photograph(crop_courtyard(WALL)))
    assert np.array_equal(comparison.baseline, comparison.restored)


def test_blurred_photograph_adds_nothing():
    photograph = write_photograph(cv2.GaussianBlur(crop_courtyard(), (0, 0), 3))
    comparison = Comparison([crop_courtyard()], photograph)
    assert np.abs(comparison.baseline - comparison.restored).max() <= 1
    assert comparison.result.scene == {photograph: 0}
    assert "added detail to under 1%" in comparison.result.warnings[-1]


def test_reference_strength_scales_the_residual():
    photograph = write_photograph(crop_courtyard())
    zero, half, full = (
        comparison.restored - comparison.baseline
        for strength in (0, 0.5, 1)
        for comparison in [Comparison([crop_courtyard()], photograph, reference_strength=strength)]
    )
    assert not zero.any()
    assert full.std() > 1
    assert np.abs(half - full / 2).max() <= 1


def test_video_reference_improves_a_still():
    write_video("pan.mp4", [crop_courtyard(x_offset=-8 * n) for n in range(3)])
    Image.fromarray(crop_courtyard()).resize((64, 40)).save("in.png")
    before, after = (
        np.square(np.asarray(Image.open(result.output), int) - crop_courtyard()).mean()
        for result in (
            upscale("in.png", "base.png", **OPTIONS),
            upscale("in.png", "out.png", scene="pan.mp4", **OPTIONS),
        )
    )
    assert after < before / 2


@pytest.mark.parametrize("pixel_format", ["gray", "yuv422p10le"])
def test_monochrome_and_10_bit_video_are_improved(pixel_format):
    def write_lossless(name, image):
        return write_video(name, [np.asarray(image)], codec="ffv1", pix_fmt=pixel_format)

    def measure_error(**options):
        output = upscale(source, "out.mkv", **OPTIONS | options).output
        return np.square(read_frame_arrays(output, "gray") - ground_truth).mean()

    ground_truth = read_frame_arrays(write_lossless("truth.mkv", crop_courtyard()), "gray")
    source = write_lossless("in.mkv", Image.fromarray(crop_courtyard()).resize((64, 40)))
    assert measure_error(scene=write_photograph(crop_courtyard())) < measure_error() / 3


def test_static_background_does_not_flicker():
    frames = [crop_courtyard().copy() for _ in range(5)]
    for index, frame in enumerate(frames):
        frame[100:150, 10 + 4 * index : 34 + 4 * index] = crop_courtyard(WALL, (24, 50))
    comparison = Comparison(frames, write_photograph(crop_courtyard()))
    before, after = (
        np.diff(output[:, :160, 130:], axis=0).std()
        for output in (comparison.baseline, comparison.restored)
    )
    assert after < before + 0.4


def test_tile_boundaries_gain_as_much_as_the_rest(monkeypatch):
    monkeypatch.setattr(backend, "MAX_TILE_PIXELS", 128)
    comparison = Comparison([crop_courtyard()], write_photograph(crop_courtyard()))
    overall_gain = comparison.measure_gain_db()
    assert overall_gain > 6
    assert comparison.measure_gain_db(np.s_[:, 76:84]) > overall_gain - 3
    assert comparison.measure_gain_db(np.s_[:, :, 124:132]) > overall_gain - 3


class TestRegistration:
    """The camera pans from one photograph to another, through three cached blocks."""

    @pytest.fixture(autouse=True)
    def prepare_job(self, monkeypatch):
        monkeypatch.setattr(registrar, "BLOCK_FRAMES", 7)
        write_downscaled_video([crop_courtyard(size=(192, 128), x_offset=9 * n) for n in range(21)])
        write_photograph(crop_courtyard(size=(192, 128)), "first.png")
        write_photograph(crop_courtyard(size=(160, 128), x_offset=200), "second.png")
        self.scenes, register_images = [], registrar.SceneRegistrar.register_images

        def record_scene(instance):
            self.scenes.append(register_images(instance))
            return self.scenes[-1]

        monkeypatch.setattr(registrar.SceneRegistrar, "register_images", record_scene)

    def run_job(self, **options):
        result = upscale(
            "in.mp4", "out.mkv", scene=["first.png", "second.png"], **OPTIONS | options
        )
        return read_frame_arrays(result.output)

    def test_photograph_fades_in_and_workers_receive_only_the_files_they_need(self):
        self.run_job()
        scene = pickle.loads(pickle.dumps(self.scenes[0]))
        registrations = [item for block in scene.blocks for item in load_registrations(block.path)]
        opacities = [item.opacity for item in registrations if item.image_index == 1]
        assert opacities[0] < 0.2
        assert np.diff(opacities).min() >= 0
        assert np.diff(opacities).max() < 0.2
        assert opacities[-1] == 1
        sent_paths = []
        scene.select_frames(range(3), lambda path: sent_paths.append(path) or path)
        assert sent_paths == [scene.blocks[0].path, scene.images[0].path]

    def test_cached_resumed_and_chunked_runs_give_the_same_frames(self, monkeypatch):
        expected = self.run_job()
        for block in self.scenes[0].blocks[1:]:
            block.path.unlink()
        assert np.array_equal(self.run_job(device="cpu,cpu", chunk_frames=8), expected)
        monkeypatch.setattr(
            sources, "is_still", lambda _: pytest.fail("an image was decoded again")
        )
        monkeypatch.setattr(
            registrar, "read_blocks", lambda *_: pytest.fail("it was tracked again")
        )
        assert np.array_equal(self.run_job(), expected)


def test_modified_photograph_is_registered_again():
    source = write_downscaled_video([crop_courtyard()])
    photograph = write_photograph(crop_courtyard(WALL))
    assert upscale(source, scene=photograph, **OPTIONS).scene == {photograph: 0}
    write_photograph(crop_courtyard())
    assert upscale(source, scene=photograph, **OPTIONS).scene[photograph] > MIN_DETAIL_FRACTION


@pytest.mark.parametrize("size", [(8, 8), (200, 4), (64, 40)])
def test_tiny_and_blank_frames_are_unchanged(size):
    source = write_video("in.mp4", [np.full((*size[::-1], 3), 90, np.uint8)] * 2)
    Image.new("RGB", (64, 32)).save("black.png")
    upscale(source, "out.mkv", scene=["black.png", write_photograph(crop_courtyard())], **OPTIONS)
    upscale(source, "base.mkv", **OPTIONS)
    assert np.array_equal(read_luma_planes("out.mkv"), read_luma_planes("base.mkv"))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("absent.jpg", "no such file"),
        ("empty", "contains no images"),
        ("text.jpg", "not an? (picture|image)"),
        ("tiny.png", "the image is 4x4; the minimum is 16 pixels"),
    ],
)
def test_invalid_scene_is_rejected_by_name(name, reason):
    Path("empty").mkdir()
    Path("text.jpg").write_text("text")
    Image.new("RGB", (4, 4)).save("tiny.png")
    with pytest.raises(InputError, match=f"--scene {name}: .*{reason}"):
        upscale(write_downscaled_video([crop_courtyard()]), "out.mkv", scene=name, **OPTIONS)
    assert not Path("out.mkv").exists()


def test_command_reports_fractions_and_does_not_import_torch(cache_directory):
    shutil.copy(COURTYARD_IMAGE, "yard.jpg")
    arguments = "upscale", str(PANORAMA_VIDEO), "--scene", "yard.jpg", "--end", "0.05"
    arguments += "--device", "cpu", "-o"
    result = json.loads(invoke_cli(*arguments, "a.mp4", "--json").stdout)
    assert result["scene"]["yard.jpg"] > MIN_DETAIL_FRACTION
    assert any((cache_directory / "scenes").iterdir())
    assert not {"torch", "scipy"} & list_imported_modules(*arguments, "b.mp4")
