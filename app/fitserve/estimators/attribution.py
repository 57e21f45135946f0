"""Shares a score out among the input columns, for any kind that is a sum of terms.

Columns go from the mean training row to the row's own values one at a time, first in order and then in reverse. The
mean of the two is the exact Shapley value for main effects and pairs, and always adds up.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.schema import Schema

Scores = Callable[[Features], Array]


@dataclass(frozen=True)
class Attribution:
    baseline: Array  # (rows,)
    columns: dict[str, Array]
    # For each text column and row, each term or token with its part.
    terms: dict[str, list[list[tuple[int, float]]]] = field(default_factory=dict)


def mean_rows(schema: Schema, features: Features) -> Features:
    """As many rows of training means, with no words. The unseen level stands for the mean of a category."""
    unseen = np.array([len(each.levels) for each in schema.categories], features.codes.dtype)[:, None]
    texts = tuple(sparse.csr_matrix(each.shape) for each in features.texts)
    return replace(
        features,
        numbers=np.zeros(features.numbers.shape),
        codes=unseen.repeat(features.rows, 1),
        texts=texts,
        offset=None,
    )


def attribute(scores: Scores, schema: Schema, features: Features, contrast: Array) -> Attribution:
    """Of the score `(scores * contrast).sum(1)`."""
    base = mean_rows(schema, features)
    baseline = (scores(base) * contrast).sum(1)
    columns = {encoder.name: np.zeros(features.rows) for encoder in schema.encoders}
    categories, texts = (
        {each.name: index for index, each in enumerate(part)} for part in (schema.categories, schema.texts)
    )
    for order in (list(columns), list(reversed(columns))):
        partial, before = mean_rows(schema, features), baseline
        for name in order:
            if name in texts:
                partial.texts = _with(partial.texts, texts[name], features.texts[texts[name]])
            elif name in categories:
                partial.codes[categories[name]] = features.codes[categories[name]]
            else:
                partial.numbers[schema.number_rows[name]] = features.numbers[schema.number_rows[name]]
            after = (scores(partial) * contrast).sum(1)
            columns[name] += (after - before) / 2
            before = after

    terms, one = {}, base.take(slice(1))
    for index, (encoder, matrix) in enumerate(zip(schema.texts, features.texts, strict=True)):
        usual = replace(one, texts=_with(one.texts, index, sparse.csr_matrix(encoder.means[None])))
        shift = contrast @ (scores(usual) - scores(one))[0]
        baseline, columns[encoder.name] = baseline + shift, columns[encoder.name] - shift
        terms[encoder.name] = [
            _term_parts(scores, one, index, row, own) for row, own in zip(matrix, contrast, strict=True)
        ]
    return Attribution(baseline, columns, terms)


def _term_parts(
    scores: Scores, base: Features, column: int, row: sparse.csr_matrix, contrast: Array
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
