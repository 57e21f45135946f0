"""Finds coefficients that run off to infinity, because some rows can be fitted perfectly."""

import torch
from torch import Tensor

from fitserve.estimators.base import Training
from fitserve.estimators.convex import strategy
from fitserve.estimators.convex.losses import Loss, ScalarLoss, SoftmaxLoss
from fitserve.estimators.convex.objective import LinearObjective, information
from fitserve.estimators.convex.problem import Problem
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.terms import Terms
from fitserve.estimators.run import Run
from fitserve.solvers.linalg import unit_diagonal
from fitserve.solvers.objective import Point


def pure_levels(terms: Terms, loss: Loss, data: Training, run: Run) -> list[int]:
    """The layout's columns for levels in which some outcome never occurs. This needs no fit."""
    if not terms.factors or (isinstance(loss, ScalarLoss) and loss.family_name != "binomial" and loss.y.all()):
        return []
    if isinstance(loss, SoftmaxLoss):
        outcomes = SoftmaxLoss(loss.y, loss.classes, reference=False).observed()
    elif loss.family.positive_mean:
        outcomes = torch.stack([loss.y, 1 - loss.y]) if loss.family_name == "binomial" else loss.y[None]
    else:
        return []
    found = []
    for factor, start in zip(terms.factors, terms.starts, strict=False):
        if not factor.numbers:
            cells = Codes(run.tensor(terms.cells(factor, data.prepared)[0]), factor.width)
            lacking = (cells.transposed_times(outcomes) == 0).any(1)
            if int(lacking.sum()) > 1:  # The cell for unseen levels always is.
                lacking &= torch.bincount(cells.codes, minlength=factor.width) > 0
                found += (start + lacking.nonzero()[:, 0]).tolist()
    return found


def runaway_directions(f: LinearObjective, point: Point) -> Tensor | None:
    """(parameters, directions): moves of the coefficients that only rows already fitted perfectly would notice."""
    if f.size > strategy.MAX_HESSIAN or (curvature := f.loss.unsettled(f.eta(point))) is None:
        return None
    if f.design.sample is not None:  # If a sample of the other rows holds every coefficient, all of them do.
        rows, sample = f.design.sample
        part = f.loss.take(rows).unsettled(f.eta(point, rows))
        if part is not None and _null_space(f, information(sample, part)).shape[1] == 0:
            return None
    moving = []
    for direction in _null_space(f, information(f.design, curvature)).T:
        # Redundant terms give directions that move no row at all.
        shift = f.design.times(f.matrix(direction))
        shift = shift - shift.mean(0) if isinstance(f.loss, SoftmaxLoss) and not f.loss.reference else shift
        if float(shift.square().sum(0) @ f.design.weights) > 1e-9 * float(
            f.flat(f.design.moments[:, None]) @ direction.square()
        ):
            moving.append(direction)
    return torch.stack(moving, 1) if moving else None


def runaway_terms(problem: Problem, directions: Tensor) -> Tensor:
    """(design columns, outputs): which coefficients, in the user's units, the directions move."""
    f = problem.objective
    moves = torch.stack([f.matrix(direction / direction.abs().max()) for direction in directions.T])
    moves = moves.where(moves.abs() > 1e-6, 0)
    concerned = moves.any(0)
    if problem.structure.intercept:
        row = problem.intercept_row()
        concerned[0] = ((row @ moves).abs() > 1e-6 * (row.abs() @ moves.abs())).any(0)
    return concerned


def _null_space(f: LinearObjective, matrix: Tensor) -> Tensor:
    matrix = matrix if f.free is None else matrix[f.free][:, f.free]
    matrix, scales = unit_diagonal(matrix if f.ridge is None else matrix + f.flat_ridge.sign().diag())
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if not failed and factor.diagonal().min() > 1e-4:
        return matrix[:, :0]
    values, vectors = torch.linalg.eigh(matrix)
    return vectors[:, values < 1e-12] * scales[:, None]
