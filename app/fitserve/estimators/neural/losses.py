"""A network's loss for each family."""

import math

import numpy as np
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.estimators.convex.families import family_named
from fitserve.estimators.response import Response
from fitserve.estimators.run import Run

_MAX_ETA = 20.0  # Single precision must hold a power of the mean.


def half_deviances(response: Response, eta: Tensor, y: Tensor) -> Tensor:
    """Takes (members, rows, outputs), and gives (members, rows)."""
    if response.family is None:
        # Classes first: a softmax along a short last axis is slow.
        return -eta.mT.log_softmax(1).gather(1, y.expand(len(eta), 1, -1))[:, 0]
    eta = eta[:, :, 0]
    if response.link == "logit":
        return nn.functional.softplus(eta) - y * eta
    mean = eta if response.link == "identity" else eta.clamp(-_MAX_ETA, _MAX_ETA).exp()
    if response.family == "negative_binomial":  # Its deviance is written for double precision.
        mean, y = mean.double(), y.double()
    return family_named(response.family, response.shape).half_deviance(y, mean).float()


def without_units(response: Response, y: Array, spread: float, run: Run) -> tuple[Tensor, float]:
    """Gives a target that single precision can hold, and the level that was taken off its eta."""
    if response.family is None:
        return run.tensor(y), 0.0
    if response.family == "gaussian":
        return run.tensor((y - (level := float(np.mean(y)))) / spread).float(), level
    if response.link == "log" and response.family != "negative_binomial":
        return run.tensor(y / np.mean(y)).float(), math.log(np.mean(y))
    return run.tensor(y).float(), 0.0
