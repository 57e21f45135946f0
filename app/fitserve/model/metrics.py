"""How good some outputs are. A metric that the rows leave undefined is None."""

import math
from typing import Any

import numpy as np

from fitserve.data.arrays import Array, in_threads
from fitserve.data.target import Target, Task
from fitserve.errors import InvalidRequest, listed, quoted
from fitserve.estimators.base import Predictor
from fitserve.model.bleu import generation_metrics

Metrics = dict[str, Any]

_BY_TASK: dict[Task, tuple[str, ...]] = {
    "classification": ("accuracy", "log_loss", "auc", "f1", "brier"),
    "regression": ("r2", "rmse", "mae", "deviance"),
    "generation": ("bleu", "exact_match"),
}
HEADLINE = {task: names[0] for task, names in _BY_TASK.items()}
_LOSSES = ("log_loss", "brier", "rmse", "mae", "deviance")
_LEAST_PROBABILITY = 1e-15  # One certain mistake would otherwise make the log loss infinite.


def usual_loss(target: Target, by_deviance: bool) -> str:
    """What to compare fits by."""
    return "log_loss" if target.classes else "bleu" if target.generated else "deviance" if by_deviance else "rmse"


def require_metric(name: str, task: Task) -> None:
    if name not in _BY_TASK[task]:
        raise InvalidRequest(f"{quoted(name)} is no metric for {task}; there is {listed(_BY_TASK[task])}.")


def badness(name: str, value: float | None) -> float:
    """Lower is better, whichever the metric."""
    return math.inf if value is None else value if name in _LOSSES else -value


def metrics_of(target: Target, predictor: Predictor, y: Array, outputs: Array, weights: Array | None) -> Metrics:
    if target.generated is not None:
        return generation_metrics(y, outputs, tokenised=target.generated.split == "spaces")
    with np.errstate(all="ignore"):
        if target.classes is not None:
            return _for_classes(y, outputs, weights, target.positive)
        errors = y - outputs
        squared, spread = _mean(np.square(errors), weights), _mean(np.square(y - _mean(y, weights)), weights)
        return {
            "r2": _defined(1 - squared / spread) if spread > 0 and y.min() < y.max() else None,
            "rmse": _defined(math.sqrt(squared)),
            "mae": _defined(_mean(np.abs(errors), weights)),
            "deviance": _defined(_mean(predictor.unit_deviance(y, outputs), weights)),
        }


def _for_classes(y: Array, probabilities: Array, weights: Array | None, positive: int | None) -> Metrics:
    """A row whose class the model never saw has the index after the last; it counts as a miss."""
    rows, classes = probabilities.shape
    known = y < classes
    own = probabilities[np.arange(rows), np.minimum(y, classes - 1)] * known
    guesses = likeliest(probabilities)
    confusion = np.bincount(y * classes + guesses, weights, (classes + 1) * classes).reshape(-1, classes)
    hits, actual, guessed = confusion.diagonal(), confusion.sum(1)[:classes], confusion.sum(0)
    f1 = 2 * hits / (actual + guessed)
    squared = _mean(np.einsum("ij,ij->i", probabilities, probabilities) - 2 * own + 1, weights)
    events = [positive] if positive is not None else np.flatnonzero(actual).tolist()
    areas = in_threads(lambda event: _auc(y == event, probabilities[:, event], weights), events, rows)
    return {
        "accuracy": float(hits.sum() / confusion.sum()),
        "log_loss": _defined(-_mean(np.log(np.maximum(own, _LEAST_PROBABILITY)), weights)),
        "auc": _defined(np.mean(areas)) if areas else None,
        "f1": _defined(f1[positive] if positive is not None else f1[actual + guessed > 0].mean()),
        "brier": _defined(squared / 2 if classes == 2 else squared),
        "confusion": confusion[:classes].tolist(),
    }


def likeliest(probabilities: Array) -> Array:
    """The first class with the highest probability."""
    rows, classes = probabilities.shape
    if rows < 100 * classes or classes > 10:
        return probabilities.argmax(1)
    best, highest = np.zeros(rows, np.int8), probabilities[:, 0]  # argmax is slow along a short axis.
    for index in range(1, classes):
        np.maximum(best, (probabilities[:, index] > highest) * np.int8(index), out=best)
        highest = np.maximum(highest, probabilities[:, index])
    return best


def _auc(event: Array, scores: Array, weights: Array | None) -> float:
    """The chance that an event outscores another row, with ties counting half."""
    rows = np.flatnonzero(event)
    if not 0 < len(rows) < len(scores):
        return math.nan
    if weights is None:
        events, ordered = np.sort(scores[rows]), np.sort(scores)
        below = ordered.searchsorted(events, "left")
        above, tied = below + 1, ordered[np.minimum(below + 1, len(scores) - 1)] == events
        above[tied] = ordered.searchsorted(events[tied], "right")
        # Events outscore each other in half of their pairs.
        return (float((below + above).mean()) - len(rows)) / (2 * (len(scores) - len(rows)))
    order = scores.argsort()
    ordered, rows = scores[order], order[event[order]]
    others = np.append(0, (weights * ~event)[order].cumsum())
    beaten = others[ordered.searchsorted(scores[rows], "left")] + others[ordered.searchsorted(scores[rows], "right")]
    return _mean(beaten, weights[rows]) / (2 * float(others[-1]))


def _mean(values: Array, weights: Array | None) -> float:
    return float(values.mean() if weights is None else values @ weights / weights.sum())


def _defined(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
