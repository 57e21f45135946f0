"""Rows of unequal length, in one array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitserve.data.arrays import Array


@dataclass(frozen=True)
class Ragged:
    """Row i is `values[starts[i]:starts[i + 1]]`."""

    values: Array
    starts: Array

    @classmethod
    def of(cls, values: Array, lengths: Any) -> "Ragged":
        return cls(values, np.append(0, np.cumsum(lengths, dtype=np.int64)))

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def __getitem__(self, rows: Array | slice) -> "Ragged":
        lengths = self.lengths[rows]
        shift = np.repeat(self.starts[:-1][rows] - (lengths.cumsum() - lengths), lengths)
        return Ragged.of(self.values[shift + np.arange(len(shift))], lengths)
