"""Hashes of a model's training rows, which tell whether it was fitted on a row, in whatever format that comes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.duplicates import MAX_CHANCE_FACTOR, chance_of_equal, mixed
from fitserve.data.features import Features

_ENOUGH_BITS = 96  # No further column is hashed once those so far tell rows apart this well.
_MAX_COLUMN_BITS = 24  # A sample can show no more.
_CHANCE_DEVIATIONS = 3


@dataclass(frozen=True)
class RowHashes:
    hashes: Array
    columns: int  # How many were hashed, from the first.
    bits: float  # Two rows would agree in all of those once in 2 ** bits, if the columns were independent.

    @classmethod
    def of(cls, features: Features, y: Array) -> "RowHashes":
        hashes, columns, bits = np.zeros(features.rows, np.uint64), 0, 0.0
        for values in _columns(features, y):
            hashes, columns = mixed(hashes, values), columns + 1
            if (bits := bits - math.log2(max(chance_of_equal(values), 2**-_MAX_COLUMN_BITS))) >= _ENOUGH_BITS:
                break
        return cls(hashes, columns, bits)

    def fitted_on(self, features: Features, y: Array) -> Array:
        """Marks the training rows among these. With few columns, fresh rows repeat them too, and that is no sign."""
        hashes = np.zeros(features.rows, np.uint64)
        for values in islice(_columns(features, y), self.columns):
            hashes = mixed(hashes, values)
        distinct, counts = np.unique(self.hashes, return_counts=True)
        found = np.isin(hashes, distinct)
        # A fresh row repeats a training row as often as training rows repeat one another, unless those are copies.
        chance = min(counts[counts > 1].sum() / len(self.hashes), MAX_CHANCE_FACTOR * len(self.hashes) * 2**-self.bits)
        error = math.sqrt(chance * (1 - chance) * (1 / len(found) + 2 / len(self.hashes)))
        return found & (found.mean() > chance + _CHANCE_DEVIATIONS * error)


def _columns(features: Features, y: Array) -> Iterator[Array]:
    """Stored hashes depend on this order and on these types."""
    for values in features.numbers:
        yield _as_floats(values)
    yield from features.codes
    for cells in features.cells.values():
        yield _digests(cells.column.as_text().cells.to_pylist())
    if y.dtype != object:
        yield _as_floats(y)


def _as_floats(values: Array) -> Array:
    return np.where(values == values, values, np.inf).astype(np.float64, copy=False)


def _digests(cells: Iterable[Any]) -> Array:
    return np.frombuffer(b"".join(blake2b(msgspec.json.encode(cell), digest_size=8).digest() for cell in cells), "<u8")
