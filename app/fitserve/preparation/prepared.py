"""Prepared rows: what an estimator sees. Nothing in them is missing, except for trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.data.ragged import Ragged


@dataclass(slots=True)
class Prepared:
    numbers: Array  # (number terms, rows), each less its centre.
    codes: Array  # (categories, rows). An unseen level has the code after the last known one.
    offset: Array | None = None
    factors: Array | None = None  # The numbers that interactions multiply. Only a shrunk slope's are centred.
    texts: tuple[Any, ...] = ()  # A CSR matrix of rows by terms for each text column.
    sequences: tuple[Ragged, ...] = ()  # Token ids, or (steps, width) standardised numbers.
    images: tuple[Array, ...] = ()  # (rows, channels, height, width), standardised.
    sparse_numbers: Any = None  # In training only: the last number terms as a CSR matrix, which `numbers` then lacks.

    @property
    def rows(self) -> int:
        return self.numbers.shape[1]

    def take(self, rows: Array | slice) -> "Prepared":
        def pick(matrix: Array) -> Array:
            return matrix[:, rows] if isinstance(rows, slice) else np.take(matrix, rows, axis=1)

        return Prepared(
            pick(self.numbers),
            pick(self.codes),
            None if self.offset is None else self.offset[rows],
            None if self.factors is None else pick(self.factors),
            tuple(each[rows] for each in self.texts),
            tuple(each[rows] for each in self.sequences),
            tuple(each[rows] for each in self.images),
            None if self.sparse_numbers is None else self.sparse_numbers[rows],
        )


def stacked(parts: Sequence[Prepared]) -> Prepared:
    """Joins the rows of several requests, in order."""

    def joined(each: Sequence[Ragged]) -> Ragged:
        return Ragged.of(np.concatenate([one.values for one in each]), np.concatenate([one.lengths for one in each]))

    def along_rows(each: list[Any]) -> Any:
        return None if each[0] is None else np.concatenate(each, -1)

    if len(parts) == 1:
        return parts[0]
    return Prepared(
        along_rows([part.numbers for part in parts]),
        along_rows([part.codes for part in parts]),
        along_rows([part.offset for part in parts]),
        along_rows([part.factors for part in parts]),
        tuple(sparse.vstack(each, "csr") for each in zip(*(part.texts for part in parts), strict=True)),
        tuple(map(joined, zip(*(part.sequences for part in parts), strict=True))),
        tuple(map(np.concatenate, zip(*(part.images for part in parts), strict=True))),
    )
