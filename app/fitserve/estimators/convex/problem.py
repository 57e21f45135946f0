"""Sets up a convex fit: its columns, their scales, its objective and where to start."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.errors import InvalidRequest, InvalidTarget, TooLarge
from fitserve.estimators.base import Training
from fitserve.estimators.convex import strategy
from fitserve.estimators.convex.losses import Loss, ScalarLoss
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.design.build import blocks_of
from fitserve.estimators.design.dense import Ones
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.rank import dependent_columns
from fitserve.estimators.design.terms import Terms
from fitserve.estimators.run import Run
from fitserve.solvers.linalg import inverse_of
from fitserve.solvers.minimise import Method, minimise
from fitserve.wording import quoted

MAX_COEFFICIENTS = 50_000_000


@dataclass(frozen=True)
class Structure:
    terms: Terms
    intercept: bool
    redundant: bool = False  # Keep every level and class even with no penalty, as maximum entropy does.
    allowed: Array | None = None  # (columns of the layout, outputs): which coefficients exist, if not all.
    without: Array | None = None  # Columns of the layout that are left out.


@dataclass(frozen=True)
class Problem:
    structure: Structure
    objective: LinearObjective  # With no penalty.
    shown: Array  # The layout's columns that are terms, in the user's order.
    columns: Array  # Those that are in the design, ascending.
    start: Tensor
    null_value: float  # The objective of the null model.
    shrunk: dict[str, Tensor]  # For each shrunk factor, the ridge of every design column at a strength of 1.
    shrinkage: dict[str, float] = field(default_factory=dict)  # Their strengths, once chosen.

    @cached_property
    def aliased(self) -> Array:
        return self.shown[~np.isin(self.shown, self.columns)]

    def penalised(self, l2: float, l1: float, standardize: bool) -> LinearObjective:
        f = self.objective
        reach = torch.ones_like(f.design.scales) if standardize else f.design.scales.reciprocal()
        reach[: self.structure.intercept] = 0
        ridge = sum((self.shrunk[name] * each for name, each in self.shrinkage.items()), l2 * reach.square())
        return replace(f, ridge=ridge if l2 or self.shrinkage else None, l1=f.flat(l1 * reach[:, None]) if l1 else None)

    def with_strength(self, factor: str, strength: float) -> "Problem":
        return replace(self, shrinkage=self.shrinkage | {factor: strength})

    def for_serving(self, per_column: Tensor) -> Array:
        """Takes the scales off, and gives every column of the layout a row."""
        return self.in_layout(per_column / self.objective.design.scales[:, None])

    def in_layout(self, per_column: Tensor, missing: float = 0.0) -> Array:
        full = np.full((self.structure.terms.width, *per_column.shape[1:]), missing)
        full[self.columns] = per_column.cpu().numpy()
        return full

    def intercept_row(self) -> Tensor:
        """The intercept in the user's units, as a combination of the design's coefficients."""
        terms, scales = self.structure.terms, self.objective.design.scales
        row = np.zeros(terms.width)
        row[0], row[terms.numbers] = 1, -terms.centres
        return scales.new_tensor(row[self.columns]) / scales


def pose(structure: Structure, loss: Loss, data: Training, run: Run, *, penalised: bool) -> Problem:
    terms, contrasts = structure.terms, not (penalised or structure.redundant)
    if terms.width * loss.outputs > MAX_COEFFICIENTS:
        detail = f"The model would have over {MAX_COEFFICIENTS:,} coefficients; use fewer levels, words or classes."
        raise TooLarge(detail)
    shown = terms.columns(data.preparation, intercept=structure.intercept, contrasts=contrasts)
    shown = shown if structure.without is None else shown[~np.isin(shown, structure.without)]
    design = _scaled_design(structure, data, run)
    columns = np.sort(shown[design.moments.cpu().numpy()[shown] > 0])
    if not len(columns):
        raise InvalidRequest("The model has no terms: give it a feature that varies, or an intercept.")
    design = design.select(run.tensor(columns)).packed()
    # A shrunk term is held by its penalty, so it can neither be collinear nor make another term so.
    checked = np.flatnonzero(~terms.is_shrunk(data.preparation)[columns])
    if contrasts and 0 < len(checked) <= strategy.MAX_HESSIAN:
        order = run.tensor(np.searchsorted(columns[checked], shown[np.isin(shown, columns[checked])]))
        # Least squares is solved by QR, which resolves columns that the Hessian of any other loss cannot.
        part, tolerance = design.select(run.tensor(checked)), 1e-11 if loss.quadratic else 1e-7
        dependent = dependent_columns(part, order, tolerance, may_sample=not loss.quadratic)
        kept = np.delete(np.arange(len(columns)), checked[dependent.cpu().numpy()])
        columns, design = columns[kept], design.select(run.tensor(kept))
    shrunk = {
        name: run.tensor(own) / design.scales.square()
        for name, place in terms.shrunk(data.preparation).items()
        if (own := (place.start <= columns) & (columns < place.stop)).any()
    }

    offset = None if data.prepared.offset is None else run.tensor(data.prepared.offset)
    free = None if structure.allowed is None else run.tensor(np.flatnonzero(structure.allowed[columns]))
    intercepts, null_value, scale = null_model(loss, design.weights, offset, structure.intercept)
    objective = LinearObjective(design, loss, offset, scale, free=free)
    start = design.weights.new_zeros(design.width, loss.outputs)
    if structure.intercept:
        start[0] = intercepts
    beta = objective.flat(start)
    if not math.isfinite(null_value):
        objective, beta = _start_from_data(objective, data)
    return Problem(structure, objective, shown, columns, beta, null_value, shrunk)


def null_model(loss: Loss, weights: Tensor, offset: Tensor | None, intercept: bool) -> tuple[Tensor, float, float]:
    """The intercepts, the objective there, and a scale for tolerances."""
    design = Design.bare([Ones(len(weights), weights.device)], weights)
    f = LinearObjective(design, loss, offset, 1.0)
    point = f.at(loss.start(weights, offset) if intercept else weights.new_zeros(loss.outputs))
    if intercept and offset is not None and math.isfinite(point.value):
        point = minimise(replace(f, scale=point.value), point.beta, Method("newton", 1e-7, 50)).point
    # Where the null model fits to rounding error, that error sets the scale.
    first = f.eta(point, slice(0, 1))
    rounding = 1e-12 * float(loss.curvature(first).diagonal().sum() * first.square().mean())
    return point.beta, point.value, point.value + rounding + 1e-300


def _scaled_design(structure: Structure, data: Training, run: Run) -> Design:
    """Gives the design with its number terms at unit variance."""
    terms, preparation, weights = structure.terms, data.preparation, run.tensor(data.shares)
    design = Design.of(blocks_of(terms, data.prepared, run), weights)
    if not bool(design.moments.isfinite().all()):
        raise InvalidRequest("An interaction's values are too large to square; rescale its columns.")
    variances = design.moments
    if preparation.factors is not None or (preparation.centres != preparation.means).any():
        variances = variances - design.transposed_times(weights[None])[:, 0].square()
        variances = variances.where(variances > 1e-12 * design.moments, design.moments)
    return design.rescaled(variances.sqrt().where(run.tensor(terms.has_units(preparation)) & (variances > 0), 1))


def _start_from_data(f: LinearObjective, data: Training) -> tuple[LinearObjective, Tensor]:
    """When the null model lies outside the link's domain: least squares on the link of the targets, as R starts."""
    loss, design = f.loss, f.design
    if isinstance(loss, ScalarLoss) and design.width <= strategy.MAX_HESSIAN:
        mean = design.weights @ loss.y
        mean = mean if loss.family.positive_mean else design.weights @ loss.y.abs()
        for guess in ((loss.y + mean) / 2, mean.expand_as(loss.y)):
            eta = loss.link.eta(guess) - (0 if f.offset is None else f.offset)
            beta = inverse_of(design.gram())(design.transposed_times((eta * design.weights)[None])[:, 0])
            if math.isfinite(value := f.at(beta).value):
                return replace(f, scale=value + 1e-300), beta
    detail = f"No start gives every row of {quoted(data.target.name)} a mean that the link allows."
    raise InvalidTarget(
        f"{detail} Check the target and any offset, or use the family's default link.", data.target.name
    )
