"""A process for parsing large JSON. The parser holds the GIL throughout, so a thread would stall every request."""

import asyncio
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from fitserve.errors import TooLarge
from fitserve.processes import follow_parent

Result = TypeVar("Result")
_NICENESS = 5


class SideProcess:
    """Starts on first use. It imports only what it is sent, so never torch."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), follow_parent, (_NICENESS,))
        pool = self._pool
        try:
            return await asyncio.wrap_future(pool.submit(work, *arguments))
        except BrokenProcessPool:
            self._pool = None if self._pool is pool else self._pool
            raise TooLarge(
                "The server ran out of memory reading this body; send the table as CSV or Parquet."
            ) from None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
