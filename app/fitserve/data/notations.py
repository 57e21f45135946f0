"""Learns from a column's own values how it writes its numbers."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.levels import Levels
from fitserve.data.numbers import Notation, in_unit, numbers_at
from fitserve.data.table import Column, Decimal
from fitserve.data.words_for import is_missing_word
from fitserve.data.written_numbers import BILLION, PERCENT, Written, is_currency, written
from fitserve.notices import Notice
from fitserve.wording import listed, quoted

GROUPED_BY_DOTS = r"^\D{0,5}[1-9]\d{0,2}\.\d{3}(\D|$)"
_MIN_VALUES_WITH_UNIT = 3  # Or half of all. A rarer word, as in "4 or more", is no unit.
_MAX_MIXED_UNITS = 6


@dataclass(frozen=True)
class Reading:
    """A column's distinct texts, read as numbers."""

    levels: Levels
    found: Written
    notation: Notation
    values: Array  # NaN for what is missing or no number.
    stray: Array  # Which are no number.
    mixed_units: list[str]  # These keep the column from being one of numbers.
    notice: Notice | None

    def numbers(self, column: Column) -> Array:
        column = replace(column, decimal=self.notation.decimal or column.decimal)  # Its values outweigh its file.
        return numbers_at(column, self.notation, self.levels, self.found)


def learn_reading(column: Column, levels: Levels) -> Reading:
    name, found, texts = column.name, written(levels.values), levels.values.cast(pa.large_string())
    decimal, notice = _decimal(column, texts, found)
    values, counts = found.values[decimal or "."], Counter(found.units[found.is_number].tolist())
    bare = counts.pop("", 0)
    if found.is_scaled.any() and all(unit == BILLION or is_currency(unit) for unit in counts):
        counts.pop(BILLION, None)
    least = min(_MIN_VALUES_WITH_UNIT, (counts.total() + bare) / 2)
    units = [unit for unit, _ in counts.most_common()]
    is_mixed = len(units) > 1 or (found.is_scaled.any() and not all(map(is_currency, units)))
    unit = units[0] if units and (counts[units[0]] >= least or units[0] == PERCENT or is_currency(units[0])) else None
    span = None
    if len(units) > 1 and all(map(is_currency, units)):
        unit, is_mixed = None, False
        notice = Notice("suspect_values", f"Column {quoted(name)} mixes {listed(units)}; convert it to one.", name)
    elif unit == PERCENT and np.any(values[found.units == ""] > 0):
        signed = values[found.units == PERCENT] / 100
        span = float(np.nanmin(signed, initial=0)), float(np.nanmax(signed, initial=0))
        detail = f"Column {quoted(name)} has % on some values alone. The others count as percent too, unless they fit"
        notice = Notice("suspect_values", f"{detail} as fractions; write the sign on all to be sure.", name)
    notation = Notation(decimal, unit, span)
    values = in_unit(values, found.units, notation)
    if BILLION in units and not is_mixed and unit is None:
        values[found.units == BILLION] = np.nan
    stray = np.isnan(values) & ~is_missing_word(texts)
    are_units = is_mixed and 1 < len(units) <= _MAX_MIXED_UNITS and max(map(len, units)) > 1
    mixed = units if are_units and not np.any(stray & ~found.is_number) and counts.total() > len(units) else []
    if is_mixed and found.is_scaled.any():
        stray |= found.is_scaled
    return Reading(levels, found, notation, values, stray, mixed, notice)


def _decimal(column: Column, texts: pa.Array, found: Written) -> tuple[Decimal | None, Notice | None]:
    """The column's own values settle the mark, and failing that its file."""
    point, comma = found.values["."], found.values[","]
    misses = int(np.isnan(point).sum()), int(np.isnan(comma).sum())
    is_open = bool(np.any(np.abs(point - comma) > 0))
    if misses[0] != misses[1]:
        return "," if misses[0] > misses[1] else "." if is_open else None, None
    if not is_open or column.decimal_is_stated:
        return column.decimal if is_open or column.decimal == "," else None, None
    dotted = pc.match_substring_regex(texts, GROUPED_BY_DOTS).to_numpy(zero_copy_only=False)
    if not dotted.any():
        return column.decimal or (None if column.decimal_is_open else "."), None
    # With three fixed decimals 870 would be 870.000, and with the fewest digits 2.480 would be 2.48.
    has_whole = np.any((point == comma) & (point >= 100))
    is_unmarked = column.decimal is None and column.decimal_is_open
    if has_whole and (is_unmarked or np.any(comma[dotted] % 10 == 0)):
        return ",", None
    if column.decimal == "," or not (is_unmarked or any(map(is_currency, set(found.units) - {"$", "£"}))):
        return column.decimal or ".", None
    detail = f"In column {quoted(column.name)}, the dot in {quoted(texts[int(dotted.argmax())].as_py())} is read as a"
    advice = "If it stands for thousands, send the file with decimal=comma in the query string."
    return ".", Notice("type_inferred", f"{detail} decimal point. {advice}", column.name)
