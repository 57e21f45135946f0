"""Values such as -999 and 9999-12-31, which some programs write where a value is missing."""

from typing import NamedTuple

import numpy as np

from fitserve.data.arrays import Array
from fitserve.notices import Notice
from fitserve.wording import counted, quoted

_NINES = [10.0**digits - short for digits in range(2, 10) for short in (1, 0.1, 0.01)]
NUMBERS = frozenset([-9.0, *_NINES, *(-each for each in _NINES)])
_DATES = "0001-01-01 1753-01-01 1899-12-30 1899-12-31 1900-01-01 1970-01-01 2099-12-31 2999-12-31 9999-01-01 9999-12-31"
DAYS = frozenset(np.array(_DATES.split(), "M8[D]").astype(float).tolist())

_MIN_OTHER_ROWS = 5
# The gap to the other values, in their range. A large amount that ends in nines may well be a price.
_NEGATIVE_GAP, _POSITIVE_GAP, _LONE_POSITIVE_GAP, _SUSPECT_GAP = 1, 5, 50, 2
_DATE_GAP_DAYS = 20 * 365


class Cleaned(NamedTuple):
    values: Array
    placeholders: list[float]
    notices: list[Notice]


def without_placeholders(name: str, values: Array, are_days: bool = False) -> Cleaned:
    """Only an end of the range can be one, and only if it stands far apart from the other values."""
    whole = np.floor(values) if are_days else values
    is_candidate = np.isin(whole, list(DAYS if are_days else NUMBERS))
    others = values[~is_candidate & (values == values)]
    if len(others) < _MIN_OTHER_ROWS or (low := float(others.min())) == (high := float(others.max())):
        return Cleaned(values, [], [])
    found, notices = [], []
    for value, count in zip(
        *(each.tolist() for each in np.unique(whole[is_candidate], return_counts=True)), strict=True
    ):
        gap = max(low - value, value - high)
        least = _NEGATIVE_GAP if value < 0 else _POSITIVE_GAP if count > 1 else _LONE_POSITIVE_GAP
        is_sure = gap > _DATE_GAP_DAYS if are_days else gap > least * (high - low) or value < -9 < 0 <= low
        shown = np.datetime64(int(value), "D") if are_days else f"{value:.12g}"
        held = f"Column {quoted(name)} holds {shown} in {counted(count, 'row')}, far from its other values."
        if is_sure:
            found.append(float(value))
            advice = f'It counts as missing; to keep it, give the column the type "{"date" if are_days else "number"}".'
            notices.append(Notice("suspect_values", f"{held} {advice}", name))
        elif not are_days and gap > _SUSPECT_GAP * (high - low):
            notices.append(Notice("suspect_values", f"{held} If it means missing, empty those cells.", name))
    return Cleaned(np.where(np.isin(whole, found), np.nan, values) if found else values, found, notices)
