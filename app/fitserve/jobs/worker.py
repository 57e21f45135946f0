"""A worker process: takes one job at a time from the queue."""

import gc
import logging
import os
import signal
import sys
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import pyarrow as pa
import torch
from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowSerializationFormat

from fitserve.cores import core_count
from fitserve.errors import InvalidRequest, Unavailable
from fitserve.estimators.registry import load_training_code
from fitserve.jobs.database import open_database
from fitserve.jobs.job import APPLICATION, APPLICATION_VERSION, CUDA, CUDA_QUEUE, QUEUE, RUNS, WORKFLOW, Order
from fitserve.jobs.queue import JobQueue
from fitserve.jobs.runner import Runner
from fitserve.jobs.supervisor import Supervisor
from fitserve.jobs.upkeep import keep_up
from fitserve.jobs.warming import warm_up_steps
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitserve.store.presence import Presence
from fitserve.store.tables import TableStore

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.003
_POLL_SECONDS = 0.5
_IDLE_SECONDS = 1.0
_FIRST_PICK_SECONDS = 0.1
# DBOS counts a worker's jobs for each queue apart. So it never polls by itself, and is woken only while this is idle.
_NEVER = 1e6


class Worker:
    def __init__(self, settings: Settings) -> None:
        torch.set_num_threads(min(torch.get_num_threads(), core_count()))  # torch knows nothing of a container's quota.
        pa.set_cpu_count(core_count())
        has_gpu = settings.device != "cpu" and torch.cuda.is_available()
        if settings.device == "cuda" and not has_gpu:
            raise InvalidRequest("--device is cuda, and torch finds no CUDA device.")
        self.id, self._queues = uuid.uuid4().hex + CUDA * has_gpu, [CUDA_QUEUE, QUEUE] if has_gpu else [QUEUE]
        self._settings, self._paths = settings, StorePaths(settings.models)
        self._database = open_database(settings, self._paths)
        self._queue, self._presence = JobQueue(self._database), Presence(self._paths)
        runner = Runner(ModelStore(self._paths), TableStore(self._paths), settings, has_gpu)
        self._supervisor, self._stopping = Supervisor(runner, self._queue, self.id), False

    def run(self, parent: int | None) -> NoReturn:
        """Until a signal comes or the parent goes. A job in hand goes back to the queue."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        load_training_code()

        self._presence.enter(self.id)
        self._launch()
        threading.Thread(
            target=keep_up, args=(self._paths, self._queue, self._settings.keep_jobs_days), daemon=True
        ).start()
        gc.freeze()  # Collections need not walk the libraries again.
        log.info("The worker is ready", extra={"worker": self.id})
        seen, woken, supervisor = None, 0.0, self._supervisor
        warm_ups, busy = warm_up_steps(), time.monotonic()
        while not self._stopping and parent in (None, os.getppid()):
            if not supervisor.turn.acquire(timeout=0.1):
                busy = time.monotonic()
                continue
            supervisor.turn.release()
            if supervisor.stuck:
                self._start_afresh()
            if (revision := self._database.revision()) != seen or time.monotonic() > woken + _POLL_SECONDS:
                busy = busy if revision == seen else time.monotonic()
                seen, woken = revision, time.monotonic()
                self._wake()
            elif warm_ups and time.monotonic() > max(busy + _IDLE_SECONDS, woken + _FIRST_PICK_SECONDS):
                warm_ups.pop(0)()
            time.sleep(_WATCH_SECONDS)
        with suppress(Unavailable):
            self._queue.hand_back(self.id)
        os._exit(0)  # A fit's thread cannot be stopped any other way, and every write is atomic.

    def _wake(self) -> None:
        """Jobs that need a GPU get the first pick."""
        for name in self._queues:
            if not self._supervisor.turn.locked():
                DBOS.wake_queue(name)
                time.sleep(0 if name == QUEUE else _FIRST_PICK_SECONDS)

    def _start_afresh(self) -> NoReturn:
        log.warning("A fit would not stop, so the worker starts afresh", extra={"worker": self.id})
        time.sleep(0.5)  # For the job's outcome to be recorded.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    def _launch(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "system_database_url": self._database.url,
                "serializer": DBOSPortableJSONSerializer(),
                "db_engine_kwargs": {"hide_parameters": True, "pool_pre_ping": True},
                "use_listen_notify": False,
                "log_level": "ERROR",
            }
        )

        @DBOS.step(name="supervise")
        def supervise(order: dict[str, Any]) -> Any:
            return msgspec.to_builtins(self._supervisor.run(str(DBOS.workflow_id), msgspec.convert(order, Order)))

        @DBOS.workflow(
            name=WORKFLOW, max_recovery_attempts=RUNS - 1, serialization_type=WorkflowSerializationFormat.PORTABLE
        )
        def run_job(order: dict[str, Any]) -> Any:
            return supervise(order)

        DBOS.listen_queues(self._queues)
        DBOS.launch()
        for name in self._queues:
            DBOS.register_queue(name, worker_concurrency=1, polling_interval_sec=_NEVER, on_conflict="always_update")
