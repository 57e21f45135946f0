"""Half the unit deviance of each row, as a function of its linear predictors eta, which are (outputs, rows)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fitserve.estimators.convex.elementwise import scaled_exp
from fitserve.estimators.convex.families import (
    Family,
    FamilyName,
    PowerDeviance,
    bernoulli_log_likelihood,
    family_named,
)
from fitserve.estimators.convex.links import LINKS, Link, LinkName
from fitserve.estimators.design.indexing import RowIndex

# A row fitted this close to the edge of its range no longer holds any coefficient in place.
_SETTLED = 1e-5


@dataclass(frozen=True)
class Curvature:
    """A row's expected Hessian in eta: diag(own) - shared shared'."""

    own: Tensor
    shared: Tensor | None = None

    def between(self, first: int, second: int) -> Tensor:
        if self.shared is None:
            return self.own[first]
        return (first == second) * self.own[first] - self.shared[first] * self.shared[second]

    def mean(self, weights: Tensor) -> Tensor:
        matrix = (self.own @ weights).diag()
        return matrix if self.shared is None else matrix - (self.shared * weights) @ self.shared.T

    def diagonal(self) -> Tensor:
        return self.own if self.shared is None else self.own - self.shared.square()


@dataclass(frozen=True)
class ScalarLoss:
    y: Tensor
    family_name: FamilyName
    link_name: LinkName
    shape: float | None = None

    outputs = 1

    @cached_property
    def family(self) -> Family:
        return family_named(self.family_name, self.shape)

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def quadratic(self) -> bool:
        return (self.family_name, self.link_name) == ("gaussian", "identity")

    @property
    def log_linear(self) -> bool:
        return (self.family_name, self.link_name) in (("binomial", "logit"), ("poisson", "log"))

    def evaluate(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss, not finite outside the domain, and its derivative in eta."""
        y, eta = self.y, eta[0]
        if self.quadratic:
            residual = eta - y
            return residual.square().mul_(0.5), residual[None]
        if self.link.tails is not None:
            return self._evaluate_in_tails(eta)
        if self._in_log_mean is not None:
            losses, slope = self._in_log_mean.with_slope(y, self._of_target, eta)
            return losses, slope[None]
        mu = self.link.mu(eta)
        if self._outside_domain(eta, mu):
            return torch.full_like(eta, torch.inf), eta[None]
        slope = (mu - y) * (self.link.slope(eta, mu) / self.family.variance(mu))
        return self.family.half_deviance(y, mu), slope[None]

    def curvature(self, eta: Tensor) -> Curvature:
        if self._in_log_mean is not None:
            return Curvature(scaled_exp(eta, 2 - self._in_log_mean.power))
        mu = self.link.mu(eta)
        if self.log_linear:
            return Curvature(self.link.slope(eta, mu))
        if self.link.tails is not None:
            event, other, slope = self.link.tails(eta)
            return Curvature((2 * slope - event - other).exp())
        return Curvature(self.link.slope(eta, mu).square() / self.family.variance(mu))

    def unsettled(self, eta: Tensor) -> Curvature | None:
        """A unit curvature on the rows that still hold coefficients in place; None if all do."""
        if not self.family.positive_mean or (self.family_name != "binomial" and self.y.all()):
            return None
        mu = self.link.mu(eta)
        settled = (self.y == 0) & (mu < _SETTLED * self.y.mean())
        if self.family_name == "binomial":
            settled |= (self.y == 1) & (1 - mu < _SETTLED * (1 - self.y.mean()))
        return Curvature((~settled).double()) if settled.any() else None

    def mean(self, eta: Tensor) -> Tensor:
        return self.link.mu(eta)

    def observed(self) -> Tensor:
        return self.y[None]

    def start(self, weights: Tensor, offset: Tensor | None) -> Tensor:
        """The intercept of the null model: exact with no offset, and near enough with one."""
        eta = self.link.eta((weights @ self.y)[None])
        if offset is None:
            return eta
        if self.link_name == "log":
            return eta - torch.logsumexp(offset + weights.log(), 0)
        bounded = self.family.positive_mean and self.link.tails is None
        return eta - (offset.min() if bounded else weights @ offset)

    def take(self, rows: RowIndex) -> Self:
        return replace(self, y=self.y[rows])

    def _evaluate_in_tails(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        assert self.link.tails is not None
        y = self.y
        if self.log_linear:
            values = torch.nn.functional.binary_cross_entropy_with_logits(eta, y, reduction="none")
            return values + self._of_target, (eta.sigmoid() - y)[None]
        event, other, slope = self.link.tails(eta)
        derivative = (1 - y) * (slope - other).exp() - y * (slope - event).exp()
        return self._of_target - y * event - (1 - y) * other, derivative[None]

    @cached_property
    def _in_log_mean(self) -> PowerDeviance | None:
        """The family's deviance, if it takes eta as it is."""
        deviance = self.family.half_deviance
        return deviance if self.link_name == "log" and isinstance(deviance, PowerDeviance) else None

    def _outside_domain(self, eta: Tensor, mu: Tensor) -> bool:
        if not self.family.positive_mean:
            return False
        if self.family_name == "binomial" and bool(mu.max() >= 1):
            return True
        return self.link_name != "log" and bool(eta.min() <= 0)

    @cached_property
    def _of_target(self) -> Tensor:
        """The part of the loss that depends on y alone."""
        y = self.y
        if self._in_log_mean is not None:
            return self._in_log_mean.of_target(y)
        return bernoulli_log_likelihood(y, y) if y.frac().any() else y.new_zeros(())


@dataclass(frozen=True)
class SoftmaxLoss:
    y: Tensor  # Class indices.
    classes: int
    reference: bool  # The first class has no output: its eta is 0.

    quadratic = False
    log_linear = True

    @property
    def outputs(self) -> int:
        return self.classes - self.reference

    def evaluate(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        logs = self._scores(eta).log_softmax(0)
        own = logs.gather(0, self.y[None])
        return -own[0], scaled_exp(logs).scatter_(0, self.y[None], own.expm1())[self.reference :]

    def curvature(self, eta: Tensor) -> Curvature:
        shares = self.mean(eta)
        return Curvature(shares, shares)

    def unsettled(self, eta: Tensor) -> Curvature | None:
        rarity = torch.bincount(self.y, minlength=self.classes)[:, None] / len(self.y)
        live = (self.probabilities(eta) >= _SETTLED * rarity).scatter_(0, self.y[None], True)
        if live.all():
            return None
        shares = (live.double() / live.sum(0))[self.reference :]
        return Curvature(shares, shares)

    def probabilities(self, eta: Tensor) -> Tensor:
        return scaled_exp(self._scores(eta).log_softmax(0))

    def mean(self, eta: Tensor) -> Tensor:
        return self.probabilities(eta)[self.reference :]

    def observed(self) -> Tensor:
        return (self.y == torch.arange(self.reference, self.classes, device=self.y.device)[:, None]).double()

    def start(self, weights: Tensor, offset: Tensor | None) -> Tensor:
        logs = torch.bincount(self.y, weights, self.classes).log()
        return (logs - logs[0])[1:] if self.reference else logs - logs.mean()

    def take(self, rows: RowIndex) -> Self:
        return replace(self, y=self.y[rows])

    def _scores(self, eta: Tensor) -> Tensor:
        return torch.nn.functional.pad(eta, (0, 0, 1, 0)) if self.reference else eta


Loss = ScalarLoss | SoftmaxLoss
