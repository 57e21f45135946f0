"""Columns whose cells are read in order: tokens, or steps of numbers."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.cells import nested_cells
from fitserve.data.encoders.base import Encoder, Useless
from fitserve.data.features import Ragged
from fitserve.data.numbers import LARGEST
from fitserve.data.table import Column
from fitserve.data.tokens import MAX_VOCABULARY, RESERVED, UNKNOWN, Tokenisation, natural_split, split_cell
from fitserve.errors import InvalidValue, TooLarge
from fitserve.notices import Notice
from fitserve.wording import counted, quoted

MAX_STEPS = 5000


class TokenEncoder(Encoder, tag="tokens"):
    split: Tokenisation
    tokens: list[str]  # The commonest first.
    longest: int = MAX_STEPS

    @property
    def type_name(self) -> str:
        return "sequence" if self.split == "spaces" else "text"

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens, RESERVED)}

    def extend(self, tokens: list[str]) -> None:
        self.tokens += tokens
        self.__dict__.pop("ids", None)

    def encode(self, column: Column, notices: list[Notice]) -> Ragged:
        found = self.numbered(split_cells(self.name, nested_cells(column), self.split, self.longest))
        known = np.append(0, (found.values != UNKNOWN).cumsum())
        if blank := int((np.diff(known[found.starts]) == 0).sum()):
            detail = f"{counted(blank, 'row')} of {quoted(self.name)} had no token that the model knows."
            notices.append(Notice("no_known_words", detail, self.name))
        return found

    def numbered(self, rows: Sequence[Sequence[str]]) -> Ragged:
        ids = self.ids
        values = np.array([ids.get(token, UNKNOWN) for token in chain.from_iterable(rows)], np.int64)
        return Ragged.of(values, list(map(len, rows)))


class StepsEncoder(Encoder, tag="steps"):
    means: Array
    spreads: Array

    @property
    def type_name(self) -> str:
        return "sequence"

    def encode(self, column: Column, notices: list[Notice]) -> Ragged:
        return self.standardised(_steps(self.name, nested_cells(column), len(self.means)), notices)

    def standardised(self, steps: Ragged, notices: list[Notice]) -> Ragged:
        if missing := int(np.isnan(steps.values).sum()):
            notices.append(self.filled(missing, "the training mean"))
        values = np.nan_to_num((steps.values - self.means) / self.spreads).clip(-1e6, 1e6)
        return Ragged(values.astype(np.float32), steps.starts)


def learn_sequence(
    column: Column, split: Tokenisation | None, longest: int, notices: list[Notice]
) -> tuple[TokenEncoder | StepsEncoder, Ragged]:
    """With no `split`, the cells decide it. Whole numbers in a flat list are tokens; any others are measurements."""
    name, cells = column.name, nested_cells(column)
    optional = any(cell is None for cell in cells)
    lists = [cell for cell in cells if isinstance(cell, list) and cell]
    if any(isinstance(step, list) or (isinstance(step, float) and step % 1) for cell in lists for step in cell):
        steps = _steps(name, cells, len(lists[0][0]) if isinstance(lists[0][0], list) else 1)
        known = np.ma.masked_invalid(steps.values)
        spreads = known.std(0).filled(0)
        measured = StepsEncoder(name, optional, known.mean(0).filled(0), np.where(spreads > 0, spreads, 1))
        return measured, measured.standardised(steps, notices)
    split = "spaces" if lists else split or natural_split(cells)
    rows = split_cells(name, cells, split, longest)
    encoder = TokenEncoder(name, optional, split, vocabulary(rows), longest)
    if not encoder.tokens:
        raise Useless("is empty")
    return encoder, encoder.numbered(rows)


def vocabulary(rows: Sequence[Sequence[str]]) -> list[str]:
    return [token for token, _ in Counter(chain.from_iterable(rows)).most_common(MAX_VOCABULARY)]


def split_cells(name: str, cells: Sequence[Any], split: Tokenisation, longest: int) -> list[list[str]]:
    rows = []
    for row, cell in enumerate(cells):
        if isinstance(cell, dict) or (isinstance(cell, list) and any(isinstance(each, list | dict) for each in cell)):
            raise InvalidValue(f"Column {quoted(name)} takes a string or a flat list of tokens.", name, row)
        rows.append(split_cell(cell, split))
        _require_short(name, len(rows[-1]), longest, row)
    return rows


def _steps(name: str, cells: Sequence[Any], width: int) -> Ragged:
    rows = []
    for row, cell in enumerate(cells):
        try:
            steps = np.array(cell or [], np.float64)
            _require_short(name, len(steps), MAX_STEPS, row)
            rows.append(steps.reshape(len(steps), width))
        except (ValueError, TypeError, OverflowError):
            detail = f"Column {quoted(name)} takes a list of steps with {counted(width, 'number')} each."
            raise InvalidValue(detail, name, row) from None
        if (np.abs(steps) > LARGEST).any():
            raise InvalidValue(f"A number in {quoted(name)} must lie within ±{LARGEST:g}.", name, row)
    return Ragged.of(np.concatenate(rows), list(map(len, rows)))


def _require_short(name: str, length: int, longest: int, row: int) -> None:
    if length > longest:
        raise TooLarge(
            f"Column {quoted(name)} has {length:,} steps here, and may have {longest:,}; cut it up.", name, row
        )
