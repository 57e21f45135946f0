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
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Fitted, Run, Training
from fitserve.model.diagnostics import plots_of
from fitserve.model.leaks import leaks
from fitserve.model.model import Model
from fitserve.model.rows import LabelledRows
from fitserve.model.spec import FitSpec
from fitserve.model.task import LearningTask, resolve, with_settled_types
from fitserve.model.version import Input, MetricSets, Version

_FEW_CLASSES, _MOST_OUTPUTS, _LEAST_MEASURED_ROWS = 10, 5_000_000, 20_000


@dataclass(frozen=True)
class Trained:
    model: Model
    fitted: Fitted
    features: Features


def train(table: Table, spec: FitSpec, run: Run) -> tuple[Model, Version]:
    started = time.perf_counter()
    task = resolve(table, spec, run)
    rows, target = task.rows, task.target
    trained = fit_rows(task, rows, run)
    model, fitted = trained.model, trained.fitted
    model.ignored = [name for name in table.columns if name not in model.schema.inputs]
    with rows.table.locating():
        seen = fitted.seen or _measured(trained, run)
    held = _held_out(task, fitted, run)
    metrics = MetricSets(
        model.metrics(*_beside_truth(rows, *seen)), model.metrics(*_beside_truth(rows, *held)) if held else None
    )
    model.plots = plots_of(target, model.predictor, *_beside_truth(rows, *(held or seen)), held_out=held is not None)
    run.notices.extend(leaks(model.schema, trained.features, rows.y, metrics.train))
    report = fitted.report
    report.device, report.rows, report.seconds = run.device.type, len(rows.y), time.perf_counter() - started
    report.measured_rows = len(seen[1])
    optional = {each.name for each in model.schema.encoders if each.optional}
    version = Version(
        task=target.task,
        target=target.name,
        classes=target.classes,
        positive=None if target.positive is None else target.labels[target.positive],
        inputs=[Input(name, kind, name in optional) for name, kind in model.schema.inputs.items()],
        estimator=fitted.estimator.model_dump(mode="json"),
        fit=report,
        metrics=metrics,
        warnings=list(dict.fromkeys(run.notices)),
    )
    return model, version


def fit_rows(task: LearningTask, rows: LabelledRows, run: Run) -> Trained:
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


def _measured(trained: Trained, run: Run) -> tuple[Array | slice, Array]:
    """Training rows and their outputs. With many classes, those of every row would dwarf the table and its fit."""
    model, features, classes = trained.model, trained.features, len(trained.model.target.classes or ())
    most = max(_MOST_OUTPUTS // classes, _LEAST_MEASURED_ROWS) if classes > _FEW_CLASSES else features.rows
    if features.rows <= most:
        return slice(None), model.outputs(features)
    rows = np.sort(np.random.default_rng(run.seed).choice(features.rows, most, replace=False))
    return rows, model.outputs(features.take(rows))


def _held_out(task: LearningTask, fitted: Fitted, run: Run) -> tuple[Array, Array] | None:
    """Some rows, and their outputs from a fit that did not see them."""
    rows, share = task.rows, task.spec.validation
    if not share or fitted.estimator.holds_out:
        return fitted.held_out
    held = hold_out(len(rows.y), share, rows.y if task.target.classes else None, run.seed)
    if not held.any():
        raise InvalidRequest(f"validation = {share} holds out none of these rows; raise it, or leave it out.")
    task = replace(task, spec=task.spec.model_copy(update={"estimator": task.spec.estimator.for_scoring_only()}))
    other = fit_rows(with_settled_types(task, []), rows.take(np.flatnonzero(~held)), replace(run, notices=[])).model
    return held, other.predict(replace(rows.table.take(np.flatnonzero(held)), positional=False), [])


def _beside_truth(rows: LabelledRows, which: Array | slice, outputs: Array) -> tuple[Array, Array, Array | None]:
    return rows.y[which], outputs, None if rows.weights is None else rows.weights[which]
