"""The shapes that a user gives number columns: clip, transform, and then bins or a spline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array, first
from fitserve.data.features import Features
from fitserve.data.types import TransformName
from fitserve.errors import InvalidValue
from fitserve.preparation.splines import Spline
from fitserve.wording import quoted

_MAX_COUNTED_CUTS = 32  # Comparing with so few is quicker than a search, whose branches cannot be foreseen.


class Transform(NamedTuple):
    function: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    least: float  # Of its domain.
    domain: str


TRANSFORMS: dict[TransformName, Transform] = {
    "log": Transform(np.log, np.exp, np.nextafter(0, 1), "above 0"),
    "log1p": Transform(np.log1p, np.expm1, np.nextafter(-1, 0), "above -1"),
    "sqrt": Transform(np.sqrt, lambda root: root * abs(root), 0, "from 0 up"),
}


class Shape(Struct, frozen=True):
    column: str
    source: int  # A row of `Features.numbers`.
    clip: tuple[float | None, float | None]
    transform: TransformName | None
    cuts: Array | None = None  # Between the bins, each of which is closed on the left. They are in raw units.
    place: int | None = None  # The bins are a category, which comes before this row of `Features.codes`.
    spline: Spline | None = None

    def transformed(self, raw: Array) -> Array:
        """Clips the values and transforms them. A missing one stays missing.

        Binned values are only checked, since a transform's rounding could carry one across a cut.
        """
        values, (low, high) = raw.astype(np.float64, copy=False), self.clip
        values = values if low is None else np.maximum(values, low)
        values = values if high is None else np.minimum(values, high)
        if self.transform is None:
            return values
        transform = TRANSFORMS[self.transform]
        if (row := first(values < transform.least)) is not None:
            detail = f"{quoted(self.column)} is {raw[row]:g}, and {self.transform} takes numbers {transform.domain}."
            raise InvalidValue(f'{detail} Correct the value, or fit with a "clip" for the column.', self.column, row)
        return transform.function(values) if self.cuts is None else values

    def bins(self, values: Array) -> Array:
        assert self.cuts is not None
        return bins_of(values, self.cuts)

    def numbers(self, values: Array) -> Array:
        """Gives the (terms, rows) that stand for the transformed values. Bins that are no category are their ranks."""
        if self.spline is not None:
            return self.spline.basis(values)
        if self.cuts is None:
            return values[None]
        if self.place is not None:
            return np.empty((0, len(values)))
        return np.where(values == values, self.bins(values), np.nan)[None]


def bins_of(values: Array, cuts: Array) -> Array:
    """Gives each value's bin, which is closed on the left. A missing one gets the code after the last bin's."""
    if len(cuts) > _MAX_COUNTED_CUTS:
        below = cuts.searchsorted(values, "right")
    else:
        below = len(cuts) - np.add.reduce((values < cuts[:, None]).view(np.uint8), 0, np.uint8)
    return np.add(below, values != values, dtype=np.int32)


def shaped(features: Features, shapes: Sequence[Shape]) -> Features:
    """Puts each shaped column in the place of the raw one. The shapes are in the order of their sources."""
    numbers, codes = [], []
    for shape in shapes:
        values = shape.transformed(features.numbers[shape.source])
        numbers.append((slice(shape.source, shape.source + 1), shape.numbers(values)))
        if shape.place is not None:
            codes.append((slice(shape.place, shape.place), shape.bins(values)[None]))
    return replace(
        features,
        numbers=_spliced(features.numbers, numbers),
        codes=_spliced(features.codes, codes) if codes else features.codes,
        codes_known=features.codes_known and (features.numbers_complete or not codes),
    )


def _spliced(rows: Array | list[Array], changes: list[tuple[slice, Array]]) -> Any:
    """Replaces each slice of the rows by a block."""
    parts: list[Any] = []
    start = 0
    for place, block in changes:
        parts += rows[start : place.start], block
        start = place.stop
    parts.append(rows[start:])
    return np.concatenate(parts) if isinstance(rows, np.ndarray) else list(chain.from_iterable(parts))
