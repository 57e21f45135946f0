"""Intervals around a prediction, as R's predict gives them."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.errors import InvalidRequest
from fitserve.estimators.convex.families import FamilyName
from fitserve.estimators.convex.links import LINKS, LinkName

_SIDES = np.array([-1.0, 1.0])


def around_mean(link: LinkName, eta: Array, reach: Array) -> Array:
    """Wald's interval on the link scale, carried over to the mean's."""
    ends = LINKS[link].mu(np.maximum(eta[:, None] + reach[:, None] * _SIDES, LINKS[link].least_eta))
    ends.sort(1)
    return ends


def around_normal(link: LinkName, eta: Array, reach: Array, noise_reach: float) -> Array:
    mu = LINKS[link].mu(eta)
    total = np.hypot(LINKS[link].slope(eta, mu) * reach, noise_reach)
    return mu[:, None] + total[:, None] * _SIDES


def family_quantiles(family: FamilyName, mu: Array, dispersion: float, theta: float, level: float) -> Array:
    """Of a new value, taking the fitted mean as true."""
    from scipy import stats

    mu = mu[:, None]
    distributions = {
        "poisson": lambda: (
            stats.poisson(mu) if dispersion <= 1 else stats.nbinom(mu / (dispersion - 1), 1 / dispersion)
        ),
        "negative_binomial": lambda: stats.nbinom(theta, theta / (theta + mu)),
        "gamma": lambda: stats.gamma(1 / dispersion, scale=mu * dispersion),
        "inverse_gaussian": lambda: stats.invgauss(mu * dispersion, scale=1 / dispersion),
    }
    if family not in distributions:
        raise InvalidRequest(f'A {family} model has no prediction interval; "confidence" gives one for its mean.')
    return distributions[family]().ppf([(1 - level) / 2, (1 + level) / 2])
