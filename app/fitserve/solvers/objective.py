"""What a solver may ask of the function that it minimises."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

Preconditioner = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Point:
    beta: Tensor
    value: float  # Of the smooth part; infinite outside its domain.
    gradient: Tensor
    state: Any = None  # The objective's own workings, to be reused for its curvature.


@dataclass(frozen=True)
class ScalingBound:
    """A log-linear model's expectations, grouped by how much feature mass a row has in all."""

    totals: Tensor  # (groups,)
    positive: Tensor  # (groups, parameters): of each feature's positive part.
    negative: Tensor
    l2: Tensor


class Objective(Protocol):
    """A smooth function of a flat vector, plus `l1 · |beta|`."""

    @property
    def scale(self) -> float:
        """A typical value, which frees tolerances from the target's units."""

    @property
    def l1(self) -> Tensor | None: ...

    @property
    def repays_exactness(self) -> bool:
        """Whether an exact preconditioner near the optimum saves more steps than it costs."""

    def at(self, beta: Tensor) -> Point: ...

    def hessian(self, point: Point, subset: Tensor | None = None, *, exact: bool = True) -> Tensor:
        """The expected Hessian of the parameters in `subset`. Unless exact, a sample of the rows may stand in."""

    def diagonal(self, point: Point) -> Tensor:
        """A cheap, positive stand-in for the Hessian."""

    def preconditioner(self, point: Point, *, exact: bool = False) -> Preconditioner:
        """Multiplies by the best inverse Hessian that is affordable."""

    def gap(self, gradient: Tensor) -> float:
        """A bound on what is left to gain, where a decrement may be far too low; else 0."""


class SumOverRows(Objective, Protocol):
    """What stochastic gradient descent needs as well."""

    def batches(self, generator: torch.Generator) -> Iterator[Objective]:
        """Gives unbiased estimates from a few rows each, which together cover every row."""


class LogLinear(Objective, Protocol):
    """What iterative scaling needs as well."""

    def scaling_bound(self, point: Point) -> ScalingBound: ...


class Quadratic(Objective, Protocol):
    """What the closed form needs as well."""

    def least_squares(self, point: Point) -> Tensor:
        """Gives the minimiser."""


# A solver yields each iterate with its squared Newton decrement g' H^-1 g, and ends if it can get no further.
Iterates = Iterator[tuple[Point, float]]


def total(f: Objective, point: Point) -> float:
    return point.value if f.l1 is None else point.value + float(f.l1 @ point.beta.abs())


def steepest(f: Objective, point: Point) -> Tensor:
    """The subgradient of least norm, which is zero at the optimum."""
    if f.l1 is None:
        return point.gradient
    return torch.where(point.beta == 0, shrink(point.gradient, f.l1), point.gradient + f.l1 * point.beta.sign())


def shrink(values: Tensor, amount: Tensor) -> Tensor:
    return values - values.clamp(-amount, amount)


def gauged(f: Objective, points: Iterator[Point]) -> Iterates:
    """Measures the decrement for a solver that keeps no curvature fit to judge by."""
    for step, point in enumerate(points):
        if step & (step - 1) == 0:
            inverse = f.preconditioner(point) if f.l1 is None else f.diagonal(point).reciprocal().mul
        gradient = steepest(f, point)
        yield point, float(gradient @ inverse(gradient))
