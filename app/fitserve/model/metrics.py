"""How good some outputs are. A metric that the rows leave undefined is None."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fitserve.cores import in_threads, pieces
from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut
from fitserve.data.target import Target, Task
from fitserve.errors import InvalidRequest
from fitserve.estimators.convex.families import Distribution
from fitserve.model.bleu import generation_metrics
from fitserve.model.deciding import Cutoff
from fitserve.wording import listed, quoted

Metrics = dict[str, Any]

_BY_TASK: dict[Task, tuple[str, ...]] = {
    "classification": ("accuracy", "log_loss", "auc", "f1", "brier"),
    "regression": ("r2", "rmse", "mae", "deviance"),
    "generation": ("bleu", "exact_match"),
}
HEADLINE = {task: names[0] for task, names in _BY_TASK.items()}
_LOSSES = ("log_loss", "brier", "rmse", "mae", "deviance")
_LEAST_PROBABILITY = 1e-15  # One certain mistake would otherwise make the log loss infinite.
_WORKING_BYTES = 56  # A row's losses pass through about seven arrays.


def default_loss(target: Target, by_deviance: bool) -> str:
    """What to compare fits by."""
    return "log_loss" if target.classes else "bleu" if target.generated else "deviance" if by_deviance else "rmse"


def require_metric(name: str, task: Task) -> None:
    if name not in _BY_TASK[task]:
        raise InvalidRequest(f"{quoted(name)} is no metric for {task}; there is {listed(_BY_TASK[task])}.")


def badness(name: str, value: float | None) -> float:
    """Lower is better, whichever the metric."""
    return math.inf if value is None else value if name in _LOSSES else -value


def metrics_of(
    target: Target,
    distribution: Distribution,
    y: Array,
    outputs: Array,
    weights: Array | None,
    cutoff: Cutoff | None = None,
) -> Metrics:

    if target.generated is not None:
        return generation_metrics(y, outputs, tokenised=target.generated.split == "spaces")
    with np.errstate(all="ignore"):
        if target.classes is not None:
            return _for_classes(y, outputs, weights, target.positive, cutoff)
        return _for_numbers(y, outputs, weights, distribution)


def held_out_metrics(
    target: Target,
    distribution: Distribution,
    y: Array,
    held: HeldOut,
    weights: Array | None,
    cutoff: Cutoff | None = None,
) -> Metrics:
    """Takes the targets and weights of the held-out rows. Rows are ranked only against outputs of the same choice."""
    metrics = metrics_of(target, distribution, y, held.outputs, weights, cutoff)
    if held.mixed and metrics.get("auc") is not None:
        parts = [held.parts == part for part in np.unique(held.parts)]
        areas = [
            _mean_auc(y[own], held.outputs[own], None if weights is None else weights[own], target.positive)
            for own in parts
        ]
        if defined := [(area, own.sum()) for area, own in zip(areas, parts, strict=True) if area is not None]:
            metrics["auc"] = float(np.average([area for area, _ in defined], weights=[rows for _, rows in defined]))
    return metrics


def summarised(folds: list[Metrics]) -> dict[str, dict[str, float | None]]:
    """Gives each plain metric's mean and standard deviation, over the folds that define it."""
    summary = {}
    for name in (name for name, value in folds[0].items() if not isinstance(value, list | str)):
        values = [fold[name] for fold in folds if fold[name] is not None]
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        summary[name] = {"mean": float(np.mean(values)) if values else None, "std": spread}
    return summary


def mean_deviance(distribution: Distribution, y: Array, outputs: Array, weights: Array | None) -> float:
    return float(_means(lambda rows: [distribution.unit_deviance(y[rows], outputs[rows])], outputs, weights)[0])


def _for_numbers(y: Array, outputs: Array, weights: Array | None, distribution: Distribution) -> Metrics:
    centre = np.average(y, weights=weights)

    def losses(rows: slice) -> list[Array]:
        errors, deviances = y[rows] - outputs[rows], distribution.unit_deviance(y[rows], outputs[rows])
        return [np.square(errors), np.square(y[rows] - centre), np.abs(errors), deviances]

    squared, spread, absolute, deviance = _means(losses, outputs, weights)
    return {
        "r2": _defined(1 - squared / spread) if spread > 0 and y.min() < y.max() else None,
        "rmse": _defined(math.sqrt(squared)),
        "mae": _defined(absolute),
        "deviance": _defined(deviance),
    }


def _for_classes(
    y: Array, probabilities: Array, weights: Array | None, positive: int | None, cutoff: Cutoff | None
) -> Metrics:
    """A row whose class the model never saw has the index after the last; it counts as a miss."""
    classes, cells = probabilities.shape[1], np.empty(len(y), np.intp)

    def losses(rows: slice) -> list[Array]:
        truth, shares = y[rows], probabilities[rows]
        said = likeliest(shares) if cutoff is None else cutoff.classes(shares)
        cells[rows] = truth * classes + said
        own = shares[np.arange(len(truth)), np.minimum(truth, classes - 1)] * (truth < classes)
        return [-np.log(np.maximum(own, _LEAST_PROBABILITY)), np.einsum("ij,ij->i", shares, shares) - 2 * own + 1]

    log_loss, squared = _means(losses, probabilities, weights)
    confusion = np.bincount(cells, weights, (classes + 1) * classes).reshape(-1, classes)
    hits, actual, guessed = confusion.diagonal(), confusion.sum(1)[:classes], confusion.sum(0)
    f1 = 2 * hits / (actual + guessed)

    return {
        "accuracy": float(hits.sum() / confusion.sum()),
        "log_loss": _defined(log_loss),
        "auc": _mean_auc(y, probabilities, weights, positive),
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


def _mean_auc(y: Array, probabilities: Array, weights: Array | None, positive: int | None) -> float | None:
    """Is of the positive class, or the mean over the classes that these rows have."""
    events = [positive] if positive is not None else np.flatnonzero(np.bincount(y)[: probabilities.shape[1]]).tolist()
    areas = in_threads(lambda event: _auc(y == event, probabilities[:, event], weights), events, len(y))
    return _defined(np.mean(areas)) if areas else None


def _auc(event: Array, scores: Array, weights: Array | None) -> float:
    """The chance that an event outscores another row, with ties counting half."""
    if not 0 < (events := np.count_nonzero(event)) < len(scores):
        return math.nan
    # Probabilities sort as their bits do. With the event as a last bit, one plain sort puts it after its ties.
    keys = scores.view(np.uint64) << 1
    keys |= event
    if weights is None:
        keys.sort()
        at = np.flatnonzero((keys.astype(np.uint8) & 1).view(bool))
        tied = at[keys[at - 1] + 1 == keys[at]]
        ties = (tied - keys.searchsorted(keys[tied] - 1)) @ (keys.searchsorted(keys[tied], "right") - tied)
        return float(at.sum() - events * (events - 1) // 2 - ties / 2) / (events * (len(scores) - events))
    order = keys.argsort()
    keys, weights, at = keys[order], weights[order], np.flatnonzero(event[order])
    others = np.append(0, (weights * ~event[order]).cumsum())
    beaten = others[at] + others[keys.searchsorted(keys[at] - 1)]
    return float(np.average(beaten, weights=weights[at]) / (2 * others[-1]))


def _means(losses: Callable[[slice], list[Array]], outputs: Array, weights: Array | None) -> Array:
    """Of each of the rows' losses, from pieces that stay in the processor's cache."""

    def sums(rows: slice) -> list[Any]:
        with np.errstate(all="ignore"):
            return [each.sum() if weights is None else each @ weights[rows] for each in losses(rows)]

    parts = pieces(len(outputs), outputs[0].nbytes + _WORKING_BYTES)
    return np.sum(in_threads(sums, parts, outputs.size), 0) / (len(outputs) if weights is None else weights.sum())


def _defined(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
