"""Answers the small requests that arrive in one turn of the event loop together.

The arithmetic for one row is some thirty numpy calls, which cost about the same for twenty rows.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from itertools import chain, zip_longest

from fitserve.data.readers.model_json import Decoded
from fitserve.data.tally import SharedTally, Tally
from fitserve.errors import DomainError
from fitserve.model.answers import Answers

Work = Callable[[Decoded, Tally], Awaitable[Answers]]
Result = tuple[Answers, Tally]


class Gatherer:
    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[tuple[Decoded, asyncio.Future[Result | None]]]] = {}

    async def answer(self, key: Hashable, decoded: Decoded, work: Work) -> Result:
        """Requests with one key must have the same work. The first of them does it for all."""
        result = None
        if key in self._waiting:
            self._waiting[key].append((decoded, future := asyncio.get_running_loop().create_future()))
            result = await future
        else:
            result = await self._lead(key, decoded, work)
        return result or (await work(decoded, tally := Tally()), tally)

    async def _lead(self, key: Hashable, decoded: Decoded, work: Work) -> Result | None:
        """Whoever gets None works alone: one request's bad row must not fail the others."""
        others = self._waiting[key] = []
        results: list[Result | None] = []
        try:
            try:
                await asyncio.sleep(0)
            finally:
                del self._waiting[key]
            if others:
                with suppress(DomainError):
                    results += await _together([decoded, *(each for each, _ in others)], work)
        finally:
            for (_, future), result in zip_longest(others, results[1:]):
                if not future.done():
                    future.set_result(result)
        return results[0] if results else None


async def _together(parts: list[Decoded], work: Work) -> list[Result]:
    cells, rows, unseen, _ = zip(*parts, strict=True)
    tally = SharedTally(rows, unseen)
    answers = await work(Decoded(list(chain.from_iterable(cells)), sum(rows), {}, {}), tally)
    return list(zip(answers.parts(rows), tally.tallies, strict=True))
