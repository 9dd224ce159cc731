"""One input's failure does not end a batch, and each input has an output of its own."""

import shutil
from pathlib import Path

import pytest
from helpers import decode_video, invoke_cli, make_panning_frames, write_video

from zoomsr import ModelError, OutputError, ZoomsrError, upscale, upscale_many
from zoomsr.planning import inputs, planner

OPTIONS = {"scale": 2, "model": "fast"}


def write_clip(path, frame_count, **arguments):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_video(path, make_panning_frames(frame_count, (32, 16)), **arguments)


def write_disc(root, frame_count):
    return write_clip(f"{root}/VIDEO_TS/VTS_01_1.VOB", frame_count, codec="mpeg2video")


def run_batch(sources, output=None, **options):
    outcomes = upscale_many(sources, output, **OPTIONS, **options)
    return [(outcome.output.with_suffix("").as_posix(), outcome.status) for outcome in outcomes]


@pytest.fixture
def crash_on_first_input(monkeypatch):
    plan_job = planner.JobPlanner.plan_job

    def plan_or_crash(self, source, **arguments):
        if source.name.stem == "a":
            raise KeyError("teletext")
        return plan_job(self, source, **arguments)

    monkeypatch.setattr(planner.JobPlanner, "plan_job", plan_or_crash)
    return [write_clip("a.mp4", 2), write_clip("b.mp4", 2)]


def test_an_unexpected_exception_fails_only_its_input(crash_on_first_input):
    failure, result = upscale_many(crash_on_first_input, **OPTIONS)
    assert isinstance(failure.error, ZoomsrError)
    assert isinstance(failure.error.__cause__, KeyError)
    assert result.status == "done"


@pytest.mark.parametrize("command", ["upscale", "info"])
def test_an_unexpected_exception_is_printed_as_one_line(command, crash_on_first_input):
    result = invoke_cli(command, *crash_on_first_input, "-x2", "--json")
    assert "error: a.mp4: internal error: KeyError: 'teletext'\n" in result.stderr
    assert "b_x2.mp4" in result.stdout
    assert result.exit_code == 1


def test_a_file_that_crashes_the_search_is_not_an_input(monkeypatch):
    write_clip("in/a.mp4", 2)
    Path("in/notes.txt").write_text("A note.")
    monkeypatch.setattr(inputs, "probe_container", lambda _: 1 / 0)
    assert inputs.find_inputs([Path("in")]).paths == [Path("in/a.mp4")]


def test_a_callbacks_exception_ends_the_batch():
    with pytest.raises(ZeroDivisionError):
        list(upscale_many(write_clip("a.mp4", 2), progress=lambda *_: 1 / 0, **OPTIONS))


def test_an_error_that_every_input_would_have_ends_the_batch():
    with pytest.raises(ModelError):
        list(upscale_many([write_clip("a.mp4", 2), write_clip("b.mp4", 2)], model="absent"))


@pytest.mark.parametrize("option", ["overwrite", "skip_existing"])
def test_inputs_of_one_stem_get_distinct_and_stable_outputs(option):
    write_clip("in/a.3gp", 2)
    write_clip("in/a.avi", 3, codec="mpeg4")
    assert run_batch("in") == [("in/a_x2", "done"), ("in/a_avi_x2", "done")]
    status = "done" if option == "overwrite" else "skipped"
    assert run_batch("in", **{option: True}) == [("in/a_x2", status), ("in/a_avi_x2", status)]
    assert run_batch("in/a.avi", **{option: True}) == [("in/a_avi_x2", status)]
    assert len(decode_video("in/a_x2.mp4")) == 2


def test_inputs_of_one_name_are_numbered():
    sources = [write_clip(f"{count}/a.mp4", count) for count in (2, 3, 4)]
    names = ["out/a_x2", "out/a_2_x2", "out/a_3_x2"]
    assert run_batch(sources, "out/") == [(name, "done") for name in names]
    skipped = run_batch(sources[::-1], "out/", skip_existing=True)
    assert skipped == [(name, "skipped") for name in names[::-1]]


def test_the_longest_names_stay_distinct():
    sources = [write_clip("a.mp4", 2).rename(f"{'n' * 250}{digit}.mp4") for digit in "12"]
    assert len({result.output for result in upscale_many(sources, **OPTIONS)}) == 2


def test_a_new_version_of_an_input_is_not_skipped_but_may_overwrite():
    assert run_batch(write_clip("a.mp4", 2)) == [("a_x2", "done")]
    assert run_batch(write_clip("a.mp4", 3), skip_existing=True) == [("a_2_x2", "done")]
    assert run_batch(write_clip("a.mp4", 4), overwrite=True) == [("a_x2", "done")]


def test_each_disc_names_its_outputs_in_a_shared_directory():
    for name, frame_count in (("wedding", 2), ("holiday", 3)):
        write_disc(name, frame_count)
        assert run_batch(name, "out/", overwrite=True) == [(f"out/{name}_VTS_01_x2", "done")]


def test_two_discs_at_one_mount_point_are_both_upscaled():
    for frame_count, name in ((2, "out/dvd_VTS_01_x2"), (3, "out/dvd_VTS_01_2_x2")):
        write_disc("dvd", frame_count)
        assert run_batch("dvd", "out/", skip_existing=True) == [(name, "done")]


def test_skip_existing_refuses_a_named_output_of_another_input():
    upscale(write_clip("a.mp4", 2), "out.mp4", **OPTIONS)
    with pytest.raises(OutputError, match="made from another input"):
        upscale(write_clip("b.mp4", 3), "out.mp4", skip_existing=True, **OPTIONS)


def test_skip_existing_skips_an_output_without_a_record():
    Path("a_x2.mp4").write_text("made elsewhere")
    assert run_batch(write_clip("a.mp4", 2), skip_existing=True) == [("a_x2", "skipped")]


def test_skip_existing_reports_damage_again_after_a_move():
    source = write_clip("in/a.mkv", 30, options={"g": "5"})
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 3 // 4])
    first = upscale(source, **OPTIONS)
    shutil.move("in", "moved")
    second = upscale("moved/a.mkv", skip_existing=True, **OPTIONS)
    assert first.damage
    assert (second.status, second.damage, second.frames) == ("damaged", first.damage, 0)
    result = invoke_cli("upscale", "moved", "-x2", "--skip-existing", "-q")
    assert "are already upscaled" in result.stderr
    assert result.exit_code == 1


def test_an_unwritable_cache_does_not_fail_a_job(monkeypatch):
    monkeypatch.setenv("ZOOMSR_CACHE", str(write_clip("a.mp4", 2)))  # a file, not a directory
    assert run_batch("a.mp4") == [("a_x2", "done")]
    assert run_batch("a.mp4", skip_existing=True) == [("a_x2", "skipped")]


def test_upscale_many_skips_even_a_lone_input_that_is_already_larger():
    (result,) = upscale_many(write_clip("a.mp4", 2), width=16)
    assert result.status == "skipped"
    assert result.reason == "at 32x16, it is already larger than --width 16"


def test_skip_existing_tells_the_image_sequences_of_two_inputs_apart():
    sources, options = [write_clip("a.mp4", 2), write_clip("b.mp4", 3)], {"skip_existing": True}
    assert upscale(sources[0], "out/%03d.png", **OPTIONS).status == "done"
    assert upscale(sources[0], "out/%03d.png", **options, **OPTIONS).status == "skipped"
    with pytest.raises(OutputError, match="made from another input"):
        upscale(sources[1], "out/%03d.png", **options, **OPTIONS)
