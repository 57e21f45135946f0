"""What a statistician reads off a fit: deviances, the AIC, the dispersion and standard errors."""

import math

import torch
from torch import Tensor

from fitserve.estimators.convex import strategy
from fitserve.estimators.convex.figures import Figures
from fitserve.estimators.convex.losses import ScalarLoss
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.convex.problem import Problem
from fitserve.estimators.design.qr import triangle_of
from fitserve.solvers.linalg import triangle_inverse, unit_diagonal
from fitserve.solvers.objective import Point

MAX_ERRORS_ON_REQUEST = 10_000  # Parameters.
MAX_SOFTMAX_WORK = 1e10  # Rows times parameters squared.


def figures_of(
    problem: Problem, point: Point, weights: Tensor, *, counted: float | None, quasi: bool, estimated_theta: bool
) -> Figures:
    """`counted` is the number of free coefficients; a penalised fit has none to count."""
    f, total_weight = problem.objective, float(weights.sum())
    loss, losses = f.loss, f.summed(point, lambda rows, part, eta: part.evaluate(eta)[0] @ weights[rows])
    deviance = max(2 * float(losses), 0.0)
    null_deviance = _finite(2 * problem.null_value * total_weight)
    if not isinstance(loss, ScalarLoss):
        return Figures(deviance, null_deviance, None if counted is None else deviance + 2 * counted, 1.0, None, False)
    family, free = loss.family, quasi or loss.family.free_dispersion
    if counted is None:
        return Figures(deviance, null_deviance, None, None if free else 1.0, None, free)
    mu, df = loss.mean(point.state)[0], max(f.design.rows - counted, 0)
    aic, dispersion = None, None if free else 1.0
    if family.log_likelihood is not None and (family.free_dispersion or not quasi):
        parameters = counted + family.free_dispersion + estimated_theta
        aic = _finite(2 * parameters - 2 * float(family.log_likelihood(loss.y, mu, weights, deviance)))
    if free and df >= 1:
        pearson = deviance if loss.quadratic else weights @ ((loss.y - mu).square() / family.variance(mu)).nan_to_num(0)
        dispersion = float(pearson) / df
    return Figures(deviance, null_deviance, aic, dispersion, round(df), free)


def errors_affordable(f: LinearObjective, asked: bool | None) -> bool:
    if asked is not None:
        return asked and f.size <= MAX_ERRORS_ON_REQUEST
    return f.size <= strategy.MAX_HESSIAN and (f.loss.outputs == 1 or f.design.rows * f.size**2 <= MAX_SOFTMAX_WORK)


def errors_from(problem: Problem, root: Tensor) -> Tensor:
    """(design columns, outputs): standard errors in the user's units."""
    f = problem.objective
    root = root.view(f.design.width, f.loss.outputs, -1)
    errors = root.norm(dim=2) / f.design.scales[:, None]
    if problem.structure.intercept:
        errors[0] = torch.tensordot(problem.intercept_row(), root, 1).norm(dim=1)
    return errors


def covariance_root(f: LinearObjective, point: Point, runaway: Tensor | None) -> Tensor:
    """S with S S' the inverse of the information."""
    if runaway is None and (root := f.inverse_root(point)) is not None:
        return root.matrix
    if runaway is None and f.ridge is None and f.loss.outputs == 1:
        return triangle_inverse(triangle_of(f.design, f.loss.curvature(point.state).between(0, 0)))
    hessian = f.hessian(point)
    if runaway is not None:
        # Those directions have no curvature. Any will do: terms that they do not move are not affected by it.
        basis = torch.linalg.qr(runaway).Q
        hessian += basis @ basis.T * float(f.design.moments.max())
    scaled, scales = unit_diagonal(hessian)
    factor, failed = torch.linalg.cholesky_ex(scaled)
    return triangle_inverse(factor.T / scales * (math.nan if failed else 1))


def duality_gap(f: LinearObjective, point: Point, constraint_pull: Tensor | None) -> float:
    """Fenchel's gap at the dual point that the residuals give: for maxent, entropy against likelihood.

    An unpenalised coefficient adds a constraint to the dual instead, whose violation is the gradient norm.
    """
    beta, ridge = point.beta, f.flat_ridge
    l1 = torch.zeros_like(beta) if f.l1 is None else f.l1
    pull = point.gradient - ridge * beta + (0 if constraint_pull is None else constraint_pull)
    conjugate = ((pull.abs() - l1).clamp(min=0).square() / (2 * ridge)).where(ridge > 0, 0)
    return abs(float((l1 * beta.abs() + ridge * beta.square() / 2 + conjugate + beta * pull).sum()))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
