"""Overlapping the steps of a stream on threads, with bounded buffers."""

import math
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from itertools import count, islice, takewhile
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def get_cpu_count() -> int:
    """Return the number of cores that this process may keep busy."""
    visible_count = os.process_cpu_count() or 1
    return min(visible_count, get_cgroup_cpu_limit(CGROUP) or visible_count)


@cache
def get_cgroup_cpu_limit(cgroup: Path) -> int | None:
    """Return a container's CPU quota in cores. It sees all of its host's, whatever the quota."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with suppress(OSError):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            return math.ceil(int(quota) / int(period)) if quota.isdigit() else None
    return None


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int, buffer_size: int = 1
) -> Generator[R]:
    """Map on `thread_count` threads, with at most `buffer_size` further items submitted."""
    executor = ThreadPoolExecutor(thread_count)
    try:
        # `map` submits one item more than `buffersize` before it waits for a result.
        yield from executor.map(function, items, buffersize=thread_count + buffer_size - 1)
    finally:
        executor.shutdown(cancel_futures=True)


def prefetch_items[T](items: Iterable[T], buffer_size: int) -> Generator[T]:
    """Yield `items`, which are produced on another thread. Their errors reach the caller."""
    iterator = iter(items)
    batches = map_ordered(lambda _: list(islice(iterator, 1)), count(), 1, buffer_size)
    with closing(batches):
        yield from (batch[0] for batch in takewhile(bool, batches))
