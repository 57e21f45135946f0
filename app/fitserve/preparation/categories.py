"""The levels that a predictor has effects for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.encoders.category import MISSING_LEVEL, CategoryEncoder
from fitserve.data.levels import Label, Matcher, spelling
from fitserve.errors import InvalidRequest
from fitserve.wording import listed, quoted


class CategoryTerms(Struct, dict=True, frozen=True):
    name: str
    source: int  # A row of `Features.codes`.
    levels: list[str]  # Those of the training rows, and last "(missing)" if it has an effect of its own.
    shares: Array  # Of the training rows.
    reference: int
    lookup: Array  # For each of the schema's codes, the code here. An unseen level has the one after the last.

    @property
    def fills_missing(self) -> bool:
        """A missing value is taken for the commonest level."""
        return bool(np.count_nonzero(self.lookup == self.lookup[-2]) > 1)

    def unseen_effect(self, effects: Any) -> Any:
        """Gives an unseen level the frequency-weighted mean of the known ones' effects, which lie on the last axis."""
        return effects @ self.shares

    def level(self, value: Label) -> int:
        """Gives the code of a level that a fit request names."""
        if (code := Matcher(self.levels).index(spelling(value))) == len(self.levels):
            detail = f"Column {quoted(self.name)} has no level {quoted(value)}; it has {listed(self.levels)}."
            raise InvalidRequest(detail, self.name)
        return code


def learn_levels(
    encoder: CategoryEncoder, source: int, codes: Array, weights: Array | None, is_informative: Callable[[Array], bool]
) -> CategoryTerms | None:
    """Gives None if these rows hold fewer than two values. `is_informative` judges a mask of the missing rows."""
    totals, missing = np.bincount(codes, weights, encoder.unseen_code).astype(float), encoder.missing_code
    kept = np.flatnonzero(totals[:missing])
    if not len(kept):
        return None
    lookup = np.empty(encoder.unseen_code + 1, np.int32)
    own_level = bool(totals[missing]) and (len(kept) == 1 or is_informative(codes == missing))
    kept = np.append(kept, missing) if own_level else kept
    if len(kept) < 2:
        return None
    lookup[:], lookup[kept] = len(kept), np.arange(len(kept))
    if not own_level:
        lookup[missing] = totals[kept].argmax()
    names = [*encoder.levels, MISSING_LEVEL]
    levels = names[: len(kept)] if kept[-1] < len(kept) else [names[code] for code in kept.tolist()]
    return CategoryTerms(encoder.name, source, levels, totals[kept] / totals[kept].sum(), 0, lookup)
