"""The core budget, the one pool of threads that spends it, and the rule that cuts rows into pieces."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CACHE_BYTES = 2**21  # A piece of this size stays in the processor's cache.
BATCH_BYTES = 2**27  # A piece of this size bounds the memory of a long job.
MIN_CELLS_FOR_THREADS = 20_000
_THREAD_NAME = "fitserve-core"
_CGROUPS = Path("/sys/fs/cgroup")


@cache
def core_count() -> int:
    """Counts the cores that this process may use, by its affinity and by its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, cgroup_quota(_CGROUPS) or allowed)


def cgroup_quota(root: Path) -> int | None:
    """Reads the quota in cores, rounded up, from the files of cgroup version 2 or 1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No quota is written as "max" or as -1.
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], cells: float = math.inf) -> list[Result]:
    """Maps the work over the items, in order. `cells` is the size of the job, and a small one is not worth threads.

    Arrow, numpy and torch release the GIL. A thread of the pool does nested work itself, so none waits for another.
    """
    if cells < MIN_CELLS_FOR_THREADS or len(items) < 2 or is_in_pool():
        return [work(item) for item in items]
    return list(_pool().map(work, items))


def is_in_pool() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)


def pieces(count: int, item_bytes: float, piece_bytes: int | None = None, at_least: int = 1) -> list[slice]:
    """Cuts `count` items of about `item_bytes` each into runs that fit in the cache, or in `piece_bytes`."""
    step = max(int((piece_bytes or CACHE_BYTES) / max(item_bytes, 1)), at_least)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), _THREAD_NAME)
