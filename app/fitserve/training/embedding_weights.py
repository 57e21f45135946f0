"""Decides how much each embedding counts beside the other terms of a linear model, or that it should not count.

One penalty holds all the terms, so a weight is a penalty of the embedding's own. Trying each weight on the real model
would multiply the fit's time. Ridge regression stands in, since its held-out errors follow from one inverse.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs
from scipy.linalg import cho_factor, cho_solve

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.preparation.numbers import Embedded
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.training.task import LearningTask

_WEIGHTS = 0.0, 0.5, 1.0, 2.0, 4.0  # Of an embedding of length 1. A text's words have length 1 too.
_RIDGES = 0.03, 0.2, 1.5  # Times the mean squared length of a row.
_MAX_ROWS, _FOLDS = 1200, 10


def with_weighed_embeddings(
    task: LearningTask, preparation: Preparation, prepared: Prepared
) -> tuple[Preparation, Prepared]:
    rows = np.sort(np.random.default_rng(task.spec.seed).permutation(task.rows)[:_MAX_ROWS])
    folds = [split.test for split in task.splitter.take(rows).usable_folds(_FOLDS)]
    sample, targets = prepared.take(rows), _targets(task, rows)
    kernels = {name: _kernel(sample.numbers[place]) for name, place in preparation.embedded.items()}
    rest, weights = _kernel_of_the_rest(preparation, sample), dict.fromkeys(kernels, 1.0)
    for name, kernel in kernels.items() if folds else ():
        others = sum((weights[other] ** 2 * each for other, each in kernels.items() if other != name), rest)
        if others.any():
            losses = in_threads(partial(_held_out_loss, others, kernel, targets, folds), _WEIGHTS)
            weights[name] = _WEIGHTS[int(np.argmin(losses))]
    return _reweighed(preparation, prepared, weights)


def _targets(task: LearningTask, rows: Array) -> Array:
    y = task.y[rows]
    columns = y[:, None] == np.unique(y) if task.target.task == "classification" else y.reshape(len(y), -1)
    return columns - columns.mean(0)


def _kernel(terms: Array) -> Array:
    return terms.T @ terms


def _kernel_of_the_rest(preparation: Preparation, sample: Prepared) -> Array:
    """Numbers count at unit variance, as they do in the fit."""
    numbers = sample.numbers[~preparation.is_embedded[: len(sample.numbers)]]
    numbers = numbers - numbers.mean(1, keepdims=True)
    kernel = _kernel(numbers / np.where((spreads := numbers.std(1, keepdims=True)) > 0, spreads, 1))
    for codes in sample.codes:
        kernel += codes[:, None] == codes
    for matrix in sample.texts:
        kernel += (matrix @ matrix.T).toarray()
    return kernel


def _held_out_loss(others: Array, embedded: Array, targets: Array, folds: list[Array], weight: float) -> float:
    """Is that of the best ridge. A fold's errors are its share of the solution, solved by its block of the inverse."""
    kernel = others + weight**2 * embedded
    size, losses = kernel.diagonal().mean(), []
    for ridge in _RIDGES:
        inverse = np.linalg.inv(kernel + size * (1 + ridge * np.eye(len(kernel))))
        solution = inverse @ targets
        errors = (cho_solve(cho_factor(inverse[np.ix_(own, own)]), solution[own]) for own in folds)
        losses.append(sum(float(np.square(each).sum()) for each in errors))
    return min(losses)


def _reweighed(preparation: Preparation, prepared: Prepared, weights: dict[str, float]) -> tuple[Preparation, Prepared]:
    """An embedding with no weight is dropped, and so is a column that then has no terms."""
    is_kept = np.ones(len(prepared.numbers), bool)
    for name, place in preparation.embedded.items():
        prepared.numbers[place] *= weights[name]
        is_kept[place] = weights[name] > 0
    steps = [
        step.times(weights[step.columns[0]]) if isinstance(step, Embedded) else step
        for step in preparation.steps
        if not isinstance(step, Embedded) or weights[step.columns[0]]
    ]
    read = {each.name for each in preparation.texts}
    columns = [name for name in preparation.columns if weights.get(name) != 0 or name in read]
    numbers = prepared.numbers if is_kept.all() else prepared.numbers[is_kept]
    return structs.replace(preparation, steps=steps, columns=columns), replace(prepared, numbers=numbers)
