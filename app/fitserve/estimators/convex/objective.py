"""The weighted mean loss of a linear model, plus its penalties."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from fitserve.estimators.convex.losses import Curvature, Loss, SoftmaxLoss
from fitserve.estimators.convex.preconditioners import across_classes, by_rows, kronecker, nearly_diagonal, positive
from fitserve.estimators.convex.strategy import (
    Shape,
    holds_etas,
    preconditioning,
    prefers_qr,
    repays_exactness,
    thinned_rows,
)
from fitserve.estimators.design.indexing import RowIndex
from fitserve.estimators.design.lanes import combined
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.qr import stacked_triangle, triangle_of
from fitserve.solvers.linalg import InverseRoot, inverse_of, inverse_root
from fitserve.solvers.objective import Point, Preconditioner, ScalingBound

_SCALING_GROUPS = 16
_MAX_UNREFINED_INFLATION = 1e5
_MIN_BATCH_ROWS, _BATCH_ROWS, _MIN_BATCHES, _MAX_BATCHES = 16, 256, 8, 200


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

    @cached_property
    def shape(self) -> Shape:
        design, loss, penalties = self.design, self.loss, (self.ridge is not None, self.l1 is not None)
        return Shape(
            design.rows, design.width, loss.outputs, self.size, design.entries_per_row, *penalties, loss.quadratic
        )

    @property
    def repays_exactness(self) -> bool:
        return repays_exactness(self.shape)

    @property
    def flat_ridge(self) -> Tensor:
        """The l2 strength of each parameter."""
        return self.flat(self._ridge[:, None])

    def matrix(self, beta: Tensor) -> Tensor:
        shape = self.design.width, self.loss.outputs
        return (beta if self.free is None else beta.new_zeros(math.prod(shape)).index_copy(0, self.free, beta)).view(
            shape
        )

    def flat(self, matrix: Tensor) -> Tensor:
        flat = matrix.expand(self.design.width, self.loss.outputs).reshape(-1)
        return flat if self.free is None else flat[self.free]

    def at(self, beta: Tensor) -> Point:
        coefficients, shards = self.matrix(beta), self._shards
        eta = beta.new_empty(self.loss.outputs, self.design.rows) if holds_etas(self.shape) else None
        values = beta.new_empty(len(shards))

        def slopes_at(index: int, own: Tensor) -> Tensor:
            rows, weights, loss = shards[index]
            own = own if self.offset is None else own.add_(self.offset[rows])
            if eta is not None:
                eta[:, rows] = own
            losses, slopes = loss.evaluate(own)
            values[index] = losses @ weights
            return slopes.mul_(weights)

        gradient = self.design.forward_backward(coefficients, slopes_at)
        if not math.isfinite(value := float(values.sum())):
            return Point(beta, math.inf, beta, eta)
        if self.ridge is not None:
            pull = self.ridge[:, None] * coefficients
            value += float(pull.view(-1) @ coefficients.reshape(-1)) / 2
            gradient += pull
        return Point(beta, value, self.flat(gradient), eta)

    def eta(self, point: Point, rows: RowIndex | None = None) -> Tensor:
        """Gives the linear predictors, (outputs, rows). They are worked out again if the point does not hold them."""
        if point.state is not None:
            return point.state if rows is None else point.state[:, rows]
        return self.eta_at(point.beta, rows)

    def eta_at(self, beta: Tensor, rows: RowIndex | None) -> Tensor:
        part = self if rows is None else self._take(rows)
        eta = part.design.times(self.matrix(beta))
        return eta if part.offset is None else eta.add_(part.offset)

    def summed(self, point: Point, work: Callable[[slice, Loss, Tensor], Tensor]) -> Tensor:
        """Over the shards of the rows. The work gets each one's rows, loss and linear predictors."""
        return combined(lambda shard: work(shard[0], shard[2], self.eta(point, shard[0])), self._shards)

    def mean_curvature(self, point: Point) -> float:
        """Over the rows and the outputs."""
        weights = self.design.weights
        return float(self.summed(point, lambda rows, loss, eta: loss.curvature(eta).diagonal().mean(0) @ weights[rows]))

    def hessian(self, point: Point, subset: Tensor | None = None, *, exact: bool = True) -> Tensor:
        outputs = self.loss.outputs
        chosen = self.free if subset is None else subset if self.free is None else self.free[subset]
        part, point = self, replace(point, state=self.eta(point))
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
        diagonal = self.design.gram_diagonal(self.loss.curvature(self.eta(point)).diagonal())
        return self.flat(positive(diagonal.add_(self._ridge[:, None])))

    def preconditioner(self, point: Point, *, exact: bool = False) -> Preconditioner:
        design = self.design
        match preconditioning(self.shape, exact):
            case "hessian":
                return inverse_of(self.hessian(point, exact=exact))
            case "by_rows":
                multiply = by_rows(design, self.loss.curvature(self.eta(point)), self._ridge)
            case "nearly_diagonal":
                multiply = nearly_diagonal(design, self.loss.curvature(self.eta(point)), self._ridge)
                if isinstance(self.loss, SoftmaxLoss) and not self.loss.reference and self.free is None:
                    multiply = across_classes(multiply, self._ridge.where(self._ridge > 0, design.moments))
            case "kronecker":
                sample, curvature = self._thinned(point, exact)
                multiply = kronecker(sample, curvature, self._missed(sample), self._ridge)
        return lambda vector: self.flat(multiply(self.matrix(vector)))

    def gap(self, gradient: Tensor) -> float:
        if not self.shape.has_blind_directions:
            return 0.0
        return float(gradient.square() @ self.flat_ridge.reciprocal().nan_to_num_(posinf=0)) / 2

    def batches(self, generator: torch.Generator) -> Iterator["LinearObjective"]:
        rows = self.design.rows
        count = max(1, min(rows // _MIN_BATCH_ROWS, max(_MIN_BATCHES, min(rows // _BATCH_ROWS, _MAX_BATCHES))))
        for batch in torch.randperm(rows, generator=generator).to(self.design.weights.device).tensor_split(count):
            part = self._take(batch)
            yield replace(part, design=replace(part.design, weights=part.design.weights * count))

    def scaling_bound(self, point: Point) -> ScalingBound:
        sizes = self.design.map(torch.abs)
        mass = sizes.times(self.matrix(torch.ones_like(point.beta)))
        totals = mass.unique()
        if len(totals) > _SCALING_GROUPS:  # Rounding a row's mass up keeps the bound valid.
            totals = totals[torch.linspace(0, len(totals) - 1, _SCALING_GROUPS).round().long()]
        expected, group = self.loss.mean(self.eta(point)) * self.design.weights, torch.searchsorted(totals, mass)
        parts = [expected * (group == index) for index in range(len(totals))]
        absolute = torch.stack([self.flat(sizes.transposed_times(part)) for part in parts])
        signed = torch.stack([self.flat(self.design.transposed_times(part)) for part in parts])
        return ScalingBound(totals, (absolute + signed) / 2, ((absolute - signed) / 2).clamp(min=0), self.flat_ridge)

    def least_squares(self, point: Point) -> Tensor:
        if (root := self.inverse_root(point)) is not None:
            beta = point.beta - root.solve(point.gradient)
            # The normal equations square the condition number. A step on the true residuals wins the digits back.
            return beta - root.solve(self.at(beta).gradient) if root.inflation > _MAX_UNREFINED_INFLATION else beta
        triangle = triangle_of(self.design, beside=self.loss.y - point.state[0])
        if self.ridge is not None:
            roots = self.ridge.sqrt()
            penalty = torch.cat([roots.diag(), -(roots * point.beta)[:, None]], 1)
            triangle = stacked_triangle(triangle, penalty)
        return point.beta + torch.linalg.solve_triangular(triangle[:-1, :-1], triangle[:-1, -1:], upper=True)[:, 0]

    def inverse_root(self, point: Point) -> InverseRoot | None:
        """Of the Hessian, unless that would lose digits that QR keeps, or QR costs nothing anyway."""
        if prefers_qr(self.shape):
            return None
        return self._constant_root if self.loss.quadratic else inverse_root(self.hessian(point))

    @cached_property
    def _constant_root(self) -> InverseRoot | None:
        return inverse_root(self.design.gram() + self._ridge.diag())

    @property
    def _ridge(self) -> Tensor:
        return torch.zeros_like(self.design.moments) if self.ridge is None else self.ridge

    @cached_property
    def _shards(self) -> list[tuple[slice, Tensor, Loss]]:
        return [(rows, part.weights, self.loss.take(rows)) for rows, part in self.design.shards(self.loss.outputs)]

    def _take(self, rows: RowIndex) -> "LinearObjective":
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, design=self.design.take(rows), loss=self.loss.take(rows), offset=offset)

    def _sampled(self, point: Point, exact: bool) -> tuple[Design, Curvature]:
        if exact or self.design.sample is None:
            return self.design, self.loss.curvature(self.eta(point))
        rows, sample = self.design.sample
        return sample, self.loss.curvature(self.eta(point, rows))

    def _thinned(self, point: Point, exact: bool) -> tuple[Design, Curvature]:
        if holds_etas(self.shape) or (found := self.design.sampled(thinned_rows(self.shape))) is None:
            return self._sampled(point, exact)
        return found[1], self.loss.curvature(self.eta(point, found[0]))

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


def information(design: Design, curvature: Curvature) -> Tensor:
    """The Hessian of the flat coefficients, from each row's curvature."""
    outputs = len(curvature.own)
    if outputs == 1:
        return design.gram(curvature.between(0, 0))
    hessian = design.weights.new_empty(design.width, outputs, design.width, outputs)
    for first, second in combinations_with_replacement(range(outputs), 2):
        hessian[:, first, :, second] = hessian[:, second, :, first] = design.gram(curvature.between(first, second))
    return hessian.view(design.width * outputs, -1)
