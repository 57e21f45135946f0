"""Columns that are read as numbers: numbers themselves, times, ordinals, dates and vectors."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.clock import SECONDS_A_DAY
from fitserve.data.dates import DateNotation, day_of, learn_days, read_days
from fitserve.data.encoders.base import Encoder
from fitserve.data.levels import Matcher, distinct, spelling
from fitserve.data.numbers import Notation, read_numbers, whole_numbers
from fitserve.data.table import Column
from fitserve.data.typed import Typed
from fitserve.data.types import ColumnType
from fitserve.data.vectors import vectors_of
from fitserve.data.words_for import means_missing
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import listed, quoted


class NumericEncoder(Encoder, frozen=True):
    @property
    def width(self) -> int:
        return 1

    @property
    def term_names(self) -> list[str]:
        return [self.name]

    def read(self, column: Column) -> Sequence[Array]:
        """Gives `width` arrays with a value for each row, or NaN."""
        raise NotImplementedError

    def shown(self, values: Array) -> list[Any]:
        """Gives some encoded values as a user would write them."""
        return values.tolist()


class NumberEncoder(NumericEncoder, tag="number", frozen=True):
    notation: Notation

    def read(self, column: Column) -> Sequence[Array]:
        whole = None if self.notation.changes_bare_numbers else whole_numbers(column)
        return [read_numbers(column, self.notation) if whole is None else whole]


class DurationEncoder(NumberEncoder, tag="duration", frozen=True):
    """Reads seconds."""


class TimeOfDayEncoder(NumberEncoder, tag="time_of_day", frozen=True):
    """Reads seconds since midnight."""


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

    def shown(self, values: Array) -> list[Any]:
        return [self.levels[int(rank) - 1] for rank in values]


class DateEncoder(NumericEncoder, tag="date", frozen=True):
    """Reads a date as days since 1970."""

    notation: DateNotation

    def value_of(self, text: str) -> float:
        return day_of(text, self.name, self.notation)

    def read(self, column: Column) -> Sequence[Array]:
        return [read_days(column, self.notation)]

    def shown(self, values: Array) -> list[Any]:
        return np.datetime_as_string((values * SECONDS_A_DAY).round().astype("M8[s]"), "auto").tolist()


class VectorEncoder(NumericEncoder, tag="vector", frozen=True):
    length: int

    @property
    def width(self) -> int:
        return self.length

    @property
    def term_names(self) -> list[str]:
        return [f"{self.name}[{index}]" for index in range(self.length)]

    def read(self, column: Column) -> Sequence[Array]:
        return list(vectors_of(column, self.length))


_NUMBER_ENCODERS = {"number": NumberEncoder, "duration": DurationEncoder, "time_of_day": TimeOfDayEncoder}


def learn_numeric(
    typed: Typed, given: ColumnType | None, notices: list[Notice]
) -> tuple[NumericEncoder, Sequence[Array]]:
    column, name = typed.column, typed.column.name
    if typed.is_number:
        whole = whole_numbers(column)
        return _NUMBER_ENCODERS[typed.type](name, False, typed.notation), [typed.numbers() if whole is None else whole]
    if typed.type == "vector":
        values = vectors_of(column, None)
        return VectorEncoder(name, False, len(values)), list(values)
    if typed.type == "date":
        notation, days, doubts = learn_days(column, given.order if given else None, typed.known_levels)
        notices += doubts
        return DateEncoder(name, False, notation), [days]
    assert given is not None and given.levels is not None
    ordinal = OrdinalEncoder(name, False, [spelling(level) for level in given.levels])
    return ordinal, ordinal.read(column)
