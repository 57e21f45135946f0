"""Intervals around a prediction, as R's predict gives them."""

import numpy as np
import torch

from fitserve.data.arrays import Array
from fitserve.errors import InvalidRequest
from fitserve.estimators.convex.families import FamilyName
from fitserve.estimators.convex.links import LINKS, LinkName


def around_mean(link: LinkName, eta: Array, reach: Array) -> Array:
    """Wald's interval on the link scale, carried over to the mean's."""
    ends = torch.from_numpy(eta[:, None] + reach[:, None] * np.array([-1, 1]))
    ends = ends.clamp(min=0) if link in ("inverse", "sqrt") else ends
    return LINKS[link].mu(ends).sort(1).values.numpy()


def around_normal(link: LinkName, eta: Array, reach: Array, noise_reach: float) -> Array:
    tensor = torch.from_numpy(eta)
    mu = LINKS[link].mu(tensor)
    total = np.hypot(LINKS[link].slope(tensor, mu).numpy() * reach, noise_reach)
    return mu.numpy()[:, None] + total[:, None] * np.array([-1, 1])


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
