"""Runs a request's work off the event loop.

Large work is admitted against a memory budget, and takes turns at the cores. Small work does neither, so it never waits
behind large work.
"""

import asyncio
import heapq
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import pyarrow as pa

from fitserve.cores import core_count
from fitserve.errors import QueueFull, TooLarge
from fitserve.memory import return_free_memory
from fitserve.workload import CURRENT, Workload

Result = TypeVar("Result")

_SMALL_BYTES, _SMALL_SECONDS = 2**20, 0.03
_MAX_LARGE, _MAX_THREADS = 64, 128
MAX_WAIT_SECONDS, _TURN_SECONDS = 30, 0.5
# Larger work joins the line as if it had come later. So modest work goes first, and none waits for ever.
_BYTES_A_SECOND_BACK, _MAX_SECONDS_BACK = 2**22, 4
_RETURNED_BYTES = 2**28  # After work this large, freed memory goes back to the system.
_BUSY = "Large requests have the server's memory at present; try again shortly."


class Abandoned(BaseException):
    """Unwinds work whose client has gone."""


class Admission:
    def __init__(self, capacity: int) -> None:
        self.capacity, self._threads = capacity, ThreadPoolExecutor(_MAX_THREADS)
        self._changed = threading.Condition()
        self._held: dict[Ticket, float] = {}  # It has an entry for each large work.
        self._wanting: set[Ticket] = set()
        self._turns: dict[Ticket, float] = {}  # The end of each turn that has begun.
        self._line: dict[Ticket, float] = {}  # The place of each work that waits for a turn.

    @property
    def held_bytes(self) -> float:
        return sum(self._held.copy().values())

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        ticket = Ticket(self)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, ticket, work, arguments)
        except asyncio.CancelledError:
            with self._changed:
                ticket.is_wanted = False
                self._changed.notify_all()
            raise

    def reserve(self, ticket: "Ticket", size: float, may_wait: bool) -> None:
        """Work that holds memory waits for more only while some other holder is getting on."""
        if size > self.capacity:
            needs = (
                f"This request needs about {size / 2**20:,.0f} MiB of memory, and may have {self.capacity / 2**20:,.0f}"
            )
            raise TooLarge(f"{needs}; send fewer rows at a time, or raise FITSERVE_MAX_REQUEST_MEMORY_BYTES.")
        end = time.monotonic() + MAX_WAIT_SECONDS
        with self._changed:
            self._enter(ticket)
            while self.held_bytes - self._held[ticket] + size > self.capacity:
                others = {each for each, held in self._held.items() if held and each is not ticket}
                if not may_wait or others <= self._wanting or (left := end - time.monotonic()) <= 0:
                    raise QueueFull(_BUSY)
                ticket.require_wanted()
                self.give_up_turn(ticket)
                self._wanting.add(ticket)
                self._changed.wait(left)
                self._wanting.discard(ticket)
            self._held[ticket] = size

    def take_turn(self, ticket: "Ticket") -> None:
        with self._changed:
            self._enter(ticket)
            self.give_up_turn(ticket)
            self._line[ticket] = time.monotonic() + min(self._held[ticket] / _BYTES_A_SECOND_BACK, _MAX_SECONDS_BACK)
            while ticket.is_wanted and not self._is_next(ticket):
                self._changed.wait(_TURN_SECONDS)
            del self._line[ticket]
            self._turns[ticket] = time.monotonic() + _TURN_SECONDS

    def _is_next(self, ticket: "Ticket") -> bool:
        """One core is left for small requests. A step that outlasts its turn holds up no other."""
        now = time.monotonic()
        free = max(core_count() - 1, 1) - sum(end > now for end in self._turns.values())
        return ticket in heapq.nsmallest(free, self._line, self._line.__getitem__)

    def give_up_turn(self, ticket: "Ticket") -> None:
        with self._changed:
            if self._turns.pop(ticket, None):
                self._changed.notify_all()

    def _enter(self, ticket: "Ticket") -> None:
        if ticket not in self._held and len(self._held) >= _MAX_LARGE:
            raise QueueFull(f"{_MAX_LARGE} large requests are being answered already; try again shortly.")
        self._held.setdefault(ticket, 0)

    def _run(self, ticket: "Ticket", work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        token, ticket.began = CURRENT.set(ticket), time.thread_time()
        try:
            with suppress(Abandoned):
                return work(*arguments)
        finally:
            CURRENT.reset(token)
            if self._held.get(ticket, 0) > _RETURNED_BYTES:
                pa.default_memory_pool().release_unused()
                return_free_memory()
            with self._changed:
                self.give_up_turn(ticket)
                if self._held.pop(ticket, 0):
                    self._changed.notify_all()


class Ticket(Workload):
    def __init__(self, admission: Admission) -> None:
        self._admission, self.is_wanted = admission, True
        self.began = 0.0  # In its thread's processor time, since waiting makes no work large.
        self._claims: dict[str, float] = {}

    def claim(self, purpose: str, size: float, may_wait: bool = True) -> None:
        if size > self._claims.get(purpose, 0):
            self._claims[purpose] = size
            if (total := sum(self._claims.values())) > _SMALL_BYTES:
                self._admission.reserve(self, total, may_wait)
                if may_wait:
                    self.take_turn()

    def take_turn(self) -> None:
        if sum(self._claims.values()) > _SMALL_BYTES or time.thread_time() > self.began + _SMALL_SECONDS:
            self._admission.take_turn(self)
        self.require_wanted()

    def require_wanted(self) -> None:
        if not self.is_wanted:
            raise Abandoned

    @contextmanager
    def resting(self) -> Iterator[None]:
        self._admission.give_up_turn(self)
        yield
        self.take_turn()
