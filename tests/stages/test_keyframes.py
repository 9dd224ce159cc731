"""The keyframe file of `--view`, and the camera's path through its keyframes."""

from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoomsr import SettingsError
from zoomsr.imaging.camera import Camera, CameraPath
from zoomsr.pipeline.keyframes import read_camera_path

CLEAN = "time,yaw,pitch,fov,roll\n0,-10.5,0,90,0\n61.5,20,5,70,3\n"
EXPECTED = CameraPath((0, 61.5), (Camera(-10.5, 0, 90), Camera(20, 5, 70, 3)))
CAMERAS = st.builds(
    Camera,
    st.integers(-360, 360),
    st.integers(-90, 90),
    st.integers(1, 179),
    st.integers(-360, 360),
)


def parse_keyframes(content):
    Path("move.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_camera_path(Path("move.csv"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n") + ",,,,,,\n\n",
        '\n"FOV", "Time" , Yaw,Pitch,Roll\n90, 0:00,"-10,5",0,\n7.0E+01,00:01:01.500,+20,5,3',
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("90", "90°").encode("cp1252"),
    ],
)
def test_file_as_a_spreadsheet_saves_it_gives_the_same_path(content):
    assert parse_keyframes(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n70,left,0,90", "line 5: yaw is 'left', not a number"),
        (CLEAN + "70,nan,0,90", "line 4: yaw is 'nan'"),
        (CLEAN + "70,0,0", "line 4: fov is ''"),
        (CLEAN + "70,0,91,90", "line 4: pitch is 91, not from -90 to 90"),
        (CLEAN + "70,0,0,180", "line 4: fov is 180, not from 1 to 179"),
        (CLEAN + "61.5,0,0,90", "line 4: time is 61.5, not after the previous 61.5"),
        (CLEAN + "70,5,0,0,90,0", "line 4: '0' is in a column that has no header"),
        (CLEAN.replace("roll", "rol"), "line 1: 'rol' is not a column"),
        (CLEAN.replace("roll", "yaw"), "line 1: 'yaw' appears twice"),
        ("time,yaw,pitch\n0,0,0", "line 1: fov is missing"),
        ("time,yaw,pitch,fov\n", "has no keyframes"),
        (b"PK\x03\x04\0\0", "not a text file"),
    ],
)
def test_error_names_the_line_and_the_value(content, message):
    with pytest.raises(SettingsError, match=message):
        parse_keyframes(content)


@pytest.mark.parametrize(("start", "end", "middle"), [(170, -170, 180), (350, 20, 5), (0, 180, 90)])
def test_yaw_and_roll_take_the_shorter_direction(start, end, middle):
    path = CameraPath((1, 3), (Camera(start, 0, 90, start), Camera(end, 0, 90, end)))
    assert path.get_camera(2).yaw % 360 == pytest.approx(middle)
    assert path.get_camera(2).roll % 360 == pytest.approx(middle)


@given(st.lists(st.tuples(st.integers(1, 5), CAMERAS), min_size=1, max_size=5))
def test_path_is_smooth_through_every_keyframe_and_never_overshoots(keyframes):
    intervals, cameras = zip(*keyframes, strict=True)
    path, step = CameraPath(tuple(accumulate(intervals)), cameras), 1e-5
    for seconds, camera in zip(path.seconds, cameras, strict=True):
        before, at, after = (path.get_camera(seconds + n * step).rotation for n in (-1, 0, 1))
        assert at == pytest.approx(camera.rotation, abs=1e-9)
        assert (after - at) / step == pytest.approx((at - before) / step, abs=0.01)
    fovs = [path.get_camera(seconds).fov for seconds in np.arange(0, 26, 0.3)]
    assert min(fovs) >= min(camera.fov for camera in cameras) - 1e-9
    assert max(fovs) <= max(camera.fov for camera in cameras) + 1e-9
