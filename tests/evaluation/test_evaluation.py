"""`zoomsr eval` and its metrics."""

import json
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import (
    PANORAMA_VIDEO,
    invoke_cli,
    load_courtyard_image,
    make_panning_frames,
    write_video,
)
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from zoomsr.cli import evaluate
from zoomsr.engine import clip_benchmark
from zoomsr.evaluation import metrics
from zoomsr.evaluation.conditions import CONDITIONS
from zoomsr.evaluation.resizing import resize_frame
from zoomsr.imaging.frames import Frame, PixelFormat, Size
from zoomsr.imaging.projection import Equirect
from zoomsr.media import vmaf


def test_psnr_and_ssim_match_scikit_image():
    truth = np.asarray(load_courtyard_image().convert("L"))[200:300, 100:260]
    noisy = truth + np.random.default_rng(0).normal(0, 5, truth.shape)
    expected = peak_signal_noise_ratio(truth.astype(float), noisy, data_range=255)
    assert metrics.compute_psnr(
        metrics.compute_weighted_mean(metrics.compute_squared_error(noisy, truth))
    ) == pytest.approx(expected)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    _, expected = structural_similarity(noisy, truth.astype(float), full=True, **options)
    assert np.abs(metrics.compute_ssim_map(noisy, truth) - expected).max() < 1e-9


def test_ws_psnr_weights_the_poles_less():
    """One of four rows is off by 10. The outer rows weigh 0.3827 each, of 2.6131 in all."""
    scores = []
    for row in (0, 1):
        error = np.zeros((4, 8))
        error[row] = 10
        scores.append(
            metrics.compute_psnr(
                metrics.compute_weighted_mean(
                    error**2, Equirect().compute_area_weights(Size(8, 4))[:, 0]
                )
            )
        )
    assert scores == pytest.approx([36.474, 32.646], abs=1e-3)


def test_eval_scores_each_image_sequence_beside_bicubic(tmp_path):
    for name, left in (("clip10", 100), ("clip2", 500)):
        (tmp_path / "set" / name).mkdir(parents=True)
        for index, rgb in enumerate(make_panning_frames(3, (130, 66), left)):
            Image.fromarray(rgb).save(tmp_path / "set" / name / f"{index}.png")
    report = json.loads(invoke_cli("eval", "set", "--json", "--device", "cpu").stdout)
    assert report["model"] == "balanced"
    assert [name[4:] for name in report["clips"]] == ["clip2", "clip10"]
    for metric in ("ws_psnr", "ws_ssim", "psnr", "ssim"):
        assert report["mean"]["zoomsr"][metric] > report["mean"]["bicubic"][metric]
    assert "WS-PSNR" in invoke_cli("eval", PANORAMA_VIDEO, "--frames", 2, "--halve").stdout


def write_uniform_video(name, values):
    frames = [np.full((32, 32, 3), value, np.uint8) for value in values]
    return write_video(name, frames, codec="ffv1", pix_fmt="gray")


def score_output(result, truth):
    return json.loads(invoke_cli("eval", result, "--truth", truth, "--json").stdout)["mean"][
        "result"
    ]


def test_eval_compares_a_result_with_its_truth():
    truth = write_uniform_video("truth.mkv", [100, 100])
    scores = score_output(write_uniform_video("a.mkv", [110, 110]), truth)
    assert (scores["psnr"], scores["flicker"]) == pytest.approx((28.131, 0), abs=1e-3)
    assert scores["chroma_psnr"] is None  # grey
    assert scores["vmaf"] is None  # too small
    stderr = invoke_cli(
        "eval", write_uniform_video("b.mkv", [110] * 3), "--truth", truth, "--model", "best"
    ).stderr
    assert "numbers of frames" in stderr
    assert "--model does not apply" in stderr


def test_flicker_is_the_error_of_the_change_between_frames():
    """The truth changes by +20 and +10, and the result by +26 and +8."""
    scores = score_output(
        write_uniform_video("a.mkv", [103, 129, 137]),
        write_uniform_video("truth.mkv", [100, 120, 130]),
    )
    assert scores["flicker"] == pytest.approx((6 + 2) / 2)


def test_chroma_psnr_is_over_both_planes():
    def write_y4m(name, cb, cr):
        samples = bytes([100] * 32 * 32 + [cb] * 16 * 16 + [cr] * 16 * 16)
        Path(name).write_bytes(b"YUV4MPEG2 W32 H32 F25:1 Ip C420mpeg2\nFRAME\n" + samples)
        return name

    scores = score_output(write_y4m("a.y4m", 106, 152), write_y4m("truth.y4m", 100, 160))
    assert scores["psnr"] == metrics.MAX_PSNR
    assert scores["chroma_psnr"] == pytest.approx(10 * np.log10(255**2 / ((36 + 64) / 2)))


def test_the_same_image_in_another_range_matrix_and_subsampling_scores_well():
    frames = [np.asarray(load_courtyard_image().resize((8, 4)).resize((64, 32)))]
    Image.fromarray(frames[0]).save("truth.png")
    av_frame = av.VideoFrame.from_ndarray(frames[0], "rgb24").reformat(
        format="yuv420p", dst_colorspace="ITU601", dst_color_range="JPEG"
    )
    header = b"YUV4MPEG2 W64 H32 F25:1 Ip C420jpeg XCOLORRANGE=FULL\nFRAME\n"
    Path("a.y4m").write_bytes(header + av_frame.to_ndarray().tobytes())
    scores = score_output("a.y4m", "truth.png")
    assert min(scores["psnr"], scores["chroma_psnr"]) > 48


@pytest.mark.skipif(not vmaf.can_score(Size(96, 64)), reason="this PyAV has no VMAF")
def test_vmaf_is_high_for_the_truth_and_falls_with_blur():
    frames = make_panning_frames(3, (96, 64))
    truth = write_video("truth.mkv", frames, codec="ffv1")
    blurred = write_video(
        "blurred.mkv", [cv2.blur(frame, (5, 5)) for frame in frames], codec="ffv1"
    )
    assert score_output(truth, truth)["vmaf"] > 95
    assert 0 <= score_output(blurred, truth)["vmaf"] < 60


@pytest.mark.parametrize("siting", [(0, 0.5), (0.5, 0.5), (0, 0)])
def test_downscaling_keeps_the_chroma_siting(siting):
    def make_ramps(sample_count, pixel_size):
        """Each sample holds its own position in the frame."""
        return np.meshgrid(
            *((2 * np.arange(sample_count) + site + 0.5) * pixel_size for site in siting)
        )

    cb, cr = (ramp.astype(np.uint8) for ramp in make_ramps(32, 4))
    frame = Frame(
        0,
        {"Y": np.zeros((64, 64), np.uint8), "Cb": cb, "Cr": cr},
        PixelFormat(chroma_siting=siting),
    )
    downscaled = resize_frame(frame, Size(16, 16), Image.Resampling.BICUBIC)
    for name, expected in zip(("Cb", "Cr"), make_ramps(8, 16), strict=True):
        assert np.abs(downscaled.planes[name] - expected)[2:-2, 2:-2].max() <= 1


@pytest.mark.parametrize("name", [name for name in evaluate.CONDITION_NAMES if name != "clean"])
def test_each_condition_degrades_every_frame_repeatably(name):
    truths = clip_benchmark.make_panning_frames(Size(128, 64), 5)
    clean, first, second = (
        np.array(
            [frame.planes["Y"] for frame in CONDITIONS[condition].degrade_frames(truths, 2)], float
        )
        for condition in ("clean", name, name)
    )
    errors = np.sqrt(np.square(first - clean).mean((1, 2)))
    assert first.shape == (5, 32, 64)
    assert (first == second).all()
    assert 0.5 < errors.min() <= errors.max() < 12


def test_eval_applies_the_condition():
    def score_bicubic(*options):
        report = json.loads(
            invoke_cli("eval", PANORAMA_VIDEO, "-x2", "--frames", 3, "--json", *options).stdout
        )
        return report["mean"]["bicubic"]

    clean, night = score_bicubic(), score_bicubic("--condition", "night")
    for metric in ("psnr", "chroma_psnr"):
        assert clean[metric] > night[metric] + 1
    assert (
        "too small" in invoke_cli("eval", write_video("tiny.mp4"), "--condition", "camera").stderr
    )


def test_eval_draws_its_curves():
    assert invoke_cli("eval", write_video("$a_{.mp4"), "--plot", "curves.svg").exit_code == 0
    assert "$a_{.mp4: zoomsr" in Path("curves.svg").read_text()
