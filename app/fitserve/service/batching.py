"""Runs a network off the event loop, on all the requests that arrived while it was last busy."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fitserve.data.arrays import Array
from fitserve.errors import DomainError
from fitserve.model.model import Model
from fitserve.preparation.prepared import Prepared, stacked

MAX_BATCHED_ROWS = 32  # A request with more runs by itself, so that it holds up no other.
_THREADS = 16  # So many networks can run at once.

_Waiting = list[tuple[list[Prepared], asyncio.Future[Array]]]


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[int, _Waiting] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor(_THREADS)

    async def outputs(self, model: Model, prepared: list[Prepared]) -> Array:

        if id(model) not in self._waiting:
            self._waiting[id(model)] = []
            self._tasks.add(task := asyncio.create_task(self._drain(model)))
            task.add_done_callback(self._tasks.discard)
        future: asyncio.Future[Array] = asyncio.get_running_loop().create_future()
        self._waiting[id(model)].append((prepared, future))
        return await future

    async def _drain(self, model: Model) -> None:
        while batch := self._waiting[id(model)]:
            self._waiting[id(model)] = []
            results = await asyncio.wrap_future(self._threads.submit(_answer, model, [own for own, _ in batch]))
            for (_, future), result in zip(batch, results, strict=True):
                if future.done():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            await asyncio.sleep(0)  # Lets requests that are ready join the next batch.
        del self._waiting[id(model)]


def _answer(model: Model, parts: list[list[Prepared]]) -> list[Array | Exception]:
    try:
        outputs = model.outputs([stacked(of_member) for of_member in zip(*parts, strict=True)])
        return list(np.split(outputs, np.cumsum([part[0].rows for part in parts[:-1]], dtype=int)))
    except Exception as error:
        if len(parts) > 1 and isinstance(error, DomainError):  # One request's bad row must not fail the others.
            return [result for part in parts for result in _answer(model, [part])]
        return [error] * len(parts)
