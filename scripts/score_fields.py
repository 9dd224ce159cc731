"""Measure `--fields auto` on a seeded set of clips whose true fields are known.

Usage: python scripts/score_fields.py FOOTAGE [--seed 0] [--cases 360]

FOOTAGE has `videos/` and `photos/`. The exit status is 1 if over 2% of the clips are wrong, or if
any frame of a progressive clip is changed.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from zoomsr.imaging.arrays import NDArray
from zoomsr.media.read.interlacing.fields import MISSING, weave_fields
from zoomsr.media.read.probe import probe_container
from zoomsr.media.read.timeline import scan_timeline

PROGRESSIVE_KINDS = "natural", "scanlines", "doubled lines", "graphics", "repeated frames"
FIELD_KINDS = "interlaced", "slow interlaced", "telecine", "cadence breaks", "shifted fields"
SIZES = (160, 120), (192, 144), (192, 144), (320, 240)
STORED_FRAMES, SOURCE_FRAMES, SOURCE_HEIGHT = 40, 100, 400
# Without a flag, fields are detectable only if this fraction of the pixels moves visibly.
MIN_MOVING_FRACTION, VISIBLE_DIFFERENCE = 0.02, 10
MAX_DUPLICATE_CHANGE = 0.3  # relative to the largest change nearby
MAX_WRONG_FRAMES, MAX_WRONG_CLIPS = 0.1, 0.02


class Case(NamedTuple):
    kind: str
    description: str
    path: Path
    field_pictures: NDArray  # [stored frames, 2]: the picture in the top and in the bottom field


@cache
def load_video(path: Path) -> NDArray:
    """Return the luma of the first frames, at most SOURCE_HEIGHT high, without duplicates."""
    with av.open(path) as container:
        frames = []
        for frame in islice(container.decode(video=0), SOURCE_FRAMES):
            scale = min(SOURCE_HEIGHT / min(frame.width, frame.height), 1)
            size = round(frame.width * scale), round(frame.height * scale)
            frames.append(frame.reformat(*size, "gray", interpolation="AREA").to_ndarray().copy())
    # Interlacing duplicated frames would give telecine, under the wrong label.
    changes = np.array([cv2.norm(a, b, cv2.NORM_L1) for a, b in pairwise(frames)])
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(changes, 2), 5).max(1)
    video: NDArray = np.array(frames[1:])[changes > MAX_DUPLICATE_CHANGE * nearby]
    return video


def pan_image(
    image: NDArray, size: tuple[int, int], count: int, velocity: NDArray, flags: int
) -> NDArray:
    """Return `count` views of `image`, moving by `velocity` pixels per picture."""
    centre, flags = (np.array(image.shape[::-1]) - size) // 2, flags | cv2.WARP_INVERSE_MAP
    offsets = centre + (np.arange(count)[:, None] - count // 2) * velocity
    matrices = (np.c_[np.eye(2), offset] for offset in offsets)
    return np.array(
        [cv2.warpAffine(image, m, size, None, flags, cv2.BORDER_REFLECT) for m in matrices]
    )


def sample_footage(
    footage: Path, rng: np.random.Generator, size: tuple[int, int], count: int, max_speed: float = 3
) -> NDArray:
    """Return `count` pictures: a crop of a video, or a pan over a photograph with sensor noise."""
    if rng.random() < 0.3:
        path = rng.choice(np.array(sorted((footage / "photos").glob("*.jpg"))))
        velocity = rng.normal(size=2) * [1, 0.5] * rng.uniform(0.1, 1) * max_speed
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
        assert image is not None
        views = pan_image(image, size, count, velocity, cv2.INTER_CUBIC)
        noise = rng.standard_normal(views.shape, np.float32) * rng.uniform(0, 4)
        noisy: NDArray = (views + noise).clip(0, 255).astype(np.uint8)
        return noisy
    video = load_video(rng.choice(np.array(sorted((footage / "videos").iterdir()))))
    slack = np.array(video.shape) - (count, size[1], size[0])
    if slack.min() < 0:
        return sample_footage(footage, rng, size, count, max_speed)
    first, top, left = rng.integers(slack + 1)
    return video[first : first + count, top : top + size[1], left : left + size[0]]


def sample_moving_footage(
    footage: Path, rng: np.random.Generator, size: tuple[int, int], count: int
) -> NDArray:
    """Return pictures in which, at the median, MIN_MOVING_FRACTION of the pixels move."""
    while True:
        pictures = sample_footage(footage, rng, size, count)
        blurred = np.array([cv2.blur(picture, (3, 3)) for picture in pictures], np.int16)
        is_moving = np.abs(np.diff(blurred, axis=0)) > VISIBLE_DIFFERENCE
        if np.median(is_moving.mean((1, 2))) >= MIN_MOVING_FRACTION:
            return pictures


def draw_graphics(rng: np.random.Generator, size: tuple[int, int], count: int) -> NDArray:
    """Return text, stripes and dithered boxes, magnified and scrolled by whole pixels."""
    image = np.full((400, 400), rng.integers(256), np.uint8)
    for x, y, value in rng.integers([400, 400, 256], size=(rng.integers(0, 60), 3)):
        box = image[y : y + rng.integers(8, 60), x : x + rng.integers(8, 100)]
        box[:: rng.integers(1, 4), :: rng.integers(1, 3)] = value
    scale, value = rng.uniform(0.3, 0.6), int(rng.integers(256))
    for y in range(0, 400, rng.integers(10, 40)):
        text = "".join(map(chr, rng.integers(48, 123, 70)))
        cv2.putText(image, text, (0, y), cv2.FONT_HERSHEY_SIMPLEX, scale, value)
    factor = rng.choice([1, 1, 2, 2, 3, 4])
    velocity = np.array([rng.choice([0, 0, 1, -2, 3]), rng.choice([0, 1, -1, 2, -2, 3, 4])])
    magnified = image.repeat(factor, 0).repeat(factor, 1)
    return pan_image(magnified, size, count, velocity, cv2.INTER_NEAREST)


def make_progressive(
    kind: str, footage: Path, rng: np.random.Generator, size: tuple[int, int]
) -> NDArray:
    """Return the frames of a progressive clip."""
    if kind == "graphics":
        return draw_graphics(rng, size, STORED_FRAMES)
    frames = sample_footage(footage, rng, size, STORED_FRAMES)
    indices, rows = np.arange(STORED_FRAMES), np.arange(size[1])
    if rng.random() < 0.2:  # a fade
        frames = (frames * np.linspace(1, 0.2, STORED_FRAMES)[:, None, None]).astype(np.uint8)
    match kind:
        case "scanlines":
            gains = 1 - rng.uniform(0.1, 0.7) * ((rows + rng.integers(2)) % 2)
            return (frames * gains[:, None]).astype(np.uint8)
        case "doubled lines":
            return frames[:, ((rows + rng.integers(2)) // 2 * 2).clip(max=size[1] - 1)]
        case "repeated frames":
            return frames[(indices * rng.choice([0.8, 0.5, 0.4])).astype(int)]
    return frames


def list_field_pictures(kind: str, rng: np.random.Generator) -> NDArray:
    """Return the picture in the first and in the second field of each stored frame."""
    cadence = [2, 3] if kind == "cadence breaks" or rng.random() < 0.8 else [2, 3, 3, 2]
    cadence = [1] if "interlaced" in kind else [2] if kind == "shifted fields" else cadence
    pictures = np.repeat(np.arange(200), np.resize(cadence, 200))
    start = 1 if kind == "shifted fields" else 2 * rng.integers(5)
    pairs = pictures[start:][:160].reshape(-1, 2)
    if kind == "cadence breaks":
        for position in np.cumsum(rng.integers(8, 16, 3)):
            pairs = np.delete(pairs, slice(position, position + rng.integers(1, 5)), 0)
    return pairs[:STORED_FRAMES] - pairs.min()


def encode_clip(
    stem: Path, frames: NDArray, flag: str, rng: np.random.Generator
) -> tuple[Path, str]:
    """Encode luma `frames` with the field order `flag`, and return the path and the settings."""
    codec, suffix = ("libx264", ".mp4") if rng.random() < 0.6 else ("mpeg2video", ".mpg")
    quantizer = str(rng.integers(16, 27) if codec == "libx264" else rng.integers(2, 7))
    options = {"qmin": quantizer, "qmax": quantizer, "bf": "2", "g": "15"}
    if codec == "libx264":
        options = {"crf": quantizer, "preset": "veryfast"}
    write_clip(path := stem.with_suffix(suffix), frames, flag, codec, options)
    return path, f"{frames.shape[2]}x{frames.shape[1]}, {codec} at {quantizer}, flag {flag}"


def write_clip(path: Path, frames: NDArray, flag: str, codec: str, options: dict[str, str]) -> None:
    """Encode luma `frames` with the field order `flag`: "tff", "bff" or "none"."""
    if flag != "none":
        options = options | {"flags": "+ildct+ilme"}
    graph = av.filter.Graph()  # PyAV cannot set a frame's field order
    height, width = frames.shape[1:]
    source = graph.add_buffer(None, width, height, av.VideoFormat("yuv420p"), None, Fraction(1, 30))
    field_order = graph.add("setfield", flag.replace("none", "prog"))
    graph.link_nodes(source, field_order, graph.add("buffersink")).configure()
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, options, width=width, height=height)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.thread_count = 1
        chroma = np.full((height // 2, width), 128, np.uint8)
        for index, luma in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.vstack([luma, chroma]), "yuv420p")
            frame.pts = index
            graph.vpush(frame)
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode(None))


def generate_cases(footage: Path, directory: Path, seed: int, count: int) -> Iterator[Case]:
    """Write `count` clips into `directory`, the same number of each kind."""
    for index, kind in enumerate(islice(cycle(PROGRESSIVE_KINDS + FIELD_KINDS), count)):
        rng = np.random.default_rng([seed, index])
        size, (order, opposite) = SIZES[rng.integers(len(SIZES))], rng.permutation(["tff", "bff"])
        if kind in PROGRESSIVE_KINDS:
            # A wrong flag can be overruled only by motion, which these clips are given.
            flag = order if kind == "natural" and rng.random() < 0.5 else "none"
            pairs = np.arange(STORED_FRAMES).repeat(2).reshape(-1, 2)
            if flag == "none":
                frames = make_progressive(kind, footage, rng, size)
            else:
                frames = sample_moving_footage(footage, rng, size, STORED_FRAMES)
        else:
            pairs = list_field_pictures(kind, rng)[:, :: 1 if order == "tff" else -1]
            if kind == "slow interlaced":
                flag, pictures = order, sample_footage(footage, rng, size, pairs.max() + 1, 0.3)
            else:
                flag = rng.choice(
                    [order, order, "none", opposite if kind == "interlaced" else order]
                )
                pictures = sample_moving_footage(footage, rng, size, pairs.max() + 1)
            frames = np.array([weave_fields(pictures[a], pictures[b]) for a, b in pairs])
        path, description = encode_clip(directory / str(index), frames, str(flag), rng)
        yield Case(kind, description, path, pairs)


def judge_field_map(case: Case, field_map: NDArray) -> str | None:
    """Return what is wrong with the frames that zoomsr would build, or None."""
    top, bottom = (
        np.where(field_map[name] == MISSING, MISSING, case.field_pictures[field_map[name], column])
        for column, name in enumerate(("top", "bottom"))
    )
    is_single, shown = np.minimum(top, bottom) == MISSING, np.maximum(top, bottom)
    if case.kind in PROGRESSIVE_KINDS:
        is_unchanged = np.array_equal(np.c_[top, bottom], case.field_pictures)
        return None if is_unchanged else f"harmed: {len(shown)} frames for {STORED_FRAMES}"
    counts = {
        "combed": (~is_single & (top != bottom)).sum(),
        "repeated or out of order": (np.diff(shown) <= 0).sum(),
    }
    if "interlaced" in case.kind:
        counts["lost"] = len(np.setdiff1d(case.field_pictures, shown))
    else:  # a picture with one field left may be interpolated or dropped
        complete = np.intersect1d(*case.field_pictures.T)
        counts["lost or interpolated"] = len(np.setdiff1d(complete, shown[~is_single]))
    if sum(counts.values()) <= MAX_WRONG_FRAMES * len(shown):
        return None
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=360)
    arguments = parser.parse_args()
    clip_counts: Counter[str] = Counter()
    wrong_counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as directory:
        for case in generate_cases(
            arguments.footage, Path(directory), arguments.seed, arguments.cases
        ):
            group = "progressive" if case.kind in PROGRESSIVE_KINDS else "fields"
            clip_counts[group] += 1
            if fault := judge_field_map(case, scan_timeline(probe_container(case.path)).field_map):
                wrong_counts[group] += 1
                print(f"{case.path.stem} ({group}): {case.kind}, {case.description}: {fault}")
    for group, clip_count in clip_counts.items():
        print(f"{group}: {wrong_counts[group]} of {clip_count} wrong")
    max_wrong_count = MAX_WRONG_CLIPS * arguments.cases
    sys.exit(wrong_counts["progressive"] > 0 or wrong_counts["fields"] > max_wrong_count)


if __name__ == "__main__":
    main()
