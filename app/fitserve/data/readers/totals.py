"""Finds rows of totals, subtotals and averages by their arithmetic.

A row of data can add up by chance, so a match is weighed in bits: how unlikely it would be for an ordinary row.
A row whose labels set it apart needs fewer. A label such as "Total" is such a sign too, but never decides alone.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fitserve.data.arrays import Array
from fitserve.data.levels import distinct
from fitserve.data.numbers import plain_numbers
from fitserve.data.readers.header import is_number
from fitserve.data.table import Column, Table
from fitserve.data.words_for import BLANKS, means_missing, names_statistic, names_summary
from fitserve.data.written_numbers import written

_MAX_NUMBERS, _MAX_LABELS = 8, 6  # Columns that are looked at.
_WINDOW, _LAST_ROWS = 24, 3
_SHORT_TABLE = 5000  # In a longer one, an average must also lie near that of the last rows.
_MIN_BLOCK, _MIN_UNMARKED_BLOCK = 2, 4
_BITS_IF_MARKED, _BITS_IF_UNMARKED, _BITS_FOR_AN_AVERAGE = 3, 12, 6
_BITS_A_MISS = 3  # For a column that does not match, and for a row that mixes sums and averages.
_MIN_ROWS_TO_REPEAT = 6
_OUTLIER_SPREADS, _OUTLIER_BITS = 3, 8
_MAX_DECIMALS = 6


def summary_rows(table: Table) -> list[int]:
    """Subtotals count only if the table also ends in a summary. So a clean file costs a look at its two ends."""
    if table.rows <= _MIN_BLOCK:
        return []
    start = max(table.rows - _WINDOW, 0)
    tail = {name: column.cells.slice(start).to_pylist() for name, column in _first_columns(table)}
    names = [name for name, cells in tail.items() if _are_numbers(cells)][:_MAX_NUMBERS]
    if not names:
        return []
    columns = [table.columns[name] for name in names]
    labels = [column for name, column in table.columns.items() if name in tail and name not in names][:_MAX_LABELS]
    last = np.array([_of_few(column, start, tail[column.name]) for column in columns])
    first = (
        last
        if not start
        else np.array([_of_few(each, 0, each.cells.slice(0, _WINDOW).to_pylist()) for each in columns])
    )
    texts = [tail[each.name] for each in labels]
    may_end = any(_stands_out(last[:, : last.shape[1] - back]) for back in range(_LAST_ROWS))
    may_end = may_end or any(map(_closes_in_summary, texts))
    if not may_end:
        signs = table.rows <= _SHORT_TABLE, _is_central(last), _is_marked(texts) or _lacks_number(last)
        may_end = sum(signs) >= 2 and (signs[2] or _has_own_word(texts))
    may_start = _stands_out(first[:, ::-1])
    if not (may_end or may_start):
        return []
    sheet = _Sheet(np.array(list(map(_numbers_of, columns))), labels)
    return (sheet.summaries() if may_end else []) or ([0] if may_start and sheet.starts_with_total() else [])


def shape_of(text: str) -> str:
    """Gives a-9 for depot-12."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text.strip()))


@dataclass(frozen=True)
class _Block:
    """Some rows of data that a summary may be of."""

    sums: Array
    counts: Array
    some: Array  # The places of its last few rows.


class _Sheet:
    def __init__(self, values: Array, labels: list[Column]) -> None:
        self._values, self._labels, self._rows = values, labels, values.shape[1]
        self._is_known = np.isfinite(values)
        self._sums = np.c_[np.zeros(len(values)), np.where(self._is_known, values, 0).cumsum(1)]
        self._counts = np.c_[np.zeros(len(values)), self._is_known.cumsum(1)]
        # Each cell may have been rounded to its column's last decimal, though a whole number is most likely exact.
        steps = np.array([np.median(_steps(each[: 10 * _WINDOW])) for each in values])
        self._rounding = np.where(steps < 1, steps / 2, 0)
        self._named = _named_rows(labels, self._rows)

    def summaries(self) -> list[int]:
        found, start, whole = list[int](), 0, None
        while (row := self._next_summary(start)) is not None:
            block = self._block(start, row)
            whole = block if whole is None else _Block(whole.sums + block.sums, whole.counts + block.counts, block.some)
            while row < self._rows and (not found or found[-1] < start or self._follows(row, block, whole)):
                found.append(row)
                row += 1
            start = row
        if whole is not None and start < self._rows - 1:  # The last rows may have no subtotal of their own.
            block = self._block(start, self._rows - 1)
            if self._sums_up(self._rows - 1, _Block(whole.sums + block.sums, whole.counts + block.counts, block.some)):
                found.append(self._rows - 1)
        return found if found and found[-1] >= self._rows - _LAST_ROWS else []

    def starts_with_total(self) -> bool:
        return self._sums_up(0, self._block(1, self._rows), may_average=False)

    def _next_summary(self, start: int) -> int | None:
        """Looks through ever longer runs, so that many short groups and one long one both take linear time."""
        low, size = start + 1, _WINDOW
        while low < self._rows:
            high = min(low + size, self._rows)
            sums = self._sums[:, low:high] - self._sums[:, start, None]
            counts = (self._counts[:, low:high] - self._counts[:, start, None]).clip(min=1)
            values, slack = self._values[:, low:high], 0.5 + self._rounding[:, None] * counts
            is_near = (np.abs(values - sums) <= slack) & (sums != 0)
            is_late = np.arange(low, high) >= self._rows - _LAST_ROWS
            may_sum = is_near.sum(0) * 2 >= self._is_known[:, low:high].sum(0).clip(min=1)
            for row in (low + np.flatnonzero(may_sum | is_late | self._named[low:high])).tolist():
                if self._sums_up(row, self._block(start, row), may_average=row >= self._rows - _LAST_ROWS):
                    return row
            low, size = high, 2 * size
        return None

    def _block(self, start: int, end: int) -> _Block:
        sums, counts = self._sums[:, end] - self._sums[:, start], self._counts[:, end] - self._counts[:, start]
        return _Block(sums, counts, np.arange(max(start, end - _WINDOW), end))

    def _follows(self, row: int, *blocks: _Block) -> bool:
        """Other statistics, such as the least and the greatest, may close the table after a summary."""
        if row >= self._rows - _WINDOW and any(names_statistic(each.cells[row].as_py()) for each in self._labels):
            return True
        return any(self._sums_up(row, block, after_another=True) for block in blocks)

    def _sums_up(self, row: int, block: _Block, may_average: bool = True, after_another: bool = False) -> bool:
        own, rows = self._values[:, row], self._values[:, block.some]
        known, counts = self._is_known[:, row] & (block.counts > 0), block.counts.clip(min=1)
        means, own_rounding = block.sums / counts, _steps(own) / 2
        spreads = np.sqrt(np.nan_to_num(np.square(rows - means[:, None])).mean(1))
        slack = np.where(
            self._rounding > 0, own_rounding.clip(max=self._rounding) + self._rounding * np.sqrt(counts), 0.5
        )
        if self._named[row]:  # Even whole numbers may have been rounded.
            is_near = np.abs(own - block.sums) <= np.maximum(slack, np.minimum(np.sqrt(counts), 1e-3 * np.abs(own)))
            if _bits(spreads / (own_rounding + self._rounding))[known].sum() >= _BITS_IF_MARKED:
                is_near |= np.abs(own - means) <= own_rounding + self._rounding
            return bool((known & is_near).sum() * 2 >= max(known.sum(), 1))
        if counts.max() < _MIN_BLOCK:
            return False
        is_sum = known & (np.abs(own - block.sums) <= slack) & (np.abs(own - means) > slack)
        is_mean = known & ~is_sum & (np.abs(own - means) <= own_rounding + self._rounding + 1e-9 * np.abs(means))
        if (is_sum | is_mean).sum() * 2 < max(known.sum(), 1):
            return False
        cells = [
            [*each.cells.slice(block.some[0], len(block.some)).to_pylist(), each.cells[row].as_py()]
            for each in self._labels
        ]
        has_other_label = _is_marked(cells)
        is_marked = has_other_label or _lacks_number(np.c_[rows, own])
        if cells and not is_marked and all(each[-1] in each[:-1] for each in cells):
            return False
        bits = np.where(
            is_sum, _bits(spreads * np.sqrt(counts) / slack), _bits(spreads / (own_rounding + self._rounding))
        )
        misses = (known & ~is_sum & ~is_mean).sum() + (is_sum.any() and is_mean.any())
        evidence = bits[is_sum | is_mean].sum() - _BITS_A_MISS * misses
        if not is_sum.any():
            if after_another:
                return bool(may_average and evidence >= _BITS_IF_MARKED)
            needed = _BITS_FOR_AN_AVERAGE if has_other_label else _BITS_IF_UNMARKED if _has_own_word(cells) else np.inf
            return bool(may_average and is_mean.sum() == known.sum() and evidence >= needed)
        # That one of three numbers is the sum of the others is common, as in 10, 20 and 30.
        is_slight = is_sum.sum() == 1 and counts[is_sum].max() == _MIN_BLOCK
        if is_slight and not after_another and not any(each[-1] is None and None not in each[:-1] for each in cells):
            return False
        evidence += _OUTLIER_BITS * np.any(is_sum & (np.abs(own - means) > _OUTLIER_SPREADS * spreads))
        if is_marked or after_another:
            return bool(evidence >= _BITS_IF_MARKED + (0 if row >= self._rows - _LAST_ROWS else _BITS_FOR_AN_AVERAGE))
        is_long = counts[is_sum].max() >= _MIN_UNMARKED_BLOCK
        return bool(is_long and evidence >= _BITS_IF_UNMARKED + math.log2(self._rows - row))


def _first_columns(table: Table) -> list[tuple[str, Column]]:
    return list(table.columns.items())[: 2 * _MAX_NUMBERS]


def _are_numbers(cells: list[Any]) -> bool:
    known = [cell for cell in cells[: _MIN_UNMARKED_BLOCK * 2] if cell is not None and not means_missing(str(cell))]
    return sum(not isinstance(cell, str) or bool(is_number(cell)) for cell in known) * 2 > len(known)


def _of_few(column: Column, start: int, cells: list[Any]) -> Array:
    """Python is quicker than Arrow on so few, if they are plain."""
    if column.decimal != ",":
        with suppress(ValueError):
            return np.array([math.nan if cell is None or cell in BLANKS else float(cell) for cell in cells])
    return _numbers_of(column.slice(start, len(cells)))


def _numbers_of(column: Column) -> Array:
    """Gives NaN for whatever is no number."""
    if (column.decimal != "," or not column.holds_text) and (plain := plain_numbers(column)) is not None:
        return plain.to_numpy()
    levels = distinct(column)
    return levels.spread(written(levels.values.cast(pa.large_string())).values[column.decimal or "."], np.nan)


def _stands_out(values: Array) -> bool:
    """Tells whether the last of some rows could be a sum: of the few before it, or of far more."""
    if values.shape[1] <= _MIN_BLOCK:
        return False
    own, before = values[:, -1:], np.nan_to_num(values[:, -2::-1])
    is_large = np.abs(own[:, 0]) > 2 * np.abs(before).max(1)
    is_sum = (np.abs(before.cumsum(1)[:, 1:] - own) <= 0.01 * np.abs(own)) & (own != 0)
    known = max(int(np.isfinite(own).sum()), 1)
    return bool(is_large.sum() * 2 >= known or is_sum.sum(0).max() * 2 >= known)


def _is_central(values: Array) -> bool:
    before = np.nan_to_num(values[:, :-1])
    return not np.any(np.abs(values[:, -1] - before.mean(1)) > 0.6 * before.std(1))


def _named_rows(labels: list[Column], rows: int) -> Array:
    """A word that repeats, as "average" does among grades, is data."""
    named = np.zeros(rows, bool)
    for levels in map(distinct, labels):
        once = np.flatnonzero(np.bincount(levels.codes[levels.codes >= 0], minlength=len(levels.values)) == 1)
        is_named = np.array(list(map(names_summary, levels.values.take(once).to_pylist())), bool)
        named |= np.isin(levels.codes, once[is_named])
    return named


def _closes_in_summary(labels: list[Any]) -> bool:
    last = next((label for label in reversed(labels) if not names_statistic(label)), None)
    return names_summary(last) and labels.count(last) == 1


def _has_own_word(labels: list[list[Any]]) -> bool:
    return any(isinstance(own, str) and own.isalpha() and own not in others for *others, own in labels)


def _lacks_number(numbers: Array) -> bool:
    return bool(np.any(np.isnan(numbers[:, -1]) & np.isfinite(numbers[:, :-1]).all(1)))


def _is_marked(labels: list[list[Any]]) -> bool:
    """Tells whether the last of some rows lacks a label that all the others have, or has one of another kind."""
    for *others, own in labels:
        if own is None and None not in others:
            return True
        if own is not None and own not in others:
            known = {str(each) for each in others if each is not None}
            if max(len(known) * 2, _MIN_ROWS_TO_REPEAT) <= len(others) or shape_of(str(own)) not in map(
                shape_of, known
            ):
                return True
    return False


def _steps(values: Array) -> Array:
    """Gives the size of each value's last decimal."""
    scaled = np.nan_to_num(values, posinf=0, neginf=0)[:, None] * 10.0 ** np.arange(_MAX_DECIMALS + 1)
    is_whole = np.abs(scaled - scaled.round()) < 1e-6
    return 10.0 ** -np.where(is_whole.any(1), is_whole.argmax(1), _MAX_DECIMALS)


def _bits(odds: Array) -> Array:
    return np.log2(odds.clip(min=1))
