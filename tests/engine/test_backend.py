"""The shipped models' accuracy, and their independence of tiles, seams, eyes and devices."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
import pytest
import torch
from devices.windows import load_model, plan_full_frame_pass, read_sample_frames
from helpers import PANORAMA_VIDEO, ROOT, load_courtyard_image
from PIL import Image, ImageFilter

from zoomsr.device_spec import CPU
from zoomsr.devices.cpu import CpuDevice
from zoomsr.devices.selection import open_device
from zoomsr.devices.torch_device import TorchDevice
from zoomsr.devices.torch_ops import TorchOps
from zoomsr.engine.protocols import FaceRegion, OutputFormat
from zoomsr.engine.tiled import TiledBackend
from zoomsr.evaluation import metrics
from zoomsr.imaging.cubemap import Cubemap
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.imaging.projection import FLAT, Equirect
from zoomsr.imaging.regions import Region
from zoomsr.media.read.frame_reader import read_frames
from zoomsr.planning.model_selection import find_model
from zoomsr.smfn import weights
from zoomsr.smfn.model import SmfnModel
from zoomsr.stages.upscale import UpscaleStage
from zoomsr.training.data.degrade import Degradation, Noise

FORMAT_1 = str(ROOT / "tests/stored/format-1/weights.safetensors")
GREY = PixelFormat(subsampling=None)
SHIPPED = [
    (name, scale) for name, scales in weights.list_shipped_weights().items() for scale in scales
]


def load_backend(model, factor, tile_size=None):
    return UpscaleStage(find_model(model, factor), tile_size).load_model(CPU)


def read_weights(name, scale):
    return weights.read_weights(find_model(name, scale))


@cache
def read_panorama_frames():
    return list(islice(read_frames(PANORAMA_VIDEO), 10, 21))


def upscale_window(frames, scale=4, projection=FLAT, backend=None, tile_size=None):
    backend = backend or load_backend("balanced", scale, tile_size)
    window = tuple(frames[: 2 * backend.radius + 1])
    size = Size(*(round(length * scale) for length in frames[0].size))
    result = backend.upscale_frame(window, OutputFormat(size, frames[0].pixel_format, projection))
    return {name: plane.astype(int) for name, plane in result.planes.items()}


def map_planes(frames, function):
    return [replace(f, planes={n: function(p) for n, p in f.planes.items()}) for f in frames]


def compute_max_difference(a, b):
    return max(np.abs(a[name] - b[name]).max() for name in a)


def load_torch_backend(name="balanced", scale=4, device="cpu"):
    return TiledBackend(SmfnModel(read_weights(name, scale)), TorchDevice(torch.device(device)))


@cache
def load_at_detail(detail, name="balanced", scale=2):
    return TiledBackend(SmfnModel(read_weights(name, scale), detail=detail), open_device(CPU))


def make_degraded_clip(subsampling=(2, 2), **parameters):
    """Return a 192x192 ground truth in 4:4:4, and 11 degraded frames of a pan at half size."""
    image = np.asarray(load_courtyard_image().convert("YCbCr")).transpose(2, 0, 1)
    clip = np.array([image[:, 150 + n : 342 + n, 400 - n : 592 - n] for n in range(11)])
    pixel_format = PixelFormat(subsampling=subsampling)
    luma, chroma = Degradation(pixel_format=pixel_format, **parameters).apply(
        clip, 96, np.random.default_rng(0)
    )
    planes = [{"Y": y, "Cb": cb, "Cr": cr} for y, (cb, cr) in zip(luma, chroma, strict=True)]
    return clip[5], [Frame(index, each, pixel_format) for index, each in enumerate(planes)]


def upscale_middle_frame(frames, backend):
    return upscale_window(frames[5 - backend.radius :], 2, backend=backend)


def compute_gain_db(before, after, ground_truth):
    old, new = (
        np.square(np.asarray(p, float) - ground_truth)[8:-8, 8:-8].mean() for p in (before, after)
    )
    return 10 * np.log10(old / new)


def resize_lanczos(plane, length):
    return Image.fromarray(plane).resize((length, length), Image.Resampling.LANCZOS)


@pytest.mark.parametrize("name", weights.list_shipped_weights())
@pytest.mark.parametrize(("subsampling", "gain"), [((2, 2), 5), ((2, 1), 2), ((1, 1), 0.5)])
def test_noise_is_reduced_in_every_plane(name, subsampling, gain):
    ground_truth, frames = make_degraded_clip(subsampling, noise=Noise(8, 8))
    result, noisy = upscale_middle_frame(frames, load_at_detail(0, name)), frames[5].planes
    assert compute_gain_db(resize_lanczos(noisy["Y"], 192), result["Y"], ground_truth[0]) > 1
    for plane, high_resolution in zip(("Cb", "Cr"), ground_truth[1:], strict=True):
        expected = Degradation(pixel_format=frames[0].pixel_format).downscale_chroma(
            high_resolution, 192
        )
        before = Image.fromarray(noisy[plane]).resize(expected.shape[::-1])
        assert compute_gain_db(before, result[plane], expected) > gain


@pytest.mark.parametrize("name", weights.list_shipped_weights())
def test_more_detail_is_sharper_but_not_sharper_than_the_ground_truth(name):
    ground_truth, frames = make_degraded_clip(blur=(1, 1), noise=Noise(2, 2))
    results = [
        upscale_middle_frame(frames, load_at_detail(detail, name))["Y"] for detail in (0, 0.5, 1)
    ]
    gains = [
        compute_gain_db(resize_lanczos(frames[5].planes["Y"], 192), y, ground_truth[0])
        for y in results
    ]
    sharpness = [np.abs(np.diff(y)).mean() for y in results]
    assert min(gains) > 0.5
    assert (
        sharpness[0]
        < sharpness[1]
        < sharpness[2]
        < np.abs(np.diff(ground_truth[0].astype(int))).mean()
    )


@pytest.mark.parametrize("detail", [0, None])
def test_defocused_area_stays_smooth(detail):
    ground_truth = load_courtyard_image().convert("L").crop((400, 150, 592, 342))
    ground_truth.paste(
        ground_truth.filter(ImageFilter.GaussianBlur(5)).crop((64, 0, 128, 192)), (64, 0)
    )
    frames = [Frame(0, {"Y": np.asarray(ground_truth.resize((96, 96)))}, GREY)] * 5
    result = upscale_window(frames, 2, backend=load_at_detail(detail))["Y"]
    assert (result - ground_truth)[:, 76:116].std() < 0.7


@pytest.mark.parametrize("name", weights.list_shipped_weights())
def test_grey_stays_grey(name):
    _, frames = make_degraded_clip(noise=Noise(8))
    grey = {plane: np.full((48, 48), 128, np.uint8) for plane in ("Cb", "Cr")}
    frames = [replace(frame, planes=frame.planes | grey) for frame in frames]
    result = upscale_middle_frame(frames, load_at_detail(1, name))
    assert (np.array([result["Cb"], result["Cr"]]) == 128).all()


@pytest.mark.parametrize(("name", "scale"), SHIPPED)
def test_shipped_weights_beat_lanczos_and_gain_from_neighbours(name, scale):
    backend, high_resolution = load_at_detail(0, name, scale), load_courtyard_image().convert("L")
    offsets = range(-backend.radius, backend.radius + 1)
    ground_truths = [
        high_resolution.crop((300 + n, 150 - n // 2, 684 + n, 342 - n // 2)) for n in offsets
    ]
    low_resolution = [
        ground_truth.resize((384 // scale, 192 // scale)) for ground_truth in ground_truths
    ]
    frames = [Frame(n, {"Y": np.asarray(image)}, GREY) for n, image in enumerate(low_resolution)]

    def compute_psnr(image):
        ground_truth = np.asarray(ground_truths[backend.radius])
        return metrics.compute_psnr(
            metrics.compute_weighted_mean(
                metrics.compute_squared_error(np.asarray(image), ground_truth)
            )
        )

    baseline = compute_psnr(
        low_resolution[backend.radius].resize((384, 192), Image.Resampling.LANCZOS)
    )
    single_frame_psnr = compute_psnr(
        upscale_window([frames[backend.radius]] * len(frames), scale, backend=backend)["Y"]
    )
    assert single_frame_psnr > baseline + 0.3
    assert (
        compute_psnr(upscale_window(frames, scale, backend=backend)["Y"]) > single_frame_psnr + 0.2
    )


@pytest.mark.parametrize("name", weights.list_shipped_weights())
@pytest.mark.parametrize("factor", [8 / 7, 4 / 3])
def test_small_factor_does_not_oversharpen_a_slightly_soft_image(name, factor):
    ground_truth = Image.fromarray(read_panorama_frames()[0].planes["Y"]).filter(
        ImageFilter.GaussianBlur(0.5)
    )
    size = [round(length / factor) for length in ground_truth.size]
    low_resolution = ground_truth.resize(
        size, Image.Resampling.LANCZOS
    )  # it keeps nearly all the detail
    backend = load_at_detail(0, name)
    frames = [Frame(0, {"Y": np.asarray(low_resolution)}, GREY)] * (2 * backend.radius + 1)
    error, baseline = (
        np.square(np.asarray(image, float) - ground_truth).mean()
        for image in (
            upscale_window(frames, factor, backend=backend)["Y"],
            low_resolution.resize(ground_truth.size, Image.Resampling.LANCZOS),
        )
    )
    assert error < baseline


@pytest.mark.parametrize(("name", "scale"), SHIPPED)
def test_cpu_int8_matches_torch_float32(name, scale):
    backends = load_backend(name, scale), load_torch_backend(name, scale)
    result, expected = (
        upscale_window(read_panorama_frames(), scale, Equirect(), b) for b in backends
    )
    for plane in result:
        errors = np.abs(result[plane] - expected[plane])
        # The default detail amplifies the quantization error to a mean of up to 0.27 and a quantile
        # of 2, which would leave no margin for other CPUs under bounds of 0.3 and 2.
        assert errors.mean() < 0.5
        assert np.quantile(errors, 0.999) <= 3


def test_half_precision_stays_within_a_level():
    work, _ = plan_full_frame_pass(load_model(), Size(48, 24))
    window = read_sample_frames()
    inputs = [
        torch.from_numpy(np.array([[FLAT.crop_eye(frame.planes[name], region) for name in group]]))
        for offset, group, region in work.inputs
        for frame in [window[8 + offset]]
    ]
    half, full = (work(TorchOps(torch.device("cpu"), half=h), *inputs) for h in (True, False))
    differences = [(a.int() - b.int()).abs().max() for a, b in zip(half, full, strict=True)]
    assert max(differences) == 1  # 0 would mean that nothing ran in half precision


@pytest.mark.parametrize(("name", "scale"), SHIPPED)
@pytest.mark.parametrize("level", [0, 16, 100, 235, 255])
def test_flat_image_stays_flat(name, scale, level):
    frames = [Frame(0, {"Y": np.full((32, 32), level, np.uint8)}, GREY)] * 11
    assert (upscale_window(frames, scale, backend=load_backend(name, scale))["Y"] == level).all()


@pytest.mark.parametrize("scale", [1.33, 2, 3, 4, 8])
@pytest.mark.parametrize("projection", [FLAT, Equirect(), Equirect(top=0.25)])
def test_output_is_independent_of_the_tile_size(scale, projection):
    assert (
        compute_max_difference(
            upscale_window(read_panorama_frames(), scale, projection, tile_size=45),
            upscale_window(read_panorama_frames(), scale, projection),
        )
        <= 1
    )


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_output_is_independent_of_the_seam(scale):
    def roll_plane(plane):
        return np.roll(plane, plane.shape[1] * 80 // 256, axis=1)

    result = upscale_window(read_panorama_frames(), scale, Equirect())
    shifted = upscale_window(map_planes(read_panorama_frames(), roll_plane), scale, Equirect())
    assert (
        compute_max_difference({name: roll_plane(plane) for name, plane in result.items()}, shifted)
        <= 1
    )


def test_padding_comes_from_across_the_pole():
    def add_spot(plane):
        plane = plane.copy()
        plane[:2, 20:30] = 255
        return plane

    baseline, spotted = (
        upscale_window(frames, projection=Equirect())["Y"]
        for frames in (read_panorama_frames(), map_planes(read_panorama_frames(), add_spot))
    )
    assert np.abs(baseline - spotted)[:4, 4 * 148 : 4 * 158].max() > 3


@pytest.mark.parametrize(("eyes", "stack"), [((1, 2), np.vstack), ((2, 1), np.hstack)])
def test_each_eye_is_upscaled_separately(eyes, stack):
    left, right = (
        upscale_window(read_panorama_frames(), 3, Equirect()),
        upscale_window(map_planes(read_panorama_frames(), np.flipud), 3, Equirect()),
    )
    both = upscale_window(
        map_planes(read_panorama_frames(), lambda p: stack([p, np.flipud(p)])), 3, Equirect(eyes)
    )
    assert (
        compute_max_difference(both, {name: stack([left[name], right[name]]) for name in both}) <= 1
    )


@pytest.mark.parametrize("siting", [(0, 0.5), (0.5, 0.5), (0, 0)])
@pytest.mark.parametrize(
    ("model", "statistic", "pixels"),
    # The first only resamples chroma. The second's network adds a residual of a few tenths of a
    # level, which on this ramp reads as 0.1 pixels; a wrong siting would be off by 0.375 or more.
    [(FORMAT_1, np.max, 0.05), ("balanced", np.mean, 0.15)],
)
def test_chroma_keeps_its_siting(siting, model, statistic, pixels):
    def make_ramps(sample_count, luma_pixel):
        """Each sample holds its own position in the image."""
        x, y = (2 * np.arange(sample_count) + site + 0.5 for site in siting)
        return np.meshgrid(x * luma_pixel * 1000, y * luma_pixel * 1000)

    backend = load_backend(model, 4)
    cb, cr = (ramp.round().astype(np.uint16) for ramp in make_ramps(16, 1))
    planes = {"Y": np.zeros((32, 32), np.uint16), "Cb": cb, "Cr": cr}
    result = upscale_window(
        [Frame(0, planes, PixelFormat(16, chroma_siting=siting))] * 5, backend=backend
    )
    for name, expected in zip(("Cb", "Cr"), make_ramps(64, 1 / 4), strict=True):
        assert statistic(np.abs(result[name] - expected)[16:-16, 16:-16]) < 1000 * pixels


@pytest.mark.parametrize("backend", [lambda: load_backend("balanced", 4), load_torch_backend])
@pytest.mark.parametrize("bit_depth", [10, 16])
def test_higher_bit_depth_gives_the_same_image_more_precisely(backend, bit_depth):
    code_scale = 1 << bit_depth - 8
    deep = [
        replace(f, pixel_format=PixelFormat(bit_depth))
        for f in map_planes(read_panorama_frames(), lambda p: p * np.uint16(code_scale))
    ]
    fine, coarse = (
        upscale_window(deep, backend=backend())["Y"],
        upscale_window(read_panorama_frames(), backend=backend())["Y"],
    )
    assert np.abs(fine / code_scale - coarse).max() <= 1
    assert (fine % code_scale).any()


def test_a_frame_is_uploaded_once_for_all_its_windows(monkeypatch):
    device, uploads = CpuDevice(), []
    monkeypatch.setattr(device, "upload", lambda planes: uploads.append(planes) or planes)
    backend = TiledBackend(SmfnModel(read_weights("balanced", 2)), device)
    for first in range(3):
        upscale_window(read_panorama_frames()[first:], 2, backend=backend)
    assert [planes.shape[1] for planes in uploads].count(1) == len(uploads) / 2 == 7


def test_cubemap_with_faces_of_an_odd_size_is_upscaled():
    frames = [
        replace(f, planes=f.planes | {"Cb": f.planes["Cb"] * 0 + 90})
        for f in read_panorama_frames()
    ]
    result = upscale_window(frames, 2, Cubemap(), load_backend("fast", 2))  # 512 is 170 + 2 * 171
    assert np.abs(result["Cb"] - 90).max() <= 16  # the network tints luma edges slightly


@pytest.mark.parametrize("region", [Region(64, 160, 448, 608), Region(40, 160, 104, 200)])
def test_region_matches_the_full_frame(region):
    backend = load_backend("fast", 2)
    window = tuple(read_panorama_frames()[: 2 * backend.radius + 1])
    full_format = OutputFormat(Size(512, 256), window[0].pixel_format, Equirect())
    formats = replace(full_format, regions=(FaceRegion(0, 0, region),)), full_format
    result, expected = (backend.upscale_frame(window, each).planes for each in formats)
    for name, plane in result.items():
        samples = region.downscale_by(*window[0].pixel_format.get_subsampling(name))
        difference = Equirect().crop_eye(np.int16(plane) - expected[name], samples)
        assert np.abs(difference).mean() < 0.5  # optical flow sees less context


@pytest.mark.parametrize(("large_input_pixels", "expected_overlap"), [(10**6, True), (100, False)])
def test_large_frames_take_half_of_the_concurrency(
    monkeypatch, large_input_pixels, expected_overlap
):
    monkeypatch.setattr("zoomsr.engine.tiled.LARGE_INPUT_PIXELS", large_input_pixels)
    device, barrier = CpuDevice(), threading.Barrier(2)

    def wait_for_other_frame(results):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=60 if expected_overlap else 1)
        return list(results)

    device.max_concurrent_frames, device.download = 2, wait_for_other_frame
    backend = TiledBackend(load_model("fast"), device)
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(partial(upscale_window, read_sample_frames(), 2, FLAT), [backend] * 2))
    assert barrier.broken != expected_overlap
