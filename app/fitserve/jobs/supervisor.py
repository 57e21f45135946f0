"""Watches over one job at a time. The work has a thread of its own, so that even a hung fit can be given up on."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from dbos import DBOS

from fitserve.errors import Failure, Unavailable
from fitserve.jobs.job import PROGRESS, Order, Outcome
from fitserve.jobs.queue import JobQueue
from fitserve.jobs.runner import Runner, outcome_of
from fitserve.jobs.tuning import yield_to_predictions

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.4
_GRACE_SECONDS = 1.2


class _Abandoned(BaseException):
    """Unwinds a fit whose result is no longer wanted."""


class Supervisor:
    def __init__(self, runner: Runner, queue: JobQueue, worker: str) -> None:
        self._runner, self._queue, self._worker = runner, queue, worker
        self._thread, self.turn = ThreadPoolExecutor(1, initializer=yield_to_predictions), threading.Lock()
        self.stuck = False  # The thread would not stop, so only a new process can take another job.

    def run(self, job_id: str, order: Order) -> Outcome:
        with self.turn:
            started = time.monotonic()
            outcome = self._watch(job_id, order, started + self._runner.settings.max_job_seconds)
        if outcome is None:
            return Outcome()
        self._runner.tables.delete_input(order.input)
        status = outcome.error.code if outcome.error else "succeeded"
        log.info(
            "A job ended", extra={"job": job_id, "status": status, "seconds": round(time.monotonic() - started, 3)}
        )
        return outcome

    def _watch(self, job_id: str, order: Order, deadline: float) -> Outcome | None:
        """None if the job was cancelled, or has gone to another worker."""
        latest, abandoned = dict[str, Any](), False

        def progress(shown: dict[str, Any]) -> None:
            nonlocal latest
            latest = shown
            if abandoned:
                raise _Abandoned

        future, shown = self._thread.submit(self._runner.work, job_id, order, progress), latest
        try:
            while True:
                done = wait([future], _LOOK_SECONDS).done
                if not self._still_wanted(job_id):
                    return None
                if done:
                    return outcome_of(job_id, future.result)
                if time.monotonic() > deadline:
                    limit = f"FITSERVE_MAX_JOB_SECONDS ({self._runner.settings.max_job_seconds:g})"
                    return Outcome(
                        error=Failure("timed_out", f"The job ran past {limit}; set max_seconds, or send less.")
                    )
                if latest is not shown:
                    DBOS.set_event(PROGRESS, shown := latest)
        finally:
            abandoned = True
            self.stuck = not wait([future], _GRACE_SECONDS).done

    def _still_wanted(self, job_id: str) -> bool:
        try:
            return self._queue.is_running_on(job_id, self._worker)
        except Unavailable:
            return True
