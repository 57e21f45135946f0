"""Fits on a part of the rows, to be scored on others."""

from dataclasses import replace

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.splits import Split
from fitserve.data.tally import Tally
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, InvalidTarget
from fitserve.estimators.base import Estimator
from fitserve.estimators.run import Checkpoints, Run
from fitserve.model.metrics import Metrics, metrics_of
from fitserve.model.model import require_finite
from fitserve.training.fit import fit_member
from fitserve.training.task import LearningTask
from fitserve.wording import counted, quoted

_WORTH_REPEATING = ("not_converged", "separation", "diverged", "column_ignored")


class Refit:
    """It answers in terms of all the task's classes, even those that its own rows lacked."""

    def __init__(self, task: LearningTask, rows: Array, estimator: Estimator, run: Run) -> None:
        self._task, self._requirements, part = task, estimator.input_requirements(), task.take(rows)
        self._present, target = np.empty(0, int), task.target
        if target.classes is not None:
            self._present = np.flatnonzero(counts := np.bincount(part.y))
            if len(self._present) < 2:
                raise InvalidTarget(
                    f"Some fold has only one class of {quoted(target.name)} to learn from; add rows.", target.name
                )
            if len(self._present) < len(target.classes):
                labels = target.labels[self._present].tolist()
                fewer = Target(target.name, target.task, labels, 1 if len(labels) == 2 else None)
                part = replace(part, target=fewer, y=((counts > 0).cumsum() - 1)[part.y])
        inner = replace(run, notices=[], checkpoints=Checkpoints())
        self._member = fit_member(part, estimator.for_scoring_only(), inner).member
        self.distribution = self._member.predictor.distribution
        told = {(notice.code, notice.column) for notice in run.notices}
        run.notices.extend(
            each for each in inner.notices if each.code in _WORTH_REPEATING and (each.code, each.column) not in told
        )

    def outputs(self, rows: Array) -> Array:
        part, target = self._task.take(rows), self._task.target
        with part.locating():
            prepared = self._member.preparation.apply(part.features(self._requirements), Tally())
            outputs = require_finite(self._member.outputs(prepared, target))
        if target.classes is None or len(target.classes) == len(self._present):
            return outputs
        widened = np.zeros((len(rows), len(target.classes)))
        widened[:, self._present] = outputs
        return widened

    def metrics(self, rows: Array, outputs: Array | None = None) -> Metrics:
        """Takes the rows' outputs if they are at hand."""
        part, outputs = self._task.take(rows), self.outputs(rows) if outputs is None else outputs
        return metrics_of(part.target, self.distribution, part.y, outputs, part.weights)


def required_folds(task: LearningTask, estimator: Estimator, count: int) -> list[Split]:
    task.columns.encoded(estimator.input_requirements())
    if len(splits := task.splitter.folds(count)) < count:
        what = "distinct times" if task.spec.time else "groups" if task.spec.group else "distinct rows"
        raise InvalidRequest(f"There are too few {what} for {counted(count, 'fold')}; lower folds.")
    return splits


def summarised(folds: list[Metrics]) -> dict[str, dict[str, float | None]]:
    """Gives each plain metric's mean and standard deviation, over the folds that define it."""
    summary = {}
    for name in (name for name, value in folds[0].items() if not isinstance(value, list | str)):
        values = [fold[name] for fold in folds if fold[name] is not None]
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        summary[name] = {"mean": float(np.mean(values)) if values else None, "std": spread}
    return summary
