"""Solvers that factorise the Hessian: the closed form, Fisher scoring, and its proximal form for l1."""

from collections.abc import Iterator

import torch

from fitserve.solvers.l1_quadratic import solve_l1_quadratic
from fitserve.solvers.linalg import inverse_of
from fitserve.solvers.line_search import backtrack, wolfe
from fitserve.solvers.objective import Iterates, Objective, Point, Quadratic, gauged, steepest

_WHOLE_PROBLEM = 300  # Up to this many parameters, a working set would save nothing.


def analytic(f: Quadratic, start: Point) -> Iterates:
    yield start, float("inf")
    yield f.at(f.least_squares(start)), 0.0


def newton(f: Objective, start: Point) -> Iterates:
    if f.l1 is not None:
        yield from gauged(f, _proximal_newton(f, start))
        return
    point: Point | None = start
    while point is not None:
        direction = -inverse_of(f.hessian(point))(point.gradient)
        yield point, -float(point.gradient @ direction)
        point = wolfe(f, point, direction)


def _proximal_newton(f: Objective, start: Point) -> Iterator[Point]:
    """Each step solves the quadratic model on the coefficients in use and those that most want to be."""
    assert f.l1 is not None
    point: Point | None = start
    for step in range(2**62):
        if point is None:
            return
        yield point
        used = (point.beta != 0) | (f.l1 == 0)
        urge = (steepest(f, point).abs() / f.diagonal(point).sqrt()).masked_fill(used, torch.inf)
        size = min(int((urge > 0).sum()), max(2 * int(used.sum()), 100))
        subset = urge.topk(len(urge) if len(urge) <= _WHOLE_PROBLEM else size).indices.sort().values
        beta, gradient, l1 = point.beta[subset], point.gradient[subset], f.l1[subset]
        target = solve_l1_quadratic(f.hessian(point, subset, exact=step >= 15), gradient, beta, l1)
        promised = float(gradient @ (target - beta) + l1 @ (target.abs() - beta.abs()))
        direction = torch.zeros_like(point.beta).index_copy_(0, subset, target - beta)
        point = backtrack(f, point, direction, min(promised, 0)) if direction.any() else None
