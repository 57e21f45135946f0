"""Metrics of predictions that were made elsewhere."""

from typing import Any

import numpy as np

from fitserve.data.arrays import Array, first
from fitserve.data.cells import nested_cells
from fitserve.data.inference import infer
from fitserve.data.schema import required_numbers
from fitserve.data.table import Table
from fitserve.data.target import Target
from fitserve.errors import InvalidValue
from fitserve.estimators.family_options import DefaultFamily
from fitserve.estimators.predictor import GAUSSIAN
from fitserve.model.metrics import metrics_of
from fitserve.training.candidates import concrete, linear_for
from fitserve.training.task import LearningTask
from fitserve.wording import quoted


def compare(task: LearningTask, name: str) -> dict[str, Any]:
    """The predictions are of the target itself, as predict gives them: with an exposure, counts and not rates."""
    rows, target, estimator = task.columns.rows, task.target, concrete(task, task.spec.estimator)
    if isinstance(estimator, DefaultFamily) and estimator.named_family() is None:
        estimator = linear_for(task)
    with rows.table.locating():
        outputs, are_labels = _outputs(rows.table, name, target)
    distribution = estimator.distribution(rows.y, outputs, rows.weights) if target.task == "regression" else GAUSSIAN
    metrics = metrics_of(target, distribution, rows.y, outputs, rows.weights)
    undefined = dict.fromkeys(("log_loss", "auc", "brier")) if are_labels else {}
    return {"metrics": metrics | undefined, "rows": len(rows.y)}


def _outputs(table: Table, name: str, target: Target) -> tuple[Array, bool]:
    """As a model would give them, and whether they were labels. Two classes also take a probability."""
    column = table.require(name)
    if target.generated is not None:
        return np.fromiter(("" if cell is None else cell for cell in nested_cells(column)), object), False
    if target.classes is None:
        return required_numbers(table, name), False
    is_number = target.positive is not None and infer(column).type == "number"
    if is_number and ((shares := required_numbers(table, name)) % 1).any():
        if (row := first((shares < 0) | (shares > 1))) is not None:
            raise InvalidValue(f"Column {quoted(name)} needs labels, or probabilities from 0 to 1.", name, row)
        return np.where(np.arange(2) == target.positive, shares[:, None], 1 - shares[:, None]), False
    codes = target.encode(column)
    if (row := first(~(codes < len(target.classes)))) is not None:
        raise InvalidValue(f"Column {quoted(name)} needs one of the target's classes in every row.", name, row)
    return (codes[:, None] == np.arange(len(target.classes))).astype(float), True
