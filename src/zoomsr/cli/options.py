"""Options that several commands share, each declared once."""

import re
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import click

from zoomsr.errors import OutputError, SettingsError, require_extra
from zoomsr.settings import (
    PARSERS,
    SCALE_FACTORS,
    AudioCodec,
    Fields,
    PersonSettings,
    ProjectionName,
    Settings,
    Stereo,
    TargetName,
)

type Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)
PLOT_SUFFIXES = ".png", ".svg", ".pdf"
COLOUR_OVERRIDE_EXAMPLES = {  # any of FFmpeg's names is accepted
    "matrix": "bt709, smpte170m, bt2020nc...",
    "transfer": "bt709, srgb, pq, hlg...",
    "primaries": "bt709, bt470bg, bt2020...",
    "range": "tv or pc.",
}


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators`, which --help lists in the same order."""

    def apply_all(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_all


def pop_person_settings(values: dict[str, Any]) -> PersonSettings | None:
    """Remove the person options from a command's `values`. Return None if none was passed."""
    names = [field.name for field in fields(PersonSettings) if field.name in values]
    person_values = {name: values.pop(name) for name in names}
    if person_values["refs"]:
        return PersonSettings(**person_values)
    if any(person_values.values()):
        raise SettingsError("--box, --body and --cache-dir need a --ref")
    return None


def _declare_setting(*spellings: str, **attributes: Any) -> Decorator:
    """Return the option for a `Settings` field, with that field's default and parser."""
    name = spellings[-1].removeprefix("--").replace("-", "_")
    default = getattr(Settings, name)
    if name in PARSERS:
        attributes["type"] = PARSERS[name]
    return click.option(*spellings, default=default, is_flag=default is False, **attributes)


def _parse_time(text: str) -> float:
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", text):
        raise click.BadParameter(f"{text!r} is not seconds, MM:SS or HH:MM:SS")
    return sum(float(part) * 60.0**power for power, part in enumerate(text.split(":")[::-1]))


def _parse_box(text: str) -> tuple[float, ...]:
    if not re.fullmatch(r"(\d+(\.\d+)?,){3}\d+(\.\d+)?", text):
        raise click.BadParameter(f"{text!r} is not LEFT,TOP,WIDTH,HEIGHT")
    return tuple(map(float, text.split(",")))


def _parse_single_device(text: str) -> str:
    if "," in text:
        raise SettingsError(f"--device is {text}, but this command runs on one device")
    return text


def _check_plot_path(_context: click.Context, _option: object, path: Path | None) -> Path | None:
    if path:
        if path.suffix not in PLOT_SUFFIXES:
            raise click.BadParameter(f"{path} does not end in one of {', '.join(PLOT_SUFFIXES)}")
        if path.exists() or not path.parent.is_dir():
            raise click.BadParameter(f"{path} exists, or its directory does not")
        require_extra("plots", "matplotlib", purpose="--plot")
    return path


def _check_stdout_open(_context: click.Context, _option: object, as_json: bool) -> bool:
    if as_json and sys.stdout is None:
        raise OutputError("--json prints on stdout, which is closed")
    return as_json


scale = combine_options(
    _declare_setting(
        "-x",
        "--scale",
        type=click.Choice(SCALE_FACTORS),
        help="The scale factor. 1 only restores.  [default: 4, or the largest within 8K]",
    ),
    _declare_setting("--width", type=int, metavar="PIXELS", help="The output's display width."),
    _declare_setting("--height", type=int, metavar="PIXELS", help="The output's display height."),
)
size = _declare_setting(
    "--size",
    metavar="WxH|NAME",
    help="Fit inside WxH, or inside 720p, 1080p, 1440p, 4k or 8k in the input's orientation.",
)
crop = _declare_setting(
    "--crop",
    metavar="auto|W:H:X:Y",
    help="Remove black bars and tape borders, or keep this rectangle, before upscaling.",
)
framing = combine_options(
    crop,
    _declare_setting(
        "--view",
        metavar="YAW,PITCH,FOV[,ROLL]|FILE",
        help="Render a flat view of a panorama: angles in degrees, or a CSV file of keyframes."
        " --size sets its frame, which is 1920x1080 by default.",
    ),
)
input_format = combine_options(
    _declare_setting(
        "--projection",
        type=click.Choice(get_args(ProjectionName)),
        help="Override the input's projection metadata.",
    ),
    _declare_setting(
        "--stereo",
        type=click.Choice(get_args(Stereo)),
        help="Override the input's stereo metadata.",
    ),
    _declare_setting(
        "--fields",
        type=click.Choice(get_args(Fields)),
        help="The input's field order. auto analyses the frames.",
    ),
    *(
        _declare_setting(
            f"--input-{name}", metavar="NAME", help=f"Override the input's colour {name}: {names}"
        )
        for name, names in COLOUR_OVERRIDE_EXAMPLES.items()
    ),
)
model = _declare_setting(
    "--model",
    metavar="NAME|PATH",
    help="auto, fast, balanced, best, a weights file, or hf:OWNER/NAME/FILE. auto is best on"
    " a fast GPU, and balanced otherwise.",
)
restoration = combine_options(
    model,
    _declare_setting(
        "--detail",
        type=float,
        metavar="0..1",
        help="0 gives the highest fidelity, and 1 the sharpest look.  [default: the model's own]",
    ),
    _declare_setting(
        "--scene",
        type=PATH,
        multiple=True,
        help="A high-resolution image, directory or video of the scene. Repeatable.",
    ),
    _declare_setting(
        "--reference-strength",
        type=float,
        metavar="0..1",
        help="Scale the detail that --scene and --ref add.",
    ),
)
encoding = combine_options(
    _declare_setting(
        "--target",
        type=click.Choice(get_args(TargetName)),
        help="Set the default size, codec, pixel format, audio and container for this use.",
    ),
    _declare_setting(
        "--codec",
        metavar="NAME",
        help="auto, h264, hevc or h265, av1, vp9, prores, dnxhr, ffv1, y4m, or an encoder such as"
        " hevc_nvenc.",
    ),
    _declare_setting(
        "--pixel-format",
        metavar="NAME",
        help="FFmpeg's name, such as yuv422p10le.  [default: by input and codec]",
    ),
    _declare_setting(
        "--audio-codec",
        type=click.Choice(get_args(AudioCodec)),
        help="The codec of every audio stream.  [default: copy where possible]",
    ),
    _declare_setting(
        "--crf",
        type=float,
        help="The encoder's constant rate factor. Lower is better.  [default: by codec]",
    ),
    _declare_setting(
        "--bitrate", metavar="RATE", help="The maximum video bit rate, such as 60M or 800k."
    ),
    _declare_setting(
        "--preset", metavar="NAME", help="The encoder's speed preset.  [default: by codec]"
    ),
    _declare_setting("--lossless", help="Encode losslessly."),
    _declare_setting(
        "--drop-unsupported", help="Drop what the container or the codec does not support."
    ),
)
time_range = combine_options(
    _declare_setting(
        "--start",
        type=_parse_time,
        metavar="TIME",
        help="Skip the input before this time, in seconds, MM:SS or HH:MM:SS.",
    ),
    _declare_setting(
        "--end", type=_parse_time, metavar="TIME", help="Skip the input from this time on."
    ),
)
device = _declare_setting(
    "--device",
    metavar="NAME[,NAME...]",
    help="auto, cpu, gpu, cuda or mps; gpu:1 for a second GPU; or a list such as cuda:0,cuda:1.",
)
single_device = _declare_setting(
    "--device",
    type=_parse_single_device,
    metavar="NAME",
    help="auto, cpu, gpu, cuda or mps; cuda:1 for a second GPU.",
)
overwrite = _declare_setting("-y", "--overwrite", help="Replace an existing output.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
as_json = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=_check_stdout_open,
    help="Print results on stdout as JSON.",
)
plot = click.option(
    "--plot", type=PATH, callback=_check_plot_path, help="Plot to a new .png, .svg or .pdf file."
)
output_content = combine_options(
    scale, size, framing, input_format, restoration, encoding, time_range
)
batch = combine_options(
    click.argument("inputs", nargs=-1, required=True, type=PATH),
    click.option(
        "-o",
        "--output",
        type=click.Path(readable=False, allow_dash=True),
        help="A file, a directory, a pattern such as frames/%06d.png, or - for stdout."
        "  [default: NAME_x4.EXT beside the input]",
    ),
    output_content,
    _declare_setting(
        "--fps",
        type=float,
        help="The frame rate of an image sequence.  [default: 30]",
    ),
    device,
    _declare_setting("--cluster", metavar="ADDRESS|local", help="Distribute on a Ray cluster."),
    _declare_setting(
        "--tile",
        type=int,
        metavar="PIXELS",
        help="The tile size, in input pixels.  [default: by device]",
    ),
    _declare_setting(
        "--chunk-frames",
        type=int,
        metavar="N",
        help="The frames in each resumable chunk.  [default: about a minute of work]",
    ),
    overwrite,
    _declare_setting("--skip-existing", help="Skip an input whose output exists."),
    click.option(
        "-r", "--recursive", is_flag=True, help="Search subdirectories, and mirror them in -o."
    ),
    quiet,
    as_json,
)


def declare_person_options(*, required: bool = True) -> Decorator:
    """Return the options that `pop_person_settings` reads. `required` applies to --ref."""
    return combine_options(
        click.option(
            "--ref",
            "refs",
            multiple=True,
            required=required,
            type=PATH,
            help="A high-resolution directory, image or video of one person. Repeatable.",
        ),
        click.option(
            "--box",
            "boxes",
            multiple=True,
            type=_parse_box,
            metavar="LEFT,TOP,WIDTH,HEIGHT",
            help="The person's bounding box in the first frame, in pixels. One for each --ref.",
        ),
        click.option("--body", type=PATH, help="An SMPL model to use as the body model."),
        click.option(
            "--cache-dir",
            type=PATH,
            help="Where fits are cached.  [default: the user cache directory]",
        ),
    )
