"""The commands, the Python API and `--help` agree on the options."""

import inspect
from dataclasses import fields
from pathlib import Path

import click
import pytest
from helpers import invoke_cli, list_imported_modules

import zoomsr
from zoomsr.cli import cli
from zoomsr.settings import Options, Settings

SETTING_NAMES = {field.name for field in fields(Settings)}
CLI_ONLY_NAMES = {"inputs", "quiet", "as_json"}
API_ONLY_NAMES = {"source", "sources", "progress", "notice", "options"}


def parse_command_line(command_name, *arguments):
    return cli.commands[command_name].make_context(command_name, ["in.mp4", *arguments]).params


def get_keyword_names(function):
    return (
        inspect.signature(function).parameters.keys() - API_ONLY_NAMES | Options.__optional_keys__
    )


@pytest.mark.parametrize("command_name", ["upscale", "info"])
def test_the_api_and_the_command_take_the_same_options(command_name):
    option_names = parse_command_line(command_name).keys() - CLI_ONLY_NAMES
    assert option_names == get_keyword_names(zoomsr.upscale_many)


def test_human_takes_the_same_options_in_the_api_and_the_command():
    option_names = parse_command_line("human", "--ref", "me").keys() - CLI_ONLY_NAMES
    assert option_names - {"refs", "recursive"} == get_keyword_names(zoomsr.human) - {"ref"}


def test_preview_takes_every_option_that_changes_the_output():
    missing_names = Options.__optional_keys__ - parse_command_line("preview").keys()
    assert missing_names == {"fps", "cluster", "tile", "chunk_frames", "skip_existing"}


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ("", {}),
        ("-x1.5 --start 1:30 --end 1:01:00.5", {"scale": 1.5, "start": 90, "end": 3660.5}),
        ("--size 96x64 --bitrate 1.5M", {"size": [96, 64], "bitrate": 1_500_000}),
        ("--size 4K --bitrate 800k", {"size": "4k", "bitrate": "800k"}),
        ("--crop 64:32:0:8 --view -90,5,80", {"crop": [64, 32, 0, 8], "view": (-90, 5, 80)}),
        ("--crop auto --view 0,0,90,10", {"crop": "auto", "view": "0,0,90,10"}),
        ("--scene a.jpg --model fast -y", {"scene": "a.jpg", "model": "fast", "overwrite": True}),
    ],
)
def test_the_command_and_the_api_build_equal_settings(arguments, keywords):
    values = parse_command_line("upscale", *arguments.split())
    settings = Settings(**{name: values[name] for name in values.keys() & SETTING_NAMES})
    assert settings == Settings.from_options(**keywords)


def test_a_model_that_is_passed_as_a_path_is_a_file():
    assert Settings.from_options(model=Path("best")).model == str(Path("best").absolute())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"start": "1:30"}, "--start is '1:30', not a number"),
        ({"width": 1.5}, "--width is 1.5, not an integer"),
        ({"size": (1, 2, 3)}, r"--size is \(1, 2, 3\), not \(width, height\)"),
        ({"crop": "64x32"}, "--crop is 64x32, not auto or W:H:X:Y"),
        ({"crop": (64, 32, -1, 0)}, "--crop X is -1, but must be at least 0"),
        ({"view": "0,0"}, r"--view is 0,0, not YAW,PITCH,FOV"),
        ({"view": (0, 0, 180)}, "--view fov is 180, but must be from 1 to 179"),
        ({"stereo": "sbs"}, "--stereo is 'sbs', not one of auto, mono"),
    ],
)
def test_an_invalid_keyword_is_named_with_its_value(keywords, message):
    with pytest.raises(zoomsr.SettingsError, match=message):
        zoomsr.upscale("in.mp4", **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"codec": "av1"}, "does not take codec"), ({"device": "cpu,cpu"}, "on one device")],
)
def test_upscale_frames_refuses_an_inapplicable_option_before_iteration(keywords, message):
    with pytest.raises(zoomsr.SettingsError, match=message):
        zoomsr.upscale_frames([], **keywords)


def test_help_imports_no_heavy_module():
    assert not list_imported_modules("--help") & {"numpy", "av", "torch", "cv2", "rich"}


def test_no_summary_is_truncated_at_80_columns():
    help_text = cli.get_help(click.Context(cli, terminal_width=80))
    assert "..." not in help_text.partition("Commands:")[2]


@pytest.mark.parametrize("command_name", sorted(cli.commands.keys() - {"train"}))
def test_every_option_has_help(command_name):
    options = (p for p in cli.commands[command_name].params if isinstance(p, click.Option))
    assert [option.name for option in options if not option.help] == []


def test_eval_neither_advertises_nor_accepts_a_device_list():
    assert "cuda:0,cuda:1" not in invoke_cli("eval", "--help").stdout
    assert "runs on one device" in invoke_cli("eval", "in.mp4", "--device", "cpu,cpu").stderr
