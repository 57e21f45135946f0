"""The limits on one run of a job. It is checked many times a second, and raises to have the job's process killed."""

import time
from contextlib import suppress

import psutil

from fitserve.errors import TimedOut, TooLarge
from fitserve.jobs.job import MEMORY_ADVICE, QUEUE, Moved, Order
from fitserve.memory import held_bytes, memory_limit
from fitserve.processes import Child
from fitserve.settings import Settings
from fitserve.store.runs import RunFolder

_MEMORY_SHARE = 0.8  # Of the machine's or the container's, unless a setting says otherwise.
_MEASURE_SECONDS = 0.2
_STOPPED_SECONDS = 10


class Watch:
    def __init__(self, settings: Settings, order: Order, folder: RunFolder, turn: float) -> None:
        """A job that outlasts its `turn` was not small after all, and goes to wait with the others."""
        self._settings, self._order, self._folder, self._turn = settings, order, folder, turn
        self._began = self._measured = self._seen_running = time.monotonic()

    def __call__(self, child: Child | None) -> None:
        now, seconds = time.monotonic(), self._settings.max_job_seconds
        if self._folder.was_withdrawn:
            raise Moved(self._order.queue)
        if now > self._began + seconds:
            raise TimedOut(f"The job ran past FITSERVE_MAX_JOB_SECONDS ({seconds:g}); set max_seconds, or send less.")
        if now > self._began + self._turn:
            raise Moved(QUEUE)
        if child is not None and now > self._measured + _MEASURE_SECONDS:
            self._measured = now
            with suppress(psutil.Error):
                self._measure(child.family(), now)

    def _measure(self, processes: list[psutil.Process], now: float) -> None:
        if sum(map(held_bytes, processes)) > (most := self._settings.max_job_bytes or _MEMORY_SHARE * memory_limit()):
            limit = f"FITSERVE_MAX_JOB_BYTES ({most:,.0f})"
            raise TooLarge(f"The job needed more memory than {limit}; {MEMORY_ADVICE}.")
        if not any(each.status() == psutil.STATUS_STOPPED for each in processes):
            self._seen_running = now
        elif now > self._seen_running + _STOPPED_SECONDS:
            raise Moved(self._order.queue)
