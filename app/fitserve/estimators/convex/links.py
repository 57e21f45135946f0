"""Link functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fitserve.estimators.convex.elementwise import (
    ArrayOrTensor,
    exp,
    expit,
    expm1,
    log,
    log1p,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    ones_like,
    sqrt,
    where,
)

LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"]


@dataclass(frozen=True)
class Link:
    eta: Callable[[ArrayOrTensor], ArrayOrTensor]  # g(mu)
    mu: Callable[[ArrayOrTensor], ArrayOrTensor]  # The inverse of g.
    slope: Callable[[ArrayOrTensor, ArrayOrTensor], ArrayOrTensor]  # dmu/deta, from eta and mu.
    # log(mu), log(1 - mu) and log(slope), where going through mu would round a far tail to 0 or 1.
    tails: Callable[[ArrayOrTensor], tuple[ArrayOrTensor, ArrayOrTensor, ArrayOrTensor]] | None = None
    symmetric: bool = False  # mu(-eta) is 1 - mu(eta).
    least_eta: float = -math.inf
    ratio_name: str | None = None  # What the exponential of a coefficient is called.


def _logit_tails(eta: ArrayOrTensor) -> tuple[ArrayOrTensor, ArrayOrTensor, ArrayOrTensor]:
    event, other = log_expit(eta), log_expit(-eta)
    return event, other, event + other


def _probit_tails(eta: ArrayOrTensor) -> tuple[ArrayOrTensor, ArrayOrTensor, ArrayOrTensor]:
    return log_ndtr(eta), log_ndtr(-eta), -(eta**2 + math.log(2 * math.pi)) / 2


def _cloglog_tails(eta: ArrayOrTensor) -> tuple[ArrayOrTensor, ArrayOrTensor, ArrayOrTensor]:
    hazard = exp(eta.clip(max=600))
    return where(eta < -40, eta, log(-expm1(-hazard))), -hazard, eta - hazard


LINKS: dict[LinkName, Link] = {
    "identity": Link(lambda mu: mu, lambda eta: eta, lambda eta, mu: ones_like(eta)),
    "log": Link(log, exp, lambda eta, mu: mu, ratio_name="relativity"),
    "inverse": Link(lambda mu: 1 / mu, lambda eta: 1 / eta, lambda eta, mu: -(mu**2), least_eta=0),
    "sqrt": Link(sqrt, lambda eta: eta**2, lambda eta, mu: 2 * eta, least_eta=0),
    "logit": Link(logit, expit, lambda eta, mu: mu * expit(-eta), _logit_tails, True, ratio_name="odds_ratio"),
    "probit": Link(ndtri, ndtr, lambda eta, mu: exp(_probit_tails(eta)[2]), _probit_tails, True),
    "cloglog": Link(
        lambda mu: log(-log1p(-mu)),
        lambda eta: -expm1(-exp(eta)),
        lambda eta, mu: exp(_cloglog_tails(eta)[2]),
        _cloglog_tails,
    ),
}
