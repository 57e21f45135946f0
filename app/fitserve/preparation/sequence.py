"""Columns whose cells are read in order: tokens, or steps of numbers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.cells import nested_cells
from fitserve.data.encoders.base import Useless
from fitserve.data.features import Cells
from fitserve.data.numbers import LARGEST
from fitserve.data.ragged import Ragged
from fitserve.data.table import Column
from fitserve.data.tally import FILLED_WITH_MEAN, NO_KNOWN_WORDS, Tally
from fitserve.data.tokens import (
    MAX_STEPS,
    UNKNOWN,
    Tokenisation,
    natural_split,
    numbered,
    require_short,
    split_cells,
    token_ids,
    vocabulary,
)
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import counted, quoted


class TokenIds(Struct, tag="tokens", tag_field="form", dict=True, frozen=True):
    name: str
    split: Tokenisation
    tokens: list[str]  # The commonest first.
    longest: int

    @cached_property
    def ids(self) -> dict[str, int]:
        return token_ids(self.tokens)

    def apply(self, cells: Cells, tally: Tally) -> Ragged:
        found = numbered(split_cells(self.name, nested_cells(cells.column), self.split, self.longest), self.ids)
        known = np.append(0, (found.values != UNKNOWN).cumsum())
        tally.add(NO_KNOWN_WORDS, self.name, int((np.diff(known[found.starts]) == 0).sum()))
        return found


class StepNumbers(Struct, tag="steps", tag_field="form", frozen=True):
    name: str
    means: Array
    spreads: Array

    def apply(self, cells: Cells, tally: Tally) -> Ragged:
        return self.standardised(_steps(self.name, nested_cells(cells.column), len(self.means)), tally)

    def standardised(self, steps: Ragged, tally: Tally) -> Ragged:
        tally.add(FILLED_WITH_MEAN, self.name, int(np.isnan(steps.values).sum()))
        values = np.nan_to_num((steps.values - self.means) / self.spreads).clip(-1e6, 1e6)
        return Ragged(values.astype(np.float32), steps.starts)


def learn_sequence(
    column: Column, split: Tokenisation | None, longest: int, notices: list[Notice]
) -> tuple[TokenIds | StepNumbers, Ragged]:
    """With no `split`, the cells decide it. Whole numbers in a flat list are tokens; any others are measurements."""
    name, cells = column.name, nested_cells(column)

    lists = [cell for cell in cells if isinstance(cell, list) and cell]
    if any(isinstance(step, list) or (isinstance(step, float) and step % 1) for cell in lists for step in cell):
        steps = _steps(name, cells, len(lists[0][0]) if isinstance(lists[0][0], list) else 1)
        known = np.ma.masked_invalid(steps.values)
        spreads = known.std(0).filled(0)
        measured = StepNumbers(name, known.mean(0).filled(0), np.where(spreads > 0, spreads, 1))
        standardised = measured.standardised(steps, tally := Tally())
        notices += tally.notices()
        return measured, standardised
    split = "spaces" if lists else split or natural_split(cells)
    rows = split_cells(name, cells, split, longest)
    step = TokenIds(name, split, vocabulary(name, rows, notices), longest)
    if not step.tokens:
        raise Useless("is empty")
    return step, numbered(rows, step.ids)


def _steps(name: str, cells: Sequence[Any], width: int) -> Ragged:
    rows = []
    for row, cell in enumerate(cells):
        try:
            steps = np.array(cell or [], np.float64)
            require_short(name, len(steps), MAX_STEPS, row)
            rows.append(steps.reshape(len(steps), width))
        except (ValueError, TypeError, OverflowError):
            detail = f"Column {quoted(name)} takes a list of steps with {counted(width, 'number')} each."
            raise InvalidValue(detail, name, row) from None
        if (np.abs(steps) > LARGEST).any():
            raise InvalidValue(f"A number in {quoted(name)} must lie within ±{LARGEST:g}.", name, row)
    return Ragged.of(np.concatenate(rows), list(map(len, rows)))
