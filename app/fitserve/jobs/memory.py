"""A fit makes and drops many arrays of a few megabytes. Page faults on those took a third of its time."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def tune_allocator() -> None:
    """Call this before torch is imported."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks for huge pages, as numpy does.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**25)
        mallopt(_TRIM_THRESHOLD, 2**28)
        mallopt(_ARENA_MAX, 1)  # The arena of any other thread gives its pages back regardless.
