"""Keeps worker processes running as children of the API."""

import logging
import os
import subprocess
import sys
import threading

from fitserve.settings import Settings

log = logging.getLogger(__name__)


class WorkerPool:
    def __init__(self, settings: Settings) -> None:
        options = {"--models": settings.models, "--device": settings.device, "--parent": os.getpid()}
        self._command = [
            sys.executable,
            "-m",
            "fitserve",
            "worker",
            *(f"{flag}={value}" for flag, value in options.items()),
        ]
        self._count = settings.workers
        self._children: list[subprocess.Popen[bytes]] = []
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> None:
        self._children = [self._spawn() for _ in range(self._count)]
        self._keeper.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._keeper.join()
        for child in self._children:
            child.terminate()
        for child in self._children:
            try:
                child.wait(5)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # Its own process group keeps Ctrl-C from reaching it before the API has stopped.
        return subprocess.Popen(self._command, stdin=subprocess.DEVNULL, process_group=0)

    def _keep(self) -> None:
        while not self._stopping.wait(0.5):
            for index, child in enumerate(self._children):
                if child.poll() is not None:
                    log.warning("Worker process %d ended with status %d; starting another", child.pid, child.returncode)
                    self._children[index] = self._spawn()
