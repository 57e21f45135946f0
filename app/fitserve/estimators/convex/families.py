"""Exponential families, with R's conventions for the likelihood behind the AIC."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, lgamma, xlogy

FamilyName = Literal["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial", "tweedie"]
LogLikelihood = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # Of y, mu, the prior weights and the deviance.


@dataclass(frozen=True)
class Support:
    holds: Callable[[Tensor], Tensor]
    described: str


@dataclass(frozen=True)
class Family:
    variance: Callable[[Tensor], Tensor]  # V(mu)
    half_deviance: Callable[[Tensor, Tensor], Tensor]  # Of y and mu.
    support: Support
    log_likelihood: LogLikelihood | None
    free_dispersion: bool
    positive_mean: bool = True


_REAL = Support(torch.isfinite, "any number")
_SHARES = Support(lambda y: (y >= 0) & (y <= 1), "two classes, or shares from 0 to 1 with the trials as the weight")
_NON_NEGATIVE = Support(lambda y: y >= 0, "numbers from 0 up")
_POSITIVE = Support(lambda y: y > 0, "numbers above 0 (tweedie takes zeros too)")


def _gaussian_likelihood(y: Tensor, mu: Tensor, weights: Tensor, deviance: float) -> Tensor:
    return (weights.log().sum() - len(y) * (torch.log(y.new_tensor(2 * math.pi * deviance / len(y))) + 1)) / 2


def _binomial_likelihood(y: Tensor, mu: Tensor, weights: Tensor, deviance: float) -> Tensor:
    if bool((weights == 1).all()) and not bool(y.frac().any()):
        return y.new_tensor(-deviance / 2)
    trials, events = weights.round(), (weights * y).round()
    ways = lgamma(trials + 1) - lgamma(events + 1) - lgamma(trials - events + 1)
    return (ways + xlogy(events, mu) + xlogy(trials - events, 1 - mu)).sum()


def _poisson_likelihood(y: Tensor, mu: Tensor, weights: Tensor, deviance: float) -> Tensor:
    return (
        y.new_tensor(math.nan) if y.frac().any() else weights @ (y * mu.clamp(min=1e-300).log_() - mu - lgamma(y + 1))
    )


def _gamma_likelihood(y: Tensor, mu: Tensor, weights: Tensor, deviance: float) -> Tensor:
    shape = weights.sum() / deviance
    return weights.sum() * (shape * (shape.log() - 1) - lgamma(shape) - 0.5) - weights @ y.log()


def _inverse_gaussian_likelihood(y: Tensor, mu: Tensor, weights: Tensor, deviance: float) -> Tensor:
    return -(weights.sum() * (1 + torch.log(2 * math.pi * deviance / weights.sum())) + 3 * weights @ y.log()) / 2


def _log_ratio_times(y: Tensor, mu: Tensor) -> Tensor:
    """y log(y / mu), which is 0 at y = 0."""
    return (y / mu).clamp_(min=1e-300).log().mul(y)


_FIXED: dict[FamilyName, Family] = {
    "gaussian": Family(torch.ones_like, lambda y, mu: (y - mu).square() / 2, _REAL, _gaussian_likelihood, True, False),
    "binomial": Family(
        lambda mu: mu * (1 - mu),
        lambda y, mu: xlogy(y, y) - xlogy(y, mu) + xlogy(1 - y, 1 - y) - xlogy(1 - y, 1 - mu),
        _SHARES,
        _binomial_likelihood,
        False,
    ),
    "poisson": Family(
        lambda mu: mu, lambda y, mu: _log_ratio_times(y, mu) - y + mu, _NON_NEGATIVE, _poisson_likelihood, False
    ),
    "gamma": Family(torch.square, lambda y, mu: y / mu - 1 - torch.log(y / mu), _POSITIVE, _gamma_likelihood, True),
    "inverse_gaussian": Family(
        lambda mu: mu**3, lambda y, mu: (y / mu - 1).square() / (2 * y), _POSITIVE, _inverse_gaussian_likelihood, True
    ),
}
_BY_POWER: dict[float, FamilyName] = {0: "gaussian", 1: "poisson", 2: "gamma", 3: "inverse_gaussian"}


def _tweedie(power: float) -> Family:
    def general(y: Tensor, mu: Tensor) -> Tensor:
        return y ** (2 - power) / ((1 - power) * (2 - power)) + mu ** (1 - power) * (mu / (2 - power) - y / (1 - power))

    if power in _BY_POWER:
        same = _FIXED[_BY_POWER[power]]
        return Family(same.variance, same.half_deviance, same.support, None, True, same.positive_mean)
    return Family(lambda mu: mu**power, general, _NON_NEGATIVE if power < 2 else _POSITIVE, None, True)


def _negative_binomial(theta: float) -> Family:
    def half_deviance(y: Tensor, mu: Tensor) -> Tensor:
        return _log_ratio_times(y, mu) - (y + theta) * torch.log1p((y - mu) / (mu + theta))

    def log_likelihood(y: Tensor, mu: Tensor, weights: Tensor, deviance: float) -> Tensor:
        ways = lgamma(y + theta) - math.lgamma(theta) - lgamma(y + 1)
        return weights @ (ways - theta * torch.log1p(mu / theta) + xlogy(y, mu / (mu + theta)))

    return Family(lambda mu: mu + mu.square() / theta, half_deviance, _NON_NEGATIVE, log_likelihood, False)


def family_named(name: FamilyName, shape: float | None = None) -> Family:
    """`shape` is the tweedie's power or the negative binomial's theta."""
    if name in _FIXED:
        return _FIXED[name]
    assert shape is not None
    return _tweedie(shape) if name == "tweedie" else _negative_binomial(shape)
