"""Naive Bayes. Every variant's log likelihood is linear in the values and their squares, so one map serves all."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fitserve.data.arrays import Array, first
from fitserve.data.features import Features
from fitserve.data.learning import InputRequirements
from fitserve.data.schema import Schema
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.estimators.base import WORDS_COUNTED, Estimator, FitReport, Fitted, Predictor, Run, Training
from fitserve.estimators.design.build import blocks_of
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.linear_map import LinearMap, term_rows
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.terms import Terms
from fitserve.wording import quoted

Variant = Literal["auto", "multinomial", "bernoulli", "complement", "categorical", "gaussian"]
Likelihood = Literal["multinomial", "bernoulli", "complement", "gaussian"]

_VARIANCE_FLOOR = 1e-9  # Of each column's own variance.
# The likelihoods of number columns and of text columns. Category columns are always categorical.
_LIKELIHOODS: dict[Variant, tuple[Likelihood, Likelihood]] = {
    "auto": ("gaussian", "multinomial"),
    "categorical": ("gaussian", "bernoulli"),
    "multinomial": ("multinomial", "multinomial"),
    "complement": ("complement", "complement"),
    "bernoulli": ("bernoulli", "bernoulli"),
    "gaussian": ("gaussian", "gaussian"),
}


class BayesPredictor(Predictor, tag="naive_bayes"):
    variant: Variant
    linear: LinearMap
    quadratic: LinearMap | None  # Applies to the squares.
    priors: list[float]
    fields: dict[str, Array]  # Each term's parameters, for the summary.

    def scores(self, features: Features) -> Array:
        features = _as_modelled(features, self.variant, self.linear.terms.means)
        scores = self.linear.apply(features)
        if self.quadratic is not None:
            texts = tuple(matrix.power(2) for matrix in features.texts)
            scores += self.quadratic.apply(replace(features, numbers=np.square(features.numbers), texts=texts))
        return scores

    def summary(self, schema: Schema, target: Target, page: slice) -> dict[str, Any]:
        terms, table = self.linear.terms, self.linear.coefficients
        columns = terms.columns(schema, intercept=False, contrasts=False)
        summary = term_rows(terms.names(schema), columns, target.classes, page, self.fields, np.ones(table.shape, bool))
        if terms.texts:
            effects = np.nan_to_num(self.fields["estimate"]) if self.variant == "gaussian" else table
            summary["telling_words"] = self.linear.telling_words(schema, target.classes or [], effects)
        return summary | {"priors": self.priors}


class NaiveBayes(Estimator):
    """Naive Bayes; by default gaussian for numbers, categorical for categories and multinomial for text."""

    kind: Literal["naive_bayes"] = "naive_bayes"
    variant: Variant = "auto"
    alpha: float = Field(1, ge=0, le=1e100, description="Added to every count.")
    prior_alpha: float = Field(0, ge=0, le=1e100, description="Added to each class's count, for its prior.")
    predictor = BayesPredictor

    def input_requirements(self) -> InputRequirements:
        return replace(WORDS_COUNTED, instead={"number": "category"} if self.variant == "categorical" else {})

    def fit(self, data: Training, run: Run) -> Fitted:
        self._require_suitable(data)
        terms = Terms.of(data.schema)
        blocks = blocks_of(terms, _as_modelled(data.features, self.variant, terms.means), run)
        design, classes = Design.bare(blocks, run.tensor(data.prior_weights)), Codes(run.tensor(data.y), data.classes)
        sums = design.sums_by(classes)
        sizes, alpha = sums[0], max(self.alpha, 1e-10)  # A count of zero would veto a class outright.
        priors = (sizes + self.prior_alpha) / (sizes + self.prior_alpha).sum()
        linear, quadratic = torch.zeros_like(sums), torch.zeros_like(sums)
        estimates, spreads = torch.full_like(sums, torch.nan), torch.full_like(sums, torch.nan)
        linear[0] = 0 if self.variant == "complement" else priors.log()

        for factor, start in zip(terms.factors, terms.starts, strict=False):
            levels = slice(start, start + factor.width - 1)
            estimates[levels] = _shares(sums[levels] + alpha)
            linear[levels] = estimates[levels].log()
        for likelihood, columns in _groups(terms, self.variant, run).items():
            if likelihood == "gaussian":
                squares = design.select(columns).sums_by(classes, squared=True)
                means = sums[columns] / sizes
                overall = squares.sum(1) / sizes.sum() - (sums[columns].sum(1) / sizes.sum()).square()
                variances = (squares / sizes - means.square()).clamp(min=0) + _VARIANCE_FLOOR * overall.where(
                    overall > 0, 1
                )[:, None]
                linear[columns], quadratic[columns] = means / variances, -0.5 / variances
                linear[0] -= (means.square() / variances + variances.log()).sum(0) / 2
                estimates[columns], spreads[columns] = means, variances.sqrt()
            elif likelihood == "bernoulli":
                present, absent = sums[columns] + alpha, (sizes - sums[columns]).clamp(min=0) + alpha
                estimates[columns], linear[columns] = present / (present + absent), (present / absent).log()
                linear[0] += (absent / (present + absent)).log().sum(0)
            else:
                counts = sums[columns]
                counts = (counts.sum(1, keepdim=True) - counts).clamp(min=0) if likelihood == "complement" else counts
                estimates[columns] = _shares(counts + alpha)
                linear[columns] = estimates[columns].log() * (-1 if likelihood == "complement" else 1)

        fields = {"estimate": estimates.cpu().numpy()}
        squared = None
        if quadratic.any():
            fields["estimate"][terms.numbers] += terms.means[:, None]
            fields["std"], squared = spreads.cpu().numpy(), LinearMap(terms, quadratic.cpu().numpy())
        fitted = LinearMap.of(terms, data.schema, linear.cpu().numpy())
        return Fitted(
            BayesPredictor(self.variant, fitted, squared, priors.tolist(), fields), self, FitReport(solver="analytic")
        )

    def _require_suitable(self, data: Training) -> None:
        if data.interactions:
            raise InvalidRequest("naive_bayes takes every column as independent, so it has no interactions.")
        numbers = data.schema.number_terms
        if self.variant == "categorical" and numbers:
            detail = f"The categorical variant takes no number column; give {quoted(numbers[0])} the type category."
            raise InvalidRequest(detail, numbers[0])
        if self.variant in ("multinomial", "complement"):
            for name, values, mean in zip(numbers, data.features.numbers, data.schema.means, strict=True):
                if (row := first(values < -mean)) is not None:
                    detail = f"The {self.variant} variant takes counts, and {quoted(name)} is negative here."
                    raise InvalidValue(f'{detail} The variant "auto" takes any number.', name, row)


def _as_modelled(features: Features, variant: Variant, means: Array) -> Features:
    """Counts as they were before centring, or whether they are above zero."""
    for_numbers, for_text = _LIKELIHOODS[variant]
    numbers = features.numbers
    if for_numbers != "gaussian":
        numbers = (
            (numbers > -means[:, None]).astype(np.float64) if for_numbers == "bernoulli" else numbers + means[:, None]
        )
    texts = tuple(matrix.sign() for matrix in features.texts) if for_text == "bernoulli" else features.texts
    return replace(features, numbers=numbers, texts=texts)


def _groups(terms: Terms, variant: Variant, run: Run) -> dict[Likelihood, Tensor]:
    """The layout's columns under each likelihood. Counts share one distribution, whichever column they are from."""
    columns = np.arange(terms.width)
    groups: dict[Likelihood, Array] = {}
    parts = columns[terms.numbers], columns[terms.starts[len(terms.factors)] :]
    for likelihood, part in zip(_LIKELIHOODS[variant], parts, strict=True):
        groups[likelihood] = np.concatenate([groups.get(likelihood, columns[:0]), part])
    return {likelihood: run.tensor(part) for likelihood, part in groups.items() if len(part)}


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(0)
