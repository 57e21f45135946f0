"""From a table and a request to a model and its version."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import CellsEncoder
from fitserve.data.held_out import HeldOut, out_of_fold
from fitserve.data.learning import Encoded
from fitserve.data.profile import profile_of
from fitserve.data.splits import Split
from fitserve.data.table import Table
from fitserve.data.target import Target
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.auto import Auto
from fitserve.estimators.base import Estimator
from fitserve.estimators.convex.families import Distribution
from fitserve.estimators.neural.training import MIN_ROWS_TO_HOLD_OUT
from fitserve.estimators.run import Run
from fitserve.model.diagnostics import plots_of
from fitserve.model.metrics import held_out_metrics, metrics_of
from fitserve.model.model import Member, Model, require_finite
from fitserve.model.version import DataOrigin, Input, MetricSets, Version
from fitserve.notices import Notice
from fitserve.training.candidates import candidates_for
from fitserve.training.doubts import doubts_about
from fitserve.training.fit import MemberFit, fit_member
from fitserve.training.refits import Refit
from fitserve.training.search import FOLDS, Search
from fitserve.training.spec import FitSpec
from fitserve.training.task import LearningTask, resolve
from fitserve.wording import counted

_FEW_CLASSES, _MAX_OUTPUTS, _MIN_MEASURED_ROWS = 10, 5_000_000, 20_000
_SMALL_TABLE_VALIDATION = 0.2
_MIN_LAST_FIT_SHARE = 0.1  # Of the budget.


def train(table: Table, spec: FitSpec, run: Run) -> tuple[Model, Version]:
    started = time.monotonic()
    task = resolve(table, spec, run)
    candidates, deadline = candidates_for(task), spec.budget_seconds and started + spec.budget_seconds
    estimator, search, validated_on = candidates[0], None, None
    is_search = spec.tune is not None or deadline is not None
    # A single network holds the validation rows out itself, and stops early by them.
    if spec.validation and (is_search or not estimator.holds_out):
        validated_on = _validation(task, candidates, is_search, run, deadline and (started + deadline) / 2)
    if is_search:
        search = Search(task, candidates, run, deadline)
        estimator = search.winner
    held = validated_on or (search.held_out() if search else None)
    if deadline is not None:
        estimator = estimator.within(max(deadline - time.monotonic(), (deadline - started) * _MIN_LAST_FIT_SHARE))

    # These requests always get held-out figures.
    wants_figures = isinstance(spec.estimator, Auto) or spec.group is not None or spec.time is not None
    share = None if is_search and spec.validation else spec.validation
    if share is None and wants_figures and not is_search and task.rows < MIN_ROWS_TO_HOLD_OUT:
        share = _SMALL_TABLE_VALIDATION
    own_notices: list[Notice] = []
    fit = fit_member(task, estimator, replace(run, notices=own_notices, checkpoints=run.checkpoints.of("0")), share)
    held = held or fit.fitted.held_out
    if held is None and wants_figures and spec.validation is None:
        held = _cross_validation(task, estimator, run)

    encoded = task.columns.encoded(estimator.input_requirements())
    with task.locating():
        seen = fit.fitted.seen or _measured(task, fit, run)
    model, metrics = _model_and_metrics(table, task, encoded, fit.member, seen, held)
    notices = [*run.notices, *encoded.notices, *own_notices, *doubts_about(table, task, encoded, model, metrics)]
    report = msgspec.structs.replace(
        fit.fitted.report,
        device=run.device.type,
        rows=task.rows - fit.fitted.report.held_out_rows,
        measured_rows=len(seen[1]),
        seconds=time.monotonic() - started,
    )
    target, schema = task.target, model.schema
    optional = {each.name for each in schema.encoders if each.optional} - schema.roles.keys()
    version = Version(
        description=spec.description,
        tags=spec.tags,
        task=target.task,
        target=target.name,
        classes=target.classes,
        positive=None if target.positive is None else target.labels[target.positive],
        inputs=[
            Input(name, kind, name in optional, schema.roles.get(name, "feature"))
            for name, kind in schema.inputs.items()
        ],
        estimator=fit.fitted.estimator.model_dump(mode="json"),
        fit=report,
        metrics=metrics,
        warnings=list(dict.fromkeys(notices)),
        leaderboard=[entry.row() for entry in search.entries] if search else None,
        request=spec.model_dump(mode="json", exclude_unset=True),
        data=DataOrigin(table.dataset, table.checksum(), table.rows),
    )
    return model, version


def _validation(
    task: LearningTask, candidates: list[Estimator], is_search: bool, run: Run, deadline: float | None
) -> HeldOut:
    """Does all of the fit again without the share of rows that the request names, and answers those."""
    task.columns.encoded(candidates[0].input_requirements())
    split, quiet = task.splitter.hold_out(task.spec.validation or 0), replace(run, notices=[])
    if not len(split.test):
        raise InvalidRequest(
            f"validation = {task.spec.validation} holds out none of these rows; raise it, or leave it out."
        )
    estimator = Search(task.take(split.train), candidates, quiet, deadline).winner if is_search else candidates[0]
    held = out_of_fold(
        task.splitter, [split], lambda *_: Refit(task, split.train, estimator, quiet).outputs(split.test)
    )
    return replace(held, choice="No choice of the fit saw them.")


def _cross_validation(task: LearningTask, estimator: Estimator, run: Run) -> HeldOut | None:
    def outputs_of(fold: int, split: Split) -> Array:
        return Refit(task, split.train, estimator, replace(run, notices=[]).reporting(fold=fold + 1)).outputs(
            split.test
        )

    splits = task.splitter.usable_folds(FOLDS)
    with suppress(DomainError):  # So few rows may be left that they cannot be fitted, and the model itself is sound.
        return out_of_fold(task.splitter, splits, outputs_of) if splits else None
    return None


def _measured(task: LearningTask, fit: MemberFit, run: Run) -> tuple[Array | slice, Array]:
    """Gives training rows and their outputs. With many classes, those of every row would dwarf the fit."""
    classes = len(task.target.classes or ())
    most = max(_MAX_OUTPUTS // classes, _MIN_MEASURED_ROWS) if classes > _FEW_CLASSES else task.rows
    if task.rows <= most:
        return slice(None), require_finite(fit.member.outputs(fit.prepared, task.target))
    rows = np.sort(np.random.default_rng(run.seed).choice(task.rows, most, replace=False))
    return rows, require_finite(fit.member.outputs(fit.prepared.take(rows), task.target))


def _model_and_metrics(
    table: Table,
    task: LearningTask,
    encoded: Encoded,
    member: Member,
    seen: tuple[Array | slice, Array],
    held: HeldOut | None,
) -> tuple[Model, MetricSets]:
    target, distribution = task.target, member.predictor.distribution

    def scored(rows: Array | slice, outputs: Any) -> tuple[Target, Distribution, Array, Any, Array | None]:
        return target, distribution, task.y[rows], outputs, None if task.weights is None else task.weights[rows]

    metrics = MetricSets(metrics_of(*scored(*seen)), None, None)
    if held is not None:
        metrics.validation = held_out_metrics(*scored(held.rows, held))
        source = f"{counted(len(held.rows), 'held-out row')}, from {held.method}."
        metrics.validation_source = " ".join([source, task.splitter.described, held.choice]).strip()
    plots = plots_of(*scored(*((held.rows, held.outputs) if held else seen)), held_out=held is not None)
    # A text with no words is found out only as it is prepared. No request need send it.
    schema, used = encoded.schema, set(member.preparation.columns)
    schema = msgspec.structs.replace(
        schema, encoders=[each for each in schema.encoders if each.name in used or not isinstance(each, CellsEncoder)]
    )
    unused = [name for name in table.columns if name not in schema.inputs]
    profile = profile_of(schema, encoded.features, encoded.statistics)
    return Model(schema, profile, target, task.spec.weight, unused, [member], plots), metrics
