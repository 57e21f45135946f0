"""Decides a column's type from all of its values."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.cells import depth, nested_cells
from fitserve.data.dates import DateOrder, holds_dates, learn_days, readings_of
from fitserve.data.levels import Levels, distinct
from fitserve.data.numbers import (
    Reading,
    looks_like_codes,
    means_missing,
    numbers_of,
    plain_numbers,
    read_levels,
    read_numbers,
)
from fitserve.data.pictures import SIGNATURES
from fitserve.data.table import Column, Decimal, as_text
from fitserve.data.types import TypeName
from fitserve.data.words import rough_words
from fitserve.notices import Notice
from fitserve.wording import quoted

_FLOAT = pa.float64()
_SAMPLE = 500
_FEW_WHOLE_NUMBERS = 12
_MIN_SHARE_OF_DATES = 0.8
_CODE_OR_VERSION = re.compile(r"\d+|\d\.\d+\.\d\d")  # Eight digits alone may be a code, and 1.2.10 a version.
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|ids|uuid|guid|key|index|idx|row|rows?_?n(um|umber|ames?)?|rowid|no|nr|serial)\W*$"
    r"|^(id[\W_]|unnamed|#$|__index_level|(column|field)[ _]?1$|\.\.\.1$))|[a-z](Id|ID)$"
)


@dataclass(frozen=True)
class Typed:
    """A column, its type, and whatever was worked out on the way."""

    column: Column
    type: TypeName
    known_levels: Levels | None = None
    reading: Reading | None = None
    notice: Notice | None = None

    def levels(self) -> Levels:
        return self.known_levels or distinct(self.column)

    def numbers(self) -> Array:
        return numbers_of(self.column, self.reading) if self.reading else read_numbers(self.column)

    def days(self, order: DateOrder | None = None) -> Array:
        """Counts from 1970. With no order, the column's own values settle it."""
        return learn_days(self.column, order, self.known_levels)[1]

    @property
    def decimal(self) -> Decimal | None:
        return self.reading.decimal if self.reading else None


def infer(column: Column) -> Typed:
    if column.cells.type == _FLOAT or pa.types.is_integer(column.cells.type):  # By far the commonest in a wide table.
        return Typed(column, "number")
    if pa.types.is_boolean(column.cells.type):
        return Typed(column, "category")
    if holds_dates(column):
        return Typed(column, "date")
    if nested := nested_type(column):
        return Typed(column, nested)
    column = column.as_text()
    if column.numbers is not None or not column.holds_text:
        return Typed(column, "category" if plain_numbers(column) is None else "number")
    typed = _infer_from_text(column)
    if typed.type == "number" and not column.untyped:
        detail = (
            f'Column {quoted(column.name)} holds numbers as strings. If they are labels, give it the type "category".'
        )
        return replace(typed, notice=Notice("type_inferred", detail, column.name))
    return typed


def nested_type(column: Column) -> TypeName | None:
    """Judged by the first cells; the encoder then holds every row to it."""
    if pa.types.is_large_binary(column.cells.type):
        return nested_type(replace(column, cells=as_text(column.cells.drop_null().slice(0, 1))))
    if column.numbers is not None or not (column.holds_text or pa.types.is_nested(column.cells.type)):
        return None
    head = column.cells.slice(0, 50).drop_null()
    head = head if len(head) else column.cells.drop_null().slice(0, 50)
    if not len(head) or (column.holds_text and not head[0].as_py().startswith(("[", *SIGNATURES))):
        return None
    cells = nested_cells(replace(column, cells=head))
    if all(isinstance(cell, str) for cell in cells):
        return "image" if cells[0].startswith(SIGNATURES) else None
    if not all(isinstance(cell, list) for cell in cells):
        return None
    deepest = max(map(depth, cells))
    numbers = all(isinstance(value, int | float | None) for cell in cells for value in cell)
    return "image" if deepest > 2 else "vector" if numbers and len(set(map(len, cells))) == 1 else "sequence"


def _are_dates(sample: pa.Array) -> bool:
    """A stray value does not make a category of a date column either."""
    if not pc.any(pc.match_substring_regex(sample, r"^.{0,12}\d[^\d]{1,12}\d\d.{0,30}$|^[A-Za-z]+\W+\d{4}$")).as_py():
        return False
    texts = [text for text in sample.to_pylist() if not means_missing(text)]
    dates = sum(not _CODE_OR_VERSION.fullmatch(text) and not all(map(math.isnan, readings_of(text))) for text in texts)
    return dates > 0 and dates >= _MIN_SHARE_OF_DATES * len(texts)


def _infer_from_text(column: Column) -> Typed:
    if not pa.types.is_dictionary(column.cells.type) and (numbers := plain_numbers(column)) is not None:
        if looks_like_codes(column.cells):
            return Typed(column, "category")
        return Typed(replace(column, numbers=numbers), "number")
    levels = distinct(column)
    sample = levels.values[:: max(1, len(levels.values) // _SAMPLE)]
    if pc.sum(pc.match_substring_regex(sample, r"^.{0,5}\d.{0,30}$"), min_count=0).as_py() * 10 >= len(sample):
        reading = read_levels(column, levels)
        if not looks_like_codes(levels.values) and (typed := _as_numbers(column, reading)):
            return typed
    if _are_dates(sample):
        return Typed(column, "date", levels)
    return Typed(column, "text" if _is_free_text(levels, sample) else "category", levels)


def _as_numbers(column: Column, reading: Reading) -> Typed | None:
    """A stray word does not make a category of a number column: it is an error once the column is used."""
    levels, found = reading.levels, reading.values[~np.isnan(reading.values)]
    if not reading.stray.any():
        return Typed(column, "number", levels, reading)
    stray_rows, number_rows = (levels.spread(mask, False).sum() for mask in (reading.stray, ~np.isnan(reading.values)))
    if reading.stray.sum() * 3 > len(found) or (stray_rows * 3 > number_rows and reading.stray.sum() > 3):
        return None
    if len(found) > _FEW_WHOLE_NUMBERS or (found % 1).any() or len(found) == number_rows:
        return Typed(column, "number", levels, reading)
    word = quoted(levels.values[int(reading.stray.argmax())].as_py())
    detail = f"Column {quoted(column.name)} is taken as a category, since it holds {word} beside a few whole numbers."
    return Typed(column, "category", levels, notice=Notice("type_inferred", detail, column.name))


def _is_free_text(levels: Levels, sample: pa.Array) -> bool:
    """Free text runs to several words and seldom repeats; short phrases count if they share their words."""
    if len(sample) < 4:
        return False
    words = [word for text in sample.to_pylist() for word in rough_words(text[:1000])]
    length, count = len(words) / len(sample), len(levels.values)
    if count * 2 > (levels.codes >= 0).sum():
        return length >= 3 or (length > 1.5 and len(set(words)) * 2 < len(words))
    return length >= 5 and count > 20


def is_identifier(typed: Typed) -> bool:
    """Row numbers and keys: no value repeats and, for numbers, the name says so too."""
    named = bool(_IDENTIFIER_NAME.search(typed.column.name))
    if typed.type == "number":
        if not named:
            return False
        values = typed.numbers()
        if len(values) < 3 or (values % 1 != 0).any():
            return False
        return len(np.unique(values)) == len(values)
    if typed.type != "category":
        return False
    levels = typed.levels()
    present = int((levels.codes >= 0).sum())
    return len(levels.values) == present and present >= (3 if named else 20)
