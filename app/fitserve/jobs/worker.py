"""A worker process: takes one job at a time from the queue."""

import gc
import logging
import os
import signal
import threading
import time
import uuid
from typing import Any, NoReturn

import msgspec
import torch
from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowSerializationFormat

from fitserve.errors import InvalidRequest
from fitserve.jobs import upkeep
from fitserve.jobs.database import Database
from fitserve.jobs.job import APPLICATION, APPLICATION_VERSION, PROGRESS, QUEUE, RUNS, WORKFLOW, Order
from fitserve.jobs.queue import JobQueue
from fitserve.jobs.runner import Runner
from fitserve.settings import Settings
from fitserve.store.files import Layout
from fitserve.store.models import ModelStore
from fitserve.store.tables import TableStore

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.003
_PROGRESS_SECONDS = 0.5
_ORPHAN_SECONDS = 2
_SWEEP_SECONDS = 300


class Worker:
    def __init__(self, settings: Settings) -> None:
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise InvalidRequest("--device is cuda, and torch finds no CUDA device.")
        self.id = uuid.uuid4().hex
        self._layout = Layout(settings.models)
        self._database, self._tables = Database(self._layout), TableStore(self._layout)
        self._queue = JobQueue(self._database)
        self._runner = Runner(ModelStore(self._layout), self._tables, settings.device)
        self._alive = upkeep.sign_of_life(self._layout, self.id)
        self._idle, self._stopping = threading.Event(), False

    def run(self, parent: int | None) -> NoReturn:
        """Until a signal comes or the parent goes. A job in hand stays in the queue for the next worker."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        self._alive.acquire(timeout=30)
        self._idle.set()
        self._launch()
        gc.freeze()  # Collections need not walk the libraries again.
        log.info("Worker %s is ready (pid %d)", self.id, os.getpid())
        seen, next_look, next_sweep = None, 0.0, 0.0
        while not self._stopping and parent in (None, os.getppid()):
            if self._idle.wait(0.2) and (revision := self._database.revision()) != seen:
                seen = revision
                DBOS.wake_queue(QUEUE)
            try:
                if (now := time.monotonic()) > next_look:
                    next_look = now + _ORPHAN_SECONDS
                    upkeep.requeue_orphans(self._layout, self._queue, self.id)
                if now > next_sweep:
                    next_sweep = now + _SWEEP_SECONDS
                    upkeep.sweep(self._layout, self._queue, self._tables)
            except Exception:
                log.exception("Upkeep failed, and will be tried again")
            time.sleep(_WATCH_SECONDS)
        logging.shutdown()
        os._exit(0)  # A fit's thread cannot be stopped any other way, and every write is atomic.

    def _launch(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "system_database_url": self._database.url,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )

        @DBOS.workflow(
            name=WORKFLOW, max_recovery_attempts=RUNS - 1, serialization_type=WorkflowSerializationFormat.PORTABLE
        )
        def run_job(order: dict[str, Any]) -> Any:
            return self._run_job(msgspec.convert(order, Order))

        DBOS.launch()
        DBOS.register_queue(QUEUE, worker_concurrency=1, polling_interval_sec=0.5)

    def _run_job(self, order: Order) -> Any:
        job_id, shown_at = str(DBOS.workflow_id), time.monotonic()

        def progress(shown: dict[str, Any], at_once: bool) -> None:
            nonlocal shown_at
            if at_once or time.monotonic() - shown_at > _PROGRESS_SECONDS:
                DBOS.set_event(PROGRESS, shown)  # Raises if the job has been cancelled.
                shown_at = time.monotonic()

        self._idle.clear()
        try:
            outcome = self._runner.run(job_id, order, progress)
        finally:
            self._idle.set()
        self._tables.delete_input(order.input)
        return msgspec.to_builtins(outcome)
