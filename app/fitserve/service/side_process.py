"""Processes for parsing large JSON and workbooks. The parsers hold the GIL, so a thread would stall the API."""

import mmap
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import psutil

from fitserve.data.readers.body import Body
from fitserve.data.readers.text import count_of
from fitserve.errors import QueueFull, TooLarge
from fitserve.memory import held_bytes, return_free_memory
from fitserve.processes import Child, ChildDied, Children
from fitserve.service.admission import MAX_WAIT_SECONDS
from fitserve.store.scratch import Scratch
from fitserve.workload import CURRENT

Result = TypeVar("Result")
_PROCESSES, _NICENESS = 2, 5
_IDLE_BYTES = 2**27  # What a process holds with no work.
_BYTES_A_BYTE, _BYTES_A_CELL = 2, 48
_ALIGNMENT = 64


class SideProcess:
    """Each starts on first use. It imports only what it is sent, so never torch."""

    def __init__(self, scratch: Scratch) -> None:
        self._children, self._scratch = Children(_PROCESSES, _NICENESS), scratch

    def read(self, read: Callable[..., Result], body: Body, *arguments: Any) -> Result:
        """Calls `read` on the body's bytes. The process is killed if it outgrows the budget, or its client goes."""
        workload = CURRENT.get()
        workload.claim("parsing", _BYTES_A_BYTE * body.size + _BYTES_A_CELL * count_of(body.view(), b","))
        end = time.monotonic() + MAX_WAIT_SECONDS

        def look(child: Child | None) -> None:
            workload.require_wanted()
            if child is None and time.monotonic() > end:
                raise QueueFull("Other large JSON bodies or workbooks are being read; try again shortly.")
            with suppress(psutil.Error):
                if child is not None:
                    workload.claim("parsing", held_bytes(psutil.Process(child.pid)) - _IDLE_BYTES, may_wait=False)

        with self._scratch.handover() as path:
            try:
                with workload.resting():
                    frame, sizes = self._children.call(
                        look, _read_to_file, path, read, body.path or body.content(), arguments
                    )
            except ChildDied:
                raise TooLarge("The server ran out of memory reading this body; send it as CSV or Parquet.") from None
            with path.open("rb") as file:
                mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        starts = accumulate((size + _padding(size) for size in sizes), initial=0)
        return pickle.loads(
            frame, buffers=[mapped[start : start + size] for start, size in zip(starts, sizes, strict=False)]
        )


def _read_to_file(
    path: Path, read: Callable[..., Any], source: str | bytes, arguments: tuple[Any, ...]
) -> tuple[bytes, list[int]]:
    """The result's arrays go to the file, since taking them from a pipe would hold the caller's GIL."""
    with path.open("wb") as file:
        sizes: list[int] = []

        def set_aside(buffer: pickle.PickleBuffer) -> None:
            sizes.append(file.write(buffer.raw()))
            file.write(bytes(_padding(sizes[-1])))

        result = read(source if isinstance(source, bytes) else Path(source).read_bytes(), *arguments)
        frame = pickle.dumps(result, 5, buffer_callback=set_aside)
        file.write(b"\0")  # An empty file cannot be mapped.
    del result
    return_free_memory()
    return frame, sizes


def _padding(size: int) -> int:
    return -size % _ALIGNMENT
