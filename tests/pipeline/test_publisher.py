"""Publishing an output never loses the user's files, and never exposes them."""

import errno
import os
import shutil
import stat
import sys
from itertools import count
from pathlib import Path

import pytest
from helpers import decode_video, make_panning_frames, write_video
from PIL import Image

from zoomsr import InputError, OutputError, files, upscale, upscale_many

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and symlinks")
OPTIONS = {"scale": 2, "model": "fast"}


@pytest.fixture
def video():
    return write_video("in.mp4", make_panning_frames(4, (32, 16)))


@pytest.fixture
def images():
    Path("in").mkdir()
    for index, pixels in enumerate(make_panning_frames(3, (16, 16))):
        Image.fromarray(pixels).save(f"in/{index}.png")
    return Path("in")


@pytest.fixture(autouse=True)
def use_common_umask():
    original = os.umask(0o022)
    yield
    os.umask(original)


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def fail_renames(monkeypatch, should_fail, error_number):
    """Make `Path.replace` fail for each rename of a user-visible path that `should_fail`."""
    replace, attempts = Path.replace, count()

    def replace_or_fail(old_path, new_path):
        is_visible = any(".zoomsr" not in str(path) for path in (old_path, new_path))
        if is_visible and "cache" not in str(new_path) and should_fail(next(attempts)):
            raise OSError(error_number, os.strerror(error_number))
        return replace(old_path, new_path)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    monkeypatch.setattr(files, "RETRY_DELAYS_SECONDS", (0, 0))


def test_an_input_that_changes_during_the_job_gives_no_output(video):
    with pytest.raises(InputError, match="changed while"):
        upscale(video, "out.mp4", progress=lambda _: os.utime(video, (1, 1)), **OPTIONS)
    assert not Path("out.mp4").exists()


def test_an_output_that_appears_during_the_job_is_not_replaced(video):
    output = Path("out.mp4")
    with pytest.raises(OutputError, match="exists"):
        upscale(video, output, progress=lambda _: output.write_text("mine"), **OPTIONS)
    assert output.read_text() == "mine"


@pytest.mark.parametrize("name", ["in.mp4", "link.mp4"])
def test_the_input_is_never_overwritten(video, name):
    original = video.read_bytes()
    os.link(video, "link.mp4")
    with pytest.raises(OutputError, match="would replace the input"):
        upscale(video, name, overwrite=True)
    assert video.read_bytes() == original


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_the_input_is_never_overwritten_through_a_redirection(video, stream, monkeypatch):
    original = video.read_bytes()
    with video.open("r+") as file, monkeypatch.context() as patch:
        patch.setattr(sys, stream, file)
        with pytest.raises(OutputError, match="the input"):
            upscale(*(("-", video) if stream == "stdin" else (video, "-")), overwrite=True)
    assert video.read_bytes() == original


def test_a_directory_that_contains_an_input_is_never_replaced(images):
    Path("in_x2").mkdir()
    clip = write_video("in_x2/clip.mp4", make_panning_frames(2))
    failure, result = upscale_many([images, clip], overwrite=True, **OPTIONS)
    assert "would replace the input" in str(failure.error)
    assert result.status == "done"
    assert clip.exists()


def test_a_rename_that_fails_once_is_retried(images, monkeypatch):
    fail_renames(monkeypatch, lambda attempt: attempt == 0, errno.EACCES)
    assert len(read_tree(upscale(images, **OPTIONS).output)) == 3


@pytest.mark.parametrize("failing_attempt", range(7))  # 4 old files move out, and 3 new ones in
def test_a_failed_publication_is_rolled_back_and_resumes(images, failing_attempt, monkeypatch):
    longer_run = Path(shutil.copy("in/2.png", "in/3.png"))
    upscale(images, **OPTIONS)
    longer_run.unlink()
    Path("in_x2/notes").mkdir()
    for name in ("0.png", "1.png", "2.png", "notes/mine.txt"):
        Path("in_x2", name).write_text(name)
    before, notices = read_tree("in_x2"), []
    with monkeypatch.context() as patch:
        fail_renames(patch, lambda attempt: attempt == failing_attempt, errno.EIO)
        with pytest.raises(OutputError):
            upscale(images, overwrite=True, **OPTIONS)
    assert read_tree("in_x2") == before
    upscale(images, overwrite=True, notice=notices.append, **OPTIONS)
    assert "resuming after 3 of 3 frames" in [notice.text for notice in notices]
    assert {path.stem for path in Path("in_x2").iterdir()} == {"0", "1", "2", "notes"}
    assert Path("in_x2/notes/mine.txt").read_text() == "notes/mine.txt"


def test_foreign_entries_in_the_store_are_never_deleted(video):
    """Version 0.1.0 could leave the user's files in `old.part`, after a failed rename."""

    def add_foreign_file(_):
        (store,) = Path().glob(".*.zoomsr")
        (store / "old.part").mkdir(exist_ok=True)
        (store / "old.part/mine.txt").write_text("mine")

    upscale(video, "out.mp4", progress=add_foreign_file, **OPTIONS)
    upscale(video, "out.mp4", overwrite=True, **OPTIONS)
    assert [path.read_text() for path in Path().glob(".*.zoomsr/old.part/*")] == ["mine"]


@requires_posix
@pytest.mark.parametrize("target_exists", [True, False])
def test_an_output_is_written_through_a_symlink(video, target_exists):
    Path("archive").mkdir()
    if target_exists:
        Path("archive/target.mp4").touch()
    Path("out.mp4").symlink_to("archive/target.mp4")
    upscale(video, "out.mp4", overwrite=True, **OPTIONS)
    assert Path("out.mp4").is_symlink()
    assert len(decode_video("archive/target.mp4")) == 4


@requires_posix
@pytest.mark.parametrize(
    ("input_mode", "replaced_mode", "expected_mode"),
    [
        (0o644, None, 0o644),
        (0o444, None, 0o644),
        (0o666, None, 0o644),
        (0o600, None, 0o600),
        (0o640, None, 0o640),
        (0o644, 0o600, 0o600),
        (0o600, 0o644, 0o600),
    ],
)
def test_an_output_is_no_more_readable_than_its_input_or_the_replaced_file(
    video, input_mode, replaced_mode, expected_mode
):
    video.chmod(input_mode)
    if replaced_mode:
        Path("out.mp4").touch(replaced_mode)
    store_modes = set()

    def record_store_mode(_):
        store_modes.update(map(get_mode, Path().glob(".*.zoomsr")))

    upscale(video, "out.mp4", overwrite=True, progress=record_store_mode, **OPTIONS)
    assert get_mode("out.mp4") == expected_mode
    assert store_modes == {0o700}


@requires_posix
def test_the_images_of_a_private_directory_stay_private(images):
    images.chmod(0o700)
    output = upscale(images, **OPTIONS).output
    assert get_mode(output) == 0o700
    assert set(map(get_mode, output.iterdir())) == {0o600}


@requires_posix
def test_a_private_file_on_stdin_gives_a_private_output(video, monkeypatch):
    video.chmod(0o600)
    with video.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        upscale("-", "out.mp4", **OPTIONS)
    assert get_mode("out.mp4") == 0o600
