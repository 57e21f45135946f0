"""A fit request resolved against its table: which column has which role, and which rows count."""

from dataclasses import dataclass, replace

import numpy as np

from fitserve.data.inference import nested_type
from fitserve.data.learning import Plan, settled
from fitserve.data.table import Table
from fitserve.data.target import Target
from fitserve.data.target_column import TargetColumn, class_target
from fitserve.errors import InvalidRequest
from fitserve.estimators.auto import Auto
from fitserve.estimators.base import Run
from fitserve.estimators.candidates import usual_kind
from fitserve.model.rows import LabelledRows, rows_that_count
from fitserve.model.spec import FitSpec
from fitserve.notices import Notice
from fitserve.wording import quoted


@dataclass(frozen=True)
class LearningTask:
    spec: FitSpec  # Its column names are spelt as in the table.
    target: Target
    plan: Plan
    rows: LabelledRows


def resolve(table: Table, spec: FitSpec, run: Run) -> LearningTask:
    notices = run.notices
    if not table.rows:
        raise InvalidRequest("There are no rows to fit.")
    notices += table.warnings
    spec = _spelt_as_in(table, spec)
    columns, given = _columns(table, spec), spec.types.get(spec.target)
    column = TargetColumn(table.columns[spec.target], given.type if given else None)
    if isinstance(spec.estimator, Auto):
        spec = _with_usual_kind(table, spec, columns, column)
    plan = Plan(columns, spec.features is not None, spec.types, spec.estimator.input_requirements(), run.max_levels)
    used = {*columns, *(table.require(name).name for name in spec.set_aside() if name is not None)}
    table = replace(table, columns={name: each for name, each in table.columns.items() if name in used})
    with table.locating():
        task = spec.task or spec.estimator.task(column, notices)
        if task != "classification":
            if spec.positive is not None:
                raise InvalidRequest(f"positive names a class, and the task is {task}.")
            target, y = column.for_regression() if task == "regression" else column.for_generation()
        else:
            classes, y = column.for_classification(notices)
    rows = rows_that_count(table, spec.target, y, spec.weight, spec.exposure, notices)
    if task == "classification":
        y = rows.y.astype(np.intp)
        present = np.bincount(y, minlength=len(classes)) > 0
        target = class_target(
            spec.target, [classes[index] for index in np.flatnonzero(present)], spec.positive, notices
        )
        rows = replace(rows, y=y if present.all() else (present.cumsum() - 1)[y])
        target.constant = (
            np.bincount(rows.y, rows.weights) / (len(y) if rows.weights is None else rows.weights.sum())
        ).tolist()
    elif task == "regression":
        target.constant = [float(np.average(rows.y, weights=rows.weights))]
    return LearningTask(spec, target, plan, rows)


def with_settled_types(task: LearningTask, notices: list[Notice]) -> LearningTask:
    with task.rows.table.locating():
        return replace(task, plan=settled(task.rows.table, task.plan, notices))


def _with_usual_kind(table: Table, spec: FitSpec, columns: list[str], target: TargetColumn) -> FitSpec:
    types = {spec.types[name].type if name in spec.types else nested_type(table.columns[name]) for name in columns}
    usual = usual_kind(
        spec.task == "generation" or (spec.task is None and target.is_sequence), {str(each) for each in types}
    )
    if isinstance(usual, Auto) or spec.weighs_by_deviance:
        return spec
    # auto always reports held-out metrics, and on few rows a network would hold none out.
    return spec.model_copy(
        update={"estimator": usual, "validation": spec.validation or (0.2 if table.rows < 100 else None)}
    )


def _spelt_as_in(table: Table, spec: FitSpec) -> FitSpec:
    def spelt(name: str) -> str:
        return table.require(name).name

    roles = {
        role: spelt(name)
        for role in ("target", "weight", "offset", "exposure")
        if (name := getattr(spec, role)) is not None
    }
    return spec.model_copy(
        update={
            **roles,
            "features": None if spec.features is None else list(dict.fromkeys(map(spelt, spec.features))),
            "types": {spelt(name): given for name, given in spec.types.items()},
            "interactions": [list(map(spelt, parts)) for parts in spec.interactions],
        }
    )


def _columns(table: Table, spec: FitSpec) -> list[str]:
    roles = {table.require(name).name for name in spec.set_aside() if name is not None}
    if spec.target in roles or spec.target in (spec.features or ()):
        raise InvalidRequest(f"The target {quoted(spec.target)} cannot also be an input or the weight.", spec.target)
    columns = spec.features
    if columns is None:
        columns = [name for name in table.columns if name != spec.target and name not in roles]
        if len(table.columns) == 1:
            raise InvalidRequest('The data has no column but the target. "features": [] fits a constant.', spec.target)
    for parts in spec.interactions:
        if lacking := [name for name in parts if name not in columns]:
            raise InvalidRequest(f"An interaction names {quoted(lacking[0])}; add it to features.", lacking[0])
    return columns
