"""Conformal prediction intervals: how far a new value may lie from its prediction, by the held-out rows' errors.

An error's usual size is a product of steps, one for each of a few columns that tell of it. Errors over that size are
then ranked within bands of the prediction, so that an interval keeps its level for low and high predictions alike.
"""

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.errors import InvalidRequest

MAX_ROWS = 50_000
_MIN_ROWS = 9
_ROWS_A_BAND, _MAX_BANDS = 150, 10
_STEPS, _MIN_STEP_ROWS, _MAX_COLUMNS, _MAX_TRIED_COLUMNS = 5, 20, 3, 100
_MIN_EVIDENCE = 30.0  # A chi-squared figure with four degrees of freedom passes this once in 200,000 times.
_KEPT_ERRORS = 1000  # For each band.
_LARGEST_SIZE = 5.0  # In mean errors, so that one outlier widens no step.


class Step(Struct, frozen=True):
    """Multiplies the size by a factor for the bin of one number, or for the level of one category."""

    source: int  # A row of `Features.numbers`, or of `Features.codes` if there are no edges.
    edges: Array | None
    factors: Array

    def bins(self, features: Features) -> Array:
        if self.edges is None:
            return features.codes[self.source]
        values = features.numbers[self.source]
        return np.where(values == values, self.edges.searchsorted(values), len(self.edges) + 1)


class Noise(Struct, dict=True, frozen=True):
    steps: list[Step]
    edges: Array  # Between the bands.
    knots: Array  # (2, points): predictions, and the usual size of an error there.
    errors: list[Array]  # For each band: sorted errors over their size.
    bounds: tuple[float | None, float | None]  # Of any value that the target could take.

    def intervals(self, features: Features, predictions: Array, level: float) -> Array:
        fewest = min(map(len, self.errors))
        if (fewest + 1) * (1 - level) < 1 - 1e-9:
            most = fewest * 1000 // (fewest + 1) / 1000
            raise InvalidRequest(f"This model has too few held-out rows for that level; it can give up to {most}.")
        reach = np.array([_reach(errors, level) for errors in self.errors])[self.edges.searchsorted(predictions)]
        ends = predictions[:, None] + reach * _sizes(self.steps, self.knots, features, predictions)[:, None]
        return ends if self.bounds == (None, None) else ends.clip(*self.bounds)


def learn_noise(
    features: Features, levels: list[int], y: Array, predictions: Array, bounds: tuple[float | None, float | None]
) -> Noise | None:
    """Takes held-out rows, and how many codes each category has."""
    if len(y) < _MIN_ROWS:
        return None
    errors, bands = y - predictions, int(np.clip(len(y) // _ROWS_A_BAND, 1, _MAX_BANDS))
    edges = _edges(predictions, bands, len(y) // (2 * bands))
    band = edges.searchsorted(predictions)
    counts, usual = np.bincount(band), float(np.abs(errors).mean()) or 1.0
    means = (np.bincount(band, np.abs(errors)) + usual) / (counts + 1)
    knots = np.array([np.bincount(band, predictions) / counts, means])
    steps = _steps(features, levels, np.abs(errors) / np.interp(predictions, *knots))
    errors = errors / _sizes(steps, knots, features, predictions)
    return Noise(
        steps, edges, knots, [_thinned(np.sort(errors[band == index])) for index in range(len(counts))], bounds
    )


def _sizes(steps: list[Step], knots: Array, features: Features, predictions: Array) -> Array:
    sizes = np.interp(predictions, *knots)
    for step in steps:
        sizes *= step.factors[step.bins(features)]
    return sizes


def _reach(errors: Array, level: float) -> tuple[float, float]:
    """A new error is as likely to fall in any of the gaps between these. Too few for equal tails give equal reaches."""
    count = len(errors)
    if (rank := (count + 1) * (1 - level) / 2) >= 1:
        low, high = np.interp([rank - 1, count - rank], np.arange(count), errors)
        return min(low, 0.0), max(high, 0.0)
    return -(widest := float(np.abs(errors).max())), widest


def _steps(features: Features, levels: list[int], sizes: Array) -> list[Step]:
    """Adds the column that tells most of the sizes that are left, while one clearly does."""
    candidates = [Step(source, None, np.ones(count)) for source, count in enumerate(levels[:_MAX_TRIED_COLUMNS])]
    for source, values in enumerate(features.numbers[:_MAX_TRIED_COLUMNS]):
        edges = _edges(values[values == values], _STEPS, _MIN_STEP_ROWS)
        candidates.append(Step(source, edges, np.ones(len(edges) + 2)))
    bins, chosen, sizes = [each.bins(features) for each in candidates], list[Step](), sizes.clip(max=_LARGEST_SIZE)
    while candidates and len(chosen) < _MAX_COLUMNS and (spread := sizes.var()) > 0:
        excess, evidence, factors = sizes - sizes.mean(), [], []
        for step, own in zip(candidates, bins, strict=True):
            rows, sums = (np.bincount(own, each, len(step.factors)) for each in (None, excess))
            evidence.append((sums**2 / rows.clip(min=1)).sum() / spread - 2 * max(int((rows > 0).sum()) - _STEPS, 0))
            factors.append(1 + sums / (rows + _MIN_STEP_ROWS) / sizes.mean())
        if evidence[best := int(np.argmax(evidence))] < _MIN_EVIDENCE:
            break
        chosen.append(Step((step := candidates.pop(best)).source, step.edges, factors[best]))
        sizes = sizes / factors[best][bins.pop(best)]
    return chosen


def _edges(values: Array, parts: int, fewest: int) -> Array:
    """Cuts the values into about equal parts. Ties can leave a part with under `fewest`, and it then joins the next."""
    ordered, edges, below = np.sort(values), [], 0
    for edge in ordered[np.arange(1, parts) * len(ordered) // parts] if len(ordered) else ():
        up_to = int(ordered.searchsorted(edge, "right"))
        if min(up_to - below, len(ordered) - up_to) >= max(fewest, 1):
            edges.append((float(edge) + float(ordered[up_to])) / 2)
            below = up_to
    return np.array(edges, float)


def _thinned(errors: Array) -> Array:
    if len(errors) <= _KEPT_ERRORS:
        return errors
    return errors[(np.arange(1, _KEPT_ERRORS + 1) * (len(errors) + 1) / (_KEPT_ERRORS + 1)).round().astype(int) - 1]
