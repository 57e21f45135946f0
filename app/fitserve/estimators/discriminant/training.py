"""Fits lda and qda, and chooses their shrinkage."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut, chosen_without_each_part, out_of_fold
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.estimators.base import FitReport, Fitted, Training
from fitserve.estimators.design.build import blocks_of
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.linear_map import LinearMap
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.rank import dependent_columns
from fitserve.estimators.design.terms import Terms
from fitserve.estimators.discriminant.kinds import Discriminant, DiscriminantPredictor
from fitserve.estimators.run import Run
from fitserve.notices import Notice
from fitserve.preparation.preparation import Preparation
from fitserve.solvers.linalg import conjugate_gradient, triangle_inverse
from fitserve.wording import listed

MAX_COVARIANCE = 2000  # Terms. Past this, lda multiplies by its covariance without forming it.
MAX_QDA_ENTRIES = 100_000_000  # Classes times terms squared.
_SHRINKAGES, _UNTRIED_SHRINKAGE = (0.01, 0.1, 0.3, 0.6, 0.9), 0.3
_HELD_OUT_SHARE, _MIN_HELD_OUT_ROWS = 0.2, 5
# The least pooled variance times the least shrinkage must pass for a sound pivot.
_LEAST_SPREAD, _LEAST_PIVOT = 1e-10, 1e-13
_LEAST_PRIOR = 1e-300


class Singular(Exception):
    """A covariance has no inverse."""


@dataclass(frozen=True)
class Classes:
    """The rows by class, in a design whose columns have a mean square of 1."""

    terms: Terms
    columns: Array
    design: Design
    y: Tensor
    count: float  # How many rows the weights stand for.
    priors: Tensor
    means: Tensor  # (terms, classes)
    spread: Tensor  # Each term's pooled variance within classes: what shrinkage moves towards.

    @classmethod
    def of(cls, terms: Terms, columns: Array, design: Design, y: Tensor, count: float) -> "Classes":
        priors = torch.bincount(y, design.weights).clamp(min=_LEAST_PRIOR)
        means = design.sums_by(Codes(y, len(priors))) / priors
        within = (design.moments - means.square() @ priors).clamp(min=_LEAST_SPREAD)
        return cls(terms, columns, design, y, count, priors, means, within * count / max(count - len(priors), 1))

    def only(self, rows: Tensor) -> "Classes":
        """Gives the others no weight. The spread stays, since a term may vary in those others alone."""
        weights = self.design.weights * rows
        part = Classes.of(
            self.terms, self.columns, self.design.reweighted(weights), self.y, self.count * float(weights.sum())
        )
        return replace(part, spread=self.spread)

    def in_layout(self, per_term: Tensor, intercepts: Tensor) -> Array:
        full = np.zeros((self.terms.width, per_term.shape[1]))
        full[self.columns], full[0] = per_term.cpu().numpy(), intercepts.cpu().numpy()
        return full

    def factor(self, covariance: Tensor, shrinkage: float) -> Tensor:
        shrunk = (1 - shrinkage) * covariance + shrinkage * self.spread.diag()
        factor, failed = torch.linalg.cholesky_ex(shrunk)
        if failed or bool((factor.diagonal().square() < _LEAST_PIVOT).any()):
            raise Singular
        return factor


Estimate = Callable[[Classes, float, Preparation], DiscriminantPredictor]


def fit_discriminant(options: Discriminant, data: Training, run: Run) -> Fitted:
    estimate = _linear if options.pools_covariances else _quadratic
    classes, shrinkage, held_out = _classes(options, data, run), options.shrinkage, None
    cause = "There are too few rows for the terms, or some term does not vary within a class"
    try:
        predictor = None
        if shrinkage is None and not data.preparation.texts:
            with suppress(Singular):
                predictor, shrinkage = estimate(classes, 0.0, data.preparation), 0.0
        if shrinkage is None:
            shrinkage, held_out = _best_shrinkage(estimate, classes, data, run)
            run.notices.append(Notice("penalty_chosen", f"{cause}. Held-out rows chose shrinkage = {shrinkage}."))
        predictor = predictor or estimate(classes, shrinkage, data.preparation)
    except Singular:
        raise InvalidRequest(f"{cause}; raise shrinkage, or leave it out to have it chosen.") from None
    return Fitted(
        predictor, options.model_copy(update={"shrinkage": shrinkage}), FitReport(solver="analytic"), None, held_out
    )


def _classes(options: Discriminant, data: Training, run: Run) -> Classes:
    terms = Terms.of(data.preparation, data.interactions)
    design = Design.of(blocks_of(terms, data.prepared, run), run.tensor(data.shares))
    design = design.rescaled(design.moments.sqrt().where(design.moments > 0, 1))
    shown = terms.columns(data.preparation, intercept=True, contrasts=True)
    shown = shown[design.moments.cpu().numpy()[shown] > 0]
    columns = np.sort(shown)
    if not options.shrinkage and not terms.texts and len(columns) <= min(MAX_COVARIANCE, data.rows - data.classes):
        order = run.tensor(np.searchsorted(columns, shown))
        dependent = dependent_columns(design.select(run.tensor(columns)), order, 1e-6, may_sample=True).cpu().numpy()
        if dependent.any():
            names = terms.names(data.preparation)
            detail = f"Earlier terms already determine {listed(names[column] for column in columns[dependent])}."
            run.notices.append(Notice("collinear", f"{detail} They are left out."))
        columns = columns[~dependent]
    if len(columns) < 2:
        raise InvalidRequest(f"{options.kind} needs at least one feature that varies.")
    design = design.select(run.tensor(columns[1:]))
    return Classes.of(terms, columns[1:], design, run.tensor(data.y), max(data.total_weight, data.rows))


def _best_shrinkage(estimate: Estimate, classes: Classes, data: Training, run: Run) -> tuple[float, HeldOut | None]:
    """Chooses by the Brier score on a fifth of the rows."""
    splitter = data.splitter()
    split = splitter.hold_out(_HELD_OUT_SHARE)
    if len(split.test) < _MIN_HELD_OUT_ROWS:
        return _UNTRIED_SHRINKAGE, None
    rest, prepared = classes.only(run.tensor(split.in_training)), data.prepared.take(split.test)

    def held_out_for(shrinkage: float) -> HeldOut:
        run.progress({"shrinkage": shrinkage})
        return out_of_fold(splitter, [split], lambda *_: estimate(rest, shrinkage, data.preparation).outputs(prepared))

    truth, trials = data.y[split.test, None] == np.arange(data.classes), list(map(held_out_for, _SHRINKAGES))
    losses = np.array(
        [each.sums_by_part(np.square(each.outputs - truth).sum(1) * data.shares[split.test]) for each in trials]
    )
    return _SHRINKAGES[losses.sum(1).argmin()], chosen_without_each_part(trials.__getitem__, losses, "shrinkage")


def _linear(classes: Classes, shrinkage: float, preparation: Preparation) -> DiscriminantPredictor:
    design, means, priors = classes.design, classes.means, classes.priors
    unbiased = classes.count / max(classes.count - len(priors), 1)
    centre = means @ priors
    apart = means - centre[:, None]
    if design.width <= MAX_COVARIANCE:
        factor = classes.factor((design.gram() - (means * priors) @ means.T) * unbiased, shrinkage)
        slopes = torch.cholesky_solve(apart, factor)
    elif not shrinkage:
        raise Singular
    else:

        def covariance_times(matrix: Tensor) -> Tensor:
            within = design.transposed_times(design.times(matrix) * design.weights) - (means * priors) @ (
                means.T @ matrix
            )
            return (1 - shrinkage) * unbiased * within + shrinkage * classes.spread[:, None] * matrix

        slopes = conjugate_gradient(covariance_times, apart, classes.spread, steps=300)
    intercepts = priors.log() - (slopes * (centre[:, None] + apart / 2)).sum(0)
    return _predictor(classes, preparation, classes.in_layout(slopes / design.scales[:, None], intercepts), None)


def _quadratic(classes: Classes, shrinkage: float, preparation: Preparation) -> DiscriminantPredictor:
    design, means = classes.design, classes.means
    if len(classes.priors) * design.width**2 > MAX_QDA_ENTRIES:
        detail = f"qda keeps a square matrix a class, and classes times terms squared may be {MAX_QDA_ENTRIES:,}."
        raise TooLarge(f"{detail} There are {design.width:,} terms; use fewer, or lda.")
    roots = []
    for label, (prior, mean) in enumerate(zip(classes.priors.tolist(), means.T, strict=True)):
        count = classes.count * prior
        covariance = design.take((classes.y == label).nonzero()[:, 0]).gram() / prior - torch.outer(mean, mean)
        factor = classes.factor(covariance * (count / max(count - 1, 1)), shrinkage)
        roots.append(triangle_inverse(factor.T).T)
    whitening = torch.stack(roots)
    intercepts = classes.priors.log() + whitening.diagonal(dim1=1, dim2=2).log().sum(1)
    table = classes.in_layout((whitening / design.scales).flatten(0, 1).T, -(whitening @ means.T[:, :, None]).flatten())
    constants = classes.in_layout(torch.zeros_like(means), intercepts)
    return _predictor(classes, preparation, constants, LinearMap.of(classes.terms, preparation, table))


def _predictor(
    classes: Classes, preparation: Preparation, coefficients: Array, whitening: LinearMap | None
) -> DiscriminantPredictor:
    terms = classes.terms
    means = classes.in_layout(classes.means * classes.design.scales[:, None], torch.ones_like(classes.priors))
    means[terms.numbers] += terms.centres[:, None]
    shown = terms.columns(preparation, intercept=True, contrasts=False)
    shown = shown[np.isin(shown, np.append(classes.columns, 0))]
    linear = LinearMap.of(terms, preparation, coefficients)
    return DiscriminantPredictor(linear, shown, means, classes.priors.tolist(), whitening)
