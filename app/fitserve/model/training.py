"""From a table and a request to a model."""

import time
from dataclasses import dataclass, replace

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.folds import hold_out
from fitserve.data.learning import learn_schema
from fitserve.data.schema import required_numbers
from fitserve.data.table import Table
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Fitted, Run, Training
from fitserve.model.metrics import Metrics
from fitserve.model.model import Model
from fitserve.model.rows import Rows
from fitserve.model.spec import FitSpec
from fitserve.model.task import LearningTask, resolve
from fitserve.model.version import Input, MetricSets, Version


@dataclass(frozen=True)
class Trained:
    model: Model
    fitted: Fitted
    features: Features


def train(table: Table, spec: FitSpec, run: Run) -> tuple[Model, Version]:
    started = time.perf_counter()
    task = resolve(table, spec, run.notices)
    rows, target = task.rows, task.target
    trained = fit_rows(task, rows, run)
    model, fitted = trained.model, trained.fitted
    model.ignored = [name for name in table.columns if name not in model.schema.inputs]
    with rows.table.locating():
        seen = fitted.seen or (slice(None), model.outputs(trained.features))
    del trained
    metrics = MetricSets(_measured(model, rows, *seen), _validation(task, model, fitted, run))
    report = fitted.report
    report.device, report.rows, report.seconds = run.device.type, len(rows.y), time.perf_counter() - started
    version = Version(
        task=target.task,
        target=target.name,
        classes=target.classes,
        positive=None if target.positive is None else target.labels[target.positive],
        inputs=[Input(name, kind) for name, kind in model.schema.inputs.items()],
        estimator=fitted.estimator.model_dump(mode="json"),
        fit=report,
        metrics=metrics,
        warnings=list(dict.fromkeys(run.notices)),
    )
    return model, version


def fit_rows(task: LearningTask, rows: Rows, run: Run) -> Trained:
    """Learns the encoders and the estimator from these rows alone."""
    spec, started = task.spec, time.monotonic()
    with rows.table.locating():
        schema, features = learn_schema(rows.table, task.plan, rows.weights, run.notices)
        schema.offset, schema.exposure = spec.offset, spec.exposure
        features.offset = schema.offset_of(lambda name: required_numbers(rows.table, name))
        rows.table.release()
        fitted = spec.estimator.fit(
            Training(
                schema,
                features,
                task.target,
                rows.y,
                rows.weights,
                spec.interactions,
                spec.validation,
                time.monotonic() - started,
            ),
            run,
        )
    return Trained(Model(schema, task.target, spec.weight, [], fitted.predictor), fitted, features)


def with_types_of(task: LearningTask, model: Model) -> LearningTask:
    """For fits on a part of the rows, which must not decide the types again."""
    given = task.plan.types
    types = {each.name: given.get(each.name) or ColumnType(type=each.type_name) for each in model.schema.encoders}
    return replace(task, plan=replace(task.plan, columns=list(types), types=types))


def _validation(task: LearningTask, model: Model, fitted: Fitted, run: Run) -> Metrics | None:
    rows, share = task.rows, task.spec.validation
    if not share or fitted.estimator.holds_out:
        return None if fitted.held_out is None else _measured(model, rows, *fitted.held_out)
    held = hold_out(len(rows.y), share, rows.y if task.target.classes else None, run.seed)
    if not held.any():
        raise InvalidRequest(f"validation = {share} holds out none of these rows; raise it, or leave it out.")
    other = fit_rows(with_types_of(task, model), rows.take(np.flatnonzero(~held)), replace(run, notices=[])).model
    return _measured(
        model, rows, held, other.predict(replace(rows.table.take(np.flatnonzero(held)), positional=False), [])
    )


def _measured(model: Model, rows: Rows, which: Array | slice, outputs: Array) -> Metrics:
    return model.metrics(rows.y[which], outputs, None if rows.weights is None else rows.weights[which])
