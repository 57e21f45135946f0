"""Category columns."""

from functools import cached_property

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import Encoder, Useless
from fitserve.data.levels import MISSING, Matcher, distinct
from fitserve.data.statistics import enough_missing
from fitserve.data.table import Column
from fitserve.data.typed import Typed
from fitserve.errors import TooLarge
from fitserve.notices import Notice
from fitserve.wording import quoted

MISSING_LEVEL = "(missing)"


class CategoryEncoder(Encoder, tag="category", frozen=True):
    levels: list[str]  # In code point order.
    blanks: list[str]  # Words that meant missing in the training file.

    @cached_property
    def missing_code(self) -> int:
        return len(self.levels)

    @cached_property
    def unseen_code(self) -> int:
        return len(self.levels) + 1

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    def value_of(self, text: str) -> int:
        """Gives the code for a cell's text."""
        if not (bare := text.strip()) or bare in self.blanks:
            return self.missing_code
        if (code := self._matcher.index(text)) < len(self.levels):
            return code
        return self.missing_code if text == MISSING_LEVEL else self.unseen_code

    def read(self, column: Column, out: Array) -> list[str]:
        """Writes each row's code, and gives the spellings that training never saw."""
        found = distinct(column)
        spellings = found.spellings()
        codes = np.fromiter(map(self.value_of, spellings), np.int32, len(spellings))
        out[:] = found.spread(codes, self.missing_code)
        return [spellings[index] for index in np.flatnonzero(codes == self.unseen_code)]


def learn_category(typed: Typed, max_levels: int, out: Array, notices: list[Notice]) -> CategoryEncoder:
    """Writes each row's code as well."""
    column, found = typed.column, typed.levels()
    blanks, found = found.blanks_among(column), found.tidied(column, notices)
    found = found.without([MISSING_LEVEL] if column.holds_text else [])
    missing = int(np.count_nonzero(found.codes == MISSING))
    if not len(found.values):
        raise Useless("is empty")
    if len(found.values) == 1 and not enough_missing(missing, len(out)):
        raise Useless("is constant")
    if len(found.values) > max_levels:
        detail = (
            f"Column {quoted(column.name)} has over {max_levels:,} levels; group them, or raise FITSERVE_MAX_LEVELS."
        )
        raise TooLarge(detail, column.name)
    spellings = found.spellings()
    order = sorted(range(len(spellings)), key=spellings.__getitem__)
    out[:] = found.spread(np.argsort(order).astype(np.int32), len(order))
    return CategoryEncoder(column.name, bool(missing), [spellings[index] for index in order], blanks)
