"""Sees each job that this worker has taken to its end. A job either succeeds with its effects, or ends with none."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any, TypeVar

import msgspec

from fitserve.errors import DomainError, Failure, TooLarge, Unavailable
from fitserve.jobs.job import CUDA, CUDA_QUEUE, MEMORY_ADVICE, SMALL_QUEUE, Moved, Order, Outcome
from fitserve.jobs.queue import JobQueue
from fitserve.jobs.slots import Slot
from fitserve.jobs.watch import Watch
from fitserve.processes import ChildDied
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitserve.store.presence import Presence
from fitserve.store.runs import RunFolder

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_RETRY_SECONDS, _FOLLOW_SECONDS = 0.5, 0.005
_UNCLEAN_ENDS = "too_large", "worker_died", "internal_error"  # After these, the process is not to be trusted.


class Supervisor:
    def __init__(self, settings: Settings, queue: JobQueue, worker: str, main: Slot, beside: Slot) -> None:
        """`main` runs any job, and `beside` a small one while `main` is busy."""
        self._settings, self._queue, self._worker, self._main, self._beside = settings, queue, worker, main, beside
        self._paths = StorePaths(settings.models)
        self._models, self._presence = ModelStore(self._paths), Presence(self._paths)
        self.invited: set[str] = set()  # The queues whose next job is meant for the main slot.
        self.in_hand: list[tuple[str, Order]] = []
        self.ended: dict[str, Order] = {}  # Their inputs stay until their outcomes are in the queue.

    def run(self, job_id: str, order: Order) -> Outcome:
        """The queue ignores the outcome of a job that is no longer this worker's."""
        self.in_hand.append((job_id, order))
        began, folder = time.monotonic(), RunFolder(self._paths, order.input)
        try:
            outcome = self._settled(job_id, order, folder)
        except Moved as moved:
            _insisting(self._let_go, job_id, folder, moved.queue)
            return Outcome()
        finally:
            self.in_hand.remove((job_id, order))
        self.ended[job_id] = order
        status, seconds = outcome.error.code if outcome.error else "succeeded", round(time.monotonic() - began, 3)
        log.info("A job ended", extra={"job": job_id, "status": status, "seconds": seconds})
        return outcome

    def _settled(self, job_id: str, order: Order, folder: RunFolder) -> Outcome:
        """However a run ends, the store has the last word on whether the job succeeded."""
        end: Outcome | Moved
        try:
            end = self._attempt(job_id, order, folder)
        except Moved as moved:
            end = moved
        if isinstance(end, Outcome) and end.error is None:
            return end
        if isinstance(end, Outcome) and folder.was_withdrawn:  # It failed because its files were taken away.
            end = Moved(order.queue)
        folder.withdraw()
        if isinstance(end := self.published(job_id, order) or end, Moved):
            raise end
        return end

    def _attempt(self, job_id: str, order: Order, folder: RunFolder) -> Outcome:
        try:
            folder.begin()
            # The folder comes first, so that whoever takes the job over after this look withdraws it.
            if (queue := _insisting(self._queue.running_on, self._worker).get(job_id)) is None or folder.was_withdrawn:
                raise Moved(order.queue)
            folder.withdraw_others()
            return self.published(job_id, order) or self._in_slot(job_id, order, folder, queue)
        except DomainError as error:
            return Outcome(error=error.failure())
        except ChildDied as death:
            return Outcome(error=_failure_of(death))
        except OSError as error:
            log.exception("A job could not be started", extra={"job": job_id})
            return Outcome(error=Failure("storage_error", f"The job could not be started: {error.strerror}."))

    def _in_slot(self, job_id: str, order: Order, folder: RunFolder, queue: str) -> Outcome:
        if queue in self.invited and self._main.lock.acquire(blocking=False):
            slot, turn, self.invited = self._main, math.inf, set()
        elif queue == SMALL_QUEUE and self._beside.lock.acquire(blocking=False):
            slot, turn = self._beside, self._settings.small_job_seconds
        else:
            raise Moved(queue)
        try:
            watch = Watch(self._settings, order, folder, turn)
            while self._follows_small_fit(job_id, order):
                watch(None)
                time.sleep(_FOLLOW_SECONDS)
            gpu_waits = order.device == "auto" and queue != CUDA_QUEUE and self._gpu_waits()
            outcome = slot.run(watch, job_id, order, folder, gpu_waits)
            if outcome.error is not None and outcome.error.code in _UNCLEAN_ENDS:
                slot.kill()
            return outcome
        finally:
            slot.lock.release()

    def _follows_small_fit(self, job_id: str, order: Order) -> bool:
        """Small fits of one name get their versions in the order in which they were taken."""
        earlier = takewhile(lambda held: held[0] != job_id, self.in_hand.copy())
        rivals = (each for _, each in earlier if each.queue == SMALL_QUEUE and not each.evaluates)
        return not order.evaluates and any(each.name == order.name for each in rivals)

    def published(self, job_id: str, order: Order) -> Outcome | None:
        if order.evaluates:
            return None
        with suppress(DomainError):
            self._models.clear_after(order.name, job_id)
        with suppress(DomainError):
            if version := self._models.published_by(order.name, job_id):
                return Outcome(msgspec.to_builtins(version))
        return None

    def _gpu_waits(self) -> bool:
        with suppress(Unavailable):
            return has_idle_gpu(self._presence, self._queue)
        return False

    def _let_go(self, job_id: str, folder: RunFolder, queue: str) -> None:
        """A cancel deletes the input first, and may not have reached the queue."""
        if not folder.has_input:
            self._queue.cancel(job_id)
            log.info("A job ended", extra={"job": job_id, "status": "cancelled"})
        elif job_id in self._queue.running_on(self._worker):
            self._queue.move(job_id, queue)


def has_idle_gpu(presence: Presence, queue: JobQueue) -> bool:
    if not any(worker.endswith(CUDA) for worker in presence.known()):
        return False
    return any(worker.endswith(CUDA) for worker in set(presence.alive()) - queue.busy_workers())


def _insisting(call: Callable[..., Result], *arguments: Any) -> Result:
    """Waits out an outage of the queue."""
    while True:
        with suppress(Unavailable):
            return call(*arguments)
        time.sleep(_RETRY_SECONDS)


def _failure_of(death: ChildDied) -> Failure:
    if death.was_killed:
        return TooLarge(f"The job's process was killed, as happens when memory runs out; {MEMORY_ADVICE}.").failure()
    return Failure("worker_died", f"The job's process crashed: {death}. Other jobs are not affected.")
