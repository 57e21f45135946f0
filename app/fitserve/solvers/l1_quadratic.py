"""Minimises a quadratic plus an l1 penalty, with exact zeros.

Coordinate descent would be a Python loop over coefficients. Instead, accelerated proximal steps find the signs
roughly, and a few linear solves on those signs finish exactly.
"""

import torch
from torch import Tensor

from fitserve.solvers.linalg import inverse_of, largest_eigenvalue, unit_diagonal
from fitserve.solvers.objective import shrink


def solve_l1_quadratic(hessian: Tensor, gradient: Tensor, beta: Tensor, l1: Tensor) -> Tensor:
    """argmin over z of g'(z - beta) + (z - beta)' H (z - beta) / 2 + l1'|z|."""
    matrix, scales = unit_diagonal(hessian)
    z, l1 = beta / scales, l1 * scales
    linear = matrix @ z - gradient * scales
    step = 0.9 / max(largest_eigenvalue(matrix.mv, z), 1)
    for steps in (30, 60, 120, 240, 480):
        z = _accelerated(matrix, linear, l1, z, step, steps)
        if (exact := _solve_on_signs(matrix, linear, l1, z)) is not None:
            return exact * scales
    return z * scales


def _accelerated(matrix: Tensor, linear: Tensor, l1: Tensor, z: Tensor, step: float, steps: int) -> Tensor:
    ahead, threshold = z, l1 * step
    for count in range(steps):
        moved = shrink(ahead.add(torch.addmv(linear, matrix, ahead, alpha=-1), alpha=step), threshold)
        ahead, z = moved.lerp(z, -count / (count + 3)), moved
    return z


def _solve_on_signs(matrix: Tensor, linear: Tensor, l1: Tensor, z: Tensor) -> Tensor | None:
    """The optimum, if a few corrections of the signs of z lead to it."""
    signs, free = z.sign(), l1 == 0
    slack = 1e-11 * float(linear.abs().max())
    for _ in range(8):
        active = ((signs != 0) | free).nonzero()[:, 0]
        z = z.masked_fill((signs == 0) & ~free, 0)
        # Solving for the change keeps z in place along any direction that the matrix cannot see.
        right = (linear - l1 * signs - matrix @ z)[active]
        z = z.index_add(0, active, inverse_of(matrix[active][:, active])(right))
        pull = linear - matrix @ z
        flipped = (z * signs < 0) & ~free
        entering = (signs == 0) & ~free & (pull.abs() > l1 + slack)
        if not (flipped | entering).any():
            return z
        signs = torch.where(entering, pull.sign(), signs.masked_fill(flipped, 0))
    return None
