"""The steps that make number terms: each shapes some raw numbers, fills what is missing, and takes a centre off."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.statistics import zero_missing

PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
CalendarPeriod = Literal["day_of_year", "day_of_month", "weekday", "hour"]
_EPOCH_WEEKDAY, _MINUTES_A_DAY = 3, 1440  # 1970 began on a Thursday, and Monday is 0.
WAVES = {"sin": 0.0, "cos": math.pi / 2}  # Each is a sine with this phase.


class NumberStep(Struct, tag_field="shape", dict=True, frozen=True):
    """Every field has an entry for each of the step's terms."""

    names: list[str]
    columns: list[str]
    sources: Array  # Rows of `Features.numbers`.
    means: Array  # In training. A missing value takes this.
    centres: Array

    def shaped(self, values: Array, place: slice) -> Array:
        """Gives the terms at `place` from their raw values."""
        return values

    def write(self, features: Features, out: Array) -> None:
        centres, fills = self._columns

        def of_block(values: Array, place: slice) -> None:
            terms = np.subtract(self.shaped(values, place), centres[place], out[place])
            if not features.numbers_complete:
                known = zero_missing(terms)
                if fills is not None:
                    terms += ~known * fills[place]

        features.by_blocks(of_block, None if self._leading == len(features.numbers) else self.sources)

    @cached_property
    def _columns(self) -> tuple[Array, Array | None]:
        """The centres as a column, and what a missing value becomes unless that is zero."""
        fills = self.means - self.centres
        return self.centres[:, None], fills[:, None] if fills.any() else None

    @cached_property
    def _leading(self) -> int | None:
        """How many sources there are, if they are simply the first numbers in order."""
        return len(self.sources) if np.array_equal(self.sources, np.arange(len(self.sources))) else None


class Values(NumberStep, tag="value", frozen=True):
    """Takes the numbers as they are."""


class MostlyZeros(NumberStep, tag="mostly_zeros", frozen=True):
    """Takes the numbers as they are, with no centre, so that training can keep them sparse. It is the last step."""

    def sparse(self, features: Features) -> Any:
        """Gives a CSR matrix of rows by terms, without making the terms dense first."""

        def entries(values: Array, place: slice) -> tuple[Array, Array, Array]:
            terms, rows = np.divmod(at := np.flatnonzero(values != 0), features.rows)
            found = values.take(at).astype(np.float64)
            return np.where(np.isnan(found), self.means[place][terms], found), rows, terms + place.start

        values, rows, terms = map(np.concatenate, zip(*features.by_blocks(entries, self.sources), strict=True))
        return sparse.csr_matrix((values, (rows, terms)), (features.rows, len(self.sources)))


class Cycles(NumberStep, tag="cycle", frozen=True):
    """Makes a sine of each day's place in a year, a week or a day."""

    periods: Array
    phases: Array

    def shaped(self, values: Array, place: slice) -> Array:
        periods, frequencies, phases = self._waves
        angles = values % periods[place]
        angles *= frequencies[place]
        angles += phases[place]
        return np.sin(angles, angles)

    @cached_property
    def _waves(self) -> tuple[Array, Array, Array]:
        return self.periods[:, None], 2 * np.pi / self.periods[:, None], self.phases[:, None]


class Missing(NumberStep, tag="missing", frozen=True):
    """Makes a term that is 1 where the number is missing."""

    def shaped(self, values: Array, place: slice) -> Array:
        return values != values


class WithGaps(NumberStep, tag="with_gaps", frozen=True):
    """Takes the numbers as they are, and leaves a missing one missing."""

    def write(self, features: Features, out: Array) -> None:
        features.by_blocks(lambda values, place: np.copyto(out[place], values), self.sources)


class Calendar(NumberStep, tag="calendar", frozen=True):
    """Makes each day's place in its year, its month, its week or itself."""

    periods: list[CalendarPeriod]

    def shaped(self, values: Array, place: slice) -> Array:
        return np.array([PLACES[period](days) for period, days in zip(self.periods[place], values, strict=True)])


class Embedded(NumberStep, tag="embedded", frozen=True):
    """Takes one column's embedding, times a weight. Its sources are the embedding's own places."""

    weight: float

    def write(self, features: Features, out: Array) -> None:
        centres, fills = self._columns
        np.multiply(features.embeddings[self.columns[0]].T, self.weight, out)
        out -= centres
        out[:, np.isnan(out[0])] = 0 if fills is None else fills

    def times(self, factor: float) -> "Embedded":
        return structs.replace(
            self, weight=self.weight * factor, means=self.means * factor, centres=self.centres * factor
        )


def _days_since(unit: str, days: Array) -> Array:
    whole = np.floor(days)
    return whole - np.nan_to_num(whole).astype("M8[D]").astype(unit).astype("M8[D]").astype(np.int64)


PLACES: dict[CalendarPeriod, Callable[[Array], Array]] = {
    "day_of_year": partial(_days_since, "M8[Y]"),
    "day_of_month": partial(_days_since, "M8[M]"),
    "weekday": lambda days: (np.floor(days) + _EPOCH_WEEKDAY) % 7,
    "hour": lambda days: np.rint(days % 1 * _MINUTES_A_DAY) / 60,
}
AnyNumberStep = Values | MostlyZeros | Cycles | Missing | WithGaps | Calendar | Embedded
