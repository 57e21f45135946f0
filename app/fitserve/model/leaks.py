"""Warns of a column that all but gives the target away, as one filled in after the outcome does."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.errors import Notice, quoted
from fitserve.model.metrics import Metrics

_LEAST_ROWS, _MOST_ROWS = 30, 2000
_LEFT_UNEXPLAINED = 0.01


def leaks(schema: Schema, features: Features, y: Array, metrics: Metrics) -> list[Notice]:
    """Sorted by such a column, neighbouring rows have the same target."""
    fit = metrics.get("accuracy") or metrics.get("r2") or 0
    if fit < 0.95 or len(y) < _LEAST_ROWS or len(schema.encoders) < 2:
        return []
    rows = np.random.default_rng(0).choice(len(y), min(len(y), _MOST_ROWS), replace=False)
    y, classes = y[rows], "accuracy" in metrics
    chance = 1 - np.square(np.bincount(y) / len(y)).sum() if classes else 2 * y.var()

    def gives_away(values: Array, is_category: bool) -> bool:
        order = np.argsort(values[rows], kind="stable")
        steps = np.diff(y[order])
        if is_category:
            steps = steps[np.diff(values[rows][order]) == 0]
        unavoidable = 0 if is_category else len(np.unique(y)) - 1
        differing = np.count_nonzero(steps) - unavoidable if classes else np.square(steps).sum()
        return bool(len(steps) * 2 > len(y) and chance > 0 and differing < _LEFT_UNEXPLAINED * chance * len(steps))

    found = [name for name, own in schema.number_rows.items() if gives_away(features.numbers[own.start], False)]
    found += [
        each.name for each, codes in zip(schema.categories, features.codes, strict=True) if gives_away(codes, True)
    ]
    advice = "If it is not known at the time of predicting, leave it out of features."
    return [
        Notice("target_leak", f"{quoted(name)} alone all but gives the target away. {advice}", name)
        for name in found[:10]
    ]
