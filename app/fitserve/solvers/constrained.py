"""Linear constraints by the method of multipliers: ascent on the Lagrange dual, around any solver."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from fitserve.solvers.linalg import inverse_of, unit_diagonal
from fitserve.solvers.minimise import Method, Solution, minimise
from fitserve.solvers.objective import Objective, Point, Preconditioner, SumOverRows, total

_ROUNDS = 60


@dataclass(frozen=True)
class Constraints:
    """`matrix @ beta <= bounds`, with equality where `equal`."""

    matrix: Tensor
    bounds: Tensor
    equal: Tensor

    def excess(self, beta: Tensor) -> Tensor:
        return self.matrix @ beta - self.bounds

    def feasible(self) -> bool:
        from scipy.optimize import linprog

        matrix = self.matrix[:, self.matrix.any(0)]
        if not matrix.shape[1]:
            return bool(torch.where(self.equal, self.bounds == 0, self.bounds >= 0).all())
        # The programme's tolerances are absolute, so give it numbers near 1.
        rows = matrix.abs().amax(1).clamp(min=1e-300).where(matrix.any(1), 1)
        bounds = self.bounds / rows
        a, b = (matrix / rows[:, None]).cpu().numpy(), (bounds / bounds.abs().max().clamp(min=1e-300)).cpu().numpy()
        equal = self.equal.cpu().numpy()
        tight = {"primal_feasibility_tolerance": 1e-10}
        result = linprog([0] * a.shape[1], a[~equal], b[~equal], a[equal], b[equal], (None, None), options=tight)
        return result.status != 2


@dataclass(frozen=True)
class Augmented:
    """The augmented Lagrangian. Its gradient is that of the Lagrangian at the updated multipliers."""

    f: Objective
    constraints: Constraints
    multipliers: Tensor
    stiffness: Tensor

    @property
    def scale(self) -> float:
        return self.f.scale

    @property
    def l1(self) -> Tensor | None:
        return self.f.l1

    @property
    def repays_exactness(self) -> bool:
        return self.f.repays_exactness

    def updated(self, beta: Tensor) -> Tensor:
        moved = self.multipliers + self.stiffness * self.constraints.excess(beta)
        return torch.where(self.constraints.equal, moved, moved.clamp(min=0))

    def at(self, beta: Tensor) -> Point:
        inner, updated = self.f.at(beta), self.updated(beta)
        extra = float(((updated - self.multipliers) * (updated + self.multipliers) / self.stiffness).sum()) / 2
        return Point(beta, inner.value + extra, inner.gradient + updated @ self.constraints.matrix, inner)

    def hessian(self, point: Point, subset: Tensor | None = None, *, exact: bool = True) -> Tensor:
        rows = self._pressing(point) if subset is None else self._pressing(point)[:, subset]
        return self.f.hessian(point.state, subset, exact=exact) + rows.T @ rows

    def diagonal(self, point: Point) -> Tensor:
        return self.f.diagonal(point.state) + self._pressing(point).square().sum(0)

    def preconditioner(self, point: Point, *, exact: bool = False) -> Preconditioner:
        inverse, rows = self.f.preconditioner(point.state, exact=exact), self._pressing(point)
        if not len(rows):
            return inverse
        solved = torch.stack([inverse(row) for row in rows])
        small = inverse_of(rows @ solved.T + torch.eye(len(rows), dtype=rows.dtype, device=rows.device))
        return lambda vector: inverse(vector) - small(solved @ vector) @ solved  # Woodbury's identity.

    def gap(self, gradient: Tensor) -> float:
        return self.f.gap(gradient)

    def batches(self, generator: torch.Generator) -> Iterator[Objective]:
        return (replace(self, f=batch) for batch in cast(SumOverRows, self.f).batches(generator))

    def _pressing(self, point: Point) -> Tensor:
        active = self.constraints.equal | (self.updated(point.beta) > 0)
        return (self.constraints.matrix * self.stiffness.sqrt()[:, None])[active]


def minimise_subject_to(f: Objective, constraints: Constraints, beta: Tensor, method: Method) -> Solution:
    # What moving a constraint by one unit costs, which makes stiffness and violation free of units.
    cost = (constraints.matrix.square() @ f.diagonal(f.at(beta)).reciprocal()).reciprocal().nan_to_num(1, 1)
    # Only Newton's method is not slowed by a stiff problem.
    stiffness, stiffest = (1e3, 1e6) if method.solver == "newton" else (3.0, 1e3)
    multipliers, previous = torch.zeros_like(cost), torch.inf
    history = [total(f, f.at(beta))]
    for _ in range(_ROUNDS):
        augmented = Augmented(f, constraints, multipliers, stiffness * cost)
        inner = minimise(augmented, beta, replace(method, max_iter=method.max_iter + 1 - len(history)))
        beta, history = inner.point.beta, history + inner.history[1:]
        multipliers = augmented.updated(beta)
        violation = float((cost * ((multipliers - augmented.multipliers) / augmented.stiffness).square()).sum())
        met = violation <= method.tol**2 * f.scale
        if met or len(history) > method.max_iter:
            break
        if violation > 0.01 * previous:
            stiffness = min(stiffness * 10, stiffest)
        previous = violation
    slackness = abs(float(multipliers @ constraints.excess(beta)))
    point = f.at(_onto_boundary(f, constraints, beta, constraints.equal | (multipliers > 0)))
    point = point if point.value < torch.inf else inner.point.state
    history[-1] = total(f, point)
    return Solution(point, history, inner.gradient_norm, met and inner.converged, multipliers, slackness)


def _onto_boundary(f: Objective, constraints: Constraints, beta: Tensor, active: Tensor) -> Tensor:
    """Removes what is left of the violation, so that an effect held at zero is zero and not -1e-12."""
    if not active.any():
        return beta
    rows = constraints.matrix[active]
    movable = rows if f.l1 is None else rows * (beta != 0)
    gram, scales = unit_diagonal(movable @ movable.T)
    pull = scales * (torch.linalg.pinv(gram, hermitian=True) @ (scales * constraints.excess(beta)[active]))
    beta = beta - pull @ movable
    single = (rows != 0).sum(1) == 1
    columns = rows[single].abs().argmax(1)
    return beta.index_put((columns,), constraints.bounds[active][single] / rows[single].sum(1) + 0.0)
