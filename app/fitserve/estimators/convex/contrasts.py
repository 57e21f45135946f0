"""Estimates sums of a fitted model's coefficients, such as the difference between two rows, with 95% intervals."""

import numpy as np
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.design.terms import Terms
from fitserve.preparation.prepared import Prepared


def design_rows(terms: Terms, prepared: Prepared) -> sparse.csr_matrix:
    """Spells some rows out over the layout's columns. The model has no text."""
    rows = prepared.rows
    blocks = [sparse.csr_matrix(np.vstack([np.ones(rows), prepared.numbers, terms.derived(prepared)]).T)]
    for factor in terms.factors:
        cells, values = terms.cells(factor, prepared)
        entries = np.ones(rows) if values is None else values
        blocks.append(sparse.csr_matrix((entries, cells, np.arange(rows + 1)), (rows, factor.width)))
    return sparse.hstack(blocks, "csr")


def estimated(predictor: ConvexPredictor, contrasts: sparse.csr_matrix) -> Array:
    """Gives each contrast's estimate, low end and high end. Only terms count, so a shrunk column's base is zero."""
    is_term = np.zeros(contrasts.shape[1])
    is_term[predictor.shown] = 1
    contrasts = contrasts.multiply(is_term).tocsr()
    contrasts.eliminate_zeros()
    estimates = contrasts @ predictor.linear.coefficients[:, 0]
    reach = predictor.quantile(0.975) * _standard_errors(predictor, contrasts)
    return np.column_stack([estimates, estimates - reach, estimates + reach])


def _standard_errors(predictor: ConvexPredictor, contrasts: sparse.csr_matrix) -> Array:
    """A contrast has none if it holds an infinite term, or no term that was estimated."""
    if predictor.errors is None:
        return np.full(contrasts.shape[0], np.nan)
    sizes, entries = abs(contrasts), contrasts.getnnz(1)
    if predictor.spread is not None:
        errors = np.linalg.norm(contrasts @ predictor.spread, axis=1)
    else:  # A very large model keeps no covariances, which a single term does not need.
        errors = np.where((entries == 1) & (contrasts[:, 0].getnnz(1) == 0), sizes @ predictor.errors[:, 0], np.nan)
    return np.where((errors > 0) & (sizes @ predictor.is_unbounded == 0), errors, np.nan)
