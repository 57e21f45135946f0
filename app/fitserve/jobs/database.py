"""The queue's database, and a cheap way to see that it changed."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dbos import DBOS
from dbos import error as dbos_errors
from filelock import FileLock
from sqlalchemy import URL, make_url
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from fitserve.errors import InvalidRequest, Unavailable
from fitserve.settings import Settings
from fitserve.store.files import StorePaths

_TRIGGER = """
CREATE OR REPLACE FUNCTION dbos.fitserve_changed() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN PERFORM pg_notify('fitserve', ''); RETURN NULL; END $$;
CREATE OR REPLACE TRIGGER fitserve_changed AFTER INSERT OR UPDATE OF status ON dbos.workflow_status
FOR EACH ROW EXECUTE FUNCTION dbos.fitserve_changed();
"""


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.url, self._lock = URL.create("sqlite", database=str(path)).render_as_string(), threading.Lock()
        self._watcher = sqlite3.connect(path, timeout=30, check_same_thread=False)
        self._watcher.execute("PRAGMA journal_mode=WAL")  # Readers then never wait for a writer.
        DBOS.migrate(self.url)

    def revision(self) -> int:
        """Differs from the last one if anything was written since."""
        with self._lock:
            return self._watcher.execute("PRAGMA data_version").fetchall()[0][0]


class Postgres:
    def __init__(self, url: str) -> None:
        import psycopg

        self.url, self._revision = url, 0
        try:
            DBOS.migrate(url)
            with psycopg.connect(url) as connection:
                connection.execute(_TRIGGER)
        except Exception as error:
            raise Unavailable(
                f"The queue's database cannot be set up: {getattr(error, 'orig', None) or error}"
            ) from None
        threading.Thread(target=self._listen, daemon=True).start()

    def revision(self) -> int:
        """Differs from the last one if any job changed its status since, and once a second in case that was missed."""
        return self._revision + int(time.monotonic())

    def _listen(self) -> None:
        import psycopg

        while True:
            try:
                with psycopg.connect(self.url, autocommit=True, connect_timeout=5) as connection:
                    connection.execute("LISTEN fitserve")
                    for _ in connection.notifies():
                        self._revision += 1
            except psycopg.Error:
                time.sleep(1)


Database = Sqlite | Postgres


def open_database(settings: Settings, paths: StorePaths) -> Database:
    with FileLock(paths.locks / ".queue"):  # One process migrates at a time.
        if settings.queue_url is None:
            return Sqlite(paths.queue)
        if not (text := settings.queue_url.get_secret_value()).startswith(("postgresql://", "postgres://")):
            raise InvalidRequest("FITSERVE_QUEUE_URL must start with postgresql://; leave it unset for SQLite.")
        url = make_url(text).set(drivername="postgresql")
        if settings.queue_password_file is not None:
            url = url.set(password=settings.queue_password_file.read_text().strip())
        return Postgres(url.render_as_string(hide_password=False).replace(" ", "%20"))  # libpq takes no space.


@contextmanager
def reachable() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, PoolTimeout, dbos_errors.DBOSQueryTimeoutError):
        raise Unavailable(
            "The job queue's database does not answer; try again shortly. Predict is not affected."
        ) from None
