"""The share of the deviance that a regression explains: what R² is to least squares."""

import math
from typing import Any

import numpy as np

from fitserve.data.arrays import Array
from fitserve.estimators.likelihood import Likelihood
from fitserve.estimators.response import Response
from fitserve.model.metrics import Metrics, mean_deviance


def with_deviance_explained(
    metrics: Metrics, response: Response, y: Array, weights: Array | None, offset: Array | None
) -> dict[str, Any]:
    """The null model is the constant that suits these rows best, beside any offset.

    A model is listed by its first metric. Where this one is not R² itself, it takes that place.
    """
    if "deviance" not in metrics:
        return metrics
    if offset is None and response.family == "gaussian":
        return metrics | {"deviance_explained": metrics["r2"]}
    with np.errstate(all="ignore"):
        null = _null_deviance(response, y, weights, offset)
    is_defined = metrics["deviance"] is not None and 0 < null < math.inf and (offset is not None or y.min() < y.max())
    return {"deviance_explained": 1 - metrics["deviance"] / null if is_defined else None} | metrics


def _null_deviance(response: Response, y: Array, weights: Array | None, offset: Array | None) -> float:
    if offset is None:
        return mean_deviance(response.distribution, y, np.broadcast_to(np.average(y, weights=weights), len(y)), weights)
    intercept = Likelihood.of(response, y, weights, 0).intercept(offset)
    return mean_deviance(response.distribution, y, response.outputs(offset[:, None] + intercept), weights)
