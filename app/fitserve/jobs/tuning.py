"""Sets a process up for fitting."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def yield_to_predictions() -> None:
    """On Linux this holds for the calling thread and those that it starts, so the worker itself stays responsive."""
    os.setpriority(os.PRIO_PROCESS, 0, max(os.getpriority(os.PRIO_PROCESS, 0), 10))
    if hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # They never push the API off a core on waking.


def tune_process() -> None:
    """Call this before torch is imported."""
    # A fit makes and drops many arrays of a few megabytes, and page faults on those can take a third of its time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks for huge pages, as numpy does.
    # torch's idle threads would spin for milliseconds on cores that other threads need.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**25)
        mallopt(_TRIM_THRESHOLD, 2**28)
        mallopt(_ARENA_MAX, 1)  # The arena of any other thread gives its pages back regardless.
