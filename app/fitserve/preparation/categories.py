"""The levels that a predictor has effects for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.encoders.category import MISSING_LEVEL, CategoryEncoder
from fitserve.data.levels import Label, Matcher, spelling
from fitserve.errors import InvalidRequest
from fitserve.wording import listed, quoted

OTHER_LEVEL = "(other)"
NO_REFERENCE = -1


class CategoryTerms(Struct, dict=True, frozen=True):
    name: str
    source: int  # A row of `Features.codes`.
    levels: list[str]  # Those of the training rows, then any "(other)", and "(missing)" if it has its own effect.
    shares: Array  # Of the training rows.
    reference: int
    lookup: Array  # For each of the schema's codes, the code here. An unseen level has the one after the last.

    @property
    def fills_missing(self) -> bool:
        """A missing value is taken for the commonest level."""
        return bool(np.count_nonzero(self.lookup == self.lookup[-2]) > 1)

    @property
    def pools_unseen(self) -> bool:
        return bool(self.lookup[-1] < len(self.levels))

    @property
    def is_shrunk(self) -> bool:
        """A penalty draws every level towards zero, so none need be the reference."""
        return self.reference == NO_REFERENCE

    def unseen_effect(self, effects: Any) -> Any:
        """Gives an unseen level the frequency-weighted mean of the known ones' effects, which lie on the last axis."""
        return effects @ self.shares

    def level(self, value: Label) -> int:
        """Gives the code of a level that a fit request names."""
        if (code := Matcher(self.levels).index(spelling(value))) == len(self.levels):
            detail = f"Column {quoted(self.name)} has no level {quoted(value)}; it has {listed(self.levels)}."
            raise InvalidRequest(detail, self.name)
        return code


class Pooling(NamedTuple):
    min_count: float
    reference: Label | None  # It stays a level, however rare.

    def rare_levels(self, encoder: CategoryEncoder, codes: Array, present: Array) -> Array:
        """A level that the data itself calls "(other)" is one of them."""
        is_rare = np.bincount(codes, minlength=encoder.unseen_code + 1) < self.min_count
        if self.reference is not None:
            is_rare[encoder.value_of(spelling(self.reference))] = False
        is_rare[: encoder.missing_code] |= np.array(encoder.levels, object) == OTHER_LEVEL
        return present[is_rare[present]]


def learn_levels(
    encoder: CategoryEncoder,
    source: int,
    codes: Array,
    weights: Array | None,
    is_informative: Callable[[Array], bool],
    pooling: Pooling | None,
) -> CategoryTerms | None:
    """Gives None if these rows hold fewer than two values. `is_informative` judges a mask of the missing rows."""
    totals, missing = np.bincount(codes, weights, encoder.unseen_code).astype(float), encoder.missing_code
    kept = np.flatnonzero(totals[:missing])
    if not len(kept):
        return None
    rare = pooling.rare_levels(encoder, codes, kept) if pooling else kept[:0]
    kept = np.setdiff1d(kept, rare) if len(rare) else kept
    levels = list(encoder.levels) if len(kept) == missing else [encoder.levels[code] for code in kept.tolist()]
    sizes = totals[kept]
    if len(rare):
        levels, sizes = [*levels, OTHER_LEVEL], np.append(sizes, totals[rare].sum())
    own_level = bool(totals[missing]) and (len(levels) == 1 or is_informative(codes == missing))
    if own_level:
        levels, sizes = [*levels, MISSING_LEVEL], np.append(sizes, totals[missing])
    if len(levels) < 2:
        return None
    # Where rare levels are pooled, an unseen one is the rarest of all, and joins them.
    lookup = np.full(encoder.unseen_code + 1, len(kept) if len(rare) else len(levels), np.int32)
    lookup[kept], lookup[missing] = np.arange(len(kept)), len(levels) - 1 if own_level else sizes.argmax()
    return CategoryTerms(encoder.name, source, levels, sizes / sizes.sum(), 0, lookup)
