"""The base row of a table of relativities, and the values at which each column is set against it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.encoders.category import MISSING_LEVEL
from fitserve.data.encoders.number import DateEncoder, NumericEncoder, OrdinalEncoder
from fitserve.data.features import Features
from fitserve.data.profile import TrainingProfile
from fitserve.data.schema import Schema
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

Form = Literal["intercept", "levels", "slope", "curve", "interaction", "left_out"]

_MAX_CURVE_STEPS = 100
_ONE_MORE = "each 1 more"


@dataclass(frozen=True)
class Points:
    column: str
    form: Form
    labels: list[Any]
    base: int | None  # Which is the base row's. A shrunk column has none.
    values: Array  # A category's codes, or (sources, points) raw numbers.


@dataclass(frozen=True)
class RatingPoints:
    """In the base row, each category has its reference level and each number its median."""

    schema: Schema
    profile: TrainingProfile
    preparation: Preparation

    def of(self, name: str) -> Points:
        if (row := self.preparation.category_rows.get(name)) is not None:
            category = self.preparation.categories[row]
            base = None if category.is_shrunk else category.reference
            return Points(name, "levels", category.levels, base, np.arange(len(category.levels)))
        points = self._of_number(next(each for each in self.schema.numerics if each.name == name))
        if name not in self.preparation.missing_terms:
            return points
        values = np.column_stack([points.values, np.full(len(points.values), np.nan)])
        return replace(points, labels=[*points.labels, MISSING_LEVEL], values=values)

    def rows(self, count: int, changes: list[tuple[Points, Array]]) -> Prepared:
        """Gives copies of the base row, in which some columns have the points of these indices."""
        preparation, numbers = self.preparation, self.profile.medians[:, None].repeat(count, 1)
        codes = self._base_codes.repeat(count, 1)
        for points, indices in changes:
            if points.column in preparation.category_rows:
                codes[preparation.category_rows[points.column]] = points.values[indices]
            else:
                numbers[self._sources(points.column)] = points.values[:, indices]
        features = Features(numbers, np.zeros((len(self.schema.categories), count), np.int32))
        return replace(preparation.tabular(features), codes=codes)

    @cached_property
    def _base_codes(self) -> Array:
        codes = [len(each.levels) if each.is_shrunk else each.reference for each in self.preparation.categories]
        return np.array(codes, np.int32)[:, None]

    def _sources(self, name: str) -> slice:
        owners = self.schema.number_owners
        return slice(start := owners.index(name), start + owners.count(name))

    def _of_number(self, encoder: NumericEncoder) -> Points:
        name, preparation = encoder.name, self.preparation
        medians = self.profile.medians[sources := self._sources(name)]
        if isinstance(encoder, OrdinalEncoder):
            ranks = np.arange(1.0, len(encoder.levels) + 1)
            return Points(name, "levels", encoder.levels, int(medians[0]) - 1, ranks[None])
        terms = len(preparation.number_rows[name]) - (name in preparation.missing_terms)
        if terms > encoder.width or any(shape.column == name for shape in preparation.shapes):
            values = (self._dates if isinstance(encoder, DateEncoder) else self._curve_points)(sources.start)
            return Points(name, "curve", encoder.shown(values), int(values.searchsorted(medians[0])), values[None])
        labels = [f"{_ONE_MORE} of {term}" for term in encoder.term_names]
        labels = ["(medians)", *labels] if encoder.width > 1 else [*encoder.shown(medians), _ONE_MORE]
        return Points(name, "slope", labels, 0, medians[:, None] + np.eye(encoder.width, encoder.width + 1, 1))

    def _dates(self, source: int) -> Array:
        """Steps by whole weeks or days from the median. Any other step would show a short cycle as a long one."""
        low, median, high = (
            each[source] for each in (self.profile.minimum, self.profile.medians, self.profile.maximum)
        )
        least = (high - low) / _MAX_CURVE_STEPS
        step = 7 * math.ceil(least / 7) if least > 1 else 1 if least > 1 / 24 else 1 / 24
        return median + step * np.arange(math.ceil((low - median) / step), math.floor((high - median) / step) + 1)

    def _curve_points(self, source: int) -> Array:
        """Takes round numbers over the training range, and the quantiles for where the rows are dense."""
        low, high = self.profile.minimum[source], self.profile.maximum[source]
        known = np.r_[low, self.profile.quantiles[source], high]
        least = max((high - low) / _MAX_CURVE_STEPS, 1 if (known % 1 == 0).all() else np.spacing(abs(known).max()))
        digits = -math.floor(math.log10(least))
        step = next(step for factor in (1, 2, 5, 10) if (step := factor / 10**digits) >= least)
        grid = (np.arange(math.ceil(low / step), math.floor(high / step) + 1, dtype=float) * step).round(digits)
        return np.unique(np.r_[known, grid.clip(low, high)])
