"""A target that is itself a sequence: what it is made of, and the references that a row gives."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.cells import nested_cells
from fitserve.data.encoders.sequence import TokenEncoder, split_cells, vocabulary
from fitserve.data.features import Ragged
from fitserve.data.levels import spelling
from fitserve.data.table import Column
from fitserve.data.tokens import RESERVED, Tokenisation, joined, natural_split
from fitserve.errors import InvalidTarget
from fitserve.wording import quoted

MAX_LENGTH = 512


class Generated(Struct, dict=True):
    split: Tokenisation
    tokens: list[Any]  # With their JSON types, if the targets were lists.
    as_lists: bool

    @cached_property
    def _encoder(self) -> TokenEncoder:
        return TokenEncoder("", False, self.split, [spelling(token) for token in self.tokens])

    def numbered(self, name: str, references: Array) -> Ragged:
        """Of each row's first reference."""
        return self._encoder.numbered(split_cells(name, [each[0] for each in references], self.split, MAX_LENGTH))

    def written(self, ids: list[int]) -> Any:
        """In the form of the training targets."""
        tokens = [self.tokens[index - RESERVED] for index in ids]
        return tokens if self.as_lists else joined(tokens, self.split)


def references_of(column: Column) -> Array:
    """A tuple of strings or token lists for each row; None where there is none."""
    cells = nested_cells(column)
    found = np.empty(len(cells), object)
    for row, cell in enumerate(cells):
        each = cell.get("references") if isinstance(cell, dict) else [cell]
        if not isinstance(each, list) or any(isinstance(one, dict) for one in each):
            detail = f'The target {quoted(column.name)} takes a string, a list of tokens or {{"references": [...]}}.'
            raise InvalidTarget(detail, column.name, row)
        found[row] = (
            tuple(one if isinstance(one, list) else spelling(one) for one in each if one not in (None, "")) or None
        )
    return found


def learn_generated(name: str, references: Array, split_at_spaces: bool) -> Generated:
    cells = [each and each[0] for each in references]
    as_lists = any(isinstance(cell, list) for cell in cells)
    split = "spaces" if as_lists or split_at_spaces else natural_split(cells)
    tokens = vocabulary(split_cells(name, cells, split, MAX_LENGTH))
    typed = {spelling(token): token for cell in cells if isinstance(cell, list) for token in cell}
    return Generated(split, [typed.get(token, token) for token in tokens], as_lists)
