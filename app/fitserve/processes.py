"""Child processes that last from one call to the next, and that can be killed in the middle of one."""

import atexit
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any, TypeVar

import psutil

Result = TypeVar("Result")
Look = Callable[["Child | None"], None]  # It is called while its caller waits for the child, and raises to give up.

_LOOK_SECONDS = 0.02
_FIRST_TO_KILL = "1000"


class ChildDied(Exception):
    def __init__(self, exit_code: int | None) -> None:
        self.was_killed = exit_code == -signal.SIGKILL  # As the system does when memory runs out.
        by_signal = exit_code is not None and exit_code < 0
        super().__init__(signal.strsignal(-(exit_code or 0)) if by_signal else f"exit status {exit_code}")


class Child:
    """It ends when its parent does, and yields the cores to it."""

    def __init__(self, niceness: int, start_method: str = "spawn") -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, niceness))
        self._process.start()
        theirs.close()
        self._own = psutil.Process(self.pid)  # multiprocessing loses sight of it if the fork server dies.
        atexit.register(self.kill)  # Otherwise multiprocessing would wait for it.

    @property
    def is_alive(self) -> bool:
        return not self._connection.closed and self._process.is_alive()

    def family(self) -> list[psutil.Process]:
        """Lists the process and all that it started."""
        with suppress(psutil.Error):
            return [self._own, *self._own.children(recursive=True)]
        return []

    @property
    def pid(self) -> int:
        return self._process.pid

    def call(self, look: Look, work: Callable[..., Result], *arguments: Any) -> Result:
        """Raises what the work raised. If `look` raises, the process is killed first."""
        try:
            with suppress(ConnectionError):
                self._connection.send((work, arguments))
            while not self._connection.poll(_LOOK_SECONDS):
                look(self)
            try:
                result, trace = self._connection.recv()
            except (EOFError, OSError):
                self._process.join(1)
                raise ChildDied(self._process.exitcode) from None
        except BaseException:
            self.kill()
            raise
        if trace is not None:
            raise result from RuntimeError(trace)
        return result

    def kill(self) -> None:
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self._process.join()
        self._connection.close()
        atexit.unregister(self.kill)


class Children:
    """Lends each caller a child of its own, so that one's death is no other's. Each starts when it is first needed."""

    def __init__(self, size: int, niceness: int) -> None:
        self._niceness = niceness
        self._idle: LifoQueue[Child | None] = LifoQueue()
        for _ in range(size):
            self._idle.put(None)

    def call(self, look: Look, work: Callable[..., Result], *arguments: Any) -> Result:
        child = self._borrowed(look)
        try:
            child = living(child, self._niceness)
            return child.call(look, work, *arguments)
        finally:
            self._idle.put(child)

    def _borrowed(self, look: Look) -> Child | None:
        while True:
            look(None)
            with suppress(Empty):
                return self._idle.get(timeout=_LOOK_SECONDS)


def living(child: Child | None, niceness: int, start_method: str = "spawn") -> Child:
    """Gives this child, or a new one in its place."""
    if child is not None and child.is_alive:
        return child
    if child is not None:
        child.kill()
    return Child(niceness, start_method)


def _serve(connection: Connection, niceness: int) -> None:
    _follow_parent(niceness)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_answer(*connection.recv()))
    os._exit(0)


def _answer(work: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
    try:
        return work(*arguments), None
    except Exception as error:
        return error, traceback.format_exc()


def _follow_parent(niceness: int) -> None:
    def leave_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):  # One sent to the whole service is the parent's to act on.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=leave_with_it, daemon=True).start()
    # On Linux these hold for this thread and those that it starts.
    os.setpriority(os.PRIO_PROCESS, 0, max(os.getpriority(os.PRIO_PROCESS, 0), niceness))
    if hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # They never push the API off a core on waking.
    with suppress(OSError):  # When memory runs out, Linux then kills a child and not its parent.
        Path("/proc/self/oom_score_adj").write_text(_FIRST_TO_KILL)
