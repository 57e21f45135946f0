"""A place for one job at a time: a warm process that the worker can kill. The worker itself never imports torch."""

import threading
import time
from functools import cache
from typing import TYPE_CHECKING

from fitserve.jobs.forking import START_METHOD
from fitserve.jobs.job import Order, Outcome
from fitserve.processes import Child, Look, living
from fitserve.settings import Settings
from fitserve.store.runs import RunFolder

if TYPE_CHECKING:
    from fitserve.jobs.job_process import JobProcess

_START_SECONDS = 120


class Slot:
    def __init__(self, settings: Settings, niceness: int, may_use_gpu: bool) -> None:
        self._settings, self._niceness, self._may_use_gpu = settings, niceness, may_use_gpu
        self._child: Child | None = None
        self._start_method = START_METHOD
        self.lock = threading.Lock()  # It is held by whoever uses the process.

    @property
    def is_warm(self) -> bool:
        return self._child is not None and self._child.is_alive

    def warm_up(self) -> str | None:
        """Starts the process, and says why it has no GPU if it has none."""
        end = time.monotonic() + _START_SECONDS

        def look(_: Child | None) -> None:
            if time.monotonic() > end:
                raise TimeoutError(f"A job process did not start within {_START_SECONDS} s.")

        objection = self._started().call(look, _gpu_objection, self._settings, self._may_use_gpu)
        # If some import has started CUDA in the fork server, only a fresh process can use the card.
        if objection is not None and self._start_method != "spawn" and ("fork" in objection or "initiali" in objection):
            self.kill()
            self._start_method = "spawn"
            return self.warm_up()
        return objection

    def run(self, look: Look, job_id: str, order: Order, folder: RunFolder, gpu_waits: bool) -> Outcome:
        return self._started().call(look, _run, self._settings, self._may_use_gpu, job_id, order, folder, gpu_waits)

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()

    def _started(self) -> Child:
        self._child = living(self._child, self._niceness, self._start_method)
        return self._child


@cache
def _job_process(settings: Settings, may_use_gpu: bool) -> "JobProcess":
    from fitserve.jobs.job_process import JobProcess

    return JobProcess(settings, may_use_gpu)


def _gpu_objection(settings: Settings, may_use_gpu: bool) -> str | None:
    return _job_process(settings, may_use_gpu).gpu_objection


def _run(
    settings: Settings, may_use_gpu: bool, job_id: str, order: Order, folder: RunFolder, gpu_waits: bool
) -> Outcome:
    return _job_process(settings, may_use_gpu).run(job_id, order, folder, gpu_waits)
