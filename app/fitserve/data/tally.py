"""Counts what was unusual in a request's rows, over any number of pieces, and words it once at the end."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fitserve.notices import Notice, NoticeCode
from fitserve.wording import counted, quoted

MAX_EXAMPLES = 8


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

    def notices(self) -> list[Notice]:
        return [_notice(key, value) for key, value in self.items()]


def _notice(key: tuple[Finding, str], value: tuple[int, tuple[str, ...]]) -> Notice:
    (finding, column), (count, examples) = key, value
    shown = ", ".join(map(quoted, examples[:MAX_EXAMPLES])) + " and more" * (len(examples) > MAX_EXAMPLES)
    return Notice(finding.code, _wording(finding, column, count).replace("\0", shown), column)


@lru_cache(maxsize=1024)
def _wording(finding: Finding, column: str, count: int) -> str:
    """Words all but the examples, whose place a null character keeps. Small requests repeat the same few."""
    return finding.wording.format(count=counted(count, finding.unit), column=quoted(column), examples="\0")
