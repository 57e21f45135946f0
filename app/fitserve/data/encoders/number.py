"""Columns that are read as numbers: numbers themselves, ordinals, dates and vectors."""

import math
from collections.abc import Sequence
from functools import cached_property

from fitserve.data.arrays import Array
from fitserve.data.dates import DateOrder, day_of, learn_days, read_days
from fitserve.data.encoders.base import Encoder
from fitserve.data.inference import Typed
from fitserve.data.levels import Matcher, distinct, spelling
from fitserve.data.numbers import means_missing, read_numbers, whole_numbers
from fitserve.data.table import Column, Decimal
from fitserve.data.types import ColumnType
from fitserve.data.vectors import vectors_of
from fitserve.errors import InvalidValue
from fitserve.wording import listed, quoted


class NumericEncoder(Encoder, frozen=True):
    @property
    def width(self) -> int:
        return 1

    def read(self, column: Column) -> Sequence[Array]:
        """Gives `width` arrays with a value for each row, or NaN."""
        raise NotImplementedError


class NumberEncoder(NumericEncoder, tag="number", frozen=True):
    decimal: Decimal | None

    def read(self, column: Column) -> Sequence[Array]:
        return [read_numbers(column, self.decimal) if (whole := whole_numbers(column)) is None else whole]


class OrdinalEncoder(NumericEncoder, tag="ordinal", frozen=True):
    """Reads a level as its rank, from 1."""

    levels: list[str]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    def value_of(self, text: str) -> float:
        if (index := self._matcher.index(text)) < len(self.levels):
            return index + 1
        if means_missing(text):
            return math.nan
        detail = f"{quoted(text)} has no rank in {quoted(self.name)}; its levels are {listed(self.levels)}."
        raise InvalidValue(detail, self.name)

    def read(self, column: Column) -> Sequence[Array]:
        return [distinct(column).mapped(self.value_of)]


class DateEncoder(NumericEncoder, tag="date", frozen=True):
    """Reads a date as days since 1970."""

    order: DateOrder | None

    def value_of(self, text: str) -> float:
        return day_of(text, self.name, self.order)

    def read(self, column: Column) -> Sequence[Array]:
        return [read_days(column, self.order)]


class VectorEncoder(NumericEncoder, tag="vector", frozen=True):
    length: int

    @property
    def width(self) -> int:
        return self.length

    def read(self, column: Column) -> Sequence[Array]:
        return list(vectors_of(column, self.length))


def learn_numeric(typed: Typed, given: ColumnType | None) -> tuple[NumericEncoder, Sequence[Array]]:
    column, name = typed.column, typed.column.name
    if typed.type == "number":
        whole = whole_numbers(column)
        return NumberEncoder(name, False, typed.decimal), [typed.numbers() if whole is None else whole]
    if typed.type == "vector":
        values = vectors_of(column, None)
        return VectorEncoder(name, False, len(values)), list(values)
    if typed.type == "date":
        order, days = learn_days(column, given.order if given else None, typed.known_levels)
        return DateEncoder(name, False, order), [days]
    assert given is not None and given.levels is not None
    ordinal = OrdinalEncoder(name, False, [spelling(level) for level in given.levels])
    return ordinal, ordinal.read(column)
