"""The processes that grow trees. LightGBM and torch each bring an OpenMP runtime, and the two can crash on macOS."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from fitserve.cores import core_count
from fitserve.estimators.bagging import Folds
from fitserve.estimators.boosting.bins import BinnedRows
from fitserve.estimators.boosting.growing import Grown, TreeRecipe, grow
from fitserve.memory import return_free_memory
from fitserve.processes import ChildDied, Children

_MAX_PROCESSES = 4  # No blend grows more forests at once.
_STANDARD_OUTPUT = 1


class TreePool:
    """It lasts from one fit to the next, since a process takes a second to import LightGBM."""

    def __init__(self) -> None:
        self.size = min(core_count(), _MAX_PROCESSES)
        self._children, self._callers = Children(self.size, niceness=0), ThreadPoolExecutor(self.size)
        self._abandoned = threading.Event()

    def warm_up(self) -> None:
        for _ in range(self.size):
            self._submit(threading.Event(), _load)

    @contextmanager
    def job(self) -> Iterator[None]:
        """Whatever is still growing at the end of the block stops."""
        try:
            yield
        finally:
            self._abandoned.set()
            self._abandoned = threading.Event()

    def grow(
        self, rows: BinnedRows, folds: Folds, recipe: TreeRecipe, seed: int, threads: int, seconds: float, end: float
    ) -> "Future[tuple[Grown, float]]":
        """The trees get `seconds` from their turn, and stop by `end` on the monotonic clock. Also gives their time."""
        return self._submit(self._abandoned, _grow, end, seconds, rows, folds, recipe, seed, threads)

    def _submit(self, abandoned: threading.Event, work: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        def look(_: object) -> None:
            if abandoned.is_set():
                raise InterruptedError

        def call() -> Any:
            try:
                return self._children.call(look, work, *arguments)
            except ChildDied as death:
                raise MemoryError if death.was_killed else death from None

        return self._callers.submit(call)


POOL = TreePool()


@cache
def _load() -> None:
    # LightGBM's verbosity holds for one thread alone, and the others would print into the worker's log.
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STANDARD_OUTPUT)
    # A thread that spins while it waits for another can hold a busy machine up a hundredfold.
    os.environ |= {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
    # LightGBM imports these if they are installed, which takes a second and serves nothing here.
    sys.modules.update({name: None for name in ("sklearn", "pandas") if name not in sys.modules})  # type: ignore[misc]
    import_module("lightgbm")


def _grow(end: float, seconds: float, *arguments: Any) -> tuple[Grown, float]:
    _load()
    if (began := time.monotonic()) >= end:
        raise TimeoutError
    try:
        return grow(*arguments, min(seconds, end - began)), time.monotonic() - began  # type: ignore[call-arg]
    finally:
        return_free_memory()
