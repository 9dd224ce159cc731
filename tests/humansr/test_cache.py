"""Stored fits are found again, and only for the same inputs."""

from dataclasses import replace
from pathlib import Path

import pytest

from zoomsr.humansr.cache import AvatarInputs, FitCache
from zoomsr.humansr.viewport import Viewport
from zoomsr.imaging.cubemap import Cubemap
from zoomsr.imaging.frames import Size
from zoomsr.imaging.projection import Equirect, Flat

CACHE = FitCache(Path(), "cc", range(5, 9), Viewport(Size(64, 32), Equirect((1, 2))), 1)
PEOPLE, BOX = [AvatarInputs("aa", "01fe"), AvatarInputs("bb", "01fe")], (1.0, 2.0, 3.5, 4.0)


def test_complete_format_1_fit_is_found_under_its_original_names():
    avatar_path = Path("c2fce98bb8325201777fb9534689c715.npz")
    directory = Path("b74b2527ef2d3962c85a7d4eb8d7adc8")
    directory.mkdir()
    for path in (avatar_path, *(directory / f"{eye}-000000005-000000009.npz" for eye in (0, 1))):
        assert CACHE.find_format_1_fit(PEOPLE, BOX) is None
        path.touch()
    assert CACHE.find_format_1_fit(PEOPLE, BOX)[0] == avatar_path


@pytest.mark.parametrize(
    ("projection", "expected_directory"),
    [
        (Flat((2, 1)), "62cca5662db8db36b734125b14d1d43a"),
        (Equirect((1, 2), 0.1, 0.2, 0.25, 0.125), "456407f4c672cbbc6bd4d5f3280f84b1"),
        (Cubemap((1, 2), "youtube", True, False, (0.01, 0.02)), "3c62be1e9cdf32c8533e5ed225266653"),
    ],
)
def test_format_2_paths_equal_those_of_the_release(projection, expected_directory):
    """The expected names were computed by commit 469fc84."""
    cache = replace(CACHE, viewport=Viewport(Size(64, 32), projection, 1.5))
    people = [AvatarInputs("aa", "01fe"), AvatarInputs("bb", None)]
    assert cache.get_avatar_path(people[0]) == Path("7ae564ff82f43d40c894d59f7a497b87.npz")
    (block, _) = cache.list_blocks(people, BOX)
    assert block.path == Path(expected_directory, "0-000000005-000000009.npz")


def test_every_dependency_of_a_motion_changes_its_directory():
    caches = [
        CACHE,
        replace(CACHE, video_digest="dd"),
        replace(CACHE, frame_range=range(6, 9)),
        replace(CACHE, rotation_quadrants=0),
        replace(CACHE, viewport=replace(CACHE.viewport, sample_aspect_ratio=2.0)),
        replace(CACHE, viewport=replace(CACHE.viewport, projection=Equirect((1, 2), top=0.1))),
    ]
    jobs = [(cache, PEOPLE, BOX) for cache in caches]
    jobs += [(CACHE, PEOPLE, None), (CACHE, PEOPLE[::-1], BOX), (CACHE, PEOPLE[:1], BOX)]
    jobs += [(CACHE, [AvatarInputs("aa", None)], BOX)]
    directories = {cache.list_blocks(people, box)[0].path.parent for cache, people, box in jobs}
    assert len(directories) == len(jobs)
