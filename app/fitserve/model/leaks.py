"""Warns of a column that all but gives the target away, as one filled in after the outcome does."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.model.metrics import Metrics
from fitserve.notices import Notice
from fitserve.wording import quoted

_LEAST_ROWS, _GLANCE_ROWS, _MOST_ROWS = 30, 100, 2000
_LEFT_UNEXPLAINED = 0.01


def leaks(schema: Schema, features: Features, y: Array, metrics: Metrics) -> list[Notice]:
    fit = metrics.get("accuracy") or metrics.get("r2") or 0
    if fit < 0.95 or len(y) < _LEAST_ROWS or len(schema.encoders) < 2:
        return []
    sample = np.random.default_rng(0).choice(len(y), min(len(y), _MOST_ROWS), replace=False)
    if y[sample].min() == y[sample].max():
        return []
    names, columns = (
        np.array(list(schema.number_rows), object),
        np.array([own.start for own in schema.number_rows.values()], int),
    )
    # A few rows and a loose bound clear most columns of a wide table.
    for rows, bound in ((sample[:_GLANCE_ROWS], 0.6), (sample, _LEFT_UNEXPLAINED)):
        if y[rows].min() == y[rows].max():
            continue
        suspect = _unexplained(features.numbers[np.ix_(columns, rows)], y[rows], "accuracy" in metrics, False) < bound
        names, columns = names[suspect], columns[suspect]
    shares = _unexplained(features.codes[:, sample], y[sample], "accuracy" in metrics, True)
    found = [
        *names,
        *(each.name for each, left in zip(schema.categories, shares, strict=True) if left < _LEFT_UNEXPLAINED),
    ]
    advice = "If it is not known at the time of predicting, leave it out of features."
    return [
        Notice("target_leak", f"{quoted(name)} alone all but gives the target away. {advice}", name)
        for name in found[:10]
    ]


def _unexplained(columns: Array, y: Array, classes: bool, categories: bool) -> Array:
    """How much neighbouring rows' targets differ when sorted by each column, as a share of what chance would give."""
    chance = 1 - np.square(np.bincount(y) / len(y)).sum() if classes else 2 * y.var()
    order = np.argsort(columns, 1)
    steps = np.diff(y[order])
    neighbours = np.diff(np.take_along_axis(columns, order, 1)) == 0 if categories else np.ones(steps.shape, bool)
    differing = ((steps != 0 if classes else np.square(steps)) * neighbours).sum(1)
    unavoidable = len(np.unique(y)) - 1 if classes and not categories else 0
    pairs = neighbours.sum(1)
    return np.where(pairs * 2 > len(y), (differing - unavoidable) / (chance * pairs.clip(min=1)), np.inf)
