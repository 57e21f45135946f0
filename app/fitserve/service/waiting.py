"""Callers that wait for jobs. One task watches the queue for all of them, so a further caller costs nothing."""

import asyncio
import time
from collections.abc import Awaitable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from fitserve.errors import Unavailable
from fitserve.jobs.job import Job
from fitserve.jobs.queue import JobQueue

# The pause between looks stays a small share of the newest caller's wait.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS, _PAUSE_SHARE = 0.001, 0.1, 1 / 200
_OUTAGE_PAUSE_SECONDS = 0.5


class Waiters:
    def __init__(self, queue: JobQueue) -> None:
        self._queue, self._thread = queue, ThreadPoolExecutor(1)  # More would only take the GIL from predictions.
        self._lookups: dict[str, Future[Job]] = {}
        self._waiting: dict[str, set[asyncio.Future[Job]]] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._arrival = asyncio.Event()

    async def wait_for(self, ref: str, seconds: float) -> Job:
        """Gives the job once it has ended, or as it is when the time is up. The job is safe through an outage."""
        end = time.monotonic() + seconds
        while True:
            try:
                job = await self._look_up(ref)
            except Unavailable:
                if time.monotonic() >= end:
                    raise
                await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)
                continue
            if job.ended or time.monotonic() >= end:
                return job
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._ended(ref := job.id), end - time.monotonic())

    async def _ended(self, job_id: str) -> Job:
        future: asyncio.Future[Job] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(job_id, set()).add(future)
        self._arrival.set()
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            return await future
        finally:
            self._waiting[job_id].discard(future)
            if not self._waiting[job_id]:
                del self._waiting[job_id]

    async def _watch(self) -> None:
        seen, arrived = None, time.monotonic()
        while self._waiting:
            if self._arrival.is_set():
                seen, arrived = None, time.monotonic()
                self._arrival.clear()
            if (revision := self._queue.revision()) != seen:
                try:
                    await self._answer_ended()
                    seen = revision
                except Unavailable:
                    await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)
            pause = min(_MIN_PAUSE_SECONDS + (time.monotonic() - arrived) * _PAUSE_SHARE, _MAX_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrival.wait(), pause)

    async def _answer_ended(self) -> None:
        for job in await asyncio.wrap_future(self._thread.submit(self._queue.ended_among, list(self._waiting))):
            for future in self._waiting.get(job.id, ()):
                if not future.done():
                    future.set_result(job)

    def _look_up(self, ref: str) -> Awaitable[Job]:
        """Callers share a lookup that has not begun, since its answer is still as new as their questions."""

        if (lookup := self._lookups.get(ref)) is None or lookup.running() or lookup.done():
            lookup = self._lookups[ref] = self._thread.submit(self._queue.get, ref)
            lookup.add_done_callback(lambda _: self._lookups.pop(ref, None))
        return asyncio.shield(asyncio.wrap_future(lookup))
