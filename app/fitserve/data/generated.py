"""A target that is itself a sequence: what it is made of, and the references that a row gives."""

from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.cells import nested_cells
from fitserve.data.levels import spelling
from fitserve.data.ragged import Ragged
from fitserve.data.table import Column
from fitserve.data.tokens import (
    RESERVED,
    Tokenisation,
    joined,
    natural_split,
    numbered,
    split_cells,
    token_ids,
    vocabulary,
)
from fitserve.errors import InvalidTarget
from fitserve.notices import Notice
from fitserve.wording import quoted

MAX_LENGTH = 512


class Generated(Struct, frozen=True):
    split: Tokenisation
    tokens: list[Any]  # With their JSON types, if the targets were lists.
    as_lists: bool

    def numbered(self, name: str, references: Array) -> Ragged:
        """Of each row's first reference."""
        rows = split_cells(name, [each[0] for each in references], self.split, MAX_LENGTH)
        return numbered(rows, token_ids([spelling(token) for token in self.tokens]))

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


def learn_generated(name: str, references: Array, split_at_spaces: bool, notices: list[Notice]) -> Generated:
    cells = [each and each[0] for each in references]
    as_lists = any(isinstance(cell, list) for cell in cells)
    split = "spaces" if as_lists or split_at_spaces else natural_split(cells)
    tokens = vocabulary(name, split_cells(name, cells, split, MAX_LENGTH), notices)
    typed = {spelling(token): token for cell in cells if isinstance(cell, list) for token in cell}
    return Generated(split, [typed.get(token, token) for token in tokens], as_lists)
