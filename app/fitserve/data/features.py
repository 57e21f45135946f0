"""Encoded rows: what an estimator sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitserve.data.arrays import Array


@dataclass(slots=True)
class Features:
    numbers: Array  # (number columns, rows), less each column's training mean.
    codes: Array  # (category columns, rows). An unseen level has the code after the last known one.
    texts: tuple[Any, ...] = ()  # A CSR matrix of rows by terms for each text column.
    offset: Array | None = None

    @property
    def rows(self) -> int:
        return self.numbers.shape[1]

    def take(self, rows: Array | slice) -> "Features":
        def pick(matrix: Array) -> Array:
            return matrix[:, rows] if isinstance(rows, slice) else np.take(matrix, rows, axis=1)

        offset = None if self.offset is None else self.offset[rows]
        return Features(pick(self.numbers), pick(self.codes), tuple(text[rows] for text in self.texts), offset)
