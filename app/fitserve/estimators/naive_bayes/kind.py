"""The options of naive Bayes, and its predictor."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.data.types import TypeName
from fitserve.estimators.base import Estimator, Fitted, Training
from fitserve.estimators.design.linear_map import LinearMap, term_rows
from fitserve.estimators.predictor import Predictor
from fitserve.estimators.run import Run
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.requirements import WORDS_COUNTED, InputRequirements

Variant = Literal["auto", "multinomial", "bernoulli", "complement", "categorical", "gaussian"]
Likelihood = Literal["multinomial", "bernoulli", "complement", "gaussian"]
# The likelihoods of number columns and of text columns. Category columns are always categorical.
LIKELIHOODS: dict[Variant, tuple[Likelihood, Likelihood]] = {
    "auto": ("gaussian", "multinomial"),
    "categorical": ("gaussian", "bernoulli"),
    "multinomial": ("multinomial", "multinomial"),
    "complement": ("complement", "complement"),
    "bernoulli": ("bernoulli", "bernoulli"),
    "gaussian": ("gaussian", "gaussian"),
}


class BayesPredictor(Predictor, tag="naive_bayes", frozen=True):
    variant: Variant
    flags: Array  # The number terms that count only as above zero or not.
    linear: LinearMap
    quadratic: LinearMap | None  # Applies to the squares.
    priors: list[float]
    fields: dict[str, Array]  # Each term's parameters, for the summary.

    def scores(self, prepared: Prepared) -> Array:
        prepared = as_modelled(prepared, self.variant, self.flags)
        scores = self.linear.apply(prepared)
        if self.quadratic is not None:
            texts = tuple(matrix.power(2) for matrix in prepared.texts)
            scores += self.quadratic.apply(replace(prepared, numbers=np.square(prepared.numbers), texts=texts))
        return scores

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        terms, table = self.linear.terms, self.linear.coefficients
        columns = terms.columns(preparation, intercept=False, contrasts=False)
        summary = term_rows(
            terms.names(preparation), columns, target.classes, page, self.fields, np.ones(table.shape, bool)
        )
        if terms.texts:
            effects = np.nan_to_num(self.fields["estimate"]) if self.variant == "gaussian" else table
            summary["telling_words"] = self.linear.telling_words(preparation, target.classes or [], effects)
        return summary | {"priors": self.priors}


class NaiveBayes(Estimator):
    """Naive Bayes; by default gaussian for numbers, categorical for categories and multinomial for text."""

    kind: Literal["naive_bayes"] = "naive_bayes"
    variant: Variant = "auto"
    alpha: float = Field(1, ge=0, le=1e100, description="Added to every count.")
    prior_alpha: float = Field(0, ge=0, le=1e100, description="Added to each class's count, for its prior.")
    predictor = BayesPredictor

    def input_requirements(self) -> InputRequirements:
        instead: dict[TypeName, TypeName] = {"number": "category"} if self.variant == "categorical" else {}
        return replace(WORDS_COUNTED, instead=instead, centred=LIKELIHOODS[self.variant][0] == "gaussian")

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.naive_bayes.training import fit_bayes

        return fit_bayes(self, data, run)


def as_modelled(prepared: Prepared, variant: Variant, flags: Array) -> Prepared:
    """Turns the values that have a Bernoulli likelihood into 0 and 1."""
    if len(flags):
        numbers = prepared.numbers.copy()
        numbers[flags] = numbers[flags] > 0
        prepared = replace(prepared, numbers=numbers)
    if prepared.texts and LIKELIHOODS[variant][1] == "bernoulli":
        prepared = replace(prepared, texts=tuple(matrix.sign() for matrix in prepared.texts))
    return prepared
