"""Category columns."""

from functools import cached_property

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import Encoder, Useless
from fitserve.data.inference import Typed
from fitserve.data.levels import MISSING, Label, Levels, Matcher, distinct, spelling
from fitserve.data.table import Column
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.notices import Notice
from fitserve.wording import counted, listed, quoted


class CategoryEncoder(Encoder, tag="category"):
    levels: list[str]  # In code point order.
    shares: Array  # Of the training rows.
    reference: int = 0
    blanks: list[str] = []  # Words that meant missing in the training file.

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.levels)

    def level(self, value: Label) -> int:
        """The code of a level that a fit request names."""
        if (code := self.matcher.index(spelling(value))) == len(self.levels):
            detail = f"Column {quoted(self.name)} has no level {quoted(value)}; it has {listed(self.levels)}."
            raise InvalidRequest(detail, self.name)
        return code

    def encode(self, column: Column, out: Array, notices: list[Notice]) -> None:
        found = distinct(column).without(self.blanks if column.holds_text else ())
        spellings = found.spellings()
        codes = self.matcher.indices(spellings)
        self._fill(found, codes, out, notices)
        if unseen := [spellings[index] for index in np.flatnonzero(codes == len(self.levels))]:
            rows = counted(int((out == len(self.levels)).sum()), "row")
            detail = f"{quoted(self.name)} never held {listed(unseen)} in training; {rows} got the mean effect."
            notices.append(Notice("unseen_category", detail, self.name))

    def _fill(self, found: Levels, codes: Array, out: Array, notices: list[Notice]) -> None:
        commonest = int(self.shares.argmax())
        out[:] = found.spread(codes, commonest)
        if missing := int(np.count_nonzero(found.codes == MISSING)):
            notices.append(self.filled(missing, f"the commonest training level, {quoted(self.levels[commonest])}"))


def learn_category(
    typed: Typed, reference: Label | None, most: int, weights: Array | None, out: Array, notices: list[Notice]
) -> CategoryEncoder:
    name, found = typed.column.name, typed.levels()
    blanks, found = found.blanks_among(typed.column), found.tidied(typed.column, notices)
    if len(found.values) < 2:
        raise Useless("is constant" if len(found.values) else "is empty")
    if len(found.values) > most:
        raise TooLarge(
            f"Column {quoted(name)} has over {most:,} levels; group them, or raise FITSERVE_MAX_LEVELS.", name
        )
    spellings = found.spellings()
    order = sorted(range(len(spellings)), key=spellings.__getitem__)
    totals = np.bincount(found.codes + 1, weights, len(order) + 1)
    shares = totals[1:][order] / totals[1:].sum()
    encoder = CategoryEncoder(name, bool(totals[0]), [spellings[index] for index in order], shares, 0, blanks)
    if reference is not None:
        encoder.reference = encoder.level(reference)
    encoder._fill(found, np.argsort(order).astype(np.int32), out, notices)
    return encoder
