"""Fits any kind, on all the rows or on folds."""

from fitserve.data.arrays import Array
from fitserve.data.splits import Split
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Estimator
from fitserve.estimators.run import Run
from fitserve.training.blending.blend import fit_blend
from fitserve.training.fit import Fit, fit_member
from fitserve.training.part_fit import PartFit
from fitserve.training.task import LearningTask
from fitserve.wording import counted


def fit_model(task: LearningTask, estimator: Estimator, run: Run, validation: float | None = None) -> Fit:
    return fit_blend(task, estimator, run) if estimator.blends else fit_member(task, estimator, run, validation)


class Refit(PartFit):
    """Does all that the whole fit does, on a part of the rows."""

    def __init__(self, task: LearningTask, rows: Array, estimator: Estimator, run: Run) -> None:
        super().__init__(task, rows, estimator, run, fit_model)


def required_folds(task: LearningTask, estimator: Estimator, count: int) -> list[Split]:
    task.columns.encoded(estimator.input_requirements())
    if len(splits := task.splitter.folds(count)) < count:
        what = "distinct times" if task.spec.time else "groups" if task.spec.group else "distinct rows"
        raise InvalidRequest(f"There are too few {what} for {counted(count, 'fold')}; lower folds.")
    return splits
