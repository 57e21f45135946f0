"""Fits on a part of the rows. Encoders are learned from that part too, so nothing leaks from the others."""

from dataclasses import replace

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.errors import InvalidTarget
from fitserve.estimators.base import Checkpoints, Run
from fitserve.model.metrics import Metrics, metrics_of
from fitserve.model.model import Model
from fitserve.model.task import LearningTask
from fitserve.model.training import fit_rows
from fitserve.wording import quoted

_WORTH_REPEATING = ("not_converged", "separation", "diverged", "column_ignored")


class Refit:
    """Answers in terms of all the task's classes, even those that its own rows lacked."""

    def __init__(self, task: LearningTask, rows: Array, run: Run) -> None:
        self._task, part = task, task.rows.take(rows)
        self._present, target = np.empty(0, int), task.target
        if target.classes is not None:
            self._present, y = np.unique(part.y, return_inverse=True)
            if len(self._present) < 2:
                raise InvalidTarget(
                    f"Some fold has only one class of {quoted(target.name)} to learn from; add rows.", target.name
                )
            if len(self._present) < len(target.classes):
                target = Target(
                    target.name,
                    target.task,
                    target.labels[self._present].tolist(),
                    1 if len(self._present) == 2 else None,
                )
                part = replace(part, y=y)
        spec = task.spec.model_copy(update={"estimator": task.spec.estimator.for_scoring_only(), "validation": None})
        inner = replace(run, notices=[], checkpoints=Checkpoints())
        self.model: Model = fit_rows(replace(task, spec=spec, target=target), part, inner).model
        told = {(notice.code, notice.column) for notice in run.notices}
        run.notices.extend(
            each for each in inner.notices if each.code in _WORTH_REPEATING and (each.code, each.column) not in told
        )

    def outputs(self, rows: Array) -> Array:
        classes = self._task.target.classes
        outputs = self.model.predict(replace(self._task.rows.table.take(rows), positional=False), [])
        if classes is None or len(classes) == len(self._present):
            return outputs
        widened = np.zeros((len(rows), len(classes)))
        widened[:, self._present] = outputs
        return widened

    def metrics(self, rows: Array) -> Metrics:
        from_all = self._task.rows
        weights = None if from_all.weights is None else from_all.weights[rows]
        return metrics_of(self._task.target, self.model.predictor, from_all.y[rows], self.outputs(rows), weights)


def reporting(run: Run, **stage: object) -> Run:
    """A run whose progress also shows which refit it is in."""
    run.progress(dict(stage))
    return replace(run, progress=lambda shown: run.progress(stage | shown))


def summarised(folds: list[Metrics]) -> dict[str, dict[str, float | None]]:
    """Each plain metric's mean and standard deviation, over the folds that define it."""
    summary = {}
    for name in (name for name, value in folds[0].items() if not isinstance(value, list | str)):
        values = [fold[name] for fold in folds if fold[name] is not None]
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        summary[name] = {"mean": float(np.mean(values)) if values else None, "std": spread}
    return summary
