"""Dates in their usual spellings, as days since 1970."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array, first
from fitserve.data.levels import Levels
from fitserve.data.numbers import is_missing_word
from fitserve.errors import InvalidValue
from fitserve.wording import quoted

Order = Literal["dmy", "mdy", "ymd"]

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_PART, _GAP = rf"\d{{1,4}}|{_NAME}", r"(?:st|nd|rd|th)?(?:[-/., 年月]|[.,] | ?[-/] ?)"
_PATTERN = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>{_PART}){_GAP}(?P<b>{_PART})(?:{_GAP}(?P<c>\d{{1,4}}))?日?"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_FIELDS: dict[Order, tuple[int, int, int]] = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}  # Year, month, day.
_CENTURY_TURNS_AT = 69  # As in POSIX: 68 is 2068, and 69 is 1969.


@dataclass(frozen=True)
class DateReading:
    """Some distinct texts, read in each order; NaN where that gives no date."""

    levels: Levels
    days: dict[Order, Array]
    missing: Array

    @property
    def readable(self) -> Array:
        return np.asarray(~np.isnan(list(self.days.values())).all(0))

    def settle(self, name: str) -> Order | None:
        """The one order that reads every value; None if it makes no difference."""
        misses = {order: int(np.isnan(days).sum()) for order, days in self.days.items()}
        best = [order for order in _FIELDS if misses[order] == min(misses.values())]
        best = best[:2] if len(best) == 3 else best  # A two-digit year comes last, unless only first will do.
        rivals = [order for order in best if not np.array_equal(self.days[order], self.days[best[0]], equal_nan=True)]
        if not rivals:
            return best[0] if len(best) == 1 else None
        if rivals == ["ymd"]:
            return best[0]
        value = first(np.nan_to_num(self.days[rivals[0]] - self.days[best[0]]) != 0) or 0
        raise self._unordered(name, value)

    def rows(self, name: str, order: Order | None) -> Array:
        """Each row's date. With no order, only dates that cannot be mistaken will do."""
        days = self.days[order] if order else np.fmax(self.days["dmy"], self.days["mdy"])
        if order is None and (value := first(np.nan_to_num(self.days["dmy"] - self.days["mdy"]) != 0)) is not None:
            raise self._unordered(name, value)
        if (value := first(np.isnan(days) & ~self.missing)) is not None:
            how = f" in the order {order}" if order else ""
            detail = f"Column {quoted(name)} holds dates, but {self._shown(value)} is not one{how}."
            raise InvalidValue(f"{detail} Write it as 2024-12-31.", name, self.levels.first_row(value))
        return self.levels.spread(days, np.nan)

    def _unordered(self, name: str, value: int) -> InvalidValue:
        detail = (
            f"In column {quoted(name)}, {self._shown(value)} may have its day or its month first. Write "
            'dates as 2024-12-31, or fit with the type {"type": "date", "order": "dmy"} (or "mdy") for it.'
        )
        return InvalidValue(detail, name, self.levels.first_row(value))

    def _shown(self, value: int) -> str:
        return quoted(self.levels.values[value].as_py())


def read_dates(levels: Levels) -> DateReading:
    texts = levels.values.cast(pa.large_string())
    lowered = pc.replace_substring_regex(
        pc.utf8_lower(pc.utf8_trim_whitespace(texts)), r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"
    )
    found, months = pc.extract_regex(lowered, _PATTERN), pa.array(_MONTHS, texts.type)

    def text(field: str) -> pa.Array:
        return pc.struct_field(found, field).fill_null("")

    def number(field: str, absent: float = np.nan) -> Array:
        digits = pc.if_else(pc.match_substring_regex(text(field), r"^\d"), text(field), None)
        return digits.cast(pa.float64()).fill_null(absent).to_numpy()

    def equals(field: str, value: str) -> Array:
        return pc.equal(text(field), value).to_numpy(zero_copy_only=False)

    names = [
        pc.index_in(pc.utf8_slice_codeunits(text(field), 0, 3), months).fill_null(-1).to_numpy() + 1 for field in "ab"
    ]
    parts = np.array(
        [np.where(names[0], names[0], number("a")), np.where(names[1], names[1], number("b")), number("c")]
    )
    digits = np.array([pc.utf8_length(text(field)).to_numpy() for field in "abc"])
    long = (digits == 4) & (parts >= 1000)
    # 2024-03 and Mar 2024 are the first of the month. 2024.10 is a number.
    plain = pc.match_substring(lowered, ".").to_numpy(zero_copy_only=False)
    year_month, month_year = (digits[2] == 0) & long[0] & ~plain, (digits[2] == 0) & long[1] & ~plain
    parts[:, month_year], long[0] = parts[[1, 0, 2]][:, month_year], long[0] | month_year
    parts[2, year_month | month_year] = 1
    fixed = {"ymd": long[0], "mdy": ~long[0] & (names[0] > 0), "dmy": ~long[0] & (names[1] > 0)}

    hours = np.where(equals("half", ""), number("hour", 0), number("hour", 0) % 12 + 12 * equals("half", "pm"))
    zone = (number("zone", 0) + number("zone_minute", 0) / 60) * np.where(equals("sign", "-"), -1, 1)
    time = (hours - zone + number("minute", 0) / 60 + number("second", 0) / 3600) / 24
    time[(hours > 24) | (number("minute", 0) > 59)] = np.nan
    plainly = {order: _days(parts, digits, long, fields) + time for order, fields in _FIELDS.items()}
    certain = np.select(list(fixed.values()), [plainly[order] for order in fixed], np.nan)  # type: ignore[index]
    settled = np.any(list(fixed.values()), 0)
    return DateReading(
        levels, {order: np.where(settled, certain, days) for order, days in plainly.items()}, is_missing_word(texts)
    )


def _days(parts: Array, digits: Array, long: Array, fields: tuple[int, int, int]) -> Array:
    year, month, day = parts[list(fields)]
    valid = (long[fields[0]] | (digits[fields[0]] == 2)) & (month >= 1) & (month <= 12) & (day >= 1)
    year = np.where(year < 100, year + np.where(year < _CENTURY_TURNS_AT, 2000, 1900), year)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    start, end = (each.astype("datetime64[D]").astype(np.float64) for each in (months, months + 1))
    return np.where(valid & (day <= end - start), start + day - 1, np.nan)
