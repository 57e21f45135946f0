"""Numbers as people write them: 1,250.50 or 1.250,50, $12, 7 %, (3), n/a."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array, first
from fitserve.data.levels import Levels, distinct
from fitserve.data.table import Column, Decimal
from fitserve.errors import InvalidValue
from fitserve.wording import quoted

MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "nil", "missing", "\\n", "?", ".")
_DASHES = ("-", "--", "–", "—")
LARGEST = 1e100  # Squares and their sums stay finite.

_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)\b)"
_DECORATION = rf"^([-+]?){_SPACE}*{_CURRENCY}{_SPACE}*|{_SPACE}*(?:{_CURRENCY}|%)$"
_GROUPING = {".": rf"(?:,|'|’|{_SPACE})", ",": rf"(?:\.|'|’|{_SPACE})"}
_CODE = r"^0\d+$|^\d{16,}$"  # Leading zeros, or more digits than a float keeps.


def _pattern(decimal: Decimal) -> str:
    group, mark = _GROUPING[decimal], f"[{decimal}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    return rf"^[-+]?(?:(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


@dataclass(frozen=True)
class Reading:
    """A column's distinct texts, read as numbers."""

    levels: Levels
    values: Array  # NaN for what is missing or no number.
    stray: Array  # Which are no number.
    decimal: Decimal | None  # The mark, if some value depends on it.
    ambiguous: int | None  # A value that either mark could read, when nothing says which.


def is_missing_word(texts: pa.Array) -> Array:
    words = pa.array(MISSING_WORDS + _DASHES, texts.type)
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), words).to_numpy(zero_copy_only=False)


def means_missing(text: str) -> bool:
    return text.strip().lower() in ("", *MISSING_WORDS, *_DASHES)


def looks_like_codes(texts: pa.Array | pa.ChunkedArray) -> bool:
    suspects = texts.filter(pc.or_(pc.starts_with(texts, "0"), pc.greater(pc.binary_length(texts), 15)))
    suspects = suspects.filter(pc.ascii_is_decimal(suspects))
    return bool(pc.any(pc.match_substring_regex(suspects, _CODE)).as_py())


def whole_numbers(column: Column) -> Array | None:
    """Gives a complete column of integers in its own type. As floats, small counts would take eight times the room."""
    cells = column.cells
    return cells.to_numpy() if pa.types.is_integer(cells.type) and not cells.null_count else None


def plain_numbers(column: Column) -> pa.ChunkedArray | None:
    """The column as floats, if that needs no look at how they are written."""
    if column.numbers is not None:
        return column.numbers
    kind = column.cells.type
    if pa.types.is_float64(kind):
        return column.cells
    if pa.types.is_integer(kind) or pa.types.is_null(kind) or pa.types.is_boolean(kind):
        return column.cells.cast(pa.float64(), safe=False)
    if not column.holds_text or column.decimal == ",":
        return None

    def cast(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if column.blanks and not pa.types.is_dictionary(kind):
            cells = pc.if_else(pc.is_in(cells, pa.array(column.blanks, kind)), None, cells)
        return cells.cast(pa.float64())

    try:
        cast(column.cells.slice(0, 100))  # A failing cast runs to the end, so try a few first.
        return cast(column.cells)
    except pa.ArrowInvalid:
        return None


def read_marked(texts: pa.Array) -> dict[Decimal, Array]:
    """The texts' values under each decimal mark; NaN where one is no number."""
    bare = pc.replace_substring(pc.utf8_trim_whitespace(texts), "−", "-")
    if pc.any(wide := pc.match_substring_regex(bare, "[０-９]")).as_py():
        bare = pc.if_else(wide, pc.utf8_normalize(bare, "NFKC"), bare)
    bare = pc.replace_substring_regex(bare, r"^\((.*)\)$|^([^-]*\d)-$", r"-\1\2")
    percent = pc.ends_with(bare, "%").to_numpy(zero_copy_only=False)
    bare = pc.replace_substring_regex(bare, _DECORATION, r"\1")

    def read(decimal: Decimal) -> Array:
        valid = pc.if_else(pc.match_substring_regex(bare, _pattern(decimal)), bare, None)
        digits = pc.replace_substring(pc.replace_substring_regex(valid, _GROUPING[decimal], ""), ",", ".")
        values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.where(percent, values / 100, values)

    return {".": read("."), ",": read(",")}


def read_levels(column: Column, levels: Levels, default: Decimal | None = None) -> Reading:
    """The column's own values settle the decimal mark; failing that its file, and then `default`."""
    texts = levels.values.cast(pa.large_string())
    marked = read_marked(texts)
    misses = {decimal: int(np.isnan(values).sum()) for decimal, values in marked.items()}
    differs = first((marked["."] != marked[","]) & ~(np.isnan(marked["."]) & np.isnan(marked[","])))
    decimal = column.decimal or default
    if misses["."] != misses[","]:
        decimal = "." if misses["."] < misses[","] else ","
    values = marked[decimal or "."]
    comma = first(pc.match_substring(texts, ",").to_numpy(zero_copy_only=False) & ~np.isnan(values))
    stray = np.isnan(values) & ~is_missing_word(texts)
    return Reading(levels, values, stray, None if differs is None else decimal, None if decimal else comma)


def numbers_of(column: Column, reading: Reading) -> Array:
    """Each row's number, or an error that names the first cell in doubt."""
    levels, name = reading.levels, column.name
    if (stray := first(reading.stray)) is not None:
        detail = (
            f"Column {quoted(name)} holds numbers, but {quoted(levels.values[stray].as_py())} is not one. "
            'Correct or empty that cell; if the values are labels, fit with the type "category".'
        )
        raise InvalidValue(detail, name, levels.first_row(stray))
    if reading.ambiguous is not None:
        detail = (
            f"In column {quoted(name)}, the comma in {quoted(levels.values[reading.ambiguous].as_py())} may mark "
            "decimals or thousands. Send the file with decimal=comma or decimal=point in the query string."
        )
        raise InvalidValue(detail, name, levels.first_row(reading.ambiguous))
    return levels.spread(reading.values, np.nan)


def read_numbers(column: Column, default: Decimal | None = None) -> Array:
    """Each row's number; NaN where it is missing."""
    plain = None if default == "," and column.holds_text and column.decimal is None else plain_numbers(column)
    if plain is not None:
        return plain.to_numpy()
    return numbers_of(column, read_levels(column, distinct(column), default))


def require_in_range(name: str, values: Array) -> bool:
    """Refuses infinities and their like. Returns whether any value is missing."""
    if values.dtype.kind != "f" or np.vdot(values, values) < LARGEST**2:
        return False
    if (row := first(np.abs(values) > LARGEST)) is not None:
        detail = f"Column {quoted(name)} holds {values[row]}; a number must lie within ±{LARGEST:g}."
        raise InvalidValue(detail, name, row)
    return bool(np.isnan(values).any())
