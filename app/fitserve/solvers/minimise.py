"""Runs a named solver until it has a certificate of convergence, or can go no further."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from fitserve.solvers.iis import iis
from fitserve.solvers.names import SolverName
from fitserve.solvers.newton import analytic, newton
from fitserve.solvers.objective import Iterates, Objective, Point, steepest, total
from fitserve.solvers.quasi_newton import bfgs, dfp, gd, lbfgs
from fitserve.solvers.sgd import sgd

DEFAULT_MAX_ITER: dict[SolverName, int] = {
    "analytic": 1,
    "newton": 200,
    "bfgs": 2000,
    "dfp": 2000,
    "lbfgs": 2000,
    "gd": 10_000,
    "sgd": 1000,
    "iis": 10_000,
}


@dataclass(frozen=True)
class Method:
    solver: SolverName
    tol: float  # On the Newton decrement, relative to the square root of the objective's scale.
    max_iter: int
    seed: int = 0
    on_step: Callable[[int, float], None] = lambda step, value: None


@dataclass(frozen=True)
class Solution:
    point: Point
    history: list[float]  # The objective at the start and after each iteration.
    gradient_norm: float
    converged: bool
    multipliers: Tensor | None = None
    slackness: float = 0.0  # The constraints' share of the duality gap.

    @property
    def iterations(self) -> int:
        return len(self.history) - 1


def minimise(f: Objective, beta: Tensor, method: Method) -> Solution:
    # Three solvers need more than an Objective gives, and the caller names those only where it has more.
    solvers: dict[SolverName, Callable[[Any, Point], Iterates]] = {
        "analytic": analytic,
        "newton": newton,
        "bfgs": bfgs,
        "dfp": dfp,
        "lbfgs": lbfgs,
        "gd": gd,
        "sgd": partial(sgd, seed=method.seed),
        "iis": iis,
    }
    history: list[float] = []
    for point, decrement in solvers[method.solver](f, f.at(beta)):
        history.append(total(f, point))
        method.on_step(len(history) - 1, history[-1])
        most_gap = max(100 * method.tol**2 * abs(history[-1]), 1e-14 * f.scale)
        converged = decrement <= method.tol**2 * f.scale and f.gap(steepest(f, point)) <= most_gap
        if converged or len(history) > method.max_iter:
            break
    gradient = steepest(f, point)
    return Solution(point, history, float(gradient.abs().max()) if len(gradient) else 0.0, converged)
