"""Housekeeping for a process."""

import ctypes
import multiprocessing
import os
import platform
import signal
import threading


def follow_parent(niceness: int) -> None:
    """Makes this process yield to its parent, and end when the parent does."""

    def leave_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(0)

    os.setpriority(os.PRIO_PROCESS, 0, max(os.getpriority(os.PRIO_PROCESS, 0), niceness))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_it, daemon=True).start()


def return_free_memory() -> None:
    """glibc keeps what was freed for this process's later use, where another process cannot have it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
