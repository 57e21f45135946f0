"""A closer look than the metrics give: each class, calibration, the constant model, and what the report plots."""

from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.estimators.convex.families import Distribution
from fitserve.model.metrics import Metrics, metrics_of

_BINS = 10
_MOST_ROWS = 10_000
_MOST_POINTS = 400


class Plots(Struct, frozen=True):
    """Kept with a model, since its rows are not."""

    held_out: bool
    rows: int
    constant: dict[str, Any] | None  # The metrics of a constant guess, on the very rows of the model's own figures.
    roc: list[list[float]] = []  # False and true positive rates.
    calibration: list[dict[str, Any]] = []
    residuals: list[list[float]] = []  # Predictions, and the truth less them.


def details_of(
    target: Target, distribution: Distribution, y: Array, outputs: Array, weights: Array | None, confusion: Any
) -> Metrics:
    if target.generated is not None:
        return {}
    details: Metrics = {"constant": _constant(target, distribution, y, weights)}
    if target.classes is None:
        return details
    hits, actual, guessed = np.diagonal(confusion), np.sum(confusion, 1), np.sum(confusion, 0)
    details["per_class"] = [
        {
            "class": label,
            "precision": hit / said if said else None,
            "recall": hit / rows if rows else None,
            "rows": rows,
        }
        for label, hit, rows, said in zip(target.classes, hits.tolist(), actual.tolist(), guessed.tolist(), strict=True)
    ]
    bins = _calibration(target, y, outputs, weights)
    error = np.average(
        [abs(each["predicted"] - each["observed"]) for each in bins], weights=[each["rows"] for each in bins]
    )
    return details | {"calibration": bins, "calibration_error": float(error)}


def plots_of(
    target: Target, distribution: Distribution, y: Array, outputs: Array, weights: Array | None, held_out: bool
) -> Plots:
    if target.generated is not None:
        return Plots(held_out, len(y), None)
    head = held_out, len(y), _constant(target, distribution, y, weights)
    if len(y) > _MOST_ROWS:
        some = np.random.default_rng(0).choice(len(y), _MOST_ROWS, replace=False)
        y, outputs, weights = y[some], outputs[some], None if weights is None else weights[some]
    if target.classes is None:
        return Plots(*head, residuals=np.column_stack([outputs, y - outputs])[:: -(-len(y) // _MOST_POINTS)].tolist())
    return Plots(*head, _roc(target, y, outputs, weights), _calibration(target, y, outputs, weights))


def _roc(target: Target, y: Array, outputs: Array, weights: Array | None) -> list[list[float]]:
    if target.positive is None or not 0 < (event := y == target.positive).sum() < len(y):
        return []
    order = np.argsort(-outputs[:, target.positive])
    counts = (np.column_stack([~event, event]) * (1 if weights is None else weights[:, None]))[order].cumsum(0)
    rates = (counts / counts[-1])[np.diff(outputs[order, target.positive], append=-1) != 0]
    return [[0, 0], *rates[:: -(-len(rates) // _MOST_POINTS)].round(4).tolist(), [1, 1]]


def _constant(target: Target, distribution: Distribution, y: Array, weights: Array | None) -> Metrics:
    """The metrics of always giving the training mean, or the training shares of the classes."""
    constant = np.array(target.constant)
    if target.classes is None:
        return metrics_of(target, distribution, y, np.broadcast_to(constant[0], len(y)), weights)
    totals = np.bincount(y, weights)
    present = np.flatnonzero(totals)
    metrics = metrics_of(
        target, distribution, present, np.tile(constant, (len(present), 1)), totals[present].astype(float)
    )
    return {name: value for name, value in metrics.items() if name != "confusion"}


def _calibration(target: Target, y: Array, probabilities: Array, weights: Array | None) -> list[dict[str, Any]]:
    """Of the positive class or, with more classes, of each row's likeliest."""
    said = probabilities.argmax(1) if target.positive is None else target.positive
    predicted, weights = probabilities[np.arange(len(y)), said], np.ones(len(y)) if weights is None else weights
    bins = np.minimum((predicted * _BINS).astype(int), _BINS - 1)
    sums = (np.bincount(bins, weights * values).tolist() for values in (1, predicted, y == said))
    return [
        {"predicted": mean / rows, "observed": hits / rows, "rows": rows}
        for rows, mean, hits in zip(*sums, strict=True)
        if rows
    ]
