"""Loaded models. Only the event loop's thread touches this."""

import asyncio
from collections import OrderedDict

from fitserve.model.model import Model
from fitserve.store.index import Key
from fitserve.store.models import ModelStore

_OVERHEAD_BYTES = 100_000  # A model's decoder and lookup tables, roughly.


class ModelCache:
    def __init__(self, store: ModelStore, capacity: int) -> None:
        self._store, self._capacity = store, capacity
        self.size = self.hits = self.misses = 0
        self._loaded: OrderedDict[Key, tuple[Model, int]] = OrderedDict()
        self._loading: dict[Key, asyncio.Task[Model]] = {}
        self._resolved: dict[str, Key] = {}

    async def get(self, ref: str) -> tuple[Key, Model]:
        """Requests in one turn of the loop share a look at the index: all had arrived before it was taken."""
        if (key := self._resolved.get(ref)) is None:
            key = self._resolved[ref] = self._store.resolve(ref)
            asyncio.get_running_loop().call_soon(self._resolved.pop, ref)
        if entry := self._loaded.get(key):
            self._loaded.move_to_end(key)
            self.hits += 1
            return key, entry[0]
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._load(key))
        return key, await asyncio.shield(self._loading[key])

    async def _load(self, key: Key) -> Model:
        try:
            model, size = await asyncio.to_thread(self._read, key)
        finally:
            del self._loading[key]
        self._loaded[key] = model, size
        self.size, self.misses = self.size + size, self.misses + 1
        while self.size > self._capacity and len(self._loaded) > 1:
            self.size -= self._loaded.popitem(last=False)[1][1]
        return model

    def _read(self, key: Key) -> tuple[Model, int]:
        model, size = self._store.load(key)
        _ = model.clean_json  # Built here, off the event loop.
        return model, 2 * size + _OVERHEAD_BYTES
