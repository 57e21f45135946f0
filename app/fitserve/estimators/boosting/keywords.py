"""Picks the few words and pairs of a text that trees may split on, so that a word can count differently by context."""

from dataclasses import replace

import numpy as np
from msgspec import structs
from scipy.special import ndtri

from fitserve.data.arrays import Array
from fitserve.estimators.likelihood import Likelihood
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

_MAX_KEYWORDS, _MIN_ROWS = 80, 20
_FALSE_KEYWORDS = 0.05  # About so many pass by chance. They are picked on every row, and more would flatter the folds.


def with_keywords(preparation: Preparation, prepared: Prepared, likelihood: Likelihood) -> tuple[Preparation, Prepared]:
    """Cuts each text's terms down to its keywords. A text that has none is dropped."""
    if not preparation.texts:
        return preparation, prepared
    errors = likelihood.derivatives(np.tile(likelihood.intercept(None), (prepared.rows, 1)))[0]
    texts, matrices, dropped = [], [], set[str]()
    for terms, matrix in zip(preparation.texts, prepared.texts, strict=True):
        if len(own := _keywords(matrix.sign().T, errors)):
            texts.append(structs.replace(terms, kept=terms.kept[own], idf=terms.idf[own], means=terms.means[own]))
            matrices.append(matrix[:, own])
        else:
            dropped.add(terms.name)
    columns = [name for name in preparation.columns if name not in dropped]
    return structs.replace(preparation, columns=columns, texts=texts), replace(prepared, texts=tuple(matrices))


def numbers_for_trees(prepared: Prepared) -> Array:
    """Gives the number terms, then whether each keyword is there."""
    if not prepared.texts:
        return prepared.numbers
    return np.vstack([prepared.numbers, *(each.T.toarray() > 0 for each in prepared.texts)])


def _keywords(present: Array, errors: Array) -> Array:
    """Takes a score test of each term, for each output. A rare class gets the variance that its own rows show."""
    rows, squares = present @ np.ones(len(errors)), np.square(errors)
    variances = np.maximum(present @ squares, rows[:, None] * squares.mean(0)) * (1 - rows[:, None] / len(errors))
    scores = (np.square(present @ errors) / variances.clip(min=1e-300)).max(1)
    scores[(rows < _MIN_ROWS) | (rows > len(errors) - _MIN_ROWS)] = 0
    best = np.argsort(-scores, kind="stable")[:_MAX_KEYWORDS]
    tests = max(int(np.count_nonzero(scores)), 1) * errors.shape[1]
    return np.sort(best[scores[best] > ndtri(_FALSE_KEYWORDS / 2 / tests) ** 2])
