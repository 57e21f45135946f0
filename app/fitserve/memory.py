"""How much memory there is, and how much a process holds, and how much it keeps for reuse."""

import ctypes
import platform
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_LARGEST_HEAP_BLOCK = 2**25
_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> int:
    """Gives the least of the machine's memory, the container's limit and the process's own."""
    limits = [psutil.virtual_memory().total]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # No limit is written as "max".
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def held_bytes(process: psutil.Process) -> int:
    """Leaves out mapped files, which the system can take back."""
    found = process.memory_info()
    return found.rss - getattr(found, "shared", 0)


def keep_free_memory(most: int) -> None:
    """Has glibc keep up to so many freed bytes, since page faults on fresh arrays cost more than most arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_TRIM_THRESHOLD, most)
        if most > 2 * _LARGEST_HEAP_BLOCK:  # Only the main arena keeps more than that.
            mallopt(_ARENA_MAX, 1)


def return_free_memory() -> None:
    """glibc keeps what was freed for this process's later use, where another process cannot have it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
