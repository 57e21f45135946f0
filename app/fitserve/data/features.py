"""Encoded rows: what an estimator sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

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


@dataclass(slots=True)
class Features:
    numbers: Array  # (number terms, rows), less each one's training mean.
    codes: Array  # (category columns, rows). An unseen level has the code after the last known one.
    texts: tuple[Any, ...] = ()  # A CSR matrix of rows by terms for each text column.
    offset: Array | None = None
    sequences: tuple[Ragged, ...] = ()  # Token ids, or (steps, width) standardised numbers.
    images: tuple[Array, ...] = ()  # (rows, channels, height, width), standardised.

    @property
    def rows(self) -> int:
        return self.numbers.shape[1]

    def take(self, rows: Array | slice) -> "Features":
        def pick(matrix: Array) -> Array:
            return matrix[:, rows] if isinstance(rows, slice) else np.take(matrix, rows, axis=1)

        offset = None if self.offset is None else self.offset[rows]
        texts, sequences, images = (
            tuple(part[rows] for part in parts) for parts in (self.texts, self.sequences, self.images)
        )
        return Features(pick(self.numbers), pick(self.codes), texts, offset, sequences, images)  # type: ignore[arg-type]


def stacked(parts: Sequence[Features]) -> Features:
    """The rows of all, in order."""

    def joined(each: Sequence[Ragged]) -> Ragged:
        return Ragged.of(np.concatenate([one.values for one in each]), np.concatenate([one.lengths for one in each]))

    return Features(
        np.concatenate([part.numbers for part in parts], 1),
        np.concatenate([part.codes for part in parts], 1),
        tuple(sparse.vstack(each, "csr") for each in zip(*(part.texts for part in parts), strict=True)),
        None if parts[0].offset is None else np.concatenate([part.offset for part in parts if part.offset is not None]),
        tuple(map(joined, zip(*(part.sequences for part in parts), strict=True))),
        tuple(map(np.concatenate, zip(*(part.images for part in parts), strict=True))),
    )
