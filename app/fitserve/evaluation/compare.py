"""Metrics of predictions that were made elsewhere."""

from typing import Any

import numpy as np

from fitserve.data.arrays import first
from fitserve.data.cells import nested_cells
from fitserve.data.inference import infer
from fitserve.data.schema import required_numbers
from fitserve.errors import InvalidValue, quoted
from fitserve.estimators.base import Predictor
from fitserve.model.bleu import generation_metrics
from fitserve.model.metrics import metrics_of
from fitserve.model.task import LearningTask


def compare(task: LearningTask, name: str) -> dict[str, Any]:
    """For two classes the predictions may be labels, or probabilities of the positive class."""
    rows, target = task.rows, task.target
    column = rows.table.require(name)
    with rows.table.locating():
        if target.generated is not None:
            guesses = np.fromiter(("" if cell is None else cell for cell in nested_cells(column)), object)
            return {
                "metrics": generation_metrics(rows.y, guesses, target.generated.split == "spaces"),
                "rows": len(rows.y),
            }
        if target.classes is None:
            outputs, labels = required_numbers(rows.table, name), False
        elif (
            labels := target.positive is None
            or infer(column).type != "number"
            or not (required_numbers(rows.table, name) % 1).any()
        ):
            codes = target.encode(column)
            if (row := first(~(codes < len(target.classes)))) is not None:
                raise InvalidValue(f"Column {quoted(name)} needs one of the target's classes in every row.", name, row)
            outputs = (codes[:, None] == np.arange(len(target.classes))).astype(float)
        else:
            shares = required_numbers(rows.table, name)
            if (row := first((shares < 0) | (shares > 1))) is not None:
                raise InvalidValue(f"Column {quoted(name)} needs labels, or probabilities from 0 to 1.", name, row)
            outputs = np.where(np.arange(2) == target.positive, shares[:, None], 1 - shares[:, None])
    metrics = metrics_of(target, Predictor(), rows.y, outputs, rows.weights)
    return {"metrics": metrics | (dict.fromkeys(("log_loss", "auc", "brier")) if labels else {}), "rows": len(rows.y)}
