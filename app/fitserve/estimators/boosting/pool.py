"""The processes that grow trees. LightGBM and torch each bring an OpenMP runtime, and the two can crash on macOS."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from fitserve.cores import core_count
from fitserve.estimators.bagging import Folds
from fitserve.estimators.boosting.bins import BinnedRows
from fitserve.estimators.boosting.growing import Grown, TreeRecipe, grow
from fitserve.processes import follow_parent, return_free_memory

_MAX_PROCESSES = 4  # No blend grows more forests at once.
_NICENESS = 10  # As a fit's own thread has.
_STANDARD_OUTPUT = 1
_job: Any = None  # In a process of the pool: the number of the job that the parent still wants.


class TreePool:
    """It lasts from one fit to the next, since a process takes a second to import LightGBM."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._job: Any = None

    @property
    def size(self) -> int:
        return min(core_count(), _MAX_PROCESSES)

    def warm_up(self) -> None:
        for _ in range(self.size):
            self._submit(_load)

    @contextmanager
    def job(self) -> Iterator[None]:
        """Whatever is still growing at the end of the block stops."""
        try:
            yield
        finally:
            if self._job is not None:
                self._job.value += 1

    def grow(
        self, rows: BinnedRows, folds: Folds, recipe: TreeRecipe, seed: int, threads: int, seconds: float, end: float
    ) -> "Future[tuple[Grown, float]]":
        """The trees get `seconds` from their turn, and stop by `end` on the monotonic clock. Also gives their time."""
        self._start()
        return self._submit(_grow, self._job.value, end, seconds, rows, folds, recipe, seed, threads)

    def _submit(self, work: Any, *arguments: Any) -> "Future[Any]":
        try:
            return self._start().submit(work, *arguments)
        except BrokenProcessPool:  # A process died in an earlier fit, or between two.
            self._executor = None
            return self._start().submit(work, *arguments)

    def _start(self) -> ProcessPoolExecutor:
        if self._executor is None:
            context = multiprocessing.get_context("spawn")
            self._job = context.RawValue("q", 0) if self._job is None else self._job
            self._executor = ProcessPoolExecutor(self.size, context, _begin, (self._job,))
        return self._executor


POOL = TreePool()


def _begin(job: Any) -> None:
    global _job
    _job = job
    follow_parent(_NICENESS)
    # LightGBM's verbosity holds for one thread alone, and the others would print into the worker's log.
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STANDARD_OUTPUT)
    # A thread that spins while it waits for another can hold a busy machine up a hundredfold.
    os.environ |= {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}


def _load() -> None:
    import_module("lightgbm")


def _grow(job: int, end: float, seconds: float, *arguments: Any) -> tuple[Grown, float]:
    def look() -> None:
        if _job.value != job:
            raise InterruptedError

    look()
    _load()
    if (began := time.monotonic()) >= end:
        raise TimeoutError
    try:
        return grow(*arguments, min(seconds, end - began), look), time.monotonic() - began  # type: ignore[call-arg]
    finally:
        return_free_memory()
