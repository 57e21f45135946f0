"""Linear and quadratic discriminant analysis, with the unbiased covariances of R's MASS."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.folds import hold_out
from fitserve.data.learning import InputRequirements
from fitserve.data.schema import Schema
from fitserve.data.target import Target
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.estimators.base import Estimator, FitReport, Fitted, Predictor, Run, Training
from fitserve.estimators.design.build import blocks_of
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.linear_map import LinearMap, term_rows
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.rank import dependent_columns
from fitserve.estimators.design.terms import Terms
from fitserve.notices import Notice
from fitserve.solvers.linalg import conjugate_gradient, triangle_inverse
from fitserve.wording import listed

MAX_COVARIANCE = 2000  # Terms. Past this, lda multiplies by its covariance without forming it.
MAX_QDA_ENTRIES = 100_000_000  # Classes times terms squared.
_SHRINKAGES = (0.01, 0.1, 0.3, 0.6, 0.9)
_CPU = Run(torch.device("cpu"))


class Singular(Exception):
    """A covariance has no inverse."""


class DiscriminantPredictor(Predictor, tag="discriminant"):
    linear: LinearMap
    shown: Array
    means: Array  # (columns of the layout, classes), in the user's units.
    priors: list[float]
    # qda alone: a class's score loses half the squared length of whitening @ (a row's `columns`) - centres.
    columns: Array | None = None
    whitening: Array | None = None  # (classes, terms, terms)
    centres: Array | None = None  # (classes, terms)

    def scores(self, features: Features) -> Array:
        scores = self.linear.apply(features)
        if self.columns is not None and self.whitening is not None and self.centres is not None:
            design = Design.bare(blocks_of(self.linear.terms, features, _CPU), torch.ones(features.rows))
            design = design.select(_CPU.tensor(self.columns))
            for rows in design.chunks():
                values = np.concatenate([block.take(rows).dense().numpy() for block in design.blocks])
                self._fill_unseen(values, features.codes[:, rows])
                for label, (whitening, centre) in enumerate(zip(self.whitening, self.centres, strict=True)):
                    white = whitening @ values
                    white -= centre[:, None]
                    scores[rows, label] -= np.einsum("ij,ij->j", white, white) / 2
        return scores

    def _fill_unseen(self, values: Array, codes: Array) -> None:
        """An unseen level stands at the training shares of the known ones."""
        terms = self.linear.terms
        for factor, start, own in zip(terms.factors, terms.starts, codes, strict=False):
            if self.columns is not None and (unseen := own == factor.width - 1).any():
                inside = (self.columns >= start) & (self.columns < start + factor.width)
                values[np.ix_(inside, unseen)] = (self.means[self.columns[inside]] @ self.priors)[:, None]

    def summary(self, schema: Schema, target: Target, page: slice) -> dict[str, Any]:
        fields = {"mean": self.means} | ({"estimate": self.linear.in_user_units()} if self.columns is None else {})
        names, present = self.linear.terms.names(schema), np.ones(self.means.shape, bool)
        summary = term_rows(names, self.shown, target.classes, page, fields, present)
        if self.linear.terms.texts:
            summary["telling_words"] = self.linear.telling_words(schema, target.classes or [], self.means)
        return summary | {"priors": self.priors}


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
        priors = torch.bincount(y, design.weights)
        means = design.sums_by(Codes(y, len(priors))) / priors
        within = (design.moments - means.square() @ priors).clamp(min=1e-12)
        return cls(terms, columns, design, y, count, priors, means, within * count / max(count - len(priors), 1))

    def in_layout(self, per_term: Tensor, intercepts: Tensor) -> Array:
        full = np.zeros((self.terms.width, per_term.shape[1]))
        full[self.columns], full[0] = per_term.cpu().numpy(), intercepts.cpu().numpy()
        return full

    def factor(self, covariance: Tensor, shrinkage: float) -> Tensor:
        shrunk = (1 - shrinkage) * covariance + shrinkage * self.spread.diag()
        factor, failed = torch.linalg.cholesky_ex(shrunk)
        if failed or bool((factor.diagonal().square() < 1e-13).any()):
            raise Singular
        return factor


class _Discriminant(Estimator):
    shrinkage: float | None = Field(
        None, ge=0, le=1, description="Towards the pooled variances. Default: 0, or chosen if a covariance is singular."
    )
    predictor = DiscriminantPredictor

    def fit(self, data: Training, run: Run) -> Fitted:
        classes, shrinkage = self._classes(data, run), self.shrinkage
        try:
            if shrinkage is None and data.schema.texts:
                raise Singular
            predictor = self._predictor(classes, shrinkage or 0, data.schema)
        except Singular:
            cause = "There are too few rows for the terms, or some term does not vary within a class"
            if shrinkage is not None:
                raise InvalidRequest(f"{cause}; raise shrinkage, or leave it out to have it chosen.") from None
            shrinkage = self._best_shrinkage(classes, data, run)
            run.notices.append(Notice("penalty_chosen", f"{cause}. Held-out rows chose shrinkage = {shrinkage}."))
            predictor = self._predictor(classes, shrinkage, data.schema)
        return Fitted(predictor, self.model_copy(update={"shrinkage": shrinkage or 0.0}), FitReport(solver="analytic"))

    def _predictor(self, classes: Classes, shrinkage: float, schema: Schema) -> DiscriminantPredictor:
        raise NotImplementedError

    def _described(self, classes: Classes, schema: Schema, coefficients: Array) -> DiscriminantPredictor:
        terms = classes.terms
        means = classes.in_layout(classes.means * classes.design.scales[:, None], torch.ones_like(classes.priors))
        means[terms.numbers] += terms.means[:, None]
        shown = terms.columns(schema, intercept=True, contrasts=False)
        shown = shown[np.isin(shown, np.append(classes.columns, 0))]
        return DiscriminantPredictor(LinearMap.of(terms, schema, coefficients), shown, means, classes.priors.tolist())

    def _classes(self, data: Training, run: Run) -> Classes:
        terms = Terms.of(data.schema, data.interactions)
        design = Design.of(blocks_of(terms, data.features, run), run.tensor(data.shares))
        design = design.rescaled(design.moments.sqrt().where(design.moments > 0, 1))
        shown = terms.columns(data.schema, intercept=True, contrasts=True)
        shown = shown[design.moments.cpu().numpy()[shown] > 0]
        columns = np.sort(shown)
        if not self.shrinkage and not terms.texts and len(columns) <= min(MAX_COVARIANCE, data.rows - data.classes):
            order = run.tensor(np.searchsorted(columns, shown))
            dependent = (
                dependent_columns(design.select(run.tensor(columns)), order, 1e-6, may_sample=True).cpu().numpy()
            )
            if dependent.any():
                names = terms.names(data.schema)
                detail = f"Earlier terms already determine {listed(names[column] for column in columns[dependent])}."
                run.notices.append(Notice("collinear", f"{detail} They are left out."))
            columns = columns[~dependent]
        if len(columns) < 2:
            raise InvalidRequest(f"{self.kind} needs at least one feature that varies.")
        design = design.select(run.tensor(columns[1:]))
        return Classes.of(terms, columns[1:], design, run.tensor(data.y), max(data.total_weight, data.rows))

    def _best_shrinkage(self, classes: Classes, data: Training, run: Run) -> float:
        """By the Brier score on a fifth of the rows."""
        held = hold_out(data.rows, 0.2, data.y, run.seed)
        if held.sum() < 5:
            return _SHRINKAGES[2]
        design = classes.design.reweighted(classes.design.weights * run.tensor(~held))
        # A term that only held-out rows have keeps a little spread, as it would from one row.
        design = replace(design, moments=design.squares.clamp(min=1 / data.rows))
        rest = Classes.of(classes.terms, classes.columns, design, classes.y, classes.count * 0.8)
        features, truth = data.features.take(np.flatnonzero(held)), np.eye(data.classes)[data.y[held]]

        def brier(shrinkage: float) -> float:
            run.progress({"shrinkage": shrinkage})
            outputs = self._predictor(rest, shrinkage, data.schema).outputs(features)
            return float(np.square(outputs - truth).sum(1) @ data.shares[held])

        return min(_SHRINKAGES, key=brier)


class Lda(_Discriminant):
    """Linear discriminant analysis: normal classes with one covariance."""

    kind: Literal["lda"] = "lda"

    def _predictor(self, classes: Classes, shrinkage: float, schema: Schema) -> DiscriminantPredictor:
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
        return self._described(classes, schema, classes.in_layout(slopes / design.scales[:, None], intercepts))


class Qda(_Discriminant):
    """Quadratic discriminant analysis: normal classes, each with its own covariance."""

    kind: Literal["qda"] = "qda"
    requirements = InputRequirements(
        ColumnType(type="text", ngrams=1, char_ngrams=False, weighting="tfidf", max_terms=500)
    )

    def _predictor(self, classes: Classes, shrinkage: float, schema: Schema) -> DiscriminantPredictor:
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
        predictor = self._described(classes, schema, classes.in_layout(torch.zeros_like(means), intercepts))
        predictor.columns, predictor.whitening = classes.columns, (whitening / design.scales).cpu().numpy()
        predictor.centres = (whitening @ means.T[:, :, None])[:, :, 0].cpu().numpy()
        return predictor
