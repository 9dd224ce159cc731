"""`zoomsr preview`, with its page in a real browser."""

import json
import os
import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COURTYARD_IMAGE,
    PANORAMA_VIDEO,
    ROOT,
    invoke_cli,
    make_panning_frames,
    write_video,
)
from PIL import Image

from zoomsr import upscale
from zoomsr.callbacks import NO_CALLBACKS
from zoomsr.preview import build, sampling
from zoomsr.preview.contents import PreviewSample
from zoomsr.preview.overview import OUTLINE_COLOUR
from zoomsr.settings import PersonSettings, Settings
from zoomsr.stages.person import PersonStage

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
WEIGHTS_WITHOUT_DETAIL = ROOT / "tests/stored/format-1/weights.safetensors"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH, or in CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a page. A script error or a network request fails the test."""
    page, errors = browser.new_page(viewport={"width": 1232, "height": 1400}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url.startswith("http") and errors.append(request))

    def load_page(path):
        page.goto(Path(path).absolute().as_uri())
        page.wait_for_selector("body[data-draws]")
        return page

    yield load_page
    assert errors == []


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SEGMENT_FRAMES", 8)


@pytest.fixture
def one_model(monkeypatch):
    monkeypatch.setattr(build, "COMPARED_MODELS", ())


def build_preview(path, person_settings=None, **options):
    settings = Settings.from_options(**options)
    return build.write_preview(path, Path("sheet.png"), settings, person_settings, NO_CALLBACKS)[1]


def capture_view(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return np.asarray(Image.open(BytesIO(page.locator("#view").screenshot())).convert("L"), float)


def measure_sharpness(image):
    return np.square(np.diff(image[8:-8], 2, axis=0)).mean()


def write_counter_video():
    """Write 100 frames at 25 per second, each with a grey value of twice its index."""
    frames = [np.full((32, 32, 3), 2 * index, np.uint8) for index in range(100)]
    return write_video("counter.mkv", frames, codec="ffv1", pix_fmt="gray")


@pytest.mark.usefixtures("short_segments")
def test_a_panorama_slides_from_before_to_after_and_pans_full_circle(open_page):
    assert invoke_cli("preview", PANORAMA_VIDEO, "-o", "page.html").exit_code == 0
    page = open_page("page.html")
    assert set(page.locator("#models b").all_inner_texts()) == {"fast", "balanced", "best"}
    assert page.locator("#samples button").all_inner_texts() == ["0:00.4", "0:01.1", "0:01.8"]
    page.fill("#slider", "1200")
    before = capture_view(page)
    page.fill("#slider", "0")
    after = capture_view(page)
    assert measure_sharpness(after) > 1.5 * measure_sharpness(before)

    def drag_mouse(pixels):
        page.mouse.move(100, 300)
        page.mouse.down()
        page.mouse.move(100 + pixels, 300)
        page.mouse.up()

    drag_mouse(400)
    assert np.abs(capture_view(page) - after).mean() > 15
    circumference = page.evaluate("Math.round(state.zoom * 1024)")
    for remaining in range(circumference - 400, 0, -1000):
        drag_mouse(min(remaining, 1000))
    assert np.abs(capture_view(page) - after).mean() < 5


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
@pytest.mark.usefixtures("short_segments", "one_model")
def test_a_file_name_is_escaped(open_page):
    name = "<!--<script><img src=x onerror=alert(1)>&amp;PREVIEW_DATA.mp4"
    assert invoke_cli("preview", write_video(name), "-x2", "-o", "page.html").exit_code == 0
    page = open_page("page.html")
    assert page.inner_text("h1") == name
    assert page.locator("img[src]").count() == 0


@pytest.mark.usefixtures("one_model")
def test_the_estimated_size_is_near_the_real_one():
    frames = make_panning_frames(150, (96, 64), top=150)
    source = write_video("in.mp4", frames, options={"g": "30"}, audio_codec="aac")
    report = json.loads(invoke_cli("preview", source, "-x2", "-o", "sheet.png", "--json").stdout)
    expected = upscale(source, scale=2).output.stat().st_size
    assert report["estimates"][report["model"]]["bytes"] == pytest.approx(expected, rel=0.3)


def test_an_existing_page_is_not_replaced():
    Path("in_preview.html").write_text("mine")
    assert invoke_cli("preview", write_video("in.mp4")).exit_code == 1
    assert Path("in_preview.html").read_text() == "mine"


def test_an_image_is_refused():
    assert "not a video" in invoke_cli("preview", COURTYARD_IMAGE, "-o", "page.html").stderr


@pytest.mark.usefixtures("short_segments", "one_model")
def test_each_sample_has_the_time_of_its_frame():
    samples = build_preview(write_counter_video(), scale=2, start=1).samples
    expected = [sample.input_image.mean() / 2 / 25 for sample in samples]
    assert [sample.seconds for sample in samples] == pytest.approx(expected, abs=0.021)
    assert 1 < expected[0] < expected[1] < expected[2]


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "0:00.0"), (59.96, "1:00.0"), (3725, "1:02:05.0")]
)
def test_a_timestamp_has_the_format_of_start(seconds, expected):
    assert PreviewSample(seconds, None, None).timestamp == expected


@pytest.mark.usefixtures("short_segments")
@pytest.mark.parametrize(("start", "first_index"), [(None, 0), (1, 25), (1.01, 26)])
def test_with_a_box_the_first_sample_starts_where_the_job_does(start, first_index, monkeypatch):
    first_frames = []

    def record_first_frame(stage, source, *_):
        first_frames.extend(source.read_frames(source.frame_range[:1]))
        return stage

    monkeypatch.setattr(PersonStage, "prepare", record_first_frame)
    person_settings = PersonSettings((Path("me"),), ((1, 1, 9, 9),))
    build_preview(write_counter_video(), person_settings, scale=2, start=start, model="fast")
    assert first_frames[0].planes["Y"].mean() == 2 * first_index


def test_a_box_needs_a_reference():
    assert "need a --ref" in invoke_cli("preview", "in.mp4", "--box", "1,1,9,9").stderr


def test_a_scene_is_shown_beside_the_plain_model(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SEGMENT_FRAMES", 2)
    preview = build_preview(PANORAMA_VIDEO, scale=2, model="fast", scene=COURTYARD_IMAGE, detail=0)
    assert [result.name for result in preview.model_results] == ["fast with --scene", "fast"]
    with_scene, plain = (measure_sharpness(r.images[1].mean(2)) for r in preview.model_results)
    assert with_scene > 1.1 * plain


@pytest.mark.usefixtures("short_segments", "one_model")
def test_each_detail_is_shown_beside_the_input(open_page):
    assert invoke_cli("preview", write_video("in.mp4"), "-x2", "-o", "page.html").exit_code == 0
    page = open_page("page.html")
    captions = page.locator("#details b").all_inner_texts()
    assert captions == ["before", "--detail 0", "--detail 0.5", "--detail 1"]
    images = page.eval_on_selector_all("#details canvas", "all => all.map((c) => c.toDataURL())")
    assert len(set(images)) == 4


@pytest.mark.usefixtures("short_segments", "one_model")
@pytest.mark.parametrize(("model", "column_count"), [("fast", 5), (WEIGHTS_WITHOUT_DETAIL, 2)])
def test_a_contact_sheet_shows_details_only_if_the_model_has_them(model, column_count):
    build_preview(write_video("in.mp4"), scale=2, model=model)
    assert Image.open("sheet.png").width == column_count * 480


@pytest.mark.usefixtures("one_model")
def test_a_view_is_outlined_on_the_sphere(open_page, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SEGMENT_FRAMES", 1)
    settings = Settings.from_options(view=(90, 0, 60), size=(64, 64), model="fast")
    _, preview = build.write_preview(PANORAMA_VIDEO, Path("a.html"), settings, None, NO_CALLBACKS)
    sample = preview.samples[0]
    rows, columns = np.nonzero((sample.overview == OUTLINE_COLOUR).all(axis=2))
    degrees_per_pixel = 360 / sample.overview.shape[1]
    assert np.percentile(columns, (0, 100)) * degrees_per_pixel == pytest.approx((240, 300), abs=1)
    assert np.percentile(rows, (0, 100)) * degrees_per_pixel == pytest.approx((60, 120), abs=1)
    assert np.abs(preview.model_results[0].images[0] - sample.input_image.astype(int)).mean() < 8
    assert open_page("a.html").locator("#overview").is_visible()


@pytest.mark.usefixtures("short_segments", "one_model")
def test_a_crop_applies_to_the_input_and_the_output():
    preview = build_preview(write_video("in.mp4"), scale=2, crop="40:20:8:4", model="fast")
    assert preview.samples[0].input_image.shape == (20, 40, 3)
    assert preview.model_results[0].images[0].shape == (40, 80, 3)


@pytest.mark.usefixtures("short_segments", "one_model")
def test_a_small_lead_in_does_not_decide_the_size():
    lead_in = write_video("1.ts", make_panning_frames(2, (32, 16)))
    film = write_video("2.ts", make_panning_frames(20), timestamps_ms=range(80, 880, 40))
    Path("in.ts").write_bytes(lead_in.read_bytes() + film.read_bytes())
    assert build_preview(Path("in.ts"), scale=2, model="fast").sizes[1] == (128, 64)
