"""`human` and `fit` with the real networks, which the first run downloads."""

import json
import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import (
    ROOT,
    decode_video,
    invoke_cli,
    make_panning_frames,
    read_frame_arrays,
    read_luma_planes,
    read_packets,
    write_video,
)
from humansr.synthetic_bodies import make_smpl_fields
from PIL import Image, ImageFilter
from scipy import ndimage

from zoomsr import InputError, human, upscale
from zoomsr.humansr import cache as fit_cache
from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.detection import estimator
from zoomsr.humansr.motion import Motion
from zoomsr.humansr.rendering import detail

VIDEO, REFERENCE = ROOT / "samples/person.mp4", ROOT / "samples/person_ref"
BODY, HALF, HEAD = (144, 64, 624, 704), (224, 64, 544, 384), (272, 96, 496, 272)
OPTIONS = {"scale": 4, "lossless": True, "overwrite": True}


@cache
def load_view(index, box=BODY):
    """Return one of eight views, 0.1 s apart, of a man who balances on one leg."""
    return Image.open(sorted(REFERENCE.iterdir())[index]).crop(box)


def load_frames(*indices, box=BODY):
    return [np.array(load_view(index, box)) for index in indices]


def write_downscaled_video(frames, **options):
    """Write `frames` downscaled by 4. Return the path and the original luma."""
    downscaled = [np.asarray(Image.fromarray(frame).reduce(4)) for frame in frames]
    ground_truth = read_luma_planes(write_video("truth.mkv", frames, codec="ffv1"))
    return write_video("in.mkv", downscaled, codec="ffv1", **options), ground_truth


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A directory with views 2 and 4."""
    directory = tmp_path_factory.mktemp("reference")
    for index in (2, 4):
        load_view(index).save(directory / f"{index}.png")
    return directory


@pytest.fixture(autouse=True)
def use_small_detector_input(monkeypatch):
    monkeypatch.setattr(estimator, "DETECTOR_SIZE_RANGE", (320, 320))


def run_both(source, reference, **options):
    """Return the luma of `upscale` and of `human`."""
    shared = {key: value for key, value in options.items() if key in ("projection", "stereo")}
    upscale(source, "base.mkv", **OPTIONS, **shared)
    human(source, reference, "human.mkv", **OPTIONS, **options)
    return read_luma_planes("base.mkv"), read_luma_planes("human.mkv")


def measure_gain_db(baseline, restored, ground_truth):
    """Return the PSNR gain over the pixels that changed."""
    is_changed = baseline != restored
    before, after = (
        ((luma - ground_truth)[is_changed] ** 2).mean() for luma in (baseline, restored)
    )
    return 10 * np.log10(before / after)


def test_moving_body_improves_in_every_frame_and_the_background_is_unchanged(reference, capfd):
    source, ground_truth = write_downscaled_video(load_frames(1, 3, 5), audio_codec="flac")
    baseline, restored = run_both(source, reference)
    assert min(map(measure_gain_db, baseline, restored, ground_truth, strict=True)) > 0.2
    assert measure_gain_db(baseline, restored, ground_truth) > 0.6
    chroma_error_before, chroma_error_after = (
        (read_frame_arrays(name) - read_frame_arrays("truth.mkv"))[:, len(ground_truth[0]) :].var()
        for name in ("base.mkv", "human.mkv")
    )
    assert chroma_error_after < chroma_error_before
    assert read_packets("human.mkv", audio=0) == read_packets(source, audio=0)

    _, pasted = run_both(source, reference, blend="paste")
    body_mask = baseline != pasted
    assert 0.08 < body_mask.mean() < 0.25
    assert np.median(np.abs(pasted - ground_truth)[body_mask]) < 12
    background = ~ndimage.maximum_filter(body_mask, (1, 65, 65))
    assert (baseline != restored)[background].mean() < 0.005
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("box", [HALF, HEAD], ids=["half", "head"])
def test_partly_visible_person_is_restored(reference, box):
    source, ground_truth = write_downscaled_video(load_frames(3, box=box))
    assert measure_gain_db(*run_both(source, reference), ground_truth) > 0.5


def test_rotated_heic_portrait_is_used_and_a_corrupt_file_is_reported():
    import pillow_heif

    Path("ref").mkdir()
    portrait = load_view(3, HALF).resize((420, 420)).point(lambda value: 255 * (value / 255) ** 0.8)
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.register_heif_opener()
    portrait.rotate(90).save("ref/IMG_1.HEIC", exif=exif.tobytes(), quality=90)
    Path("ref/IMG_2.jpg").write_text("not an image")
    source, ground_truth = write_downscaled_video(load_frames(3))
    notices = []
    assert measure_gain_db(*run_both(source, "ref", notice=notices.append), ground_truth) > 2
    assert any("skipping IMG_2.jpg" in notice.text for notice in notices)


def test_person_in_the_pose_of_the_reference_gains_nearly_as_much_as_with_scene():
    load_view(3, HALF).save("ref.png")
    source, ground_truth = write_downscaled_video(load_frames(3, box=HALF))
    baseline, restored = run_both(source, "ref.png")
    with_scene = read_luma_planes(upscale(source, "scene.mkv", scene="ref.png", **OPTIONS).output)
    interior = ndimage.minimum_filter(ndimage.maximum_filter(baseline != restored, 5), 37)
    base_error, human_error, scene_error = (
        np.square(luma - ground_truth)[interior].mean() for luma in (baseline, restored, with_scene)
    )
    # The blend trusts a body less than a scene, so with an identical image it is slightly behind.
    assert base_error - human_error > 0.9 * (base_error - scene_error)


def test_blurred_reference_does_not_degrade_the_frame():
    load_view(3).filter(ImageFilter.GaussianBlur(3)).save("blurred.png")
    source, ground_truth = write_downscaled_video(load_frames(3))
    before, after = (
        np.square(luma - ground_truth).mean() for luma in run_both(source, "blurred.png")
    )
    assert after < 1.002 * before


def test_reference_that_adds_no_detail_is_not_counted(reference):
    source, _ = write_downscaled_video(load_frames(3, box=HALF))
    result = human(source, reference, reference_strength=0.01, **OPTIONS)
    assert result.people[0].frames == 0
    assert "added detail in only 0 of the 1 frames" in result.warnings[-1]


def test_defocused_person_is_not_refocused(reference):
    defocused = np.asarray(load_view(2, HALF).filter(ImageFilter.GaussianBlur(3)))
    source, ground_truth = write_downscaled_video([defocused])
    before, after = (np.square(luma - ground_truth).mean() for luma in run_both(source, reference))
    assert after < 1.05 * before


@pytest.mark.parametrize("blend", ["detail", "paste"])
def test_reference_strength_scales_the_residual(reference, blend):
    source, _ = write_downscaled_video(load_frames(3, box=HALF))
    baseline, full = run_both(source, reference, blend=blend)
    _, half = run_both(source, reference, blend=blend, reference_strength=0.5)
    assert np.abs(full - baseline).max() > 8
    assert np.abs(half - (baseline + full) / 2).max() <= 1


def test_tiling_gives_nearly_the_same_gain(reference, monkeypatch):
    source, ground_truth = write_downscaled_video(load_frames(3, box=HALF))
    baseline, untiled = run_both(source, reference)
    monkeypatch.setattr(detail, "TILE_CELLS", 48)
    _, tiled = run_both(source, reference)
    assert (tiled != untiled).any()
    expected = measure_gain_db(baseline, untiled, ground_truth)
    assert measure_gain_db(baseline, tiled, ground_truth) == pytest.approx(expected, abs=0.4)


def test_person_across_the_seam_is_restored_in_both_eyes(reference):
    eye = np.roll(np.pad(load_view(3), ((0, 0), (400, 400), (0, 0)), "edge"), 640, 1)
    source, ground_truth = write_downscaled_video([np.vstack([eye, np.roll(eye, 12, 1)])])
    lumas = *run_both(source, reference, projection="equirect", stereo="top-bottom"), ground_truth
    for rows in (slice(640), slice(640, None)):
        for columns in (slice(640), slice(640, None)):
            assert measure_gain_db(*(luma[:, rows, columns] for luma in lumas)) > 0.2


def test_person_is_detected_after_a_cut_and_an_occluder_is_preserved(reference):
    frames = load_frames(3, 3)
    frames[1][260:330] = 90
    source, _ = write_downscaled_video([*make_panning_frames(3, (480, 640), 0, 0, 0.5), *frames])
    arguments = "human", source, "--ref", reference, "-x4", "--lossless", "-o", "out.mkv", "--json"
    result = json.loads(invoke_cli(*arguments).stdout)
    assert result["people"] == [{"reference": str(reference), "frames": 2}]
    (warning,) = result["warnings"]
    assert "only 2 of 5 frames" in warning
    assert "--box" in warning
    upscale(source, "base.mkv", **OPTIONS)
    residual = read_luma_planes("out.mkv") - read_luma_planes("base.mkv")
    assert residual.any((1, 2)).tolist() == [False] * 3 + [True] * 2
    assert np.abs(residual)[4, 280:310].max() <= 2


def test_different_and_less_similar_references_are_not_used(reference):
    Image.fromarray(np.asarray(load_view(3))[..., ::-1]).save("different.png")
    load_view(3).point(lambda value: 255 * (value / 255) ** 0.6).save("similar.png")
    source, _ = write_downscaled_video(load_frames(3))
    result = human(source, ["different.png", "similar.png", reference])
    assert [person.frames for person in result.people] == [0, 0, 1]
    for name, warning in zip(("different.png", "similar.png"), result.warnings, strict=True):
        assert warning.startswith(f"--ref {name} is not used")


def test_reference_or_video_without_a_person_raises(reference):
    empty = write_video("empty.mp4", make_panning_frames(1, (128, 32)))
    with pytest.raises(InputError, match="no person detected in the reference"):
        human(VIDEO, empty, "out.mp4", end=0.1)
    updates = []
    with pytest.raises(InputError, match=r"no person detected in .* --box"):
        human(empty, reference, "out.mp4", cache_dir="fits", progress=updates.append)
    assert updates[-1].stage == "searching for people in"
    assert not list(Path("fits").rglob("*.npz"))
    assert not Path("out.mp4").exists()


def test_interrupted_fit_resumes_from_its_last_block(reference, monkeypatch):
    monkeypatch.setattr(fit_cache, "BLOCK_FRAMES", 2)
    source, fitted_frames = write_downscaled_video(load_frames(2, 3, 4, 5))[0], []

    def interrupt_once(progress):
        if progress.stage == "fitting":
            fitted_frames.append(progress.done)
            if len(fitted_frames) == 4:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        human(source, reference, blend="paste", progress=interrupt_once)
    assert human(source, reference, blend="paste", progress=interrupt_once).people[0].frames == 4
    assert fitted_frames == [0, 1, 2, 3, 2, 3]


@pytest.mark.parametrize("fault", ["stranger", "giant"])
def test_wrong_stored_fit_without_the_verified_flag_is_fitted_again(fault):
    load_view(3).save("ref.png")
    source, _ = write_downscaled_video(load_frames(3))
    options = OPTIONS | {"cache_dir": "fits", "blend": "paste"}
    expected = read_luma_planes(human(source, "ref.png", **options).output)
    (avatar_path,), (block_path,) = (Path("fits/fits").glob(name) for name in ("*.npz", "*/*.npz"))
    motion, avatar = Motion.load(block_path), Avatar.load(avatar_path)
    if fault == "giant":
        motion.pose.scale[:] *= 4
    else:
        avatar.descriptors[..., :3] = avatar.descriptors[..., 2::-1].copy()
    replace(motion, is_verified=False).save(block_path)
    avatar.save(avatar_path)
    result = human(source, "ref.png", **options)
    assert result.people[0].frames == int(fault == "giant")
    assert np.array_equal(read_luma_planes(result.output), expected) == (fault == "giant")


def test_fit_reports_exports_and_overlays_an_smpl_body_in_a_given_box():
    Path("smpl.pkl").write_bytes(pickle.dumps(make_smpl_fields()))
    load_view(3).save("ref.jpg")
    arguments = "fit", write_downscaled_video(load_frames(3, 4))[0], "--ref", "ref.jpg"
    arguments += "--body", "smpl.pkl", "--box", "10,10,100,140", "--cache-dir", "fits"
    process = invoke_cli(*arguments, "--export", "avatar.glb", "--overlay", "fit.mp4")
    assert "fitted ref.jpg in 2 of 2 frames" in process.stderr
    assert len(trimesh.load_mesh("avatar.glb").faces) == len(make_smpl_fields()["f"])
    red, green, _ = decode_video("fit.mp4")[0].to_ndarray(format="rgb24").astype(int).T
    assert 0.08 < (green > red + 40).mean() < 0.3
    result = json.loads(invoke_cli(*arguments, "--json").stdout)
    assert result["people"] == [{"reference": "ref.jpg", "frames": 2}]
    assert len(list(Path("fits").rglob("*.npz"))) == 2


def test_preview_shows_the_person_with_and_without_the_reference(reference):
    source, _ = write_downscaled_video(load_frames(3, box=HALF))
    assert (
        "with --ref" in invoke_cli("preview", source, "--ref", reference, "-o", "sheet.png").stderr
    )
    sheet = np.asarray(Image.open("sheet.png"), int)[40:]
    restored, baseline = sheet[:, -960:-480], sheet[:, -480:]
    assert 0.01 < np.abs(restored - baseline).mean() < 3
