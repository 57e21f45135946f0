"""Linear algebra that tolerates singular matrices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fitserve.solvers.objective import Preconditioner


def unit_diagonal(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix with its rows and columns scaled, and the scales."""
    diagonal = matrix.diagonal()
    scales = torch.where(diagonal > 1e-300, diagonal, 1).rsqrt()
    return matrix * scales * scales[:, None], scales


def inverse_of(matrix: Tensor) -> Preconditioner:
    """Solves with a positive semi-definite matrix, damped just enough to factorise."""
    scaled, scales = unit_diagonal(matrix)
    for damping in (1e-14, 1e-12, 1e-9, 1e-6, 1e-3, 1.0):
        scaled.diagonal().add_(damping)
        factor, failed = torch.linalg.cholesky_ex(scaled)
        if not failed:
            return partial(_solved, factor.div_(scales[:, None]))
    return scales.square().mul


def _solved(factor: Tensor, vector: Tensor) -> Tensor:
    """torch's cholesky_solve would copy the factor on every call."""
    half = torch.linalg.solve_triangular(factor, vector[:, None], upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]


@dataclass(frozen=True)
class InverseRoot:
    """S with S S' the inverse of a matrix."""

    matrix: Tensor
    inflation: float  # The largest variance inflation factor: about the condition number, free of units.

    def solve(self, vector: Tensor) -> Tensor:
        return self.matrix @ (vector @ self.matrix)


def triangle_inverse(upper: Tensor) -> Tensor:
    identity = torch.eye(len(upper), dtype=upper.dtype, device=upper.device)
    return torch.linalg.solve_triangular(upper, identity, upper=True).contiguous()


def inverse_root(matrix: Tensor) -> InverseRoot | None:
    """By Cholesky's method, if that leaves the inverse some seven digits."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if failed:
        return None
    root = triangle_inverse(factor.T)
    inflation = float((root.norm(dim=1).square() * matrix.diagonal()).max())
    return InverseRoot(root, inflation) if inflation < 1e9 else None


def largest_eigenvalue(multiply: Callable[[Tensor], Tensor], like: Tensor) -> float:
    """By power iteration, so a little low."""
    vector = torch.randn(len(like), generator=torch.Generator().manual_seed(0), dtype=like.dtype).to(like.device)
    for _ in range(12):
        vector = multiply(vector / vector.norm().clamp(min=1e-300))
    return float(vector.norm())


def conjugate_gradient(multiply: Callable[[Tensor], Tensor], right: Tensor, diagonal: Tensor, steps: int) -> Tensor:
    """Solves for each column of `right` with a matrix known only by its products."""
    solution, residual = torch.zeros_like(right), right.clone()
    direction = residual / diagonal[:, None]
    size = start = (residual * direction).sum(0)
    for _ in range(steps):
        if (size <= 1e-18 * start).all():
            break
        product = multiply(direction)
        length = (size / (direction * product).sum(0)).nan_to_num(0, 0, 0)
        solution.addcmul_(direction, length)
        residual.addcmul_(product, -length)
        scaled = residual / diagonal[:, None]
        previous, size = size, (residual * scaled).sum(0)
        direction = scaled.addcmul_(direction, (size / previous).nan_to_num(0, 0, 0))
    return solution
