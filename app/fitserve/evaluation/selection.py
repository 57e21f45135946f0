"""Fits the best of several estimators: those of a grid, or the kinds that suit the columns."""

import time
from itertools import product
from typing import Any

from fitserve.data.table import Table
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.base import Estimator, Run
from fitserve.estimators.candidates import candidates_for
from fitserve.evaluation.refits import Refit, reporting, summarised
from fitserve.evaluation.splits import splits_of
from fitserve.model.metrics import Metrics, badness, default_loss, require_metric
from fitserve.model.model import Model
from fitserve.model.spec import FitSpec
from fitserve.model.task import LearningTask, resolve, with_settled_types
from fitserve.model.training import train
from fitserve.model.version import Version
from fitserve.notices import Notice
from fitserve.validation import validated

_FOLDS = 5


class Entry:
    """One estimator's results so far."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator, self.seconds = estimator, 0.0
        self.folds: list[Metrics] = []
        self.error: DomainError | None = None

    def mean(self, metric: str) -> float | None:
        return self._summary(metric)["mean"]

    def _summary(self, metric: str) -> dict[str, float | None]:
        return summarised(self.folds)[metric] if self.folds and not self.error else {"mean": None, "std": None}

    def row(self, metric: str) -> dict[str, Any]:
        options = {"kind": self.estimator.kind} | self.estimator.model_dump(mode="json", exclude_unset=True)
        failure = {"error": self.error.detail} if self.error else {}
        return {
            "estimator": options,
            "metric": metric,
            **self._summary(metric),
            "folds": len(self.folds),
            "seconds": self.seconds,
        } | failure


def train_best(table: Table, spec: FitSpec, run: Run) -> tuple[Model, Version]:
    budget, started = spec.estimator.budget(), time.monotonic()
    if spec.tune is None and budget is None:
        return train(table, spec, run)
    quiet = reporting(Run(run.device, run.seed, run.progress, side_table=run.side_table, max_levels=run.max_levels))
    task = with_settled_types(resolve(table, spec, quiet), [])
    metric = (spec.tune.metric if spec.tune else None) or default_loss(task.target, spec.weighs_by_deviance)
    require_metric(metric, task.target.task)
    if budget is None:
        entries = [Entry(each) for each in _grid(spec)]
    else:
        types = {each.type for each in task.plan.types.values()}
        entries = [
            Entry(each)
            for each in candidates_for(task.target, types, spec.weighs_by_deviance or bool(spec.interactions), budget)
        ]
    _compete(table, task, entries, quiet, None if budget is None else started + budget)
    entries.sort(key=lambda entry: badness(metric, entry.mean(metric)))
    best = entries[0]
    if best.mean(metric) is None:
        raise best.error or InvalidRequest(f"No fold defines {metric}; choose another metric.")

    estimator = (
        best.estimator
        if budget is None
        else best.estimator.within(max(started + budget - time.monotonic(), budget / 10))
    )
    model, version = train(table, spec.model_copy(update={"estimator": estimator, "task": task.target.task}), run)
    version.leaderboard, version.fit.seconds = [entry.row(metric) for entry in entries], time.monotonic() - started
    version.warnings += [
        Notice("task_inferred", each.detail, each.column) for each in quiet.notices if each.code == "task_inferred"
    ]
    if version.metrics.validation is None:
        version.metrics.validation = {name: each["mean"] for name, each in summarised(best.folds).items()}
    return model, version


def _grid(spec: FitSpec) -> list[Estimator]:
    assert spec.tune is not None
    given = spec.model_dump(mode="json", exclude_unset=True, exclude={"tune"})
    grid, options = spec.tune.grid, given.get("estimator", {})
    return [
        validated(FitSpec, given | {"estimator": options | dict(zip(grid, values, strict=True))}).estimator
        for values in product(*grid.values())
    ]


def _compete(table: Table, task: LearningTask, entries: list[Entry], run: Run, deadline: float | None) -> None:
    """All run on each fold, so their means compare. With a deadline, folds stop in time for the last fit."""
    spec, tasks = task.spec, {}
    splits = splits_of(task, spec.tune.folds if spec.tune else min(_FOLDS, len(task.rows.y) // 2 or 1))
    for index, split in enumerate(splits, 1):
        costs = [entry.seconds / (index - 1) for entry in entries if entry.folds and index > 1]
        if deadline is not None and costs and time.monotonic() + sum(costs) + 1.5 * max(costs) > deadline:
            return
        for number, entry in enumerate(entries):
            if entry.error or (index > 1 and not entry.folds):
                continue
            if (
                deadline is not None
                and index == 1
                and time.monotonic() > deadline
                and any(each.folds for each in entries)
            ):
                continue
            began = time.monotonic()
            try:
                if number not in tasks:
                    own = spec.model_copy(update={"estimator": entry.estimator, "task": task.target.task})
                    tasks[number] = with_settled_types(resolve(table, own, reporting(run)), [])
                refit = Refit(tasks[number], split.train, reporting(run, candidate=number + 1, fold=index))
                entry.folds.append(refit.metrics(split.test))
            except DomainError as error:
                entry.error = error
            entry.seconds += time.monotonic() - began
