"""Stand-ins for the inverse Hessian, for models with too many coefficients to factorise it.

Each multiplies a matrix of (columns, outputs).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fitserve.estimators.convex.losses import Curvature
from fitserve.estimators.design.dense import Ones
from fitserve.estimators.design.matrix import Design
from fitserve.solvers.linalg import unit_diagonal

Multiply = Callable[[Tensor], Tensor]


def kronecker(design: Design, curvature: Curvature, missed: Tensor, ridge: Tensor) -> Multiply:
    """One Gram matrix serves every class: the Hessian is near (a mean row's curvature) ⊗ (the Gram matrix)."""
    between, activity = curvature.mean(design.weights), curvature.diagonal().sum(0)
    gram = design.gram(activity / (activity @ design.weights).clamp(min=1e-300)) + missed.diag()
    sizes, classes = torch.linalg.eigh(between)
    sizes = sizes.clamp(min=1e-3 * float(sizes.median()) + 1e-300)
    # Whitening by their sum diagonalises the Gram matrix and the ridge at once.
    both, scales = unit_diagonal(gram * sizes.mean() + ridge.diag())
    both.diagonal().add_(1e-10)
    whiten = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(both).L, scales.diag(), upper=False)
    penalised, rotation = torch.linalg.eigh((whiten * ridge) @ whiten.T)
    penalised, columns = penalised.clamp(0, 1)[:, None], whiten.T @ rotation
    spectrum = (1 - penalised) * (sizes / sizes.mean()) + penalised
    return lambda matrix: columns @ (columns.T @ matrix @ classes / spectrum) @ classes.T


def positive(diagonal: Tensor) -> Tensor:
    return diagonal.clamp_(min=1e-16 * float(diagonal.max()) + 1e-300)


def nearly_diagonal(design: Design, curvature: Curvature, ridge: Tensor) -> Multiply:
    """Inverts the Hessian's diagonal, with a correction for each of the two ways in which columns correlate most.

    Levels and words all lean on the intercept, so they are centred. Number columns share a few strong factors,
    which come back as a low-rank term, by Woodbury's identity.
    """
    factors, columns, (strong, rest) = curvature.diagonal(), design.dense_columns, design.leading_factors
    totals, diagonal = factors @ design.weights, design.gram_diagonal(factors)
    means = torch.zeros_like(diagonal)
    if isinstance(design.blocks[0], Ones) and len(columns) + 1 < design.width:
        means = design.transposed_times(factors * design.weights) / totals.clamp(min=1e-300)
        means[0] = means[columns] = 0
    diagonal = (diagonal - totals * means.square()).clamp(min=1e-3 * diagonal)
    diagonal[columns] *= rest
    diagonal = positive(diagonal.add_(ridge[:, None]))
    strong = _woodbury(strong * (totals.mean() / diagonal[columns].mean(1, keepdim=True)).sqrt())
    roots = diagonal[columns].rsqrt()

    def multiply(matrix: Tensor) -> Tensor:
        result = matrix.addcmul(means, matrix[0], value=-1).div_(diagonal)
        result[columns] -= roots * (strong @ (strong.T @ (roots * matrix[columns])))
        result[0] -= (means * result).sum(0)
        return result

    return multiply


def across_classes(multiply: Multiply, ridge: Tensor) -> Multiply:
    """Adding the same to every class changes no row's loss, so that direction has the ridge's curvature alone."""

    def split(matrix: Tensor) -> Tensor:
        common = matrix.mean(1, keepdim=True)
        result = multiply(matrix - common)
        return result.add_(common / ridge[:, None] - result.mean(1, keepdim=True))

    return split


def by_rows(design: Design, curvature: Curvature, ridge: Tensor) -> Multiply:
    """For fewer rows than columns, where the Hessian is the ridge plus a term of low rank. Exact for one output."""
    factors = curvature.diagonal().mean(0, keepdim=True)
    roots = positive(ridge[:, None].maximum(1e-9 * design.gram_diagonal(factors))).rsqrt()
    strong = _woodbury(design.dense().mul_(roots).mul_((factors * design.weights).sqrt()))
    return lambda matrix: roots * (roots * matrix - strong @ (strong.T @ (roots * matrix)))


def _woodbury(tall: Tensor) -> Tensor:
    """V such that I - V V' is the inverse of I + tall tall'."""
    sizes, rotation = torch.linalg.eigh(tall.T @ tall)
    return tall @ (rotation / (1 + sizes.clamp(min=0)).sqrt())
