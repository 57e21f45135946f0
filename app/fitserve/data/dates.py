"""Dates in their usual spellings, as days since 1970."""

import datetime
import math
import re
from functools import lru_cache, partial
from typing import Literal, get_args

import numpy as np
import pyarrow as pa

from fitserve.data.arrays import Array, first
from fitserve.data.levels import Levels, distinct
from fitserve.data.numbers import means_missing
from fitserve.data.table import Column
from fitserve.errors import InvalidValue
from fitserve.wording import quoted

DateOrder = Literal["dmy", "mdy", "ymd"]
Readings = tuple[float, float, float]  # A text's day in each of those orders; NaN where that gives no date.

_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
_FIELDS = (2, 1, 0), (2, 0, 1), (0, 1, 2)  # Where each order has its year, month and day.
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_PART, _GAP = rf"\d{{1,4}}|{_NAME}", r"(?:st|nd|rd|th)?(?:[-/., 年月]|[.,] | ?[-/] ?)"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_PART}){_GAP}({_PART})(?:{_GAP}(\d{{1,4}}))?日?"
    r"(?:(?:t|,? )(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)?)?",
    re.ASCII,
)
_CENTURY_TURNS_AT = 69  # As in POSIX: 68 is 2068, and 69 is 1969.
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_NO_DATE = math.nan, math.nan, math.nan
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def holds_dates(column: Column) -> bool:
    """Tells whether the file itself typed the column as dates or timestamps."""
    return bool(pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type))


def read_days(column: Column, order: DateOrder | None) -> Array:
    """Gives each row's day, or NaN. With no order, only dates that cannot be mistaken will do."""
    if not holds_dates(column):
        return distinct(column).mapped(partial(day_of, name=column.name, order=order))
    cells = column.cells.cast(pa.timestamp("ms")) if pa.types.is_date(column.cells.type) else column.cells
    return cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / (
        86_400 * _TICKS_A_SECOND[cells.type.unit]
    )


def learn_days(column: Column, order: DateOrder | None, levels: Levels | None = None) -> tuple[DateOrder | None, Array]:
    """Gives the order, which the column's own values settle if none is given, and each row's day."""
    if holds_dates(column):
        return order, read_days(column, order)
    levels = levels or distinct(column)
    texts = levels.spellings()
    readings = dict(zip(texts, map(readings_of, texts), strict=True))
    order = order or _settled_order(column.name, levels, np.array(list(readings.values())).reshape(-1, 3).T)
    return order, levels.mapped(lambda text: _day(readings[text], text, column.name, order))


def day_of(text: str, name: str, order: DateOrder | None) -> float:
    return _day(readings_of(text), text, name, order)


def readings_of(text: str) -> Readings:
    text = text.strip().lower()
    if len(text) == 8 and text.isdigit():
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    if (found := _DATE.fullmatch(text)) is None:
        return _NO_DATE
    head, middle, tail, hour, minute, seconds, half, sign, zone, zone_minute = found.groups("")
    if not tail and "." in text:  # 2024.10 is a number.
        return _NO_DATE
    days = _calendar_days(head, middle, tail)
    if not hour:
        return days
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    if hours > 24 or int(minute) > 59:
        return _NO_DATE
    shift = (int(zone) + int(zone_minute or 0) / 60) * (-1 if sign == "-" else 1) if zone else 0
    time = (hours - shift + int(minute) / 60 + float(seconds or 0) / 3600) / 24
    return days[0] + time, days[1] + time, days[2] + time


@lru_cache(maxsize=4096)  # Many times fall on one day.
def _calendar_days(*parts: str) -> Readings:
    is_year = [len(part) == 4 and part.isdigit() and part[0] != "0" for part in parts]
    if not parts[2]:  # 2024-03 and Mar 2024 are the first of the month.
        if not any(is_year):
            return _NO_DATE
        parts, is_year[0] = (parts[is_year[1]], parts[not is_year[1]], "1"), True
    values = [int(part) if part.isdigit() else _MONTHS.index(part[:3]) + 1 for part in parts]

    def day(fields: tuple[int, int, int]) -> float:
        year, month, day_of_month = (values[field] for field in fields)
        if not is_year[fields[0]]:
            if len(parts[fields[0]]) != 2:
                return math.nan
            year += 2000 if year < _CENTURY_TURNS_AT else 1900
        try:
            return float(datetime.date(year, month, day_of_month).toordinal() - _EPOCH)
        except ValueError:
            return math.nan

    dmy, mdy, ymd = map(day, _FIELDS)
    # A leading year, or the name of a month, leaves one reading.
    certain = ymd if is_year[0] else mdy if parts[0].isalpha() else dmy if parts[1].isalpha() else None
    return (dmy, mdy, ymd) if certain is None else (certain, certain, certain)


def _day(readings: Readings, text: str, name: str, order: DateOrder | None) -> float:
    dmy, mdy, _ = readings
    if order is None and abs(dmy - mdy) > 0:
        raise _unordered(name, text)
    day = readings[_ORDERS.index(order)] if order else mdy if math.isnan(dmy) else dmy
    if math.isnan(day) and not means_missing(text):
        how = f" in the order {order}" if order else ""
        detail = f"Column {quoted(name)} holds dates, but {quoted(text)} is not one{how}."
        raise InvalidValue(f"{detail} Write it as 2024-12-31.", name)
    return day


def _settled_order(name: str, levels: Levels, days: Array) -> DateOrder | None:
    """Finds the one order that reads every value. It is None if the order makes no difference."""
    misses = np.isnan(days).sum(1)
    # A two-digit year comes last, unless only first will do.
    best, *others = np.flatnonzero(misses == misses.min()).tolist()[:2]
    if not others or np.array_equal(days[best], days[others[0]], equal_nan=True):
        return None if others else _ORDERS[best]
    if _ORDERS[others[0]] == "ymd":
        return _ORDERS[best]
    value = first(np.nan_to_num(days[others[0]] - days[best]) != 0) or 0
    raise _unordered(name, levels.spellings()[value], levels.first_row(value))


def _unordered(name: str, text: str, row: int | None = None) -> InvalidValue:
    detail = (
        f"In column {quoted(name)}, {quoted(text)} may have its day or its month first. Write "
        'dates as 2024-12-31, or fit with the type {"type": "date", "order": "dmy"} (or "mdy") for it.'
    )
    return InvalidValue(detail, name, row)
