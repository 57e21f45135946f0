"""A column seen as its distinct values."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.table import Column, folded
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import listed, quoted

Label = bool | int | float | str
MISSING = -1
_MOST_TIDIED = 2000

_PADDED_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))(?:[.,](\d*?)0*)")


@dataclass(frozen=True)
class Levels:
    values: pa.Array  # Distinct, and none is missing.
    codes: Array  # Each row's index into `values`, or MISSING.

    def spread(self, per_value: Array, missing: float) -> Array:
        """Gives each row the entry of its value."""
        return np.append(per_value, np.array(missing, per_value.dtype)).take(self.codes)

    def mapped(self, value_of: Callable[[str], float]) -> Array:
        """Gives each row the number for its text, or NaN. An error about a text points at its first row."""
        values = []
        try:
            for text in self.spellings():
                values.append(value_of(text))
        except InvalidValue as error:
            error.row = self.first_row(len(values))
            raise
        return self.spread(np.array(values, float), np.nan)

    def blanks_among(self, column: Column) -> list[str]:
        """The values that mean missing in this file. Among codes such as ZA and BW, NA is one of them."""
        if not column.blanks or not column.holds_text:
            return []
        found = pc.is_in(self.values, pa.array(column.blanks, self.values.type))
        codes = pc.match_substring_regex(self.values.filter(pc.invert(found)), r"^[A-Z]{2,5}$")
        among_codes = len(codes) and pc.mean(codes).as_py() >= 0.5
        return [word for word in self.values.filter(found).to_pylist() if not (among_codes and word == "NA")]

    def without(self, words: Sequence[str]) -> "Levels":
        """Those values count as missing."""
        return (
            self.renamed(pc.if_else(pc.is_in(self.values, pa.array(words, self.values.type)), None, self.values))
            if words
            else self
        )

    def tidied(self, column: Column, notices: list[Notice]) -> "Levels":
        """Merges spellings that differ only in case, spaces or Unicode form, into the commonest.

        Case may well matter in short or numerous codes, so those stay apart.
        """
        found = self.without(self.blanks_among(column))
        if not column.holds_text or len(found.values) > _MOST_TIDIED:
            return found
        spellings, commonest = found.spellings(), dict[str, str]()
        keys = [key if len(key := folded(text)) > 2 else unicodedata.normalize("NFKC", text) for text in spellings]
        if len(set(keys)) == len(keys):
            return found
        for index in np.argsort(-np.bincount(found.codes + 1)[1:], kind="stable").tolist():
            commonest.setdefault(keys[index], spellings[index])
        others = [text for text, key in zip(spellings, keys, strict=True) if text != commonest[key]]
        detail = f"In {quoted(column.name)}, merged with a value of other case or spacing: {listed(others)}."
        notices.append(Notice("type_inferred", detail, column.name))
        return found.renamed(pa.array([commonest[key] for key in keys], found.values.type))

    def renamed(self, values: pa.Array) -> "Levels":
        """With a new value, or null, for each; those that are now equal are merged."""
        merged = values.dictionary_encode()
        if len(merged.dictionary) == len(values):
            return Levels(values, self.codes)
        return Levels(merged.dictionary, self.spread(merged.indices.fill_null(MISSING).to_numpy(), MISSING))

    def first_row(self, value: int) -> int:
        return int((self.codes == value).argmax())

    def spellings(self) -> list[str]:
        values = self.values.to_pylist()
        return values if pa.types.is_large_string(self.values.type) else [spelling(value) for value in values]


def spelling(value: object) -> str:
    """One text for a value, whichever format carried it: 2.0 and 2 are both "2"."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else str(value)


def distinct(column: Column) -> Levels:
    if pa.types.is_nested(column.cells.type):
        row = pc.index(column.cells.is_valid(), True).as_py()
        detail = f"Column {quoted(column.name)} holds lists or objects; send one plain value a row, or leave it out."
        raise InvalidValue(detail, column.name, max(row, 0))
    column = column.as_text()
    cells = column.cells.cast(pa.string()) if pa.types.is_null(column.cells.type) else column.cells
    encoded = cells.dictionary_encode().unify_dictionaries().combine_chunks()
    values = encoded.dictionary
    indices = encoded.indices.cast(pa.int32())
    codes = (indices.fill_null(MISSING) if indices.null_count else indices).to_numpy()
    if column.holds_text:
        values = values.cast(pa.large_string())
        trimmed = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.equal(trimmed, ""), None, trimmed if column.untyped else values)
    elif pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))  # Adding 0 turns -0.0 into 0.0.
    if pa.types.is_dictionary(cells.type):
        # A stored dictionary may list values that these rows lack.
        used = np.zeros(len(values) + 1, bool)
        used[codes] = True
        values = pc.if_else(used[:-1], values, None)
    if column.untyped and column.holds_text and 2 < len(values) < 12:
        # TRUE, True and true are one answer, spelt as it first was.
        keys = pc.utf8_lower(values)
        answers = pc.is_in(keys, pa.array(["true", "false", "yes", "no"], keys.type))
        values = pc.if_else(answers, values.take(pc.index_in(keys, keys)), values)
    return Levels(values, codes).renamed(values)


class Matcher:
    """Finds values among known ones: as spelt or, where only one fits, loosely (" Yes" is "yes", "2.0" is "2")."""

    def __init__(self, known: Sequence[str]) -> None:
        self._exact = {text: index for index, text in enumerate(known)}
        self.unknown = len(known)

    def index(self, text: str) -> int:
        found = self._exact.get(text)
        return self._loose.get(_loosely(text), self.unknown) if found is None else found

    def indices(self, texts: Sequence[str]) -> Array:
        return np.fromiter(map(self.index, texts), np.int32, len(texts))

    @cached_property
    def _loose(self) -> dict[str, int]:
        loose: dict[str, int] = {}
        for text, index in self._exact.items():
            key = _loosely(text)
            loose[key] = self.unknown if key in loose else index
        return loose


def _loosely(text: str) -> str:
    text = folded(text)
    number = _PADDED_DECIMAL.fullmatch(text)
    return f"{number[1]}.{number[2]}".rstrip(".") if number else text
