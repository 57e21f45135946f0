"""From a table and a request to a model and its version."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut, out_of_fold
from fitserve.data.row_hashes import RowHashes
from fitserve.data.splits import Split
from fitserve.data.table import Table
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.auto import Auto
from fitserve.estimators.base import Estimator
from fitserve.estimators.neural.training import MIN_ROWS_TO_HOLD_OUT
from fitserve.estimators.run import Run
from fitserve.model.members import Member
from fitserve.model.model import Model
from fitserve.model.version import DataOrigin, Input, Version
from fitserve.notices import Notice
from fitserve.training.assembling import assembled, measured, require_decidable
from fitserve.training.candidates import candidates_for
from fitserve.training.doubts import doubts_about
from fitserve.training.refits import Refit, fit_model
from fitserve.training.search import FOLDS, Search
from fitserve.training.spec import FitSpec
from fitserve.training.task import LearningTask, resolve

_SMALL_TABLE_VALIDATION = 0.2
_MIN_SECONDS = 0.1
_MIN_LAST_FIT_SHARE = 0.1  # Of the budget.


class Trained(NamedTuple):
    model: Model
    version: Version
    rows: RowHashes


def train(table: Table, spec: FitSpec, run: Run) -> Trained:
    started = time.monotonic()
    task = resolve(table, spec, run)
    require_decidable(task)
    candidates, deadline = candidates_for(task), spec.budget_seconds and started + spec.budget_seconds
    estimator, search, validated_on = candidates[0], None, None
    is_search = spec.tune is not None or len(candidates) > 1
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
    fit = fit_model(task, estimator, replace(run, notices=own_notices, checkpoints=run.checkpoints.of("0")), share)
    held = held or fit.held_out
    if held is None and wants_figures and spec.validation is None:
        held = _cross_validation(task, estimator, run)

    encoded = task.columns.encoded(estimator.input_requirements())
    with task.locating():
        seen = fit.seen or measured(task, fit, encoded.features)
    model, metrics = assembled(table, task, encoded, fit, seen, held)
    notices = [*run.notices, *encoded.notices, *own_notices, *doubts_about(table, task, encoded, model, metrics)]
    report = msgspec.structs.replace(
        fit.report,
        device=run.device.type,
        rows=task.rows - fit.report.held_out_rows,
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
        estimator=fit.estimator.model_dump(mode="json"),
        fit=report,
        metrics=metrics,
        warnings=list(dict.fromkeys(notices)),
        leaderboard=[entry.row() for entry in search.entries] if search else fit.leaderboard,
        members=_shares(fit.members) if isinstance(spec.estimator, Auto) else None,
        threshold=model.cutoff.shown(target) if model.cutoff else None,
        min_probability=model.min_probability,
        encoders=msgspec.to_builtins(model.encoders),
        request=spec.model_dump(mode="json", exclude_unset=True),
        data=DataOrigin(table.dataset, table.checksum(), table.rows),
    )
    return Trained(model, version, RowHashes.of(encoded.features, task.y))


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
    if deadline is not None and not is_search:
        estimator = estimator.within(max(deadline - time.monotonic(), _MIN_SECONDS))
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


def _shares(members: list[Member]) -> list[dict[str, Any]]:
    weights = {each.kind: sum(other.weight for other in members if other.kind == each.kind) for each in members}
    total = sum(weights.values())
    return [
        {"kind": kind, "weight": weight / total if total else 1.0}
        for kind, weight in sorted(weights.items(), key=lambda pair: -pair[1])
    ]
