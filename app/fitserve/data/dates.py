"""Reads a column as days since 1970, in the notation that training learned."""

import datetime
import math
import re
from functools import partial
from itertools import takewhile
from typing import Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.data.arrays import Array, first
from fitserve.data.column_names import names_birth
from fitserve.data.levels import Levels, distinct
from fitserve.data.table import Column
from fitserve.data.words_for import means_missing
from fitserve.data.written_dates import NO_DAYS, USUAL_LAST_YEAR, Readings, readings_of
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import quoted

DateOrder = Literal["dmy", "mdy", "ymd"]

_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAYS_A_YEAR = 365.2425
_TIGHTER = 3  # A reading wins if it puts the dates this many times closer together than its rival does.
_FAR_FUTURE_YEARS = 15


class DateNotation(Struct, frozen=True):
    order: DateOrder | None = None  # With none, only dates that cannot be mistaken will do.
    last_year: int = USUAL_LAST_YEAR  # Of the hundred that two digits stand for.
    placeholders: list[float] = []  # Days that mean missing.


class LearnedDays(NamedTuple):
    notation: DateNotation
    days: Array
    notices: list[Notice]


def holds_dates(column: Column) -> bool:
    """Tells whether the file itself typed the column as dates or timestamps."""
    return bool(pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type))


def read_days(column: Column, notation: DateNotation) -> Array:
    """Gives each row's day, or NaN."""
    if not holds_dates(column):
        return distinct(column).mapped(partial(day_of, name=column.name, notation=notation))
    cells = column.cells.cast(pa.timestamp("ms")) if pa.types.is_date(column.cells.type) else column.cells
    ticks = cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()
    days = ticks / (86_400 * _TICKS_A_SECOND[cells.type.unit])
    return np.where(np.isin(np.floor(days), notation.placeholders), np.nan, days) if notation.placeholders else days


def day_of(text: str, name: str, notation: DateNotation) -> float:
    day = _day(readings_of(text, notation.last_year), text, name, notation.order)
    return math.nan if notation.placeholders and day // 1 in notation.placeholders else day


def learn_days(column: Column, order: DateOrder | None, levels: Levels | None = None) -> LearnedDays:
    """The column's own values settle the order, if none is given, and the century of two-digit years."""
    if holds_dates(column):
        return LearnedDays(notation := DateNotation(order), read_days(column, notation), [])
    levels, notices = levels or distinct(column), list[Notice]()
    texts = levels.spellings()
    readings = dict(zip(texts, map(readings_of, texts), strict=True))
    order = order or _settled_order(column.name, levels, np.array(list(readings.values())).reshape(-1, 3).T, notices)
    days = levels.mapped(lambda text: _day(readings[text], text, column.name, order))
    if _may_lack_years(texts):
        detail = f"In {quoted(column.name)}, {quoted(texts[0])} is read as a month and a year. If the number is a day,"
        notices.append(Notice("type_inferred", f"{detail} write the year too.", column.name))
    this_year = datetime.date.today().year
    if not np.any((days > _first_day(this_year + 1)) & (days < _first_day(USUAL_LAST_YEAR + 1))):
        return LearnedDays(DateNotation(order), days, notices)
    past = levels.mapped(partial(day_of, name=column.name, notation=DateNotation(order, this_year)))
    if not np.any(past < days):  # The years have four digits.
        return LearnedDays(DateNotation(order), days, notices)
    if names_birth(column.name) or _span(past) < _span(days):
        earliest = 1970 + math.floor(np.nanmin(past) / _DAYS_A_YEAR)
        last_year = max(min(this_year + _FAR_FUTURE_YEARS, earliest + 100 - _FAR_FUTURE_YEARS), this_year)
        return LearnedDays(DateNotation(order, last_year), past, notices)
    if np.nanmax(days) > _first_day(this_year + _FAR_FUTURE_YEARS):
        detail = (
            f"Two-digit years in {quoted(column.name)} are read as 1969 to 2068, which puts some far in the future."
        )
        notices.append(Notice("type_inferred", f"{detail} If that is wrong, write four digits.", column.name))
    return LearnedDays(DateNotation(order), days, notices)


def _day(readings: Readings, text: str, name: str, order: DateOrder | None) -> float:
    dmy, mdy, _ = readings
    if order is None and abs(dmy - mdy) > 0:
        raise _unordered(name, text)
    day = readings[_ORDERS.index(order)] if order else mdy if math.isnan(dmy) else dmy
    if math.isnan(day) and not means_missing(text) and text not in NO_DAYS:
        how = f" in the order {order}" if order else ""
        detail = f"Column {quoted(name)} holds dates, but {quoted(text)} is not one{how}."
        raise InvalidValue(f"{detail} Write it as 2024-12-31.", name)
    return day


def _settled_order(name: str, levels: Levels, days: Array, notices: list[Notice]) -> DateOrder | None:
    """Finds the one order that reads every value. It is None if the order makes no difference."""
    misses = np.isnan(days).sum(1)
    best, *others = np.flatnonzero(misses == misses.min()).tolist()
    if not others or all(np.array_equal(days[best], days[other], equal_nan=True) for other in others):
        return None if others else _ORDERS[best]
    if _ORDERS[others[-1]] == "ymd":  # The wrong end for the year scatters the dates over thirty years.
        year_first, year_last = _span(days[others.pop()]), _span(days[best])
        if year_first * _TIGHTER < year_last:
            return "ymd"
        if year_first < year_last * _TIGHTER:
            detail = f"The dates in {quoted(name)} are read with the year last. If it comes first, give the column"
            notices.append(Notice("type_inferred", f'{detail} the type {{"type": "date", "order": "ymd"}}.', name))
    if not others or np.array_equal(days[best], days[others[0]], equal_nan=True):
        return None if others else _ORDERS[best]
    value = first(np.nan_to_num(days[others[0]] - days[best]) != 0) or 0
    raise _unordered(name, levels.spellings()[value], levels.first_row(value))


def _may_lack_years(texts: list[str]) -> bool:
    """Months of some years have fewer numbers than names, and days of some months have more."""
    found = list(takewhile(bool, (re.fullmatch(r"([^\W\d]+)\W*([0-2]\d|3[01])", text) for text in texts)))
    names, numbers = ({each[part] for each in found if each} for part in (1, 2))
    return len(found) == len(texts) and len(numbers) > len(names)


def _span(days: Array) -> float:
    return float(np.nanmax(days) - np.nanmin(days))


def _first_day(year: int) -> float:
    return (year - 1970) * _DAYS_A_YEAR


def _unordered(name: str, text: str, row: int | None = None) -> InvalidValue:
    detail = (
        f"In column {quoted(name)}, {quoted(text)} may have its day or its month first. Write "
        'dates as 2024-12-31, or fit with the type {"type": "date", "order": "dmy"} (or "mdy") for it.'
    )
    return InvalidValue(detail, name, row)
