"""The loss of some rows as a function of eta, in numpy: what trees descend, and what a blend's weights minimise."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fitserve.data.arrays import Array
from fitserve.estimators.convex.families import Family, family_named
from fitserve.estimators.convex.links import LINKS
from fitserve.estimators.response import Response, softmax_rows

_MAX_ETA = 200.0  # Past this, a power of the mean could overflow.
_LEAST_PROBABILITY = 1e-15
_NULL_STEPS, _NULL_TOLERANCE, _LEAST_VARIANCE = 25, 1e-10, 1e-300


@dataclass(frozen=True)
class Likelihood:
    """It knows the softmax, and each family with its default link. Eta is (rows, outputs)."""

    response: Response
    y: Array  # Numbers, 0 and 1 for two classes, or class indices for more.
    weights: Array  # Their mean is about 1.
    outputs: int

    @classmethod
    def of(cls, response: Response, y: Array, weights: Array | None, classes: int) -> "Likelihood":
        y = y if response.event is None else (y == response.event).astype(float)
        weights = np.ones(len(y)) if weights is None else weights / weights.mean()
        return cls(response, y, weights, classes if response.family is None else 1)

    def take(self, rows: Array) -> "Likelihood":
        return replace(self, y=self.y[rows], weights=self.weights[rows])

    def losses(self, eta: Array) -> Array:
        """Gives each row's weighted half deviance."""
        if self.response.family is None:
            own = softmax_rows(eta)[np.arange(len(eta)), self.y]
            return -np.log(own.clip(min=_LEAST_PROBABILITY)) * self.weights
        mu = self._mean(eta)
        if self.response.link == "logit":
            mu = mu.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return self._family.half_deviance(self.y, mu) * self.weights

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Gives the gradient of the losses, and the diagonal of their expected Hessian."""
        if self.response.family is None:
            gradient = softmax_rows(eta)
            curvature = gradient * (1 - gradient) * self.weights[:, None]
            gradient[np.arange(len(eta)), self.y] -= 1
            return gradient * self.weights[:, None], curvature
        mu, weights = self._mean(eta), self.weights
        if self.response.link == "log":
            weights = weights * mu / self._family.variance(mu)
            curvature = weights * mu
        else:
            curvature = weights * self._family.variance(mu)
        return ((mu - self.y) * weights)[:, None], curvature[:, None]

    def along(self, eta: Array, directions: Array) -> tuple[Array, Array]:
        """Gives the gradient and the expected Hessian of the total loss, along some (rows, outputs) directions."""
        gradient, curvature = self.derivatives(eta)
        if self.response.family is None:  # The softmax's Hessian is the covariance of the directions over the classes.
            shares = softmax_rows(eta)
            directions = directions - np.einsum("mik,ik->mi", directions, shares)[:, :, None]
            curvature = shares * self.weights[:, None]
        flat = directions.reshape(len(directions), -1)
        return flat @ gradient.ravel(), (flat * curvature.ravel()) @ flat.T

    def dispersion(self, eta: Array) -> float:
        """Gives Pearson's estimate. Dividing the loss by it leaves a log likelihood, whatever the target's units."""
        if self.response.family is None or self.response.event is not None:
            return 1.0
        mu = self._mean(eta)
        return float(np.mean(self.weights * np.square(self.y - mu) / self._family.variance(mu))) or 1.0

    def unit(self, eta: Array) -> float:
        """Gives the size of a usual change in eta. Only the identity link has units."""
        return math.sqrt(self.dispersion(eta)) if self.response.family == "gaussian" else 1.0

    def intercept(self, offset: Array | None) -> Array:
        """Gives the constant eta that fits best beside the offset, under any link."""
        if self.response.family is None:
            return np.log(np.bincount(self.y, self.weights, self.outputs) / self.weights.sum())
        intercept = self.response.eta_of_outputs(np.average(self.y[None], 1, self.weights))[0]
        if offset is None:
            return intercept
        link, weights = LINKS[self.response.link], self.weights
        # Some links give a positive mean only while eta stays above zero.
        is_bounded = self._family.positive_mean and self.response.link in ("identity", "sqrt", "inverse")
        if self.response.link == "log":
            intercept = intercept - (top := offset.max()) - np.log(np.average(np.exp(offset - top), weights=weights))
        else:
            intercept = intercept - (offset.min() if is_bounded else np.average(offset, weights=weights))
        is_exact = (self.response.family, self.response.link) in (("gaussian", "identity"), ("poisson", "log"))
        for _ in range(0 if is_exact else _NULL_STEPS):  # Fisher scoring.
            mu = self._mean(eta := offset[:, None] + intercept)
            slope = link.slope(eta[:, 0], mu)
            scaled = weights * slope / self._family.variance(mu).clip(min=_LEAST_VARIANCE)
            step = scaled @ (mu - self.y) / (scaled @ slope)
            step = min(step, eta.min() / 2) if is_bounded else step
            intercept = intercept - (step if link.ratio_name is None else np.clip(step, -1, 1))
            if not abs(step) > _NULL_TOLERANCE * max(abs(intercept[0]), 1):
                break
        return intercept

    @cached_property
    def _family(self) -> Family:
        return family_named(self.response.family or "gaussian", self.response.shape)

    def __getstate__(self) -> dict[str, Any]:
        """A family holds lambdas, which cannot be sent to another process."""
        return {name: value for name, value in vars(self).items() if name != "_family"}

    def _mean(self, eta: Array) -> Array:
        link, eta = self.response.link, eta[:, 0]
        return LINKS[link].mu(eta.clip(-_MAX_ETA, _MAX_ETA) if link == "log" else eta)
