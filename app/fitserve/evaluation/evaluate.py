"""From an evaluation request to its result."""

from typing import Any

import pyarrow as pa

from fitserve.data.inference import infer
from fitserve.data.table import Table
from fitserve.errors import InvalidRequest
from fitserve.estimators.auto import Auto
from fitserve.estimators.neural.kinds import Seq2seq
from fitserve.estimators.run import Run
from fitserve.evaluation.bias_variance import bias_variance
from fitserve.evaluation.column_tests import tests_of_columns
from fitserve.evaluation.compare import compare
from fitserve.evaluation.cross_validation import cross_validate, learning_curve
from fitserve.evaluation.information import information
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.training.candidates import concrete
from fitserve.training.doubts import doubts_about_splits, row_counters
from fitserve.training.refits import required_folds
from fitserve.training.task import LearningTask, resolve


def evaluate(table: Table, spec: EvaluationSpec, run: Run) -> dict[str, Any]:
    if spec.budget_seconds is not None:
        raise InvalidRequest("budget_seconds is for fit, whose leaderboard is already from cross-validation.")
    task = resolve(table, _for_comparing(table, spec) if spec.method == "compare" else spec, run)
    if spec.method == "information":
        result = information(task, spec.unit, run.notices)
    elif spec.method == "column_tests":
        result = tests_of_columns(task, run)
    elif spec.method == "compare":
        result = compare(task, spec.predictions or "")
    else:
        result = _by_refitting(table, task, spec, run)
    return {"method": spec.method} | result | {"warnings": list(dict.fromkeys(run.notices))}


def _by_refitting(table: Table, task: LearningTask, spec: EvaluationSpec, run: Run) -> dict[str, Any]:
    estimator = concrete(task, task.spec.estimator)
    if objection := estimator.objection(task.demands(estimator)):
        raise objection
    encoded = task.columns.encoded(estimator.input_requirements())
    run.notices.extend([*encoded.notices, *row_counters(task, encoded)])
    if spec.method == "bias_variance":
        return bias_variance(task, estimator, spec.rounds, run)
    splits = required_folds(task, estimator, spec.folds)
    run.notices.extend(doubts_about_splits(table, task))
    return (cross_validate if spec.method == "cross_validation" else learning_curve)(task, estimator, splits, run)


def _for_comparing(table: Table, spec: EvaluationSpec) -> EvaluationSpec:
    """Sentences are compared as generated text, however few there are."""
    column, update = table.require(spec.target), dict[str, Any](features=[])
    if spec.task is None and isinstance(spec.estimator, Auto) and spec.target not in spec.types and column.holds_text:
        values = infer(column).levels().values.cast(pa.large_string()).to_pylist()
        if len(values) * 2 > table.rows and sum(len(value.split()) for value in values) >= 3 * len(values):
            update["estimator"] = Seq2seq()
    return spec.model_copy(update=update)
