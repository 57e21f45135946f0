"""Which workers are alive. Each holds a lock for as long as it lives, and the system frees it however it ends."""

from collections.abc import Iterator

from filelock import FileLock, Timeout

from fitserve.store.files import StorePaths, remove


class Presence:
    def __init__(self, paths: StorePaths) -> None:
        self._folder = paths.workers

    def enter(self, worker: str) -> None:
        self._held = FileLock(self._folder / worker, thread_local=False)
        self._held.acquire()
        if not (self._folder / worker).exists():  # It was taken for dead between making its file and locking it.
            self.enter(worker)

    def alive(self) -> list[str]:
        known = self._known()
        return sorted(known - set(self._unheld(known)))

    def dead(self, others: set[str]) -> Iterator[str]:
        """Among those that entered and the `others`. Each is forgotten once the caller has dealt with it."""
        for worker in self._unheld(self._known() | others):
            yield worker
            remove(self._folder / worker)

    def _known(self) -> set[str]:
        return {path.name for path in self._folder.iterdir()}

    def _unheld(self, workers: set[str]) -> Iterator[str]:
        for worker in workers:
            try:
                with FileLock(self._folder / worker, timeout=0):
                    yield worker
            except Timeout:
                continue
