"""The negative binomial's theta, by maximum likelihood for given means."""

import math

import torch
from torch import Tensor

from fitserve.estimators.convex.kinds import LARGEST_THETA


def estimate_theta(y: Tensor, mu: Tensor, weights: Tensor, guess: float) -> float:
    from scipy.optimize import brentq

    if float(weights @ ((y - mu).square() - y)) <= 0:  # No more spread than Poisson's.
        return LARGEST_THETA
    counts, index = y.unique(return_inverse=True)
    shares = torch.bincount(index, weights)

    def score(log_theta: float) -> float:
        theta = math.exp(log_theta)
        gammas = shares @ (torch.digamma(counts + theta) - torch.digamma(y.new_tensor(theta)))
        return float(gammas + weights @ ((mu - y) / (mu + theta) - torch.log1p(mu / theta)))

    low = high = math.log(min(guess, 1e3))
    while score(high := high + 0.5) > 0:
        if high > math.log(LARGEST_THETA):
            return LARGEST_THETA
    while score(low := low - 0.5) < 0:
        if low < -math.log(LARGEST_THETA):
            return 1 / LARGEST_THETA
    return math.exp(brentq(score, low, high, xtol=1e-11))
