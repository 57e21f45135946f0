"""Turns probabilities into a decision by a threshold, which the costs of mistakes can set."""

from typing import Annotated, Any, cast

import numpy as np
from msgspec import Struct
from pydantic import BeforeValidator, ConfigDict, Field

from fitserve.data.arrays import Array
from fitserve.data.levels import Label
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest
from fitserve.validation import Strict

_TABLE_THRESHOLDS = np.array([0.01, 0.02, *np.arange(1, 20) / 20, 0.98, 0.99])
_CANDIDATES = 200
_STANDARD_ERRORS = 2.5  # The best of many thresholds seems cheaper by luck alone.


class Threshold(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    value: float = Field(ge=0, le=1)
    label: Label | None = Field(None, alias="class", description="Default: the positive class of two.")

    def cutoff(self, target: Target) -> "Cutoff":
        if target.classes is None:
            raise InvalidRequest(f"threshold is for classifiers, and this model does {target.task}.")
        if self.label is None and target.positive is None:
            raise InvalidRequest(
                'Name the class that the threshold is for: {"threshold": {"class": ..., "value": 0.3}}.'
            )
        return Cutoff(cast(int, target.positive) if self.label is None else target.index_of(self.label), self.value)


def _bare_value(value: Any) -> Any:
    return value if isinstance(value, dict | Threshold | None) else {"value": value}


GivenThreshold = Annotated[
    Threshold | None, BeforeValidator(_bare_value, json_schema_input_type=float | Threshold | None)
]


MinProbability = Annotated[float | None, Field(ge=0, le=1)]


def require_classes_for(min_probability: float | None, target: Target) -> None:
    if min_probability is not None and target.classes is None:
        raise InvalidRequest(f"min_probability is for classifiers, and this model does {target.task}.")


def by_min_probability(
    y: Array, chosen: Array, outputs: Array, weights: Array | None, min_probability: float | None
) -> dict[str, Any]:
    """Gives score's table of the share of rows that get a class, and the accuracy on those."""
    weights, confidence = np.ones(len(y)) if weights is None else weights, outputs[np.arange(len(y)), chosen]

    def table(least: Array) -> list[dict[str, Any]]:
        wrong, right, _ = _counts(y == chosen, confidence, weights, least).tolist()
        return [
            {
                "min_probability": each,
                "answered": min((hits + misses) / float(weights.sum()), 1.0),
                "accuracy": hits / (hits + misses) if hits + misses else None,
            }
            for each, hits, misses in zip(least.tolist(), right, wrong, strict=True)
        ]

    found: dict[str, Any] = {"coverage": table(_TABLE_THRESHOLDS)}
    if min_probability is not None:
        (own,) = table(np.array([min_probability]))
        found |= {"answered": own["answered"], "answered_accuracy": own["accuracy"]}
    return found


class Cutoff(Struct, frozen=True):
    """A threshold whose class has been found."""

    index: int
    value: float

    def classes(self, probabilities: Array) -> Array:
        """Gives the class from its threshold up, and else the likeliest of the others."""
        ranked = probabilities.copy()
        ranked[:, self.index] = np.copysign(2.0, probabilities[:, self.index] - self.value)
        return ranked.argmax(1)

    def shown(self, target: Target) -> dict[str, Any]:
        return {"class": target.labels[self.index], "value": self.value}


class Costs(Struct, frozen=True):
    false_positive: float
    false_negative: float

    def of_rows(self, event: Array, flagged: Array) -> Array:
        return np.where(flagged == event, 0, np.where(event, self.false_negative, self.false_positive))


def cheapest_threshold(costs: Costs, event: Array, probabilities: Array, weights: Array | None) -> float:
    """Bayes's threshold is the cheapest if the probabilities are right. Another wins only if the rows clearly say."""
    bayes = costs.false_positive / (costs.false_positive + costs.false_negative)
    weights = np.ones(len(event)) if weights is None else weights
    candidates = np.unique(np.quantile(probabilities, np.linspace(0, 1, _CANDIDATES)))
    false_positives, _, false_negatives = _counts(event, probabilities, weights, candidates)
    best = candidates[(costs.false_positive * false_positives + costs.false_negative * false_negatives).argmin()]
    savings = (costs.of_rows(event, probabilities >= bayes) - costs.of_rows(event, probabilities >= best)) * weights
    # Near Bayes's threshold, a row's saving has a variance of about the product of the two costs.
    variance = np.square(weights[savings != 0]).sum() * costs.false_positive * costs.false_negative
    return float(best) if savings.sum() > _STANDARD_ERRORS * np.sqrt(variance) else bayes


def by_threshold(
    target: Target, y: Array, outputs: Array, weights: Array | None, costs: Costs | None, metrics: dict[str, Any]
) -> dict[str, Any]:
    """Gives score's table for two classes. A cost is the mean for a row; with no `costs`, any mistake costs 1."""
    if (positive := target.positive) is None:
        return {}
    weights, prices = np.ones(len(y)) if weights is None else weights, costs or Costs(1, 1)
    counts = _counts(y == positive, outputs[:, positive], weights, _TABLE_THRESHOLDS)

    def cost(false_positives: float, false_negatives: float) -> float:
        return (prices.false_positive * false_positives + prices.false_negative * false_negatives) / float(
            weights.sum()
        )

    table = [
        {
            "threshold": threshold,
            "precision": hits / (hits + alarms) if hits + alarms else None,
            "recall": hits / (hits + misses) if hits + misses else None,
            "cost": cost(alarms, misses),
        }
        for threshold, alarms, hits, misses in zip(_TABLE_THRESHOLDS.tolist(), *counts.tolist(), strict=True)
    ]
    confusion = metrics["confusion"]
    own = {"cost": cost(confusion[1 - positive][positive], confusion[positive][1 - positive])} if costs else {}
    return own | {"thresholds": table}


def _counts(event: Array, probabilities: Array, weights: Array, thresholds: Array) -> Array:
    """Gives the false positives, the true positives and the false negatives at each of some ascending thresholds."""
    reached = thresholds.searchsorted(probabilities, "right")
    totals = np.bincount(2 * reached + event, weights, 2 * len(thresholds) + 2).reshape(-1, 2)
    return np.vstack([totals[::-1].cumsum(0)[::-1][1:].T, totals[:-1, 1].cumsum()])
