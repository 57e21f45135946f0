"""Reads a column as numbers, in the notation that training learned. A cell's value never depends on the other rows."""

import math
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from fitserve.data.arrays import Array, first
from fitserve.data.clock import CLOCKS, SECONDS_IN, seconds_of
from fitserve.data.levels import Levels, distinct
from fitserve.data.table import Column, Decimal
from fitserve.data.words_for import BLANKS, answer_of, is_missing_word
from fitserve.data.written_numbers import BILLION, PERCENT, Written, is_currency, written
from fitserve.errors import InvalidValue
from fitserve.wording import quoted

LARGEST = 1e100  # Squares and their sums stay finite.
_MARGIN = 2  # A reading is plausible up to this factor beyond the training range.
_TICKS_A_SECOND = 1e6


class Notation(Struct, frozen=True):
    """What training learned of how a column writes its numbers."""

    decimal: Decimal | None = None  # It is None if nothing showed the mark.
    unit: str | None = None  # Such as kg, $ or %; or for seconds, one of `CLOCKS`.
    range: tuple[float, float] | None = None  # It chooses between two readings of a cell.
    placeholders: list[float] = []  # Numbers that mean missing.
    counts_microseconds: bool = False  # A model of an earlier format read Arrow's durations so.

    @property
    def changes_bare_numbers(self) -> bool:
        return self.unit == PERCENT or bool(self.placeholders)

    def of_bare(self, values: Array) -> Array:
        """Reads numbers that came with no unit."""
        if self.placeholders:
            values = np.where(np.isin(values, self.placeholders), np.nan, values)
        return self.likelier(values, values / 100) if self.unit == PERCENT else values

    def likelier(self, usual: Array, other: Array) -> Array:
        return np.where(self.is_plausible(other) & ~self.is_plausible(usual), other, usual)

    def is_plausible(self, values: Array) -> Array:
        if self.range is None:
            return np.zeros(len(values), bool)
        low, high = self.range
        return (values >= min(low * _MARGIN, low / _MARGIN)) & (values <= max(high * _MARGIN, high / _MARGIN))


UNLEARNED = Notation()


def read_numbers(column: Column, notation: Notation = UNLEARNED) -> Array:
    """Gives each row's number, or NaN. The error names the first cell in doubt."""
    if pa.types.is_duration(column.cells.type):
        ticks = column.cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()
        return ticks if notation.counts_microseconds else ticks / _TICKS_A_SECOND / _seconds_in(notation)
    if (plain := plain_numbers(column)) is not None and not _may_be_grouped(
        column, notation, values := plain.to_numpy()
    ):
        return notation.of_bare(values)
    levels = distinct(column)
    return numbers_at(column, notation, levels, written(levels.values))


def numbers_at(column: Column, notation: Notation, levels: Levels, found: Written) -> Array:
    """`found` is what `written` makes of the levels."""
    values = in_unit(_under_its_mark(column, notation, levels, found), found.units, notation)
    texts = levels.values.cast(pa.large_string())
    for index in np.flatnonzero(
        np.isnan(values) & ~is_missing_word(texts) & ~_is_placeholder(found, notation)
    ).tolist():
        values[index] = _of_words(text := texts[index].as_py(), notation)
        if math.isnan(values[index]):
            raise InvalidValue(_no_number(column.name, text, notation), column.name, levels.first_row(index))
    return levels.spread(values, np.nan)


def in_unit(values: Array, units: Array, notation: Notation) -> Array:
    """Gives NaN for a value in a foreign unit. A column that had no unit takes a percent, and any currency."""
    found = np.full(len(values), np.nan)
    for unit in set(units):
        own = values[which := units == unit]
        if not unit:
            found[which] = notation.of_bare(own)
        elif unit == PERCENT and notation.unit in (None, PERCENT):
            found[which] = own / 100 if notation.unit else notation.likelier(own / 100, own)
        elif unit == notation.unit or (notation.unit is None and is_currency(unit)):
            found[which] = np.where(np.isin(own, notation.placeholders), np.nan, own)
        elif unit == BILLION and (notation.unit is None or is_currency(notation.unit)):
            found[which] = np.where(notation.is_plausible(own * 1e9) | (notation.range is None), own * 1e9, np.nan)
    return found


def whole_numbers(column: Column) -> Array | None:
    """Gives a complete column of integers in its own type. As floats, small counts would take eight times the room."""
    cells = column.cells
    return cells.to_numpy() if pa.types.is_integer(cells.type) and not cells.null_count else None


def plain_numbers(column: Column) -> pa.ChunkedArray | None:
    """The column as floats, if every cell is one as programs write them."""
    if column.numbers is not None:
        return column.numbers
    kind = column.cells.type
    if pa.types.is_float64(kind):
        return column.cells
    if pa.types.is_integer(kind) or pa.types.is_null(kind) or pa.types.is_boolean(kind):
        return column.cells.cast(pa.float64(), safe=False)
    if not column.holds_text or pa.types.is_dictionary(kind):
        return None

    def without_blanks(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.if_else(pc.is_in(cells, pa.array(BLANKS, kind)), None, cells)

    head = column.cells.slice(0, 100)  # A failing cast runs to the end, so try a few first.
    for cleaned in (lambda cells: cells, without_blanks):
        with suppress(pa.ArrowInvalid):
            cleaned(head).cast(pa.float64())
            return cleaned(column.cells).cast(pa.float64())
    return None


def require_in_range(name: str, values: Array) -> bool:
    """Refuses infinities and their like. Returns whether any value is missing."""
    if values.dtype.kind != "f" or np.vdot(values, values) < LARGEST**2:
        return False
    if (row := first(np.abs(values) > LARGEST)) is not None:
        detail = f"Column {quoted(name)} holds {values[row]}; a number must lie within ±{LARGEST:g}."
        raise InvalidValue(detail, name, row)
    return bool(np.isnan(values).any())


def _may_be_grouped(column: Column, notation: Notation, values: Array) -> bool:
    """Tells whether a text such as 1.100, which was read as a plain float, could mean eleven hundred."""
    if not column.holds_text:
        return False
    if "," in (column.decimal, notation.decimal) or (column.decimal_is_open and column.decimal is None):
        return pc.any(pc.match_substring(column.cells.cast(pa.large_string()), ".")).as_py()
    if notation.range is None or notation.range[0] <= _MARGIN:
        return False
    return bool(np.any(notation.is_plausible(values * 1000) & ~notation.is_plausible(values)))


def _under_its_mark(column: Column, notation: Notation, levels: Levels, found: Written) -> Array:
    """Most texts can be read under one mark alone. For the others the training range decides, and then the marks."""
    point, comma = found.values["."], found.values[","]
    values, open_ = np.where(np.isnan(point), comma, point), np.abs(point - comma) > 0
    if column.decimal_is_stated and column.decimal is not None:
        return np.where(open_, found.values[column.decimal], values)
    scale = np.where(found.units == PERCENT, 100, 1)
    by_point, by_comma = notation.is_plausible(point / scale), notation.is_plausible(comma / scale)
    if (
        column.decimal_is_open and notation.decimal is not None
    ):  # Such a file is most likely of the training file's kind.
        by_point, by_comma = by_point & (notation.decimal == "."), by_comma & (notation.decimal == ",")
    values, open_ = np.where(open_ & by_comma & ~by_point, comma, values), open_ & (by_point == by_comma)
    if len(marks := {notation.decimal, column.decimal} - {None}) == 1:
        return np.where(open_ & ("," in marks), comma, values)
    if marks and notation.range is None:  # A model of an earlier format went by the file.
        return np.where(open_ & (column.decimal == ","), comma, values)
    has_comma = np.abs(point) > np.abs(comma)
    doubtful = open_ & (bool(marks) | (column.decimal_is_open & (has_comma | by_comma)))
    if (index := first(doubtful)) is not None:
        detail = (
            f"In column {quoted(column.name)}, the mark in {quoted(levels.values[index].as_py())} may stand for "
            "decimals or thousands. Send the file with decimal=comma or decimal=point in the query string."
        )
        raise InvalidValue(detail, column.name, levels.first_row(index))
    return values


def _is_placeholder(found: Written, notation: Notation) -> Array:
    return np.isin(found.values["."], notation.placeholders) | np.isin(found.values[","], notation.placeholders)


def _of_words(text: str, notation: Notation) -> float:
    """Reads a clock or a duration, and for a column of 0 and 1 also yes and no."""
    if notation.unit in CLOCKS:
        return seconds_of(text, notation.unit)
    if notation.range == (0, 1) and (answer := answer_of(text)) is not None:
        return answer
    is_duration = text.lstrip("-").startswith("P") or (notation.unit in SECONDS_IN and notation.unit != "m")
    return seconds_of(text) / _seconds_in(notation) if is_duration else math.nan


def _seconds_in(notation: Notation) -> float:
    return SECONDS_IN.get(notation.unit or "", 1)


def _no_number(name: str, text: str, notation: Notation) -> str:
    if notation.unit in CLOCKS:
        return f"Column {quoted(name)} holds times, but {quoted(text)} is not one. Write it as 1:30:00, or in seconds."
    held = f"numbers in {notation.unit}" if notation.unit else "numbers"
    return (
        f"Column {quoted(name)} holds {held}, but {quoted(text)} is not one. "
        'Correct or empty that cell; if the values are labels, fit with the type "category".'
    )
