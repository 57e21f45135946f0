"""What each column held in training. Requests are compared with it."""

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.data.statistics import NumberStatistics

QUANTILES = np.linspace(0.05, 0.95, 19)
# A value is far outside if it passes an end by this share of the range. On the side of a long tail the share is larger:
# it grows to the second figure as the median nears the other end.
_EVEN_MARGIN, _SKEWED_MARGIN = 0.5, 2.0
_MIN_DATE_MARGIN_DAYS = 365.0  # Later dates are what a model is for.


class TrainingProfile(Struct, frozen=True):
    rows: int
    missing_shares: Array  # Of each input, in the schema's order.
    minimum: Array  # Of each row of `Features.numbers`.
    maximum: Array
    quantiles: Array  # (numbers, QUANTILES)
    sampled_rows: int  # How many rows the quantiles are from.
    level_shares: list[Array]  # Of each category, with the missing values last.

    @property
    def medians(self) -> Array:
        return self.quantiles[:, len(QUANTILES) // 2]

    def ordinary_range(self, dates: Array) -> tuple[Array, Array]:
        """Gives the bounds that a new value seldom passes, however long its tail. `dates` marks those numbers."""
        ends = np.array([self.minimum, self.medians, self.maximum])
        low, high = _widened(ends)
        # A positive amount in too large a unit comes near zero, which is far only on a scale of ratios.
        positive = (self.minimum > 0) & ~dates
        low[positive] = np.maximum(low[positive], np.exp(_widened(np.log(ends[:, positive]))[0]))
        margin = np.maximum(self.maximum - self.minimum, _MIN_DATE_MARGIN_DAYS)
        return np.where(dates, self.minimum - margin, low), np.where(dates, self.maximum + margin, high)


def profile_of(schema: Schema, features: Features, statistics: NumberStatistics) -> TrainingProfile:
    rows, ordered = features.rows, np.sort(statistics.sample)
    last_known = (ordered == ordered).sum(1, keepdims=True).clip(min=1) - 1
    quantiles = np.take_along_axis(ordered, (last_known * QUANTILES).round().astype(int), 1)
    minimum, maximum = np.nan_to_num(statistics.minimum), np.nan_to_num(statistics.maximum)
    level_shares = [
        np.bincount(codes, minlength=len(each.levels) + 1) / rows
        for each, codes in zip(schema.categories, features.codes, strict=True)
    ]
    missing = dict(zip(schema.number_owners, (statistics.missing / rows).tolist(), strict=True))
    missing |= {each.name: shares[-1] for each, shares in zip(schema.categories, level_shares, strict=True)}
    missing |= {name: each.column.cells.null_count / rows for name, each in features.cells.items()}
    shares = np.array([missing[each.name] for each in schema.encoders], float)
    quantiles = np.fmax(quantiles, minimum[:, None])  # The sample may hold no value of a column.
    return TrainingProfile(rows, shares, minimum, maximum, quantiles, ordered.shape[1], level_shares)


def _widened(ends: Array) -> tuple[Array, Array]:
    minimum, median, maximum = ends
    skew = (maximum - median) - (median - minimum)  # From minus the range to the range.
    even, growth = _EVEN_MARGIN * (maximum - minimum), _SKEWED_MARGIN - _EVEN_MARGIN
    return minimum - even + growth * skew.clip(max=0), maximum + even + growth * skew.clip(min=0)
