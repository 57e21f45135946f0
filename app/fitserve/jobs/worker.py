"""A worker process: takes jobs from the queue as its slots come free."""

import logging
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowSerializationFormat
from dbos import error as dbos_errors

from fitserve.errors import InvalidRequest, Unavailable
from fitserve.jobs.database import open_database
from fitserve.jobs.job import (
    APPLICATION,
    APPLICATION_VERSION,
    CUDA,
    CUDA_QUEUE,
    QUEUE,
    RUNS,
    SMALL_QUEUE,
    WORKFLOW,
    Order,
)
from fitserve.jobs.queue import JobQueue
from fitserve.jobs.slots import Slot
from fitserve.jobs.supervisor import Supervisor
from fitserve.jobs.upkeep import Upkeep
from fitserve.processes import ChildDied
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitserve.store.presence import Presence

log = logging.getLogger(__name__)

# Predictions come first, and then a small job that runs beside another.
_MAIN_NICENESS, _BESIDE_NICENESS = 10, 2
_WATCH_SECONDS = 0.003
_POLL_SECONDS, _INVITE_AGAIN_SECONDS = 0.5, 0.05
_LONG_JOB_SECONDS = 1.0  # From then on, the second slot is kept warm.
# DBOS counts a worker's jobs for each queue apart. So it never polls by itself, and is woken only for a free slot.
_NEVER = 1e6
_IDLE_TRANSACTION_SECONDS = 10  # PostgreSQL then frees the locks of a frozen worker.


class Worker:
    def __init__(self, settings: Settings, name: str | None) -> None:
        self._settings, self._paths = settings, StorePaths(settings.models)
        self._database = open_database(settings, self._paths)
        self._main = Slot(settings, _MAIN_NICENESS, may_use_gpu=settings.device != "cpu")
        self._beside = Slot(settings, _BESIDE_NICENESS, may_use_gpu=False)
        objection = self._main.warm_up()
        if objection and settings.device == "cuda":
            raise InvalidRequest(f"--device is cuda, and {objection}.")
        if objection and settings.device == "auto":
            log.info("The worker trains on the CPU, since %s", objection)
        self.id = (name or uuid.uuid4().hex) + ("" if objection else CUDA)
        self._queues = [QUEUE, SMALL_QUEUE] if objection else [CUDA_QUEUE, QUEUE, SMALL_QUEUE]
        self._queue, self._stopping = JobQueue(self._database, self._paths), False
        self._supervisor = Supervisor(settings, self._queue, self.id, self._main, self._beside)
        self._upkeep = Upkeep(self._paths, self._queue, self._supervisor, self.id)

    def run(self, parent: int | None) -> NoReturn:
        """Until a signal comes or the parent goes. Jobs in hand go back to the queue."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))

        def goes_on() -> bool:
            return not self._stopping and parent in (None, os.getppid())

        while goes_on() and not self._database.wait_until_set_up(_POLL_SECONDS):
            pass
        if goes_on():
            self._launch()
            Presence(self._paths).enter(self.id)
            threading.Thread(target=self._upkeep.run, args=(self._settings.keep_jobs_days,), daemon=True).start()
            log.info("The worker is ready", extra={"worker": self.id})
            self._take_jobs(goes_on)
        with suppress(Unavailable):
            self._upkeep.delete_ended_inputs()
            for job_id, queue in self._queue.running_on(self.id).items():
                self._queue.move(job_id, queue)
        os._exit(0)  # The job processes follow, and every write is atomic.

    def _take_jobs(self, goes_on: Callable[[], bool]) -> None:
        seen, due, idle = None, 0.0, time.monotonic()
        while goes_on():
            state, now = (
                (self._database.revision(), self._main.lock.locked(), self._beside.lock.locked()),
                time.monotonic(),
            )
            idle = idle if self._main.lock.locked() else now
            if state != seen or now > due:
                seen, due = state, now + _POLL_SECONDS
                self._keep_warm(self._main)
                with suppress(Unavailable):
                    due = now + _INVITE_AGAIN_SECONDS if self._invite() else due
                    self._upkeep.delete_ended_inputs()
                if now > idle + _LONG_JOB_SECONDS:
                    self._keep_warm(self._beside)
            time.sleep(_WATCH_SECONDS)

    def _keep_warm(self, slot: Slot) -> None:
        if not slot.lock.locked() and not slot.is_warm and slot.lock.acquire(blocking=False):
            try:
                if (objection := slot.warm_up()) and slot is self._main and self.id.endswith(CUDA):
                    log.error("The worker has lost its GPU and stops, since %s", objection)
                    self._stopping = True
            except (ChildDied, OSError):
                log.exception("A job process could not be started")
            finally:
                slot.lock.release()

    def _invite(self) -> bool:
        """Wakes the queue of the oldest job that a free slot can run. Jobs that need a GPU get the first pick."""
        queue = None
        if self._stopping:
            return False
        if not self._main.lock.locked():
            needs_gpu = CUDA_QUEUE in self._queues and self._queue.next_in([CUDA_QUEUE])
            if queue := needs_gpu or self._queue.next_in([QUEUE, SMALL_QUEUE]):
                self._supervisor.invited.add(queue)
        elif not self._beside.lock.locked():
            queue = self._queue.next_in([SMALL_QUEUE])
        if queue is not None:
            DBOS.wake_queue(queue)
        return queue is not None

    def _launch(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "system_database_url": self._database.url,
                "serializer": DBOSPortableJSONSerializer(),
                "db_engine_kwargs": {"hide_parameters": True, "pool_pre_ping": True},
                "sys_db_idle_transaction_timeout_sec": _IDLE_TRANSACTION_SECONDS,
                "use_listen_notify": False,
                "log_level": "ERROR",
            }
        )

        @DBOS.workflow(
            name=WORKFLOW, max_recovery_attempts=RUNS - 1, serialization_type=WorkflowSerializationFormat.PORTABLE
        )
        def run_job(order: dict[str, Any]) -> Any:
            return msgspec.to_builtins(self._supervisor.run(str(DBOS.workflow_id), msgspec.convert(order, Order)))

        logging.getLogger("dbos").addFilter(_is_no_cancel)
        DBOS.listen_queues(self._queues)
        DBOS.launch()
        for name in self._queues:
            slots = 2 if name == SMALL_QUEUE else 1
            DBOS.register_queue(
                name, worker_concurrency=slots, polling_interval_sec=_NEVER, on_conflict="always_update"
            )


def _is_no_cancel(record: logging.LogRecord) -> bool:
    """DBOS logs a cancel as an error."""
    return not (record.exc_info and isinstance(record.exc_info[1], dbos_errors.DBOSAwaitedWorkflowCancelledError))
