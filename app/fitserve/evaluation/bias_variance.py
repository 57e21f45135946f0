"""Splits the squared error, or the Brier score, into bias, variance and noise."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Estimator
from fitserve.estimators.run import Run
from fitserve.preparation.prepared import Prepared
from fitserve.training.fit import prepare
from fitserve.training.refits import Refit
from fitserve.training.task import LearningTask

_MOST_SCORED = 5000
_MOST_NEIGHBOURS, _MOST_ASKING = 20_000, 2000
_LEAST_REPEATS = 20


def bias_variance(task: LearningTask, estimator: Estimator, rounds: int, run: Run) -> dict[str, Any]:
    """Each refit is on a bootstrap sample, and answers for the rows that the sample missed."""
    rows, target, rng = task.rows, task.target, np.random.default_rng(run.seed)
    if target.generated is not None or rows < 10:
        raise InvalidRequest("bias_variance needs a class or a number to predict, and at least 10 rows.")
    scored = np.sort(rng.permutation(rows)[:_MOST_SCORED])
    truth = _as_vectors(task, task.y[scored])
    counts, sums, squares = np.zeros(len(scored)), np.zeros(truth.shape), np.zeros(len(scored))
    for index in range(1, rounds + 1):
        drawn = rng.integers(rows, size=rows)
        if (missed := ~np.isin(scored, drawn)).any():
            outputs = Refit(task, np.sort(drawn), estimator, run.reporting(round=index, rounds=rounds)).outputs(
                scored[missed]
            )
            errors = _as_vectors(task, outputs) - truth[missed]
            counts[missed] += 1
            sums[missed] += errors
            squares[missed] += np.square(errors).sum(1)
    if not (usable := counts > 1).any():
        raise InvalidRequest("No row was left out of two samples; raise rounds.")
    weights = None if task.weights is None else task.weights[scored][usable]
    counts, sums, squares = counts[usable], sums[usable], squares[usable]
    error = float(np.average(squares / counts, weights=weights))
    variance = min(
        float(np.average((squares - np.square(sums).sum(1) / counts) / (counts - 1), weights=weights)), error
    )
    noise, method = _noise(task, estimator, rng)
    if noise > error - variance:
        noise, method = error - variance, f"{method} It came out above what the error leaves, and was cut to that."
    loss = "brier" if target.classes else "squared_error"
    parts = {"error": error, "bias_squared": max(error - variance - noise, 0), "variance": variance, "noise": noise}
    return parts | {"loss": loss, "noise_method": method, "rounds": rounds}


def _as_vectors(task: LearningTask, values: Array) -> Array:
    """Targets or outputs, such that the squared distance between two is the loss."""
    classes = len(task.target.classes or ())
    if not classes:
        return values[:, None]
    shares = values if values.ndim == 2 else (values[:, None] == np.arange(classes)).astype(float)
    return shares[:, 1:] if classes == 2 else shares


def _noise(task: LearningTask, estimator: Estimator, rng: np.random.Generator) -> tuple[float, str]:
    """Half the mean squared difference between the targets of rows that are the same, or failing that, nearest."""
    rows = task.take(np.sort(rng.permutation(task.rows)[:_MOST_NEIGHBOURS]))
    requirements = replace(estimator.input_requirements(), sparse_numbers=False)
    points, y = _as_points(prepare(rows, requirements, [])[1]), _as_vectors(task, rows.y)
    lengths = np.asarray(points.multiply(points).sum(1))[:, 0]
    points = points.toarray() if points.nnz * 10 > np.prod(points.shape) else points
    asking = rng.permutation(len(y))[:_MOST_ASKING]
    nearest, gaps = [], []
    for part in np.array_split(asking, -(-len(asking) // 200)):
        products = points[part] @ points.T
        distances = lengths[part, None] + lengths - 2 * (products.toarray() if sparse.issparse(products) else products)
        distances += 1e-10 * rng.random(distances.shape)  # Among equally near rows, any.
        distances[np.arange(len(part)), part] = np.inf
        nearest.append(distances.argmin(1))
        gaps.append(distances.min(1))
    halves = np.square(y[asking] - y[np.concatenate(nearest)]).sum(1) / 2
    repeated = np.concatenate(gaps) < 2e-10
    weights = np.ones(len(asking)) if rows.weights is None else rows.weights[asking]
    if repeated.sum() >= max(_LEAST_REPEATS, len(asking) / 2):
        return float(
            np.average(halves[repeated], weights=weights[repeated])
        ), "Noise is from rows with the same inputs."
    method = (
        "Noise is from each row's nearest other row. That assumes that they differ by noise alone, so it errs high."
    )
    return float(np.average(halves, weights=weights)), method


def _as_points(features: Prepared) -> Any:
    """A sparse matrix in which each column of the table counts about the same."""
    rows, spreads = features.rows, features.numbers.std(1, keepdims=True)
    parts = [(features.numbers / np.where(spreads > 0, spreads, 1)).T, *features.texts]
    parts += [sparse.csr_matrix((np.ones(rows), codes, np.arange(rows + 1))) for codes in features.codes]
    parts += [each.reshape(rows, -1) / np.sqrt(each[0].size) for each in features.images]
    for each in features.sequences:
        share = np.repeat(1 / each.lengths.clip(min=1), each.lengths)
        ids = each.values if each.values.ndim == 1 else np.arange(len(each.values))
        means = sparse.csr_matrix((share, ids, each.starts))
        parts.append(means if each.values.ndim == 1 else means @ each.values)
    return sparse.hstack([sparse.csr_matrix(part, dtype=np.float64) for part in parts], "csr")
