"""A fit request resolved against its table: which column has which role, and which rows count."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from fitserve.data.arrays import Array
from fitserve.data.conventions import with_conventions
from fitserve.data.features import Features
from fitserve.data.splits import Splitter
from fitserve.data.table import Table
from fitserve.data.target import Target
from fitserve.data.target_column import TargetColumn, class_target
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Demands, Estimator
from fitserve.estimators.run import Run
from fitserve.model.metrics import default_loss
from fitserve.model.rows import rows_that_count
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.columns import TrainingColumns
from fitserve.training.spec import FitSpec
from fitserve.wording import quoted


@dataclass(frozen=True)
class LearningTask:
    """Some rows to learn from. A part of them is a task too, so whatever fits a task can be tested on held-out rows."""

    spec: FitSpec  # Its column names are spelt as in the table.
    target: Target
    columns: TrainingColumns  # Of all the rows that count, and shared by every part.
    y: Array
    weights: Array | None
    which: Array | None = None  # Which of those rows this task has, if not all.

    @property
    def rows(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> "LearningTask":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, y=self.y[rows], weights=weights, which=rows if self.which is None else self.which[rows])

    def features(self, requirements: InputRequirements) -> Features:
        features = self.columns.encoded(requirements).features
        return features if self.which is None else features.take(self.which)

    @cached_property
    def splitter(self) -> Splitter:
        return self.columns.splitter if self.which is None else self.columns.splitter.take(self.which)

    def own(self, of_all_rows: Array | None) -> Array | None:
        return of_all_rows if of_all_rows is None or self.which is None else of_all_rows[self.which]

    def demands(self, estimator: Estimator) -> Demands:
        spec, types = self.spec, self.columns.types(estimator.input_requirements())
        roles, has_shrink = (spec.offset is not None, spec.exposure is not None), not spec.shrunk.isdisjoint(types)
        cells = (name for name, held in types.items() if held in ("text", "image"))
        embedded = frozenset(filter(self.columns.embeddings.is_wanted, cells))
        return Demands(self.target, types, *roles, bool(spec.interactions), has_shrink, embedded)

    def loss_for(self, estimator: Estimator) -> str:
        """Names the metric that fits of this task are compared by."""
        return default_loss(self.target, estimator.minimises_deviance or self.spec.exposure is not None)

    def locating(self) -> AbstractContextManager[None]:
        table = self.columns.rows.table
        return (table if self.which is None else replace(table, columns={}).take(self.which)).locating()


def resolve(table: Table, spec: FitSpec, run: Run) -> LearningTask:
    notices = run.notices
    if not table.rows:
        raise InvalidRequest("There are no rows to fit.")
    notices += table.warnings
    table = with_conventions(table)
    spec = _named_as_in(table, spec)
    names, given = _feature_names(table, spec), spec.types.get(spec.target)
    column = TargetColumn(table.columns[spec.target], given.type if given else None)
    used = {*names, *(table.require(name).name for name in (*spec.set_aside(), spec.time) if name is not None)}
    narrow = replace(table, columns={name: each for name, each in table.columns.items() if name in used})
    with table.locating():
        task = spec.task or spec.estimator.task(column, spec.exposure is not None, notices)
        if task != "classification":
            if spec.positive is not None:
                raise InvalidRequest(f"positive names a class, and the task is {task}.")
            target, y = column.for_regression(notices) if task == "regression" else column.for_generation(notices)
        else:
            classes, y = column.for_classification(notices)
    rows = rows_that_count(narrow, spec.target, y, spec.weight, spec.exposure, notices)
    if task == "classification":
        y = rows.y.astype(np.intp)
        present = np.bincount(y, minlength=len(classes)) > 0
        target = class_target(
            spec.target, [classes[index] for index in np.flatnonzero(present)], spec.positive, notices
        )
        rows = replace(rows, y=y if present.all() else (present.cumsum() - 1)[y])
        totals = np.bincount(rows.y, rows.weights)
        target = structs.replace(target, constant=(totals / totals.sum()).tolist())
    elif task == "regression":
        target = structs.replace(target, constant=[float(np.average(rows.y, weights=rows.weights))])
    return LearningTask(
        spec, target, TrainingColumns(spec, names, rows, bool(target.classes), run), rows.y, rows.weights
    )


def _named_as_in(table: Table, spec: FitSpec) -> FitSpec:
    def named(name: str) -> str:
        return table.require(name).name

    roles = "target", "weight", "offset", "exposure", "group", "cluster", "time"
    return spec.model_copy(
        update={
            **{role: named(name) for role in roles if (name := getattr(spec, role)) is not None},
            "features": None if spec.features is None else list(dict.fromkeys(map(named, spec.features))),
            "exclude": list(map(named, spec.exclude)),
            "types": {named(name): given for name, given in spec.types.items()},
            "interactions": [list(map(named, parts)) for parts in spec.interactions],
        }
    )


def _feature_names(table: Table, spec: FitSpec) -> list[str]:
    roles = {table.require(name).name for name in spec.set_aside() if name is not None}
    if spec.target in (*roles, spec.time, *(spec.features or ())):
        raise InvalidRequest(
            f"The target {quoted(spec.target)} cannot also be an input, or have another role.", spec.target
        )
    columns = spec.features
    if columns is None:
        left_out = {spec.target, *spec.exclude, *roles}
        columns = [name for name in table.columns if name not in left_out]
        if len(table.columns) == 1:
            raise InvalidRequest('The data has no column but the target. "features": [] fits a constant.', spec.target)
    for parts in spec.interactions:
        if lacking := [name for name in parts if name not in columns]:
            raise InvalidRequest(f"An interaction names {quoted(lacking[0])}; add it to features.", lacking[0])
    for name, given in spec.types.items():
        if given.has_shape and (name == spec.target or name in roles - set(columns)):
            detail = f"Only a feature can have a shape, and {quoted(name)} has another role."
            raise InvalidRequest(f"{detail} For a target on a log scale, use a glm with the log link.", name)
    return columns
