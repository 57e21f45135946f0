"""Tells the whole numbers that are no amounts: dates such as 20231128, and codes such as 10027."""

import math
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.column_names import names_code, names_date, names_period, names_postcode
from fitserve.data.levels import spelling
from fitserve.data.written_dates import FIRST_SERIAL, LAST_SERIAL, NO_DAYS, readings_of

LONGEST_AMOUNT = 10**15  # A float keeps no more digits.
_MONTHS, _DAYS = (190_001, 210_012), (19_000_101, 21_001_231)
_NEVER = 99_991_231, 999_912, *map(int, NO_DAYS)  # These are placeholders.
_NO_CODES = -1, -9, -99, -999, -9999, -99_999
_MIN_UNNAMED_DATES = 10  # Fewer could all be valid by chance.
_MAX_DATES = 80_000
_MIN_ROWS_A_CODE = 2
_SAMPLE = 50


def looks_like_codes(texts: pa.Array | pa.ChunkedArray) -> bool:
    """Some text has leading zeros, or more digits than a float keeps."""
    suspects = texts.filter(pc.ascii_is_decimal(texts))  # Each step is far cheaper than the next.
    if len(suspects):
        suspects = suspects.filter(pc.or_(pc.starts_with(suspects, "0"), pc.greater(pc.binary_length(suspects), 15)))
    return len(suspects) > 0 and bool(pc.any(pc.match_substring_regex(suspects, r"^0\d+$|^\d{16,}$")).as_py())


def other_meaning(name: str, numbers: pa.ChunkedArray) -> Literal["date", "category"] | None:
    """One value rules out most columns, so a wide table pays next to nothing for this."""
    if not len(numbers) or (some := numbers[0].as_py()) is None:
        if not len(known := numbers.slice(0, _SAMPLE).drop_null() or numbers.drop_null()):
            return None
        some = known[0].as_py()
    if (some >= FIRST_SERIAL or (some == 0 and names_date(name))) and _are_dates(name, some, numbers):
        return "date"
    if some >= LONGEST_AMOUNT / 100 and pa.types.is_integer(numbers.type) and pc.max(numbers).as_py() >= LONGEST_AMOUNT:
        return "category"
    if (some < 0 and some not in _NO_CODES) or some % 1 or not (names_code(name) or names_postcode(name)):
        return None
    values = np.setdiff1d(_distinct(numbers), _NO_CODES)
    repeat = len(values) * _MIN_ROWS_A_CODE <= len(numbers) or names_postcode(name)
    return "category" if len(values) > 2 and repeat and values.min() >= 0 and not (values % 1).any() else None


def _are_dates(name: str, some: float, numbers: pa.ChunkedArray) -> bool:
    is_named, is_never = names_date(name), some in _NEVER
    forms = [_DAYS, _MONTHS, *([(FIRST_SERIAL, LAST_SERIAL)] if is_named else [])]
    if not is_never and not any(low <= some <= high for low, high in forms):
        return False
    if not all(map(_is_date, numbers.slice(0, _SAMPLE).drop_null().to_pylist())):
        return False
    values = (values := _distinct(numbers))[~np.isin(values, _NEVER)]
    if not len(values) or not any(low <= values.min() and values.max() <= high for low, high in forms):
        return False
    if not (is_named or names_period(name) or len(values) >= _MIN_UNNAMED_DATES):
        return False
    return values.max() <= LAST_SERIAL or (len(values) <= _MAX_DATES and all(map(_is_date, values.tolist())))


def _is_date(number: float) -> bool:
    return number != number or number in _NEVER or not math.isnan(readings_of(spelling(number))[0])


def _distinct(numbers: pa.ChunkedArray) -> Array:
    values = numbers.unique().drop_null().to_numpy().astype(float)
    return values[np.isfinite(values)]
