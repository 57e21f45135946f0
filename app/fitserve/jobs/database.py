"""The queue's database, and a cheap way to see that it changed."""

import sqlite3
import threading

from dbos import DBOS
from filelock import FileLock

from fitserve.store.files import Layout


class Database:
    def __init__(self, layout: Layout) -> None:
        self.url = f"sqlite:///{layout.queue}"
        self._lock = threading.Lock()
        with FileLock(layout.locks / ".queue"):
            self._watcher = sqlite3.connect(layout.queue, timeout=30, check_same_thread=False)
            self._watcher.execute("PRAGMA journal_mode=WAL")  # Readers then never wait for a writer.
            DBOS.migrate(self.url)

    def revision(self) -> int:
        """Differs from the last one if anything was written since."""
        with self._lock:
            return self._watcher.execute("PRAGMA data_version").fetchall()[0][0]

    def close(self) -> None:
        self._watcher.close()
