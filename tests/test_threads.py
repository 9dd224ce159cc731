from contextlib import closing
from itertools import count, islice
from pathlib import Path

import pytest

from zoomsr.threads import get_cgroup_cpu_limit, map_ordered, prefetch_items


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_containers_quota_counts_as_cores(files, expected, tmp_path):
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    assert get_cgroup_cpu_limit(tmp_path) == expected


@pytest.mark.parametrize(("thread_count", "buffer_size"), [(1, 1), (1, 2), (3, 2)])
def test_map_ordered_keeps_order_and_bounds_its_look_ahead(thread_count, buffer_size):
    items = count()
    with closing(map_ordered(str, items, thread_count, buffer_size)) as results:
        assert list(islice(results, 4)) == ["0", "1", "2", "3"]
    assert next(items) == 3 + thread_count + buffer_size


def test_prefetch_items_yields_falsy_items_and_then_the_producers_error():
    def generate_items():
        yield from (0, None)
        raise ValueError("producer failed")

    items = prefetch_items(generate_items(), 2)
    assert list(islice(items, 2)) == [0, None]
    with pytest.raises(ValueError, match="producer failed"):
        next(items)
