import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import COURTYARD_IMAGE, load_courtyard_image, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from zoomsr import InputError
from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import OPENCV_OPS
from zoomsr.imaging.frames import PixelFormat, Size
from zoomsr.imaging.regions import Region
from zoomsr.media.compress import Compression
from zoomsr.training.data import conditions, motion, shards
from zoomsr.training.data.degrade import Degradation, Kernel, Noise

SIZE = 64


def load_clip():
    image = np.asarray(load_courtyard_image().convert("YCbCr")).transpose(2, 0, 1)
    return np.array([image[:, 200 + n : 328 + n, :128] for n in range(3)])


def degrade_clip(**steps):
    luma, chroma = Degradation(**steps).apply(load_clip(), SIZE, np.random.default_rng(0))
    return luma.astype(int), chroma.astype(int)


def create_datasets(seed=0):
    return shards.create_datasets({COURTYARD_IMAGE: "digest"}, 2, seed, 1, "mixed")


def load_targets(dataset):
    return shards.load_shard(dataset, 0, Path()).arrays["target"]


@pytest.mark.parametrize(
    "steps",
    [
        {"blur": (1, 1)},
        {"previous_upscale": 2},
        {"noise": Noise(3, 3, 0.6, 1, -0.5)},
        {"interlaced": True},
        *(
            {"compressions": (Compression(codec, max_quantiser),)}
            for codec, (_, max_quantiser) in conditions.QUANTISERS.items()
        ),
    ],
    ids=str,
)
def test_each_degradation_changes_every_plane_moderately(steps):
    for degraded, clean in zip(degrade_clip(**steps), degrade_clip(), strict=True):
        assert 0.1 < np.abs(degraded - clean).mean() < 12


def test_sharpening_touches_luma_alone_and_bleeding_chroma():
    (luma, chroma), sharpened, bled = (
        degrade_clip(),
        degrade_clip(sharpening=1),
        degrade_clip(bleeding=2),
    )
    assert np.diff(sharpened[0]).std() > 1.3 * np.diff(luma).std()
    assert np.diff(bled[1]).std() < 0.8 * np.diff(chroma).std()
    assert np.array_equal(sharpened[1], chroma)
    assert np.array_equal(bled[0], luma)


@settings(max_examples=15)
@given(st.sampled_from(conditions.CONDITIONS), st.sampled_from([2, 4]), st.integers(0, 999))
def test_any_drawn_degradation_keeps_the_shape_and_the_mean(condition, scale, seed):
    rng, clip = np.random.default_rng(seed), load_clip()
    degradation = conditions.draw_degradation(condition, scale, rng)
    luma, chroma = degradation.apply(clip, SIZE, rng)
    assert chroma.shape == (3, 2, *degradation.pixel_format.get_plane_shape("Cb", Size(SIZE, SIZE)))
    assert [luma.mean(), chroma.mean()] == pytest.approx(
        [clip[:, 0].mean(), clip[:, 1:].mean()], abs=2
    )


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_downscaling_with_no_anti_aliasing_shifts_nothing(scale):
    ramp = np.tile(np.arange(0, 240, 2, np.uint8), (1, 3, 120, 1))
    downscaled, _ = Degradation(kernel=Kernel.NEAREST).apply(ramp, 120 // scale, None)
    assert (downscaled[0, 0] == ramp[0, 0, 0].reshape(-1, scale).mean(1)).all()


@pytest.mark.parametrize(
    "pixel_format",
    [
        PixelFormat(),
        PixelFormat(chroma_siting=(0, 0)),
        PixelFormat(subsampling=(2, 1)),
        PixelFormat(subsampling=(1, 1)),
    ],
)
def test_training_sites_chroma_where_the_engine_reads_it(pixel_format):
    ramps = np.array([np.zeros((32, 32)), *np.meshgrid(*[np.arange(32) * 8] * 2)], np.uint8)
    luma, chroma = Degradation(pixel_format=pixel_format).apply(ramps[None], 16, None)
    full_region, inner = Region(0, 16, 0, 16), Region(6, 10, 6, 10)
    planes = WindowPlanes(
        luma, chroma.astype(np.float32), full_region, Size(16, 16), pixel_format, 2
    )
    expected = inner.crop_array(OPENCV_OPS.downsample_2x(ramps[1:].astype(np.float32)))
    actual = planes.resample_chroma(inner, 1, slice(1), OPENCV_OPS)
    assert np.abs(actual - expected).max() < 2  # 1/8 pixel


def test_a_panoramas_clip_keeps_its_latitude_and_moves(monkeypatch):
    monkeypatch.setattr(motion, "OCCLUDER_PROBABILITY", 0)
    rows = np.tile(np.arange(256, dtype=np.uint8)[:, None], (3, 1, 512))
    clip, row_weights = motion.synthesize_clip(rows, True, 64, 5, np.random.default_rng(4))
    latitudes = (np.median(clip[2, 0], axis=1) + 0.5 - 128) * np.pi / 256
    assert row_weights == pytest.approx(np.cos(latitudes), abs=0.02)
    assert (clip[0] != clip[4]).any()


def test_validation_files_are_never_trained_on(tmp_path):
    files = [tmp_path / f"{index}.png" for index in range(20)]
    for path in files:
        Image.new("L", (8, 8)).save(path)
    training, validation = shards.create_datasets(
        dict.fromkeys(files, "digest"), 2, 0, None, "mixed"
    )
    assert validation.files
    assert sorted(training.files + validation.files) == sorted(files)


def test_the_seed_changes_the_training_clips_only():
    (training, validation), (other_training, other_validation) = map(create_datasets, (1, 2))
    assert validation == other_validation
    assert not np.array_equal(load_targets(training), load_targets(other_training))


def test_a_shard_is_the_same_from_the_cache_and_generated_again():
    dataset, _ = create_datasets()
    generated, cached = load_targets(dataset), load_targets(dataset)
    (path,) = Path().glob("*.safetensors")
    path.unlink()
    assert np.array_equal(generated, cached)
    assert np.array_equal(generated, load_targets(dataset))


def test_the_cache_keeps_only_the_newest_shards(monkeypatch):
    load_targets(create_datasets(1)[0])
    (oldest,) = Path().glob("*.safetensors")
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(shards, "MAX_CACHE_BYTES", 1.9 * oldest.stat().st_size)
    load_targets(replace(create_datasets(1)[0], digest="other footage"))
    (remaining,) = Path().glob("*.safetensors")
    assert remaining != oldest


@pytest.mark.parametrize(("clip_count", "expected"), [(None, [1, 2, 3, 4]), (60, [1, 2, 0, 1])])
def test_a_stream_is_fresh_unless_the_clips_are_limited(monkeypatch, clip_count, expected):
    monkeypatch.setattr(shards, "load_shard", lambda dataset, index, directory: index)
    dataset = replace(create_datasets()[0], clip_count=clip_count)
    with ThreadPoolExecutor() as executor:
        stream = shards.ShardStream(dataset, executor, 1, None)
        assert [stream.read_shard() for _ in expected] == expected


def test_a_video_that_is_too_short_is_a_clear_error():
    with pytest.raises(InputError, match="shorter than 14 frames"):
        shards.create_datasets({Path(write_video("short.mp4")): "digest"}, 2, 0, None, "mixed")
