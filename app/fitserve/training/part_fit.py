"""A fit on a part of the rows, to be scored on others."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.errors import InvalidTarget
from fitserve.estimators.base import Estimator
from fitserve.estimators.run import Checkpoints, Run
from fitserve.model.members import distribution_of
from fitserve.model.metrics import Metrics, metrics_of
from fitserve.training.fit import Fit
from fitserve.training.task import LearningTask
from fitserve.wording import quoted

_WORTH_REPEATING = ("not_converged", "separation", "diverged", "column_ignored", "member_failed")


class PartFit:
    """It answers in terms of all the task's classes, even those that its own rows lacked."""

    def __init__(
        self,
        task: LearningTask,
        rows: Array,
        estimator: Estimator,
        run: Run,
        fit: Callable[[LearningTask, Estimator, Run], Fit],
    ) -> None:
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
        self._fit = replace(fit(part, estimator.for_scoring_only(), inner), prepared=None, seen=None)
        self.distribution = distribution_of(self._fit.members, self._fit.blend)
        told = {(notice.code, notice.column) for notice in run.notices}
        run.notices.extend(
            each for each in inner.notices if each.code in _WORTH_REPEATING and (each.code, each.column) not in told
        )

    def outputs(self, rows: Array) -> Array:
        part, target = self._task.take(rows), self._task.target
        with part.locating():
            outputs = self._fit.outputs(part.features(self._requirements), len(self._present))
        if target.classes is None or len(target.classes) == len(self._present):
            return outputs
        widened = np.zeros((len(rows), len(target.classes)))
        widened[:, self._present] = outputs
        return widened

    def metrics(self, rows: Array, outputs: Array | None = None) -> Metrics:
        """Takes the rows' outputs if they are at hand."""
        part, outputs = self._task.take(rows), self.outputs(rows) if outputs is None else outputs
        return metrics_of(part.target, self.distribution, part.y, outputs, part.weights)
