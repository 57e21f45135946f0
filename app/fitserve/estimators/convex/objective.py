"""The weighted mean loss of a linear model, plus its penalties."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from fitserve.estimators.convex.losses import Curvature, Loss
from fitserve.estimators.design.dense import Rows
from fitserve.estimators.design.matrix import Design
from fitserve.solvers.linalg import inverse_of, unit_diagonal
from fitserve.solvers.objective import Point, Preconditioner, ScalingBound

MAX_HESSIAN = 2000  # Parameters.
_SCALING_GROUPS = 16


@dataclass(frozen=True)
class LinearObjective:
    """Solvers see the coefficients, (columns, outputs), as one flat vector."""

    design: Design
    loss: Loss
    offset: Tensor | None
    scale: float
    ridge: Tensor | None = None  # The l2 strength of each column.
    l1: Tensor | None = None  # Of each parameter.
    free: Tensor | None = None  # Which flat coefficients are parameters, if not all.

    @property
    def size(self) -> int:
        return self.design.width * self.loss.outputs if self.free is None else len(self.free)

    def matrix(self, beta: Tensor) -> Tensor:
        shape = self.design.width, self.loss.outputs
        return (beta if self.free is None else beta.new_zeros(math.prod(shape)).index_copy(0, self.free, beta)).view(
            shape
        )

    def flat(self, matrix: Tensor) -> Tensor:
        flat = matrix.expand(self.design.width, self.loss.outputs).reshape(-1)
        return flat if self.free is None else flat[self.free]

    def at(self, beta: Tensor) -> Point:
        coefficients = self.matrix(beta)
        eta = self.design.times(coefficients)
        if self.offset is not None:
            eta += self.offset
        values, slopes = self.loss.evaluate(eta)
        value = float(values @ self.design.weights)
        if not math.isfinite(value):
            return Point(beta, math.inf, beta, eta)
        gradient = self.design.transposed_times(slopes.mul_(self.design.weights))
        if self.ridge is not None:
            pull = self.ridge[:, None] * coefficients
            value += float(pull.view(-1) @ coefficients.reshape(-1)) / 2
            gradient += pull
        return Point(beta, value, self.flat(gradient), eta)

    def hessian(self, point: Point, subset: Tensor | None = None, *, exact: bool = True) -> Tensor:
        outputs = self.loss.outputs
        chosen = self.free if subset is None else subset if self.free is None else self.free[subset]
        part = self
        if chosen is not None:
            columns, position = (chosen // outputs).unique(return_inverse=True)
            chosen = position * outputs + chosen % outputs
            part = replace(
                self, design=self.design.select(columns), ridge=None if self.ridge is None else self.ridge[columns]
            )
        hessian = part.design.gram().clone() if self.loss.quadratic else part._information(point, exact)
        if part.ridge is not None:
            hessian.diagonal().add_(part.ridge.repeat_interleave(outputs))
        return hessian if chosen is None or len(chosen) == len(hessian) else hessian[chosen][:, chosen]

    def diagonal(self, point: Point) -> Tensor:
        per_output = self.loss.curvature(point.state).diagonal()
        overall = per_output.mean(0)
        shares = (per_output @ self.design.weights) / (overall @ self.design.weights).clamp(min=1e-300)
        diagonal = self.design.gram_diagonal(overall)[:, None] * shares
        if self.ridge is not None:
            diagonal += self.ridge[:, None]
        return self.flat(diagonal.clamp_(min=1e-16 * float(diagonal.max()) + 1e-300))

    def preconditioner(self, point: Point, *, exact: bool = False) -> Preconditioner:
        if self.design.width > MAX_HESSIAN or (self.design.width > self.design.rows and self.ridge is not None):
            return self.diagonal(point).reciprocal().mul
        affordable = self.size <= MAX_HESSIAN and self.design.rows * self.size**2 < 2e9
        if self.loss.outputs <= 2 or (affordable and (exact or self.free is not None)):
            return inverse_of(self.hessian(point, exact=exact))
        return self._kronecker(point, exact)

    def batches(self, generator: torch.Generator) -> Iterator["LinearObjective"]:
        rows = self.design.rows
        count = max(1, min(rows // 16, max(8, min(rows // 256, 200))))
        for batch in torch.randperm(rows, generator=generator).to(self.design.weights.device).tensor_split(count):
            part = self._take(batch)
            yield replace(part, design=replace(part.design, weights=part.design.weights * count))

    def scaling_bound(self, point: Point) -> ScalingBound:
        sizes = self.design.map(torch.abs)
        mass = sizes.times(self.matrix(torch.ones_like(point.beta)))
        totals = mass.unique()
        if len(totals) > _SCALING_GROUPS:  # Rounding a row's mass up keeps the bound valid.
            totals = totals[torch.linspace(0, len(totals) - 1, _SCALING_GROUPS).round().long()]
        expected, group = self.loss.mean(point.state) * self.design.weights, torch.searchsorted(totals, mass)
        parts = [expected * (group == index) for index in range(len(totals))]
        absolute = torch.stack([self.flat(sizes.transposed_times(part)) for part in parts])
        signed = torch.stack([self.flat(self.design.transposed_times(part)) for part in parts])
        ridge = torch.zeros_like(point.beta) if self.ridge is None else self.flat(self.ridge[:, None])
        return ScalingBound(totals, (absolute + signed) / 2, ((absolute - signed) / 2).clamp(min=0), ridge)

    def least_squares(self, point: Point) -> Tensor:
        if (factor := well_conditioned_factor(self.hessian(point), self.design.rows)) is not None:
            return point.beta - torch.cholesky_solve(point.gradient[:, None], factor)[:, 0]
        triangle = self.design.triangle(beside=self.loss.y - point.state[0])
        if self.ridge is not None:
            roots = self.ridge.sqrt()
            penalty = torch.cat([roots.diag(), -(roots * point.beta)[:, None]], 1)
            triangle = torch.linalg.qr(torch.cat([triangle, penalty]), mode="r").R
        return point.beta + torch.linalg.solve_triangular(triangle[:-1, :-1], triangle[:-1, -1:], upper=True)[:, 0]

    def _take(self, rows: Rows) -> "LinearObjective":
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, design=self.design.take(rows), loss=self.loss.take(rows), offset=offset)

    def _sampled(self, point: Point, exact: bool) -> tuple[Design, Curvature]:
        if exact or self.design.sample is None:
            return self.design, self.loss.curvature(point.state)
        rows, sample = self.design.sample
        return sample, self.loss.curvature(point.state[:, rows])

    def _missed(self, sample: Design) -> Tensor:
        """How much of each column the sample lacks: rare levels would otherwise seem to have no curvature."""
        if sample is self.design:
            return torch.zeros_like(sample.moments)
        return (self.design.moments - 2 * sample.squares).clamp(min=0)

    def _information(self, point: Point, exact: bool) -> Tensor:
        design, curvature = self._sampled(point, exact)
        hessian = information(design, curvature)
        if design is not self.design:
            hessian.diagonal().add_(torch.outer(self._missed(design), curvature.diagonal() @ design.weights).view(-1))
        return hessian

    def _kronecker(self, point: Point, exact: bool) -> Preconditioner:
        """One Gram matrix serves every class: the Hessian is near (a mean row's curvature) ⊗ (the Gram matrix)."""
        design, curvature = self._sampled(point, exact)
        between, activity = curvature.mean(design.weights), curvature.diagonal().sum(0)
        gram = design.gram(activity / (activity @ design.weights).clamp(min=1e-300)) + self._missed(design).diag()
        sizes, classes = torch.linalg.eigh(between)
        sizes = sizes.clamp(min=1e-3 * float(sizes.median()) + 1e-300)
        ridge = torch.zeros_like(design.moments) if self.ridge is None else self.ridge
        # Whitening by their sum diagonalises the Gram matrix and the ridge at once.
        both, scales = unit_diagonal(gram * sizes.mean() + ridge.diag())
        both.diagonal().add_(1e-10)
        whiten = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(both).L, scales.diag(), upper=False)
        penalised, rotation = torch.linalg.eigh((whiten * ridge) @ whiten.T)
        penalised, columns = penalised.clamp(0, 1)[:, None], whiten.T @ rotation
        spectrum = (1 - penalised) * (sizes / sizes.mean()) + penalised
        return lambda vector: self.flat(columns @ (columns.T @ self.matrix(vector) @ classes / spectrum) @ classes.T)


def information(design: Design, curvature: Curvature) -> Tensor:
    """The Hessian of the flat coefficients, from each row's curvature."""
    outputs = len(curvature.own)
    if outputs == 1:
        return design.gram(curvature.between(0, 0))
    hessian = design.weights.new_empty(design.width, outputs, design.width, outputs)
    for first, second in combinations_with_replacement(range(outputs), 2):
        hessian[:, first, :, second] = hessian[:, second, :, first] = design.gram(curvature.between(first, second))
    return hessian.view(design.width * outputs, -1)


def well_conditioned_factor(hessian: Tensor, rows: int) -> Tensor | None:
    """Cholesky's factor, unless it would lose digits that QR keeps or QR costs nothing anyway."""
    if rows * len(hessian) ** 2 < 1e6:
        return None
    factor, failed = torch.linalg.cholesky_ex(hessian)
    inflation = math.inf if failed else float((torch.cholesky_inverse(factor).diagonal() * hessian.diagonal()).max())
    return factor if inflation < 1e6 else None
