"""Fits any kind, on all the rows or on folds."""

import math
from dataclasses import replace
from functools import partial

from fitserve.data.arrays import Array
from fitserve.data.splits import Split
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.base import Estimator
from fitserve.estimators.run import Run
from fitserve.model.metrics import badness
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.blending.blend import fit_blend
from fitserve.training.fit import Fit, fit_member
from fitserve.training.part_fit import PartFit
from fitserve.training.task import LearningTask
from fitserve.wording import counted

_COMPARED_SHARE = 0.3


def fit_model(task: LearningTask, estimator: Estimator, run: Run, validation: float | None = None) -> Fit:
    if estimator.blends:
        return fit_blend(task, estimator, run)
    return fit_member(task, estimator, run, validation, requirements=_with_or_without_embeddings(task, estimator, run))


def _with_or_without_embeddings(task: LearningTask, estimator: Estimator, run: Run) -> InputRequirements:
    """A kind that cannot weigh an embedding is fitted both ways on a part of the rows, and keeps the better."""
    given, demands = estimator.input_requirements(), task.demands(estimator)
    plain = replace(given, reads_embeddings=False)
    has_choice = demands.embedded and not estimator.objection(replace(demands, embedded=frozenset()))
    if given.weighs_embeddings or not has_choice or estimator.objection(demands):
        return given
    task.columns.encoded(given)
    if not len((split := task.splitter.hold_out(_COMPARED_SHARE)).test):
        return given

    def loss(requirements: InputRequirements) -> float:
        fit, metric = partial(fit_member, requirements=requirements), task.loss_for(estimator)
        quiet = replace(run, notices=[]).reporting(stage="comparing", embeddings=requirements.reads_embeddings)
        try:
            return badness(metric, PartFit(task, split.train, estimator, quiet, fit).metrics(split.test)[metric])
        except DomainError:
            return math.inf

    return min((given, plain), key=loss)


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
