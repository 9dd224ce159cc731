from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import CENTRED_CHROMA, OPS, SMALL_DENSE, SMALL_PAPER, create_shard

from zoomsr.engine.window_planes import WindowPlanes
from zoomsr.imaging.arrays import OPENCV_OPS
from zoomsr.imaging.frames import Size
from zoomsr.imaging.regions import EdgeWrapping, Region, crop_padded
from zoomsr.smfn.architecture import SIZES
from zoomsr.smfn.inputs import get_input_bounds
from zoomsr.smfn.variants import create_extractor
from zoomsr.training.buffer import SampleBuffer, Selection, extract_samples

UNET = replace(SIZES["balanced"], scale=2)
VARIANTS = {"unet": UNET, "dense": SMALL_DENSE, "paper": SMALL_PAPER}
each_variant = pytest.mark.parametrize(
    "architecture", [replace(a, scale=2) for a in VARIANTS.values()], ids=VARIANTS
)


def create_buffer(architecture, slot_count=1):
    samples = extract_samples(create_shard(), architecture, OPS)
    buffer = SampleBuffer(samples, architecture, slot_count)
    buffer.store_shard(0, samples)
    return buffer, samples


@each_variant
def test_training_sees_the_maps_that_inference_does(architecture):
    arrays, region, radius = create_shard().arrays, Region(0, 96, 0, 96), architecture.radius
    bounds = get_input_bounds(region, False, architecture)
    frames = [5, *range(5 - radius, 5), *range(6, 6 + radius)]
    luma, chroma = (
        crop_padded(planes, padded, EdgeWrapping()).astype(np.float32)
        for planes, padded in [
            (arrays["luma"][0, frames, None], bounds),
            (arrays["chroma"][0, frames], bounds.downscale_by(2, 2)),
        ]
    )
    window = WindowPlanes(luma, chroma, bounds, Size(96, 96), CENTRED_CHROMA, 2)
    samples = extract_samples(create_shard(), architecture, OPS)
    for name, expected in (
        create_extractor(architecture, window, OPENCV_OPS).extract_maps(region).items()
    ):
        assert np.abs(samples[name][0].numpy() - expected[0]).mean((1, 2)).max() < 0.003, name


@each_variant
@pytest.mark.parametrize("symmetry", [1, 2, 4, 7])
def test_a_flipped_patch_has_the_maps_of_the_flipped_frames(architecture, symmetry):
    def flip_images(values):
        if values.ndim < 4:
            return values
        values = np.flip(values, [axis for axis, bit in ((-1, 4), (-2, 2)) if symmetry & bit])
        return values.mT if symmetry & 1 else values

    shard, (buffer, _) = create_shard(), create_buffer(architecture)
    flipped = shard._replace(arrays={n: flip_images(v) for n, v in shard.arrays.items()})
    batch = buffer.gather_batch(Selection(*map(torch.tensor, ([1], [symmetry], [[4, 8]]))), 64)
    for name, planes in extract_samples(flipped, architecture, OPS).items():
        patch = Region(4, 68, 8, 72).scale_by(planes.shape[-1]).downscale_by(96, 96)
        # The flow is rounded, and float16 holds chroma to a sixteenth of a level.
        bound = 0.06 if name == "chroma" else 0.003
        if name != "weights":  # which the shard holds per row
            assert (batch[name][0] - patch.crop_array(planes[1])).abs().mean((1, 2)).max() < bound


def test_consecutive_samples_are_the_two_targets_of_one_patch():
    torch.manual_seed(0)
    samples, symmetries, corners = create_buffer(UNET)[0].draw_selection(40, 32, consecutive=True)
    assert samples[::2].equal(samples[1::2] ^ 1)
    assert symmetries[::2].equal(symmetries[1::2])
    assert corners[::2].equal(corners[1::2])
    assert len(symmetries.unique()) > 4


def test_only_filled_slots_are_drawn_and_the_oldest_is_overwritten():
    buffer, samples = create_buffer(UNET, slot_count=2)

    def draw_inputs():
        batch = buffer.gather_batch(buffer.draw_selection(64, 8, consecutive=False), 8)
        return set(batch["input"].unique().tolist())

    for index, expected in enumerate([{0}, {0, 1}, {1, 2}]):
        buffer.store_shard(index, samples | {"input": torch.full_like(samples["input"], index)})
        assert draw_inputs() == expected
