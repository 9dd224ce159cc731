"""`zoomsr info`."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
from helpers import (
    COURTYARD_IMAGE,
    PANORAMA_VIDEO,
    invoke_cli,
    load_courtyard_image,
    make_panning_frames,
    write_video,
)


def describe_input(path, *options):
    return json.loads(invoke_cli("info", path, "--json", *options).stdout)


def test_info_describes_the_output_and_writes_nothing(tmp_path):
    description = describe_input(PANORAMA_VIDEO, "-o", "out/", "--device", "cpu")
    assert description == {
        **{"input": str(PANORAMA_VIDEO), "size": "256x128", "shown_size": "256x128", "rotation": 0},
        **{"pixel_aspect": "1:1", "pixels": "yuv420p", "hdr": None, "projection": "equirect"},
        **{"stereo": "mono", "codec": "h264", "seconds": 2.021, "rate": 30, "interlaced": False},
        **{"fields": "progressive", "other_tracks": description["other_tracks"], "wraps": True},
        **{"output": str(tmp_path.joinpath("out", "pano_x4.mp4").relative_to(tmp_path))},
        **{"output_size": "1024x512", "output_shown_size": "1024x512", "output_rate": 30},
        **{"encoder": "libx264, yuv420p", "plays_as_360": True, "model": "balanced"},
        **{"crop": None, "notices": description["notices"]},
    }
    assert "(audio, aac)" in invoke_cli("info", PANORAMA_VIDEO).stdout
    assert not list(tmp_path.iterdir())


def test_info_counts_images():
    description = describe_input(COURTYARD_IMAGE, "-x2")
    assert description.items() >= {"pictures": 1, "encoder": None, "output_rate": None}.items()


def test_info_describes_images_that_become_a_video_as_a_stream():
    Path("frames").mkdir()
    for name in ("1.png", "2.png"):
        load_courtyard_image().resize((16, 16)).save(f"frames/{name}")
    expected = {"codec": "stills", "seconds": 0.1, "rate": 20, "fields": "progressive"}
    assert describe_input("frames", "-o", "out.mp4", "--fps", 20).items() >= expected.items()


def test_info_gives_display_sizes_and_deinterlaced_rates():
    source = write_video("in.mp4", make_panning_frames(2), sample_aspect_ratio=Fraction(3, 2))
    description = describe_input(source, "--height", "64", "--fields", "top-first")
    expected = {"pixel_aspect": "3:2", "shown_size": "96x32", "output_size": "192x64"}
    expected |= {"fields": "top-first", "rate": 25, "output_rate": 50}
    assert description.items() >= expected.items()


def test_an_untagged_video_wraps_only_if_its_edges_match():
    panorama = np.asarray(load_courtyard_image().resize((256, 128)))
    fade_in = write_video("panorama.mp4", [0 * panorama, *[panorama] * 9], options={"g": "2"})
    assert describe_input(fade_in)["wraps"]
    assert not describe_input(fade_in)["plays_as_360"]
    assert not describe_input(fade_in, "--projection", "equirect180")["wraps"]
    assert not describe_input(write_video("flat.mp4", make_panning_frames(2, (128, 64))))["wraps"]


def test_an_untagged_panorama_gets_a_warning_that_names_the_remedy():
    source = write_video("in.mp4", [np.asarray(load_courtyard_image().resize((128, 64)))] * 2)
    assert "pass --projection equirect" in invoke_cli("upscale", source, "-x1", "-q").stderr
    description = describe_input(source, "--projection", "equirect")
    assert description["plays_as_360"]
    assert "--projection" not in str(description["notices"])


def test_info_reports_each_input_of_a_batch():
    inputs = [write_video(name, make_panning_frames(2)) for name in ("a.mp4", "a.ts")]
    large = write_video("large.mp4", make_panning_frames(2, (256, 64)))
    result = invoke_cli("info", *inputs, large, "absent.mp4", "--width", 128, "--json")
    first, second, skipped, failed = map(json.loads, result.stdout.splitlines())
    assert [first["output"], second["output"]] == ["a_w128.mp4", "a_ts_w128.mp4"]
    assert "already larger" in skipped["reason"]
    assert failed == {"input": "absent.mp4", "error": "absent.mp4: no such file"}
    assert result.exit_code == 1
