"""Decides a column's type from all of its values."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.cells import depth, nested_cells
from fitserve.data.clock import SECONDS_A_DAY, SECONDS_IN, parts_on_a_clock, seconds_of
from fitserve.data.column_names import names_contact, names_duration, names_identifier
from fitserve.data.dates import holds_dates
from fitserve.data.levels import Levels, distinct
from fitserve.data.notations import GROUPED_BY_DOTS, Reading, learn_reading
from fitserve.data.numbers import plain_numbers
from fitserve.data.pictures import is_picture
from fitserve.data.table import Column, as_text, folded
from fitserve.data.typed import Typed
from fitserve.data.types import TypeName
from fitserve.data.whole_numbers import looks_like_codes, other_meaning
from fitserve.data.words import rough_words
from fitserve.data.words_for import means_missing
from fitserve.data.written_dates import readings_of
from fitserve.data.written_numbers import written
from fitserve.notices import Notice
from fitserve.wording import listed, quoted

_FLOAT = pa.float64()
_SAMPLE = 500
_FEW_WHOLE_NUMBERS = 12
_MIN_SHARE_OF_DATES = 0.8  # And of times.
_FIRST_LOOK = 12
TAG_SEPARATORS = ";|"
_MIN_SHARE_JOINED, _MIN_CELLS_A_TAG, _MAX_WORDS_A_TAG = 0.2, 1.5, 4
_MAY_GROUP = re.compile(r"-?\d{1,3}(\.\d{3})?")
_CODE_OR_VERSION = re.compile(
    r"[\d.]{1,5}|\d+(\.\d+)?|\d\.\d+\.\d\d"
)  # Digits alone may be a code, and 1.2.10 a version.


def infer(column: Column, is_feature: bool = True) -> Typed:
    """Only a feature can be tags, or have its numbers taken for dates or codes."""
    typed = _by_values(column, is_feature)
    if typed.type != "number" or not is_feature or typed.reading is not None:
        return typed
    name, numbers = column.name, typed.column.cells if typed.column.numbers is None else typed.column.numbers
    if (meaning := other_meaning(name, numbers)) is None:
        return typed
    detail = f"Column {quoted(name)} is taken as {'dates' if meaning == 'date' else 'codes'}, by its name and values."
    notice = Notice("type_inferred", f'{detail} If it holds amounts, give it the type "number".', name)
    return Typed(column, meaning, notice=notice)


def as_time(column: Column, kind: TypeName | None, levels: Levels | None = None) -> Typed:
    """With no kind, a column is of times of day if every value could be one and its name does not say otherwise."""
    if not column.holds_text:
        return Typed(column, kind or "duration", clock="h:mm")
    name, levels = column.name, levels or distinct(column)
    texts = [text for text in _sample(levels).to_pylist() if not math.isnan(seconds_of(text))]
    parts = set(map(parts_on_a_clock, texts))
    is_in_a_day = 0 not in parts and max(map(seconds_of, texts), default=0) <= SECONDS_A_DAY
    kind = kind or ("time_of_day" if is_in_a_day and not names_duration(name) else "duration")
    if kind == "time_of_day" or 2 not in parts:
        return Typed(column, kind, levels, clock="h:mm")
    if 3 in parts:  # Beside 1:02:10, 58:30 is minutes and seconds.
        return Typed(column, kind, levels, clock="m:ss")
    detail = f"In {quoted(name)}, a duration such as {quoted(texts[0])} is read as hours and minutes."
    notice = Notice("type_inferred", f"{detail} If it is minutes and seconds, write the hours too: 0:03:45.", name)
    return Typed(column, kind, levels, notice=notice, clock="h:mm")


def _by_values(column: Column, is_feature: bool) -> Typed:
    if column.cells.type == _FLOAT or pa.types.is_integer(column.cells.type):  # By far the commonest in a wide table.
        return Typed(column, "number")
    if pa.types.is_boolean(column.cells.type):
        return Typed(column, "category")
    if holds_dates(column):
        return Typed(column, "date")
    if pa.types.is_duration(column.cells.type):
        return as_time(column, "duration")
    if nested := nested_type(column):
        return Typed(column, nested)
    column = column.as_text()
    if column.numbers is not None or not column.holds_text:
        return Typed(column, "category" if plain_numbers(column) is None else "number")
    typed = _infer_from_text(column, is_feature)
    if typed.type == "number" and not column.untyped and typed.notice is None and not typed.notation.unit:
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
    if not len(head) or (column.holds_text and not (head[0].as_py().startswith("[") or is_picture(head[0].as_py()))):
        return None
    cells = nested_cells(replace(column, cells=head))
    if all(isinstance(cell, str) for cell in cells):
        return "image" if is_picture(cells[0]) else None
    if not all(isinstance(cell, list) for cell in cells):
        return None
    deepest = max(map(depth, cells))
    numbers = all(isinstance(value, int | float | None) for cell in cells for value in cell)
    return "image" if deepest > 2 else "vector" if numbers and len(set(map(len, cells))) == 1 else "sequence"


def _sample(levels: Levels) -> pa.Array:
    return levels.values[:: max(1, len(levels.values) // _SAMPLE)]


def _mostly(holds: Callable[[str], bool], sample: pa.Array) -> bool:
    """A stray value does not make a category of dates or times. A first look rules out most other columns."""
    texts = [text for text in sample.to_pylist() if not means_missing(text)]
    return any(map(holds, texts[:_FIRST_LOOK])) and sum(map(holds, texts)) >= _MIN_SHARE_OF_DATES * len(texts)


def _is_date(text: str) -> bool:
    return not _CODE_OR_VERSION.fullmatch(text) and not all(map(math.isnan, readings_of(text)))


def _is_season(text: str) -> bool:
    """Such as 2010/11."""
    found = re.fullmatch(r"(\d{4})[-/](\d\d)", text)
    return means_missing(text) or (found is not None and (int(found[1]) + 1) % 100 == int(found[2]))


def _is_time(text: str) -> bool:
    """Alone, 5m may be metres, and 3d anything."""
    return not math.isnan(seconds_of(text)) and not re.fullmatch(r"(?i)[\d.,]+ ?m|[\d.,]+[dws]", text)


def _may_group_by_dots(column: Column) -> bool:
    """Tells whether plain floats such as 2.480 could be thousands. The first cell rules out most columns."""
    if column.decimal == "," or (column.decimal is None and column.decimal_is_open):
        return pc.any(pc.match_substring(column.cells, ".")).as_py()
    if column.decimal_is_stated or not _MAY_GROUP.fullmatch(column.cells[0].as_py() or "0"):
        return False
    head = column.cells.slice(0, _SAMPLE).drop_null()
    dotted = head.filter(pc.match_substring(head, "."))
    return 0 < len(dotted) < len(head) and pc.all(pc.match_substring_regex(dotted, GROUPED_BY_DOTS)).as_py()


def _infer_from_text(column: Column, is_feature: bool) -> Typed:
    levels, plain = None, column
    if pa.types.is_dictionary(column.cells.type):  # Its values are tried first, since few such columns are numbers.
        levels = distinct(column)
        if plain_numbers(Column(column.name, pa.chunked_array([levels.values]))) is not None:
            plain = replace(column, cells=column.cells.cast(pa.large_string()))
    if (numbers := plain_numbers(plain)) is not None and not _may_group_by_dots(plain):
        if looks_like_codes(plain.cells):
            return Typed(column, "category")
        return Typed(replace(plain, numbers=numbers), "number")
    sample = _sample(levels := levels or distinct(column))
    if pc.sum(pc.match_substring_regex(sample, r"^.{0,20}\d.{0,50}$"), min_count=0).as_py() * 10 >= len(sample):
        if _mostly(_is_date, sample) and not all(map(_is_season, sample.to_pylist())):
            return Typed(column, "date", levels)
        if not names_contact(column.name) and (typed := _as_amounts(column, levels, sample)):
            return typed
    if is_feature and _are_tags(sample):
        return Typed(column, "tags", levels)
    return Typed(column, "text" if _is_free_text(levels, sample) else "category", levels)


def _as_amounts(column: Column, levels: Levels, sample: pa.Array) -> Typed | None:
    """One unit of time, as in 5 min, stays a unit. So a bare number in a request is in that unit."""
    reading = None
    if written(sample).is_number.sum() * 10 >= len(sample) and not looks_like_codes(levels.values):
        reading = learn_reading(column, levels)
        if not reading.stray.any() and reading.notation.unit not in ("am", "pm"):
            return Typed(column, "number", levels, reading, reading.notice)
    keeps_unit = reading is not None and reading.notation.unit in SECONDS_IN
    strays = levels.values.filter(reading.stray)[:_SAMPLE].to_pylist() if reading else []
    if _mostly(_is_time, sample) and (not keeps_unit or any(map(_is_time, strays))):
        return as_time(column, None, levels)
    if reading is not None and reading.mixed_units:
        detail = f"Column {quoted(column.name)} mixes the units {listed(reading.mixed_units)}, so it is read as labels."
        notice = Notice("suspect_values", f"{detail} Convert it to one unit.", column.name)
        return Typed(column, "category", levels, notice=notice)
    return None if reading is None else _despite_strays(column, reading)


def _despite_strays(column: Column, reading: Reading) -> Typed | None:
    """A stray word does not make a category of a number column: it is an error once the column is used."""
    levels, found = reading.levels, reading.values[~np.isnan(reading.values)]
    stray_rows, number_rows = (levels.spread(mask, False).sum() for mask in (reading.stray, ~np.isnan(reading.values)))
    if reading.notation.unit and len(found) <= _FEW_WHOLE_NUMBERS:  # Such as 1 year, 2 years and 10+ years.
        return None
    if reading.stray.sum() * 3 > len(found) or (stray_rows * 3 > number_rows and reading.stray.sum() > 3):
        return None
    if len(found) > _FEW_WHOLE_NUMBERS or (found % 1).any() or len(found) == number_rows:
        return Typed(column, "number", levels, reading)
    word = quoted(levels.values[int(reading.stray.argmax())].as_py())
    detail = f"Column {quoted(column.name)} is taken as a category, since it holds {word} beside a few whole numbers."
    return Typed(column, "category", levels, notice=Notice("type_inferred", detail, column.name))


def _are_tags(sample: pa.Array) -> bool:
    """Many cells join short parts, and those parts come again in other cells."""
    joined = pc.sum(pc.match_substring_regex(sample, rf"\S\s*[{TAG_SEPARATORS}]\s*\S"), min_count=0).as_py()
    if joined < max(_MIN_SHARE_JOINED * len(sample), 2):
        return False
    cells = [set(map(folded, re.split(f"[{TAG_SEPARATORS}]", text))) - {""} for text in sample.to_pylist()]
    tags = set[str]().union(*cells)
    is_short = sum(len(tag.split()) for tag in tags) <= _MAX_WORDS_A_TAG * len(tags)
    return is_short and sum(map(len, cells)) >= _MIN_CELLS_A_TAG * len(tags) and len(tags) <= len(cells) + 1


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
    named = names_identifier(typed.column.name)
    if typed.type == "number":
        if not named:
            return False
        values = typed.numbers()
        if len(values) < 3 or (values % 1 != 0).any():
            return False
        return len(np.unique(values)) == len(values)
    if typed.type != "category" or (typed.notice is not None and typed.notice.code == "suspect_values"):
        return False
    levels = typed.levels()
    present = int((levels.codes >= 0).sum())
    return len(levels.values) == present and present >= (3 if named else 20)
