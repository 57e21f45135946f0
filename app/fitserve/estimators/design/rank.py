"""Finds the columns that earlier columns already span."""

import torch
from torch import Tensor

from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.qr import triangle_of
from fitserve.estimators.design.strategy import can_afford_qr
from fitserve.solvers.linalg import unit_diagonal

# Shares of a column's length that must be its own for the Gram matrix to say so, and below which it cannot tell.
_CLEARLY_OWN = 3e-5


def dependent_columns(design: Design, order: Tensor, tolerance: float, *, may_sample: bool) -> Tensor:
    """A mask of the columns with less than `tolerance` of their length outside the span of those earlier in `order`."""
    dependent = torch.zeros(design.width, dtype=torch.bool, device=order.device)
    if may_sample and design.sample and _clearly_independent(design.sample[1].gram()):
        return dependent
    if _clearly_independent(design.gram()):
        return dependent
    gram, scales = unit_diagonal(design.gram())
    dependent[order] = _by_elimination(gram[order][:, order])
    if not can_afford_qr(design.rows, design.width) or _confirmed(design, gram, scales, dependent, tolerance):
        return dependent
    dependent[order] = _by_projection((triangle_of(design) * scales)[:, order], tolerance)
    return dependent


def _clearly_independent(gram: Tensor) -> bool:
    factor, failed = torch.linalg.cholesky_ex(unit_diagonal(gram)[0])
    return not failed and bool(factor.diagonal().min() > 30 * _CLEARLY_OWN)


def _by_elimination(gram: Tensor) -> Tensor:
    """Cholesky's method in panels, passing over each column whose pivot vanishes."""
    gram, dependent = gram.clone(), torch.zeros(len(gram), dtype=torch.bool, device=gram.device)
    start = 0
    while start < len(gram):
        panel = slice(start, start + 128)
        factor, failed = torch.linalg.cholesky_ex(gram[panel, panel])
        sound = (factor.diagonal() > _CLEARLY_OWN)[: int(failed) - 1 if failed else None]
        good = int(sound.cumprod(0).sum())
        if good:
            done, rest = slice(start, start + good), slice(start + good, None)
            own = torch.linalg.cholesky_ex(gram[done, done]).L
            solved = torch.linalg.solve_triangular(own, gram[done, rest], upper=False)
            gram[rest, rest].addmm_(solved.T, solved, alpha=-1)
        dependent[start] = not good
        start += good or 1
    return dependent


def _confirmed(design: Design, gram: Tensor, scales: Tensor, dependent: Tensor, tolerance: float) -> bool:
    """Squaring loses half the digits, so check against the data that each suspect really leaves no residual."""
    kept, suspects = ~dependent, (dependent & (design.moments > 0)).nonzero()[:, 0]
    if not len(suspects):
        return True
    combinations = gram.new_zeros(design.width, len(suspects))
    factor = torch.linalg.cholesky_ex(gram[kept][:, kept]).L
    combinations[kept] = -torch.cholesky_solve(gram[kept][:, suspects], factor)
    combinations[suspects, torch.arange(len(suspects), device=gram.device)] = 1
    parts = (combinations * scales[:, None]).split(8, 1)
    return all(bool((design.times(part).square() @ design.weights <= tolerance**2).all()) for part in parts)


def _by_projection(columns: Tensor, tolerance: float) -> Tensor:
    dependent = torch.ones(columns.shape[1], dtype=torch.bool, device=columns.device)
    basis, size = torch.zeros_like(columns), 0
    for index, column in enumerate(columns.T):
        for _ in range(2):  # Once leaves rounding error along the basis.
            column = column - (basis[:size] @ column) @ basis[:size]
        if column.norm() > tolerance:
            basis[size], dependent[index] = column / column.norm(), False
            size += 1
    return dependent
