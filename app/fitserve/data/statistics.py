"""What one pass over the training rows shows of each number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.features import Features

MIN_MISSING_ROWS = 5
MIN_MISSING_ROWS_IF_COMMON, COMMON_SHARE = 2, 0.25
_ROUNDING_STEPS = 4
_SAMPLE_CELLS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2**19, 100, 5000


@dataclass(frozen=True)
class NumberStatistics:
    """Each array has an entry for each row of `Features.numbers`. Those of an empty column are NaN."""

    minimum: Array
    maximum: Array
    mean: Array  # Weighted, and of the values that are there.
    missing: Array  # A count.
    sample_rows: Array
    sample: Array  # (numbers, sample rows)

    @cached_property
    def varies(self) -> Array:
        """Variation must go beyond rounding: 0.1 + 0.2 beside 0.3 is none."""
        return self.maximum - self.minimum > _ROUNDING_STEPS * np.spacing(np.maximum(-self.minimum, self.maximum))

    def take(self, which: Array) -> "NumberStatistics":
        each = (self.minimum, self.maximum, self.mean, self.missing)
        minimum, maximum, mean, missing = (values[which] for values in each)
        return NumberStatistics(minimum, maximum, mean, missing, self.sample_rows, self.sample[which])


def number_statistics(features: Features, weights: Array | None) -> NumberStatistics:
    count, rows = len(features.numbers), features.rows
    size = min(max(_SAMPLE_CELLS // max(count, 1), _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    some = np.arange(rows) if rows <= size else np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
    minimum, maximum, mean = np.empty((3, count))
    missing, sample = np.zeros(count, int), np.empty((count, len(some)))

    def measure(block: Array, place: slice) -> None:
        with np.errstate(all="ignore"):
            minimum[place], maximum[place] = np.fmin.reduce(block, 1), np.fmax.reduce(block, 1)
            mean[place], missing[place] = mean_of_known(block, weights)
        sample[place] = block.take(some, 1)

    features.by_blocks(measure)
    return NumberStatistics(minimum, maximum, mean, missing, some, sample)


def mean_of_known(block: Array, weights: Array | None) -> tuple[Array, Array | int]:
    """Gives each row's weighted mean without its NaNs, and how many those are."""

    def total(values: Array) -> Array:
        return np.add.reduce(values, 1, np.float64) if weights is None else values @ weights

    sums = total(block)
    if not np.isnan(sums).any():
        return sums / (block.shape[1] if weights is None else weights.sum()), 0
    known = zero_missing(zeroed := block.copy())
    counts = np.array([np.count_nonzero(row) for row in known])
    return total(zeroed) / (counts if weights is None else known @ weights), block.shape[1] - counts


def zero_missing(values: Array) -> Array:
    """Sets NaNs to zero in place, and gives the mask of the others. Multiplying bits has no branch to mispredict."""
    known, bits = values == values, values.view(np.int64)
    bits *= known
    return known


def enough_missing(count: int, rows: int) -> bool:
    """Tells whether so many missing values are enough to estimate an effect of their own from."""
    return count >= MIN_MISSING_ROWS or count >= max(MIN_MISSING_ROWS_IF_COMMON, COMMON_SHARE * rows)
