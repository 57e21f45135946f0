"""Gives calls to the queue a deadline. DBOS has none, and a paused server would hold its callers for good."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from dbos import error as dbos_errors
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from fitserve.errors import Unavailable

Result = TypeVar("Result")
_SECONDS = 3.0

_SILENT = "The job queue's database does not answer; try again shortly. Predict is not affected."


class Deadline:
    def __init__(self) -> None:
        self._overdue: set[Future[None]] = set()

    def call(self, work: Callable[[], Result]) -> Result:
        """While an earlier call is overdue, this one fails at once, so that callers do not pile up behind it."""
        if self._overdue:
            raise Unavailable(_SILENT)
        future: Future[Any] = Future()

        def answer() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=answer, daemon=True).start()  # A pool's thread would keep the process from ending.
        if not wait([future], _SECONDS).done:
            self._overdue.add(future)
            future.add_done_callback(self._overdue.discard)
            raise Unavailable(_SILENT)
        try:
            return future.result()
        except DBAPIError as error:
            if "is full" in str(error.orig):
                raise Unavailable("The job queue's disk is full; delete models or datasets to make room.") from None
            raise Unavailable(_SILENT) from None
        except (PoolTimeout, dbos_errors.DBOSQueryTimeoutError):
            raise Unavailable(_SILENT) from None
