"""Link functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.special import log_ndtr, ndtr, ndtri

LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"]


@dataclass(frozen=True)
class Link:
    eta: Callable[[Tensor], Tensor]  # g(mu)
    mu: Callable[[Tensor], Tensor]  # The inverse of g.
    slope: Callable[[Tensor, Tensor], Tensor]  # dmu/deta, from eta and mu.
    # log(mu), log(1 - mu) and log(slope), where going through mu would round a far tail to 0 or 1.
    tails: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]] | None = None


def _logit_tails(eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    event, other = logsigmoid(eta), logsigmoid(-eta)
    return event, other, event + other


def _probit_tails(eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return log_ndtr(eta), log_ndtr(-eta), -(eta.square() + math.log(2 * math.pi)) / 2


def _cloglog_tails(eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    hazard = eta.clamp(max=600).exp()
    return torch.where(eta < -40, eta, torch.log(-torch.expm1(-hazard))), -hazard, eta - hazard


LINKS: dict[LinkName, Link] = {
    "identity": Link(lambda mu: mu, lambda eta: eta, lambda eta, mu: torch.ones_like(eta)),
    "log": Link(torch.log, torch.exp, lambda eta, mu: mu),
    "inverse": Link(torch.reciprocal, torch.reciprocal, lambda eta, mu: -mu.square()),
    "sqrt": Link(torch.sqrt, torch.square, lambda eta, mu: 2 * eta),
    "logit": Link(torch.logit, torch.sigmoid, lambda eta, mu: mu * torch.sigmoid(-eta), _logit_tails),
    "probit": Link(ndtri, ndtr, lambda eta, mu: _probit_tails(eta)[2].exp(), _probit_tails),
    "cloglog": Link(
        lambda mu: torch.log(-torch.log1p(-mu)),
        lambda eta: -torch.expm1(-eta.exp()),
        lambda eta, mu: _cloglog_tails(eta)[2].exp(),
        _cloglog_tails,
    ),
}
