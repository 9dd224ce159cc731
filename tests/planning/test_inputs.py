"""What a directory expands to, and where its outputs go."""

import shutil
from pathlib import Path

from helpers import load_courtyard_image, make_panning_frames, write_video

from zoomsr import upscale_many
from zoomsr.planning import inputs


def create_files(*names):
    video = write_video(".video.mp4", make_panning_frames(2, (16, 16)))
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            load_courtyard_image().resize((16, 16)).save(path)
        else:
            shutil.copy(video, path)


def find_input_names(*paths, **options):
    return [path.as_posix() for path in inputs.find_inputs(map(Path, paths), **options).paths]


def test_a_tree_is_mirrored_and_a_second_run_finds_nothing_new():
    create_files(
        "in/a.mp4", "in/day/a.mp4", "in/day/frames/1.png", "in/day/p.png", "in/.hidden/b.mp4"
    )
    Path("in/day/loop").symlink_to("..")

    def run_batch():
        results = upscale_many("in", "in/out/", recursive=True, scale=2, skip_existing=True)
        return {result.output.as_posix(): result.status for result in results}

    names = "a_x2.mp4", "day/a_x2.mp4", "day/p_x2.png", "day/frames_x2"
    assert run_batch() == {f"in/out/{name}": "done" for name in names}
    assert run_batch() == {f"in/out/{name}": "skipped" for name in names}


def test_outputs_of_every_kind_of_size_are_not_inputs():
    results = (f"in/a_{label}.mp4" for label in ("x1", "x1.5", "w640", "h1080", "1920x1080", "4k"))
    create_files(
        "in/a.mp4", *results, "in/a_h264.mp4", "in/b_640x480.MOD", "in/f/1.png", "in/f_x1.5/1.png"
    )
    assert find_input_names("in", recursive=True) == [
        "in/a.mp4",
        "in/a_h264.mp4",
        "in/b_640x480.MOD",
        "in/f",
    ]


def test_a_skipped_video_or_subdirectory_gets_a_notice():
    create_files("in/a.mp4", "in/proxy.LRV", "in/deeper/b.mp4")
    Path("in/notes.txt").write_text("A note.\n" * 200)
    search = inputs.find_inputs([Path("in")])
    assert search.paths == [Path("in/a.mp4")]
    assert [(path.name, notice.warning) for path, notice in search.notices] == [
        ("in", False),
        ("proxy.LRV", True),
    ]


def test_a_disc_expands_to_its_titles_whose_outputs_go_in_its_root():
    Path("disc/VIDEO_TS").mkdir(parents=True)
    data = write_video("whole.vob", make_panning_frames(4), codec="mpeg2video").read_bytes()
    for part, contents in enumerate((b"a menu", data[:2048], data[2048:])):
        Path(f"disc/VIDEO_TS/VTS_01_{part}.VOB").write_bytes(contents)
    (result,) = upscale_many("disc", scale=2)
    assert result.output.with_suffix("") == Path("disc/VTS_01_x2")
    assert result.frames == 4
    for path, recursive in (("disc", False), ("disc", True), ("disc/VIDEO_TS", False)):
        assert find_input_names(path, recursive=recursive) == ["disc/VIDEO_TS/VTS_01.VOB"]


def test_an_empty_directory_fails_and_the_batch_continues():
    create_files("a.mp4")
    Path("empty/inner").mkdir(parents=True)
    failure, result = upscale_many(["empty", "a.mp4"], recursive=True, scale=2)
    assert "no videos" in str(failure.error)
    assert result.status == "done"
