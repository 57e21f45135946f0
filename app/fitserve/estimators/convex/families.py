"""Exponential families, with R's conventions for the likelihood behind the AIC."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.estimators.convex.elementwise import (
    ArrayOrTensor,
    expm1,
    lgamma,
    log,
    log1p,
    ones_like,
    scaled_exp,
    xlogy,
)

FamilyName = Literal["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial", "tweedie"]
LogLikelihood = Callable[
    [ArrayOrTensor, ArrayOrTensor, ArrayOrTensor, float], ArrayOrTensor
]  # Of y, mu, the prior weights and the deviance.


@dataclass(frozen=True)
class Support:
    holds: Callable[[ArrayOrTensor], ArrayOrTensor]
    described: str


@dataclass(frozen=True)
class PowerDeviance:
    """Half the unit deviance where the variance is mu to a power, in terms of log(mu). A log link needs no more."""

    power: float

    def of_target(self, y: ArrayOrTensor) -> ArrayOrTensor:
        """Gives the part that depends on y alone, which a fit computes once."""
        power = self.power
        return log(y + (y == 0)) if power in (1, 2) else y ** (2 - power) / ((1 - power) * (2 - power))

    def with_slope(
        self, y: ArrayOrTensor, of_target: ArrayOrTensor, log_mu: ArrayOrTensor
    ) -> tuple[ArrayOrTensor, ArrayOrTensor]:
        """Gives the half deviance, and its derivative in log(mu)."""
        power = self.power
        if power == 1:
            slope, loss = scaled_exp(log_mu) - y, of_target - log_mu
            loss *= y
            loss += slope
            return loss, slope
        if power == 2:
            log_ratio = of_target - log_mu
            excess = expm1(log_ratio)
            return excess - log_ratio, -excess
        whole, part = scaled_exp(log_mu, 2 - power), scaled_exp(log_mu, 1 - power) * y
        slope, loss = whole - part, whole * (1 / (2 - power))
        loss += of_target
        part *= 1 / (1 - power)
        loss -= part
        return loss, slope

    def __call__(self, y: ArrayOrTensor, mu: ArrayOrTensor) -> ArrayOrTensor:
        return self.with_slope(y, self.of_target(y), log(mu))[0]


@dataclass(frozen=True)
class Family:
    variance: Callable[[ArrayOrTensor], ArrayOrTensor]  # V(mu)
    half_deviance: Callable[[ArrayOrTensor, ArrayOrTensor], ArrayOrTensor]  # Of y and mu.
    support: Support
    log_likelihood: LogLikelihood | None
    free_dispersion: bool
    positive_mean: bool = True


class Distribution(Struct, frozen=True):
    """Names the family whose deviance a model is measured by."""

    family: FamilyName = "gaussian"
    shape: float | None = None  # The tweedie's power, or the negative binomial's theta.

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """It is NaN for a target that the family cannot give."""
        family = family_named(self.family, self.shape)
        deviance = 2 * family.half_deviance(y, mu)
        if family.support is _REAL:
            return deviance
        return np.where(y == mu, 0, np.where(family.support.holds(y), deviance, np.nan))


_REAL = Support(lambda y: abs(y) < math.inf, "any number")
_SHARES = Support(lambda y: (y >= 0) & (y <= 1), "two classes, or shares from 0 to 1 with the trials as the weight")
_NON_NEGATIVE = Support(lambda y: y >= 0, "numbers from 0 up")
_POSITIVE = Support(lambda y: y > 0, "numbers above 0 (tweedie takes zeros too)")


def bernoulli_log_likelihood(y: ArrayOrTensor, mu: ArrayOrTensor) -> ArrayOrTensor:
    return xlogy(y, mu) + xlogy(1 - y, 1 - mu)


def _gaussian_likelihood(y: ArrayOrTensor, mu: ArrayOrTensor, weights: ArrayOrTensor, deviance: float) -> ArrayOrTensor:
    return (log(weights).sum() - len(y) * (log(y.new_tensor(2 * math.pi * deviance / len(y))) + 1)) / 2


def _binomial_likelihood(y: ArrayOrTensor, mu: ArrayOrTensor, weights: ArrayOrTensor, deviance: float) -> ArrayOrTensor:
    if bool((weights == 1).all()) and not bool(y.frac().any()):
        return -deviance / 2
    trials, events = weights.round(), (weights * y).round()
    ways = lgamma(trials + 1) - lgamma(events + 1) - lgamma(trials - events + 1)
    return (ways + xlogy(events, mu) + xlogy(trials - events, 1 - mu)).sum()


def _poisson_likelihood(y: ArrayOrTensor, mu: ArrayOrTensor, weights: ArrayOrTensor, deviance: float) -> ArrayOrTensor:
    """It is that of a perfect fit, to which a count of zero adds nothing, less half the deviance."""
    counts, weights = y[counted := y.nonzero()[:, 0]], weights[counted]
    return (
        math.nan if counts.frac().any() else weights @ (counts * (log(counts) - 1) - lgamma(counts + 1)) - deviance / 2
    )


def _gamma_likelihood(y: ArrayOrTensor, mu: ArrayOrTensor, weights: ArrayOrTensor, deviance: float) -> ArrayOrTensor:
    shape = weights.sum() / deviance
    return weights.sum() * (shape * (log(shape) - 1) - lgamma(shape) - 0.5) - weights @ log(y)


def _inverse_gaussian_likelihood(
    y: ArrayOrTensor, mu: ArrayOrTensor, weights: ArrayOrTensor, deviance: float
) -> ArrayOrTensor:
    return -(weights.sum() * (1 + log(2 * math.pi * deviance / weights.sum())) + 3 * weights @ log(y)) / 2


_FIXED: dict[FamilyName, Family] = {
    "gaussian": Family(ones_like, lambda y, mu: (y - mu) ** 2 / 2, _REAL, _gaussian_likelihood, True, False),
    "binomial": Family(
        lambda mu: mu * (1 - mu),
        lambda y, mu: bernoulli_log_likelihood(y, y) - bernoulli_log_likelihood(y, mu),
        _SHARES,
        _binomial_likelihood,
        False,
    ),
    "poisson": Family(lambda mu: mu, PowerDeviance(1), _NON_NEGATIVE, _poisson_likelihood, False),
    "gamma": Family(lambda mu: mu**2, PowerDeviance(2), _POSITIVE, _gamma_likelihood, True),
    # The general form for a power would cancel to nothing where the spread is small.
    "inverse_gaussian": Family(
        lambda mu: mu**3, lambda y, mu: (y / mu - 1) ** 2 / (2 * y), _POSITIVE, _inverse_gaussian_likelihood, True
    ),
}
_BY_POWER: dict[float, FamilyName] = {0: "gaussian", 1: "poisson", 2: "gamma", 3: "inverse_gaussian"}


def _tweedie(power: float) -> Family:
    if power in _BY_POWER:
        return replace(_FIXED[_BY_POWER[power]], log_likelihood=None, free_dispersion=True)
    return Family(lambda mu: mu**power, PowerDeviance(power), _NON_NEGATIVE if power < 2 else _POSITIVE, None, True)


def _negative_binomial(theta: float) -> Family:
    def half_deviance(y: ArrayOrTensor, mu: ArrayOrTensor) -> ArrayOrTensor:
        return y * log((y / mu).clip(min=1e-300)) - (y + theta) * log1p((y - mu) / (mu + theta))

    def log_likelihood(y: ArrayOrTensor, mu: ArrayOrTensor, weights: ArrayOrTensor, deviance: float) -> ArrayOrTensor:
        ways = lgamma(y + theta) - math.lgamma(theta) - lgamma(y + 1)
        return weights @ (ways - theta * log1p(mu / theta) + xlogy(y, mu / (mu + theta)))

    return Family(lambda mu: mu + mu**2 / theta, half_deviance, _NON_NEGATIVE, log_likelihood, False)


def family_named(name: FamilyName, shape: float | None = None) -> Family:
    """`shape` is the tweedie's power or the negative binomial's theta."""
    if name in _FIXED:
        return _FIXED[name]
    assert shape is not None
    return _tweedie(shape) if name == "tweedie" else _negative_binomial(shape)
