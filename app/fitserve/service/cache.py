"""Loaded models. Only the event loop's thread touches this."""

import asyncio
from collections import OrderedDict
from typing import NamedTuple

from fitserve.data.readers.model_json import ModelJsonReader, reader_for
from fitserve.data.schema import Schema
from fitserve.model.answers import PredictOptions
from fitserve.model.model import Model
from fitserve.store.models import ModelStore
from fitserve.store.references import Key

_OVERHEAD_BYTES = 100_000  # A model's decoder and lookup tables, roughly.


class Loaded(NamedTuple):
    key: Key
    model: Model
    reader: ModelJsonReader | None


def reader_arguments(model: Model) -> tuple[Schema, list[str], list[str]]:
    return model.schema, model.ignored, list(PredictOptions.model_fields)


def warm_up(model: Model) -> None:
    """Builds what a first request would otherwise wait for. This process imports torch only if it must."""
    if model.has_network or model.encoders:
        import torch

        torch.set_num_threads(1)  # The cores are for fits.
    for member in model.members:
        member.preparation.warm_up()
        member.predictor.warm_up()
    for pin in model.encoders:
        pin.encoder.embedder()
    _ = model.check


class ModelCache:
    def __init__(self, store: ModelStore, capacity: int) -> None:
        self._store, self._capacity = store, capacity
        self.size = self.hits = self.misses = 0
        self._loaded: OrderedDict[Key, tuple[Loaded, int]] = OrderedDict()
        self._loading: dict[Key, asyncio.Task[Loaded]] = {}
        self._resolved: dict[str, Key] = {}

    async def get(self, ref: str) -> Loaded:
        """Requests in one turn of the loop share a look at the index: all had arrived before it was taken."""
        if (key := self._resolved.get(ref)) is None:
            key = self._resolved[ref] = self._store.resolve(ref)
            asyncio.get_running_loop().call_soon(self._resolved.pop, ref)
        if entry := self._loaded.get(key):
            self._loaded.move_to_end(key)
            self.hits += 1
            return entry[0]
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._load(key))
        return await asyncio.shield(self._loading[key])

    def evict(self, keys: list[Key]) -> None:
        self.size -= sum(self._loaded.pop(key)[1] for key in keys if key in self._loaded)

    def release_encoders(self, name: str) -> None:
        """A loaded model holds its encoders' files open, which would keep their space after a delete."""
        self.evict([key for key, (loaded, _) in self._loaded.items() if key.name == name and loaded.model.encoders])

    async def _load(self, key: Key) -> Loaded:
        try:
            loaded, size = await asyncio.to_thread(self._read, key)
        finally:
            del self._loading[key]
        self._loaded[key] = loaded, size
        self.size, self.misses = self.size + size, self.misses + 1
        while self.size > self._capacity and len(self._loaded) > 1:
            self.size -= self._loaded.popitem(last=False)[1][1]
        return loaded

    def _read(self, key: Key) -> tuple[Loaded, int]:
        model, size = self._store.load(key)
        warm_up(model)
        return Loaded(key, model, reader_for(*reader_arguments(model))), 2 * size + _OVERHEAD_BYTES
