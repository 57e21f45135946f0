"""What a member of a blend is given, and gives back. It is fitted once for each fold, and answers that fold's rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.splits import Split
from fitserve.estimators.likelihood import Likelihood
from fitserve.estimators.predictor import Predictor

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Folds:
    """A member learns what to add to a start: the intercept and the offset, or the eta of a linear model."""

    splits: list[Split]
    likelihood: Likelihood
    start: Array  # (rows, outputs), for the rows that are fitted on.
    held_start: Array  # The same for held-out rows, from a fit that has not seen them.
    in_time_order: bool = False

    @cached_property
    def held_rows(self) -> Array:
        return np.concatenate([np.empty(0, int), *(split.test for split in self.splits)])

    @property
    def are_partial(self) -> bool:
        """Some rows are never held out."""
        return len(self.held_rows) < _NEARLY_ALL * len(self.start)


@dataclass(frozen=True)
class Bag:
    predictor: Predictor  # Its eta is what it adds to the start.
    held: Array  # That eta for `Folds.held_rows`, each from a fit without the row.
    iterations: int
    resumed: bool = False
