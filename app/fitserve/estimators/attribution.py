"""Shares a score out among the input columns, for any kind that is a sum of terms.

Columns go from the mean training row to the row's own values one at a time, first in order and then in reverse. The
mean of the two is the exact Shapley value for main effects and pairs, and always adds up.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

Scores = Callable[[Prepared], Array]


@dataclass(frozen=True)
class Attribution:
    baseline: Array  # (rows,)
    columns: dict[str, Array]
    # For each text column and row, each term or token with its part.
    terms: dict[str, list[list[tuple[int, float]]]] = field(default_factory=dict)
    offset_slope: Array | float = 0.0  # What one unit of offset adds.


def mean_rows(preparation: Preparation, prepared: Prepared) -> Prepared:
    """Gives as many rows of training means, with no words. The unseen level stands for the mean of a category."""

    def repeated(values: Array) -> Array:
        return values[:, None].repeat(prepared.rows, 1)

    return replace(
        prepared,
        numbers=repeated(preparation.means - preparation.centres),
        codes=repeated(np.array([len(each.levels) for each in preparation.categories], prepared.codes.dtype)),
        offset=None,
        factors=None if (factors := preparation.factors) is None else repeated(factors.means - factors.centres),
        texts=tuple(sparse.csr_matrix(each.shape) for each in prepared.texts),
    )


def attribute(scores: Scores, preparation: Preparation, prepared: Prepared, contrast: Array) -> Attribution:
    """Of the score `(scores * contrast).sum(1)`."""
    base = mean_rows(preparation, prepared)
    baseline = (scores(base) * contrast).sum(1)
    columns = {name: np.zeros(prepared.rows) for name in preparation.columns}
    texts = {each.name: index for index, each in enumerate(preparation.texts)}
    for order in (list(columns), list(reversed(columns))):
        partial, before = mean_rows(preparation, prepared), baseline
        for name in order:
            if name in texts:
                partial.texts = _with(partial.texts, texts[name], prepared.texts[texts[name]])
            preparation.copy_column(name, prepared, partial)
            after = (scores(partial) * contrast).sum(1)
            columns[name] += (after - before) / 2
            before = after

    terms, one = {}, base.take(slice(1))
    for index, (encoder, matrix) in enumerate(zip(preparation.texts, prepared.texts, strict=True)):
        mean_text = replace(one, texts=_with(one.texts, index, sparse.csr_matrix(encoder.means[None])))
        shift = contrast @ (scores(mean_text) - scores(one))[0]
        baseline, columns[encoder.name] = baseline + shift, columns[encoder.name] - shift
        terms[encoder.name] = [
            _term_parts(scores, one, index, row, own) for row, own in zip(matrix, contrast, strict=True)
        ]
    offset_slope = contrast @ (scores(replace(one, offset=np.ones(1))) - scores(one))[0]
    return Attribution(baseline, columns, terms, offset_slope)


def _term_parts(
    scores: Scores, base: Prepared, column: int, row: sparse.csr_matrix, contrast: Array
) -> list[tuple[int, float]]:
    """What each of a row's terms adds to an empty text."""
    if not row.nnz:
        return []
    alone = base.take(np.zeros(row.nnz, int))
    alone.texts = _with(
        alone.texts, column, sparse.csr_matrix((row.data, row.indices, np.arange(row.nnz + 1)), (row.nnz, row.shape[1]))
    )
    return list(zip(row.indices.tolist(), ((scores(alone) - scores(base)) @ contrast).tolist(), strict=True))


def _with(parts: tuple[sparse.csr_matrix, ...], index: int, part: sparse.csr_matrix) -> tuple[sparse.csr_matrix, ...]:
    return (*parts[:index], part, *parts[index + 1 :])
