"""Columns that become one or more number terms: ordinals, dates and vectors."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array, first
from fitserve.data.cells import nested_cells
from fitserve.data.dates import Order, read_dates
from fitserve.data.encoders.base import Encoder, Useless
from fitserve.data.levels import Matcher, distinct, spelling
from fitserve.data.numbers import LARGEST, is_missing_word
from fitserve.data.table import Column
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import counted, listed, quoted

_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
_ROWS_A_CYCLE_TERM = 5


class Derived(Encoder):
    means: Array

    def term_names(self) -> list[str]:
        return [self.name]

    def values(self, column: Column) -> Array:
        """(terms, rows); NaN where missing."""
        raise NotImplementedError

    def encode(self, column: Column, out: Array, notices: list[Notice]) -> None:
        out[:] = self.centred(self.values(column), notices)

    def centred(self, values: Array, notices: list[Notice]) -> Array:
        if missing := int(np.isnan(values).any(0).sum()):
            notices.append(self.filled(missing, "the training mean"))
        return np.nan_to_num(values - self.means[:, None])

    def learn(self, values: Array, weights: Array | None, notices: list[Notice]) -> Array:
        known = np.ma.masked_invalid(values)
        if not np.ma.ptp(known, 1).filled(0).any():
            raise Useless("is constant" if known.count() else "is empty")
        self.optional = bool(np.ma.is_masked(known))
        # A term that never varies is centred exactly, so that rounding is not taken for variation.
        means = np.ma.where(np.ma.ptp(known, 1) > 0, np.ma.average(known, 1, weights), known.max(1))
        self.means = means.filled(0)
        return self.centred(values, notices)


class OrdinalEncoder(Derived, tag="ordinal"):
    """The level's rank, from 1."""

    levels: list[str]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.levels)

    def values(self, column: Column) -> Array:
        found = distinct(column)
        spellings = found.spellings()
        ranks = self.matcher.indices(spellings) + 1.0
        unknown = ranks > len(self.levels)
        if (value := first(unknown & ~is_missing_word(pa.array(spellings, pa.string())))) is not None:
            detail = (
                f"{quoted(spellings[value])} has no rank in {quoted(self.name)}; its levels are {listed(self.levels)}."
            )
            raise InvalidValue(detail, self.name, found.first_row(value))
        return found.spread(np.where(unknown, np.nan, ranks), np.nan)[None]


class DateEncoder(Derived, tag="date"):
    """Days since 1970, and a sine and cosine for each cycle that training covered."""

    order: Order | None
    cycles: list[str]

    def term_names(self) -> list[str]:
        return [self.name, *(f"{self.name}.{cycle}_{wave}" for cycle in self.cycles for wave in ("sin", "cos"))]

    def values(self, column: Column) -> Array:
        return self.expanded(read_dates(distinct(column)).rows(self.name, self.order))

    def expanded(self, days: Array) -> Array:
        angles = [days % _PERIODS[cycle] * (2 * np.pi / _PERIODS[cycle]) for cycle in self.cycles]
        return np.array([days, *(wave(angle) for angle in angles for wave in (np.sin, np.cos))])


class VectorEncoder(Derived, tag="vector"):
    def term_names(self) -> list[str]:
        return [f"{self.name}[{index}]" for index in range(len(self.means))]

    def values(self, column: Column) -> Array:
        return read_vectors(column, len(self.means))


def learn_derived(
    column: Column, options: ColumnType, weights: Array | None, notices: list[Notice]
) -> tuple[Derived, Array]:
    name, none = column.name, np.empty(0)
    encoder: Derived
    if options.type == "ordinal":
        encoder = OrdinalEncoder(name, False, none, [spelling(level) for level in options.levels or ()])
        values = encoder.values(column)
    elif options.type == "vector":
        encoder, values = VectorEncoder(name, False, none), read_vectors(column, None)
    else:
        reading = read_dates(distinct(column))
        order = options.order or reading.settle(name)
        days = reading.rows(name, order)
        encoder = DateEncoder(name, False, none, order, _cycles(days[~np.isnan(days)]))
        values = encoder.expanded(days)
    return encoder, encoder.learn(values, weights, notices)


def _cycles(days: Array) -> list[str]:
    """A cycle needs to be covered at least once, at several points, and to have rows to spare."""
    covered = [
        cycle
        for cycle, period in _PERIODS.items()
        if len(days) and np.ptp(days) >= 0.9 * period and len(np.unique((days % period / period * 24).astype(int))) > 2
    ]
    return covered[: len(days) // (2 * _ROWS_A_CYCLE_TERM)]


def read_vectors(column: Column, width: int | None) -> Array:
    name, cells = column.name, column.cells
    lengths = (
        pc.list_value_length(cells) if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type) else None
    )
    if (
        lengths is not None
        and not cells.null_count
        and len(each := lengths.unique()) == 1
        and width in (None, each[0].as_py())
    ):
        flat = pc.list_flatten(cells)
        if pa.types.is_floating(flat.type) or pa.types.is_integer(flat.type):
            return _in_range(name, flat.cast(pa.float64(), safe=False).to_numpy().reshape(len(cells), -1).T)
    rows = nested_cells(column)
    width = width or next((len(cell) for cell in rows if isinstance(cell, list)), 1)
    values = np.full((width, len(rows)), np.nan)
    for row, cell in enumerate(rows):
        try:
            if cell is not None:
                values[:, row] = np.array(cell, np.float64).reshape(width)
        except (ValueError, TypeError, OverflowError):
            detail = f"Column {quoted(name)} takes a list of {counted(width, 'number')}, not {quoted(cell)}."
            raise InvalidValue(detail, name, row) from None
    return _in_range(name, values)


def _in_range(name: str, values: Array) -> Array:
    if (row := first((np.abs(values) > LARGEST).any(0))) is not None:
        raise InvalidValue(f"A number in {quoted(name)} must lie within ±{LARGEST:g}.", name, row)
    return values
