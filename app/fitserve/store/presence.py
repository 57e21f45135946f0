"""Which workers are alive. Each holds a lock, which is freed however it ends, and touches its file as a pulse."""

import os
import threading
import time
from contextlib import suppress

from filelock import FileLock, Timeout

from fitserve.store.files import StorePaths, remove

PULSE_SECONDS = 1.0
_FROZEN_SECONDS = 8.0


class Presence:
    def __init__(self, paths: StorePaths) -> None:
        self._folder = paths.workers

    def enter(self, worker: str) -> None:
        self._hold(worker)
        threading.Thread(target=self._beat, args=(worker,), daemon=True).start()

    def alive(self) -> list[str]:
        with suppress(OSError):
            os.utime(self._folder)
        now = self._folder.stat().st_mtime  # This is the disk's clock, which all machines share.
        return sorted(worker for worker in self.known() if self._is_alive(worker, now))

    def known(self) -> set[str]:
        return {path.name for path in self._folder.iterdir()}

    def forget(self, worker: str) -> None:
        remove(self._folder / worker)

    def _is_alive(self, worker: str, now: float) -> bool:
        try:
            if (self._folder / worker).stat().st_mtime < now - _FROZEN_SECONDS:
                return False
            with FileLock(self._folder / worker, timeout=0):
                return False
        except Timeout:
            return True
        except FileNotFoundError:
            return False

    def _hold(self, worker: str) -> None:
        self._held = FileLock(self._folder / worker, thread_local=False)
        self._held.acquire()

    def _beat(self, worker: str) -> None:
        while True:
            with suppress(OSError):
                try:
                    os.utime(self._folder / worker)
                except FileNotFoundError:  # It was taken for dead.
                    self._hold(worker)
            time.sleep(PULSE_SECONDS)
