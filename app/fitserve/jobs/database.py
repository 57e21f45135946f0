"""The queue's database, and a cheap way to see that it changed."""

import logging
import sqlite3
import threading
import time
from pathlib import Path

from dbos import DBOS
from filelock import FileLock
from sqlalchemy import URL, make_url

from fitserve.errors import InvalidRequest, Unavailable
from fitserve.settings import Settings
from fitserve.store.files import StorePaths

log = logging.getLogger(__name__)

_OLDEST_SQLITE = 3, 35
# With these, libpq gives up on a server that has gone silent.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}
_TRIGGER = """
CREATE OR REPLACE FUNCTION dbos.fitserve_changed() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN PERFORM pg_notify('fitserve', ''); RETURN NULL; END $$;
CREATE OR REPLACE TRIGGER fitserve_changed AFTER INSERT OR UPDATE OF status ON dbos.workflow_status
FOR EACH ROW EXECUTE FUNCTION dbos.fitserve_changed();
"""


class Sqlite:
    def __init__(self, path: Path, migration: FileLock) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            found = f"This Python has SQLite {sqlite3.sqlite_version}, and the job queue needs 3.35 or later"
            raise InvalidRequest(f"{found}. Use a Python with a newer one, or set FITSERVE_QUEUE_URL for PostgreSQL.")
        self.url, self._lock = URL.create("sqlite", database=str(path)).render_as_string(), threading.Lock()
        with migration:
            self._watcher = sqlite3.connect(path, timeout=30, check_same_thread=False)
            self._watcher.execute("PRAGMA journal_mode=WAL")  # Readers then never wait for a writer.
            DBOS.migrate(self.url)
        self._watcher.execute("PRAGMA busy_timeout=0")

    def wait_until_set_up(self, seconds: float) -> bool:
        return True

    def require_set_up(self) -> None:
        pass

    def revision(self) -> int:
        """Differs from the last one if anything was written since. It never waits."""
        try:
            with self._lock:
                return self._watcher.execute("PRAGMA data_version").fetchall()[0][0]
        except sqlite3.OperationalError:
            return -int(time.monotonic())


class Postgres:
    """It is set up in the background, so that predict does not wait for a server that is down."""

    def __init__(self, url: str, migration: FileLock) -> None:
        self.url, self._migration, self._revision = url, migration, 0
        self._tried, self._set_up, self._fault = threading.Event(), threading.Event(), ""
        threading.Thread(target=self._listen, daemon=True).start()

    def wait_until_set_up(self, seconds: float) -> bool:
        return self._set_up.wait(seconds)

    def require_set_up(self) -> None:
        self._tried.wait()
        if not self._set_up.is_set():
            raise Unavailable("The job queue's database cannot be set up; the log says why. Predict is not affected.")

    def revision(self) -> int:
        """Differs from the last one if any job changed its status since, and once a second in case that was missed."""
        return self._revision + int(time.monotonic())

    def _listen(self) -> None:
        import psycopg

        while True:
            try:
                with psycopg.connect(self.url, autocommit=True) as connection:
                    if not self._set_up.is_set():
                        with self._migration:
                            DBOS.migrate(self.url)
                            connection.execute(_TRIGGER)
                    self._set_up.set()
                    self._tried.set()
                    connection.execute("LISTEN fitserve")
                    self._fault = ""
                    for _ in connection.notifies():
                        self._revision += 1
            except Exception as error:
                if (fault := str(getattr(error, "orig", None) or error)) != self._fault:
                    log.error("The queue's database cannot be used, and will be tried again: %s", fault)
                self._fault = fault
                self._tried.set()
                time.sleep(1)


Database = Sqlite | Postgres


def open_database(settings: Settings, paths: StorePaths) -> Database:
    migration = FileLock(paths.locks / ".queue")  # One process migrates at a time.
    if settings.queue_url is None:
        return Sqlite(paths.queue, migration)
    if not (text := settings.queue_url.get_secret_value()).startswith(("postgresql://", "postgres://")):
        raise InvalidRequest("FITSERVE_QUEUE_URL must start with postgresql://; leave it unset for SQLite.")
    url = make_url(text).set(drivername="postgresql")
    url = url.set(query={**_POSTGRES_TIMEOUTS, **url.query})
    if settings.queue_password_file is not None:
        url = url.set(password=settings.queue_password_file.read_text().strip())
    return Postgres(url.render_as_string(hide_password=False).replace(" ", "%20"), migration)  # libpq takes no space.
