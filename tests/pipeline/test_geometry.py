"""A panorama that is recognized only by its seam is reported before the work starts."""

import numpy as np
import pytest
from helpers import load_courtyard_image, make_panning_frames, write_video

from zoomsr import upscale, upscale_frames
from zoomsr.pipeline.geometry import UNTAGGED_PANORAMA

OPTIONS = {"scale": 2, "model": "fast"}


@pytest.fixture
def panorama():
    return [np.asarray(load_courtyard_image().resize((128, 64)))] * 2


def test_an_untagged_panorama_gets_a_warning_before_any_progress(panorama):
    events = []
    upscale(
        write_video("in.mp4", panorama), notice=events.append, progress=events.append, **OPTIONS
    )
    order = [event[0] for event in events]
    assert order.index(UNTAGGED_PANORAMA) < order.index("enlarging")


def test_there_is_no_warning_where_it_does_not_apply(panorama):
    notices = []
    options = {"notice": notices.append, **OPTIONS}
    upscale(write_video("tagged.mp4", panorama), projection="equirect", **options)
    upscale(write_video("flat.mp4", make_panning_frames(2, (128, 64))), **options)
    list(upscale_frames(panorama, **options))
    assert UNTAGGED_PANORAMA not in [notice.text for notice in notices]
