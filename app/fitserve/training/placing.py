"""Judges whether a fit would be faster on a GPU, where each step has a fixed cost that only much arithmetic repays."""

from dataclasses import replace

from fitserve.data.table import Table
from fitserve.estimators.run import Run
from fitserve.training.candidates import candidates_for
from fitserve.training.spec import FitSpec
from fitserve.training.task import resolve

_MIN_EMBEDDED_ROWS = 200


def gains_from_gpu(table: Table, spec: FitSpec, run: Run) -> bool:
    task = resolve(table, spec, replace(run, notices=[]))
    if spec.wants_encoders and task.rows >= _MIN_EMBEDDED_ROWS:
        return True
    cells = task.rows * max(len(task.columns.names), len(task.target.classes or ()))
    return any(cells >= each.min_cells_for_gpu for each in candidates_for(task))
