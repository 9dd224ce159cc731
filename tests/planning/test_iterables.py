"""`upscale_frames` is lazy, and gives the pixels that a file does."""

import threading
from itertools import count, cycle, islice

import numpy as np
import pytest
from helpers import decode_video, make_panning_frames, read_frame_arrays, write_video

from zoomsr import upscale, upscale_frames

OPTIONS = {"scale": 2, "model": "fast"}


def test_rgb_arrays_give_the_pixels_of_an_rgb_file():
    frames = make_panning_frames()
    source = write_video("in.mkv", frames, codec="ffv1", pix_fmt="bgr0")
    expected = read_frame_arrays(upscale(source, lossless=True, **OPTIONS).output, "rgb24")
    assert (np.array(list(upscale_frames(frames, **OPTIONS))) == expected).all()


def test_pyav_frames_give_the_pixels_and_timestamps_of_their_file():
    source = write_video("in.mkv")
    expected = read_frame_arrays(upscale(source, lossless=True, **OPTIONS).output)
    frames = decode_video(source)
    outputs = list(upscale_frames(frames, **OPTIONS))
    assert (np.array([frame.to_ndarray() for frame in outputs]) == expected).all()
    assert [frame.pts for frame in outputs] == [frame.pts for frame in frames]


def test_an_infinite_iterable_is_read_lazily_on_the_callers_thread():
    counter, threads = count(), set()

    def generate_frames():
        for frame in cycle(make_panning_frames(4, (16, 16))):
            next(counter)
            threads.add(threading.current_thread())
            yield frame

    assert len(list(islice(upscale_frames(generate_frames(), **OPTIONS), 5))) == 5
    assert next(counter) < 5 + 12
    assert threads == {threading.current_thread()}


def test_an_empty_iterable_gives_no_frames():
    assert list(upscale_frames([], **OPTIONS)) == []


def test_the_iterables_error_reaches_the_caller():
    def generate_frames():
        yield from make_panning_frames(3, (16, 16))
        raise ConnectionError("camera unplugged")

    with pytest.raises(ConnectionError, match="camera unplugged"):
        list(upscale_frames(generate_frames(), **OPTIONS))
