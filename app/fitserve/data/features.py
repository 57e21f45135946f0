"""Encoded rows. They lose nothing: numbers are as they were sent, and a missing value is still missing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from fitserve.cores import in_threads, pieces
from fitserve.data.arrays import Array
from fitserve.data.table import Column
from fitserve.data.words import Tokens, tokens_of

Result = TypeVar("Result")
NONE: Mapping[str, Any] = MappingProxyType({})
Slice = slice  # `Features` has a method of that name.
_ALL = slice(0, None)
_BLOCK_BYTES = 2**19  # Short columns are stacked, so that a wide table takes few calls. A long one is not worth a copy.


@dataclass(frozen=True)
class Cells:
    """A column of texts, sequences or pictures. Each member of a model makes its own numbers of them."""

    column: Column

    @cached_property
    def tokens(self) -> Tokens:
        """The words of a text column, found once for all who want them."""
        return tokens_of(self.column)


@dataclass(slots=True)
class Features:
    # A row for each number, ordinal, date and element of a vector, with NaN where the value is missing.
    # A table's columns stay a list of arrays, in their own types and uncopied.
    numbers: Array | list[Array]
    # A row for each category. After the codes of its levels come one for a missing value and one for an unseen level.
    codes: Array
    offset: Array | None = None  # The offset plus the log of the exposure.
    unseen: Mapping[str, Sequence[str]] = field(default_factory=lambda: NONE)  # Each category's unseen spellings.
    cells: Mapping[str, Cells] = field(default_factory=lambda: NONE)
    # Whoever has looked at the values sets these, which spares others a pass over them.
    numbers_complete: bool = False
    codes_known: bool = False
    unseen_tags: Mapping[str, Array] = field(default_factory=lambda: NONE)  # Masks of the rows that have any.
    # A text or image column may also have (rows, width) from a pretrained encoder. A row with no text is NaN.
    embeddings: Mapping[str, Array] = field(default_factory=lambda: NONE)

    @property
    def rows(self) -> int:
        return self.codes.shape[1]

    def take(self, rows: Array) -> "Features":
        numbers = self.numbers
        return replace(
            self,
            numbers=numbers.take(rows, 1) if isinstance(numbers, np.ndarray) else [each.take(rows) for each in numbers],
            codes=self.codes.take(rows, 1),
            unseen_tags=NONE,
            offset=None if self.offset is None else self.offset[rows],
            cells={name: Cells(each.column.take(rows)) for name, each in self.cells.items()},
            embeddings={name: each.take(rows, 0) for name, each in self.embeddings.items()},
        )

    def slice(self, start: int, most: int) -> "Features":
        return self if not start and most >= self.rows else self.take(np.arange(start, min(start + most, self.rows)))

    def by_blocks(self, work: Callable[[Array, Slice], Result], sources: Array | None = None) -> list[Result]:
        """Runs the work on matrices of a few number rows at a time. It also gets their place among the `sources`."""
        numbers = self.numbers
        if isinstance(numbers, np.ndarray):
            return [work(numbers if sources is None else numbers.take(sources, 0), _ALL)]
        chosen = numbers if sources is None else [numbers[source] for source in sources.tolist()]

        def of_block(place: Slice) -> Result:
            own = chosen[place]
            return work(
                own[0][None] if len(own) == 1 else np.concatenate(own, dtype=np.float64).reshape(len(own), -1), place
            )

        return in_threads(of_block, pieces(len(chosen), 8 * self.rows, _BLOCK_BYTES), self.rows * len(chosen))
