"""A column seen as its distinct values."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.table import Column, folded
from fitserve.data.words_for import ANSWERS, BLANKS, answer_of, are_answers, means_missing
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import listed, quoted

Label = bool | int | float | str
MISSING = -1
_MOST_TIDIED = 2000

_PADDED_NUMBER = re.compile(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?")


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
        """The values that mean missing here. NA does beside yes and no, but among codes such as ZA and BW it is one."""
        if not column.holds_text:
            return []
        found = pc.is_in(self.values, pa.array(BLANKS, self.values.type))
        words, others = self.values.filter(found).to_pylist(), self.values.filter(pc.invert(found))
        if not words or (len(others) < len(ANSWERS) and are_answers(others.to_pylist())):
            return words
        among_codes = len(others) and pc.mean(pc.match_substring_regex(others, r"^[A-Z]{2,5}$")).as_py() >= 0.5
        return [word for word in words if word in column.blanks and not (among_codes and word == "NA")]

    def without(self, words: Sequence[str]) -> "Levels":
        """Those values count as missing."""
        return (
            self.renamed(pc.if_else(pc.is_in(self.values, pa.array(words, self.values.type)), None, self.values))
            if words
            else self
        )

    def tidied(self, column: Column, notices: list[Notice]) -> "Levels":
        """Merges spellings that differ only in case, spaces, Unicode form or the word for yes, into the commonest.

        Case may well matter in short or numerous codes, so those stay apart.
        """
        if not column.holds_text:
            return self
        found = self.renamed(pc.utf8_trim_whitespace(self.values))
        found = found.without(found.blanks_among(column))
        if len(found.values) > _MOST_TIDIED:
            return found
        spellings, commonest = found.spellings(), dict[Any, str]()
        keys: list[Any] = list(map(_merged_as, spellings))
        if are_answers(spellings) and not {"f", "n"} <= set(map(str.lower, spellings)):
            keys = list(map(answer_of, spellings))
        if len(set(keys)) == len(keys):
            return found
        for index in np.argsort(-np.bincount(found.codes + 1)[1:], kind="stable").tolist():
            commonest.setdefault(keys[index], spellings[index])
        others = [text for text, key in zip(spellings, keys, strict=True) if text != commonest[key]]
        detail = f"In {quoted(column.name)}, merged with another spelling of the same value: {listed(others)}."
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
    return Levels(values, codes).renamed(values)


class Matcher:
    """Finds values among known ones: as spelt or, where only one fits, loosely.

    So " Yes" is "yes", "2.0" and "02" are "2", and where the known values are yes and no, "1" is "TRUE".
    """

    def __init__(self, known: Sequence[str]) -> None:
        self._exact = {text: index for index, text in enumerate(known)}
        self.unknown = len(known)

    def index(self, text: str) -> int:
        found = self._exact.get(text)
        if found is None and (found := self._exact.get(text.strip())) is None:
            return self._loose.get(_loosely(text), self.unknown)
        return found

    def indices(self, texts: Sequence[str]) -> Array:
        return np.fromiter(map(self.index, texts), np.int32, len(texts))

    @cached_property
    def _loose(self) -> dict[str, int]:
        loose: dict[str, int] = {}
        for text, index in self._exact.items():
            key = _loosely(text)
            loose[key] = self.unknown if key in loose else index
        if are_answers(words := [text for text in self._exact if not means_missing(text)]) and len(words) == 2:
            by_answer = {answer_of(text): self._exact[text] for text in words}
            loose = {word: by_answer[answer] for word, answer in ANSWERS.items()} | loose
        return loose


def _merged_as(text: str) -> str:
    key = folded(text)
    return key if len(key) > 2 or key == "no" else unicodedata.normalize("NFKC", text)


def _loosely(text: str) -> str:
    text = folded(text)
    number = _PADDED_NUMBER.fullmatch(text)
    return f"{number[1]}{number[2]}.{number[3] or ''}".rstrip(".") if number else text
