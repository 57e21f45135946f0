"""Keeps torch from starting threads of its own inside our pool."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from fitserve.cores import is_in_pool

_thread = threading.local()


def keep_torch_to_one_core(default: int) -> None:
    """Tells torch so once for each thread of the pool. `default` is the count that other threads are to keep."""
    if is_in_pool() and not hasattr(_thread, "is_set_up"):
        _thread.is_set_up = True
        torch.get_num_threads()  # A thread's first call sets it up, which would undo the next line.
        torch.set_num_threads(1)
        with ThreadPoolExecutor(1) as other:  # That also became the default for threads yet to start.
            other.submit(torch.set_num_threads, default)
