"""Keeps worker processes running as children of the API."""

import logging
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass

from fitserve.jobs.job import CUDA
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitserve.store.presence import Presence

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_LOOKS_TO_BE_FROZEN = 4  # A machine that wakes from sleep has a late pulse for a moment.
_STOP_SECONDS = 5


@dataclass
class _Worker:
    name: str
    process: "subprocess.Popen[bytes]"
    missed_looks: int | None = None  # In a row, since it was first seen alive.


class WorkerPool:
    def __init__(self, settings: Settings) -> None:
        options = {"--models": settings.models, "--device": settings.device, "--parent": os.getpid()}
        self._flags = [f"{flag}={value}" for flag, value in options.items()]
        self._count, self._presence = settings.workers, Presence(StorePaths(settings.models))
        self._workers: list[_Worker] = []
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> None:
        self._workers = [self._spawn() for _ in range(self._count)]
        self._keeper.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._keeper.join()
        for worker in self._workers:
            worker.process.terminate()
        for worker in self._workers:
            try:
                worker.process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                _kill(worker)

    def _spawn(self) -> _Worker:
        name = uuid.uuid4().hex
        command = [sys.executable, "-m", "fitserve", "worker", f"--name={name}", *self._flags]
        # Its own process group keeps Ctrl-C from reaching it before the API has stopped.
        return _Worker(name, subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0))

    def _keep(self) -> None:
        while self._workers and not self._stopping.wait(_LOOK_SECONDS):
            with suppress(OSError):
                alive = {each.removesuffix(CUDA) for each in self._presence.alive()}
                self._workers = [self._kept(worker, worker.name in alive) for worker in self._workers]

    def _kept(self, worker: _Worker, is_alive: bool) -> _Worker:
        if is_alive or worker.missed_looks is not None:
            worker.missed_looks = 0 if is_alive else (worker.missed_looks or 0) + 1
        if (status := worker.process.poll()) is not None:
            log.warning("Worker process %d ended with status %d; starting another", worker.process.pid, status)
        elif (worker.missed_looks or 0) >= _LOOKS_TO_BE_FROZEN:
            log.warning("Worker process %d is frozen; starting another", worker.process.pid)
        else:
            return worker
        _kill(worker)
        return self._spawn()


def _kill(worker: _Worker) -> None:
    """Its job processes go too, since they may be as frozen as it is."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.process.pid, signal.SIGKILL)
    worker.process.wait()
