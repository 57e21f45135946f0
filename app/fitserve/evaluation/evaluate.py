"""From an evaluation request to its result."""

from typing import Any

import pyarrow as pa

from fitserve.data.inference import infer
from fitserve.data.table import Table
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Run
from fitserve.estimators.seq2seq.kind import Seq2seq
from fitserve.evaluation.bias_variance import bias_variance
from fitserve.evaluation.compare import compare
from fitserve.evaluation.cross_validation import cross_validate, learning_curve
from fitserve.evaluation.information import information
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.evaluation.splits import splits_of
from fitserve.model.task import resolve, with_settled_types


def evaluate(table: Table, spec: EvaluationSpec, run: Run) -> dict[str, Any]:
    if spec.estimator.budget() is not None:
        raise InvalidRequest("budget_seconds is for fit, whose leaderboard is already from cross-validation.")
    if spec.method == "compare":
        task = resolve(table, _for_comparing(table, spec), run)
        result = compare(task, spec.predictions or "")
    elif spec.method == "information":
        result = information(resolve(table, spec, run), spec.unit, run.notices)
    elif spec.method == "bias_variance":
        result = bias_variance(with_settled_types(resolve(table, spec, run), run.notices), spec.rounds, run)
    else:
        task = with_settled_types(resolve(table, spec, run), run.notices)
        method = cross_validate if spec.method == "cross_validation" else learning_curve
        result = method(task, splits_of(task, spec.folds, spec.group, spec.time), run)
    return {"method": spec.method} | result | {"warnings": list(dict.fromkeys(run.notices))}


def _for_comparing(table: Table, spec: EvaluationSpec) -> EvaluationSpec:
    """Sentences are compared as generated text, however few there are."""
    column, update = table.require(spec.target), dict[str, Any](features=[])
    if spec.task is None and spec.estimator.kind == "auto" and spec.target not in spec.types and column.holds_text:
        values = infer(column).levels().values.cast(pa.large_string()).to_pylist()
        if len(values) * 2 > table.rows and sum(len(value.split()) for value in values) >= 3 * len(values):
            update["estimator"] = Seq2seq()
    return spec.model_copy(update=update)
