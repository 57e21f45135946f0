"""Fits naive Bayes, in one pass."""

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array, first
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.estimators.base import FitReport, Fitted, Training
from fitserve.estimators.design.build import blocks_of
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.linear_map import LinearMap
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.terms import Terms
from fitserve.estimators.naive_bayes.kind import (
    LIKELIHOODS,
    BayesPredictor,
    Likelihood,
    NaiveBayes,
    Variant,
    as_modelled,
)
from fitserve.estimators.run import Run
from fitserve.preparation.preparation import Preparation
from fitserve.wording import quoted

_VARIANCE_FLOOR = 1e-9  # Of each column's own variance.
_LEAST_ALPHA = 1e-10  # A count of zero would veto a class outright.


def fit_bayes(options: NaiveBayes, data: Training, run: Run) -> Fitted:
    variant, terms = options.variant, Terms.of(data.preparation)
    _require_suitable(variant, data)
    groups = _groups(terms, variant, data.preparation)
    flags = np.intersect1d(groups.get("bernoulli", []), np.arange(terms.width)[terms.numbers]).astype(int) - 1
    blocks = blocks_of(terms, as_modelled(data.prepared, variant, flags), run)
    design, classes = Design.bare(blocks, run.tensor(data.prior_weights)), Codes(run.tensor(data.y), data.classes)
    sums = design.sums_by(classes)
    sizes, alpha = sums[0], max(options.alpha, _LEAST_ALPHA)
    priors = (sizes + options.prior_alpha) / (sizes + options.prior_alpha).sum()
    linear, quadratic = torch.zeros_like(sums), torch.zeros_like(sums)
    estimates, spreads = torch.full_like(sums, torch.nan), torch.full_like(sums, torch.nan)
    linear[0] = 0 if variant == "complement" else priors.log()
    for factor, start in zip(terms.factors, terms.starts, strict=False):
        levels = slice(start, start + factor.width - 1)
        estimates[levels] = _shares(sums[levels] + alpha)
        linear[levels] = estimates[levels].log()
    for likelihood, which in groups.items():
        columns = run.tensor(which)
        if likelihood == "gaussian":
            # A missing value is zero once centred, so it adds to no sum. Its own term takes the normal's constant back.
            gaps = run.tensor(_missing_columns(terms, data.preparation)[which])
            known = sizes - sums[gaps] * (gaps > 0)[:, None]
            means, variances = _normals(
                sums[columns], design.select(columns).sums_by(classes, squared=True), known, sizes
            )
            constants = (means.square() / variances + variances.log()) / 2
            linear[columns], quadratic[columns] = means / variances, -0.5 / variances
            linear[0] -= constants.sum(0)
            linear.index_add_(0, gaps[gaps > 0], constants[gaps > 0])
            estimates[columns], spreads[columns] = means, variances.sqrt()
        elif likelihood == "bernoulli":
            present, absent = sums[columns] + alpha, (sizes - sums[columns]).clamp(min=0) + alpha
            estimates[columns] = present / (present + absent)
            linear[columns] += (present / absent).log()
            linear[0] += (absent / (present + absent)).log().sum(0)
        else:
            counts = sums[columns]
            counts = (counts.sum(1, keepdim=True) - counts).clamp(min=0) if likelihood == "complement" else counts
            estimates[columns] = _shares(counts + alpha)
            linear[columns] = estimates[columns].log() * (-1 if likelihood == "complement" else 1)
    fields, squared = {"estimate": estimates.cpu().numpy()}, None
    if quadratic.any():
        fields["std"], squared = spreads.cpu().numpy(), LinearMap(terms, quadratic.cpu().numpy())
        fields["estimate"][terms.numbers] += terms.centres[:, None] * ~np.isnan(fields["std"][terms.numbers])
    fitted = LinearMap.of(terms, data.preparation, linear.cpu().numpy())
    predictor = BayesPredictor(variant, flags, fitted, squared, priors.tolist(), fields)
    return Fitted(predictor, options, FitReport(solver="analytic"))


def _normals(sums: Tensor, squares: Tensor, known: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each column's mean and variance in each class, from the weight of its `known` values there."""
    total = known.sum(1, keepdim=True)
    overall = squares.sum(1, keepdim=True) / total - (sums.sum(1, keepdim=True) / total).square()
    overall, seen = overall.where(overall > 0, 1), known > 1e-12 * sizes
    means = (sums / known).where(seen, 0)
    variances = (squares / known - means.square()).clamp(min=0).where(seen, overall)
    return means, variances + _VARIANCE_FLOOR * overall


def _missing_columns(terms: Terms, preparation: Preparation) -> Array:
    """Gives each column of the layout the column that says where it is missing, or 0."""
    found = np.zeros(terms.width, int)
    for name, row in preparation.missing_terms.items():
        found[terms.numbers][preparation.number_rows[name]] = 1 + row
    return found


def _groups(terms: Terms, variant: Variant, preparation: Preparation) -> dict[Likelihood, Array]:
    """Gives the layout's columns under each likelihood. Counts from any column share one distribution."""
    columns, flags = np.arange(terms.width), 1 + np.array(list(preparation.missing_terms.values()), int)
    groups: dict[Likelihood, Array] = {"bernoulli": flags}
    parts = np.setdiff1d(columns[terms.numbers], flags), columns[terms.starts[len(terms.factors)] :]
    for likelihood, part in zip(LIKELIHOODS[variant], parts, strict=True):
        groups[likelihood] = np.concatenate([groups.get(likelihood, columns[:0]), part])
    return {likelihood: part for likelihood, part in groups.items() if len(part)}


def _require_suitable(variant: Variant, data: Training) -> None:
    numbers = data.preparation.number_terms
    if variant == "categorical" and numbers:
        detail = f"The categorical variant takes no number column; give {quoted(numbers[0])} the type category."
        raise InvalidRequest(detail, numbers[0])
    if variant in ("multinomial", "complement"):
        for name, values in zip(numbers, data.prepared.numbers, strict=True):
            if (row := first(values < 0)) is not None:
                detail = f"The {variant} variant takes counts, and {quoted(name)} is negative here."
                raise InvalidValue(f'{detail} The variant "auto" takes any number.', name, row)


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(0)
