"""Compares candidates by cross-validation, and measures the winner on rows that its choice has not seen."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from fitserve.cores import BATCH_BYTES
from fitserve.data.arrays import Array
from fitserve.data.held_out import (
    HeldOut,
    chosen_without_each_part,
    losses_without_each_part,
    out_of_fold,
    with_choices,
)
from fitserve.data.splits import Split
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.base import Estimator
from fitserve.estimators.predictor import GAUSSIAN
from fitserve.estimators.run import Run
from fitserve.model.metrics import Metrics, badness, metrics_of, require_metric, summarised
from fitserve.training.refits import Refit, required_folds
from fitserve.training.task import LearningTask

FOLDS = 5
_INNER_FOLDS, _ENOUGH_INNER_ROWS = 3, 3000
_CONTENDER_ERRORS = 3  # A candidate within this many standard errors of the best could have won on other rows.
_NEGLIGIBLE = 1e-3  # A choice between figures this close, relative to their size, cannot flatter.
_LAST_FIT_COST = 1.5  # Of the slowest fold so far.


class Entry:
    """One candidate's results so far."""

    def __init__(self, estimator: Estimator, metric: str) -> None:
        self.estimator, self.metric, self.seconds = estimator, metric, 0.0
        self.folds: list[Metrics] = []
        self.outputs: dict[int, Array] = {}  # By fold, while there is room for them.
        self.error: DomainError | None = None

    @property
    def summary(self) -> dict[str, float | None]:
        return summarised(self.folds)[self.metric] if self.folds and not self.error else {"mean": None, "std": None}

    @property
    def badness(self) -> float:
        return badness(self.metric, self.summary["mean"])

    @property
    def losses(self) -> Array:
        """Its badness on each fold. A fold that leaves the metric undefined says nothing."""
        return np.array(
            [0 if fold[self.metric] is None else badness(self.metric, fold[self.metric]) for fold in self.folds]
        )

    def row(self) -> dict[str, Any]:
        options = {"kind": self.estimator.kind} | self.estimator.model_dump(mode="json", exclude_unset=True)
        row = {
            "estimator": options,
            "metric": self.metric,
            **self.summary,
            "folds": len(self.folds),
            "seconds": self.seconds,
        }
        return row | ({"error": self.error.detail} if self.error else {})


class Search:
    """Runs when it is made. With a deadline, folds stop in time for the winner's last fit."""

    def __init__(self, task: LearningTask, candidates: list[Estimator], run: Run, deadline: float | None) -> None:
        self._task, self._run, self._deadline, tune = task, replace(run, notices=[]), deadline, task.spec.tune
        self._metric = (tune.metric if tune else None) or task.loss_for(candidates[0])
        require_metric(self._metric, task.target.task)
        task.columns.encoded(candidates[0].input_requirements())
        self._splits = required_folds(task, candidates[0], tune.folds) if tune else task.splitter.usable_folds(FOLDS)
        if not self._splits:
            raise InvalidRequest("There are too few rows to compare kinds on; leave budget_seconds out.")
        self.entries = self._ranked(task, candidates, self._splits, deadline)
        if (best := self.entries[0]).badness == math.inf:
            raise best.error or InvalidRequest(f"No fold defines {self._metric}; choose another metric.")
        self.winner, self._splits = best.estimator, self._splits[: len(best.folds)]

    def held_out(self) -> HeldOut:
        """Answers each fold with the candidate that would have won without that fold's rows."""
        best, task = self.entries[0], self._task
        found = out_of_fold(task.splitter, self._splits, lambda fold, _: self._outputs(best, fold))
        if len(contenders := self._contenders()) == 1:
            return replace(found, choice="No other candidate came near enough to flatter the winner.")
        if self._deadline is None:
            choices = [self._choice_within(split, contenders) for split in self._splits]
        elif len(self._splits) > 1:  # There is no time to search again, so the other folds' figures choose.
            choices = losses_without_each_part(np.array([each.losses for each in contenders])).argmin(0).tolist()
        else:
            return self._chosen_within_one_split(found, contenders)
        return with_choices(found, choices, lambda choice, fold, _: self._outputs(contenders[choice], fold), "winner")

    def _ranked(
        self, task: LearningTask, candidates: list[Estimator], splits: list[Split], deadline: float | None
    ) -> list[Entry]:
        """Runs all on one fold before the next, so that their means compare."""
        entries = [Entry(each, self._metric) for each in candidates]
        for fold, split in enumerate(splits):
            running = [entry for entry in entries if len(entry.folds) == fold and not entry.error]
            costs = [entry.seconds / fold for entry in running] if fold else []
            if (
                deadline is not None
                and costs
                and time.monotonic() + sum(costs) + _LAST_FIT_COST * max(costs) > deadline
            ):
                break
            for entry in running:
                if deadline is None or fold or time.monotonic() < deadline or not any(each.folds for each in entries):
                    self._score(
                        task,
                        entry,
                        split,
                        self._run.reporting(candidate=entries.index(entry) + 1, fold=fold + 1),
                        len(entries) * len(splits),
                    )
        return sorted(entries, key=lambda entry: entry.badness)

    def _score(self, task: LearningTask, entry: Entry, split: Split, run: Run, fits: int) -> None:
        began = time.monotonic()
        try:
            refit = Refit(task, split.train, entry.estimator, run)
            if (outputs := refit.outputs(split.test)).nbytes * fits <= BATCH_BYTES:
                entry.outputs[len(entry.folds)] = outputs
            entry.folds.append(refit.metrics(split.test, outputs))
        except DomainError as error:
            entry.error = error
        entry.seconds += time.monotonic() - began

    def _outputs(self, entry: Entry, fold: int) -> Array:
        if fold in entry.outputs:
            return entry.outputs[fold]
        split = self._splits[fold]
        return Refit(self._task, split.train, entry.estimator, self._run).outputs(split.test)

    def _contenders(self) -> list[Entry]:
        best, *others = (entry for entry in self.entries if entry.badness < math.inf)

        def contends(entry: Entry) -> bool:
            if len(gaps := entry.losses - best.losses) == 1:
                return True
            noise = _CONTENDER_ERRORS * gaps.std(ddof=1) / math.sqrt(len(gaps))
            return bool(gaps.mean() <= noise and noise > _NEGLIGIBLE * abs(best.badness))

        return [best, *filter(contends, others)]

    def _choice_within(self, split: Split, contenders: list[Entry]) -> int:
        """Repeats the search among the contenders on the split's training rows: nested cross-validation."""
        part, estimators = self._task.take(split.train), [entry.estimator for entry in contenders]
        splits = part.splitter.usable_folds(_INNER_FOLDS)[: math.ceil(_ENOUGH_INNER_ROWS * _INNER_FOLDS / part.rows)]
        return estimators.index(self._ranked(part, estimators, splits, None)[0].estimator)

    def _chosen_within_one_split(self, found: HeldOut, contenders: list[Entry]) -> HeldOut:
        rivals = [replace(found, outputs=self._outputs(entry, 0)) for entry in contenders]

        def loss(outputs: Array, own: Array) -> float:
            part = self._task.take(found.rows[own])
            return badness(
                self._metric, metrics_of(part.target, GAUSSIAN, part.y, outputs[own], part.weights)[self._metric]
            )

        parts = [found.parts == part for part in range(found.parts.max() + 1)]
        losses = [[loss(rival.outputs, own) if own.any() else 0 for own in parts] for rival in rivals]
        return chosen_without_each_part(rivals.__getitem__, np.array(losses), "winner")
