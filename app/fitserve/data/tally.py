"""Counts what was unusual in a request's rows, over any number of pieces, and words it once at the end."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, starmap
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from fitserve.data.arrays import Array
from fitserve.notices import Notice, NoticeCode
from fitserve.wording import counted, quoted

MAX_EXAMPLES = 8
Examples = Mapping[str, Sequence[str]]  # By column.
NO_EXAMPLES: Examples = MappingProxyType({})


class Finding(NamedTuple):
    code: NoticeCode
    unit: str  # What is counted.
    wording: str  # It may hold {count}, {column} and {examples}. It shows nothing of the training data.


FILLED_WITH_MEAN = Finding("values_filled", "missing value", "{count} in {column} took the training mean.")
FILLED_WITH_COMMONEST = Finding(
    "values_filled", "missing value", "{count} in {column} took the commonest training level."
)
UNSEEN_LEVEL = Finding(
    "unseen_category", "row", "{column} never held {examples} in training; {count} got the mean effect."
)
UNSEEN_POOLED = Finding(
    "unseen_category", "row", "{column} never held {examples} in training; {count} counted as (other)."
)
UNSEEN_TAG = Finding("unseen_category", "row", "{column} never held {examples} in training; {count} did without.")
OUT_OF_RANGE = Finding(
    "out_of_range",
    "value",
    "{column} has {count} far outside those of training; check the unit. Such answers are unreliable.",
)
NO_KNOWN_WORDS = Finding("no_known_words", "row", "{count} of {column} had no word that the model knows.")


class Tally(dict[tuple[Finding, str], tuple[int, tuple[str, ...]]]):
    """Holds a count and some examples for each finding and column."""

    __slots__ = ()

    def add(self, finding: Finding, column: str, count: int, examples: Sequence[str] = ()) -> None:
        if count:
            before, shown = self.get((finding, column), (0, ()))
            shown = tuple(dict.fromkeys((*shown, *examples)))[: MAX_EXAMPLES + 1] if examples else shown
            self[finding, column] = before + count, shown

    def add_marked(self, finding: Finding, column: str, marked: Array, examples: Examples = NO_EXAMPLES) -> None:
        """Counts the rows of a mask."""
        self.add(finding, column, int(np.count_nonzero(marked)), examples.get(column, ()))

    def notices(self) -> list[Notice]:
        return list(starmap(_notice, self.items()))


class SharedTally(Tally):
    """Stands for the tallies of several requests whose rows were joined, and tells each of its own rows alone."""

    def __init__(self, rows: Sequence[int], examples: Sequence[Examples]) -> None:
        self.tallies, self._examples = [Tally() for _ in rows], examples
        self._starts = None if sum(rows) == len(rows) else list(accumulate(rows[:-1], initial=0))

    def add_marked(self, finding: Finding, column: str, marked: Array, examples: Examples = NO_EXAMPLES) -> None:
        counts = marked if self._starts is None else np.add.reduceat(marked, self._starts, dtype=int)
        for tally, count, own in zip(self.tallies, counts.tolist(), self._examples, strict=True):
            if count:
                tally.add(finding, column, count, own.get(column, ()))


def _notice(key: tuple[Finding, str], value: tuple[int, tuple[str, ...]]) -> Notice:
    count, examples = value
    return _worded(key, count, tuple(map(quoted, examples)) if examples else ())


@lru_cache(maxsize=1024)  # Small requests repeat the same few.
def _worded(key: tuple[Finding, str], count: int, examples: tuple[str, ...]) -> Notice:
    finding, column = key
    shown = ", ".join(examples[:MAX_EXAMPLES]) + " and more" * (len(examples) > MAX_EXAMPLES)
    detail = finding.wording.format(count=counted(count, finding.unit), column=quoted(column), examples=shown)
    return Notice(finding.code, detail, column)
