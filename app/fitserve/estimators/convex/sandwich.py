"""Covariances that take the spread from the residuals, and not from the model. They follow R's sandwich package."""

import torch
from torch import Tensor

from fitserve.estimators.convex.losses import Curvature
from fitserve.estimators.convex.objective import LinearObjective, information
from fitserve.estimators.convex.options import CovarianceName
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.groups import sums_within
from fitserve.estimators.design.lanes import product
from fitserve.estimators.design.quadratic import quadratic_forms
from fitserve.solvers.linalg import unit_diagonal
from fitserve.solvers.objective import Point

_LEAST_RESIDUAL_SHARE = 1e-8  # With a leverage nearer to 1 than this, a row is fitted exactly whatever its target.


def sandwich_root(
    f: LinearObjective, point: Point, bread: Tensor, variance: float, name: CovarianceName, clusters: Codes | None
) -> Tensor:
    """Gives S, with S S' the covariance. The model's own would be `bread` times its transpose, times `variance`."""
    design, eta = f.design, f.eta(point)
    slopes, inverse = f.loss.evaluate(eta)[1], product(bread, bread.T)
    if clusters is not None:
        meat = _between_clusters(f, slopes * design.weights, clusters)
    elif name == "HC3":
        curvature = f.loss.curvature(eta).between(0, 0)
        left = 1 - quadratic_forms(design, inverse) * design.weights * curvature
        # A row that is fitted exactly has no residual to go by, so the model's own variance stands in.
        squares = (design.weights * (slopes[0] / left).square()).where(
            left > _LEAST_RESIDUAL_SHARE, variance * curvature
        )
        meat = design.gram(squares)
    else:
        meat = -information(design, Curvature(torch.zeros_like(slopes), slopes * design.weights.sqrt()))
    if name == "HC1":
        ridge_share = 0 if f.ridge is None else float(f.flat_ridge @ inverse.diagonal())
        meat = meat * (design.rows - (clusters is not None)) / max(design.rows - f.size + ridge_share, 1)
    if f.ridge is not None:
        meat = meat + (variance * f.flat_ridge).diag()
    return product(inverse, _root_of(meat))


def _between_clusters(f: LinearObjective, scores: Tensor, clusters: Codes) -> Tensor:
    outputs, width, count = f.loss.outputs, f.design.width, clusters.width
    by_output = sums_within(f.design, clusters, scores).gram().view(outputs, width, outputs, width)
    return by_output.permute(1, 0, 3, 2).reshape(f.size, f.size) * (count / (count - 1))


def _root_of(matrix: Tensor) -> Tensor:
    """The matrix is singular where there are fewer clusters than terms, or a level has one row."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if not failed or not matrix.isfinite().all():
        return factor
    scaled, scales = unit_diagonal(matrix)
    values, vectors = torch.linalg.eigh(scaled)
    return vectors * values.clamp(min=0).sqrt() / scales[:, None]
