"""Fits one estimator on a task's rows."""

import time
from dataclasses import dataclass

from fitserve.data.statistics import number_statistics
from fitserve.estimators.base import Estimator, Fitted, Training
from fitserve.estimators.run import Run
from fitserve.model.model import Member
from fitserve.notices import Notice
from fitserve.preparation.learning import Learner
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.task import LearningTask


@dataclass(frozen=True)
class MemberFit:
    member: Member
    fitted: Fitted
    prepared: Prepared  # The rows that it was given.


def fit_member(task: LearningTask, estimator: Estimator, run: Run, validation: float | None = None) -> MemberFit:
    if objection := estimator.objection(task.demands(estimator)):
        raise objection
    started, requirements = time.monotonic(), estimator.input_requirements()
    preparation, prepared = prepare(task, requirements, run.notices)
    task.columns.rows.table.release()
    schema, seconds = task.columns.encoded(requirements).schema, time.monotonic() - started
    data = Training(
        schema,
        preparation,
        prepared,
        task.target,
        task.y,
        task.weights,
        task.spec.interactions,
        lambda: task.splitter,
        validation,
        seconds,
    )
    with task.locating():
        fitted = estimator.fit(data, run)
    return MemberFit(Member(estimator.kind, 1.0, fitted.preparation or preparation, fitted.predictor), fitted, prepared)


def prepare(task: LearningTask, requirements: InputRequirements, notices: list[Notice]) -> tuple[Preparation, Prepared]:
    """Learns the preparation from the task's rows alone, so that nothing leaks from any others."""
    spec, encoded, features = task.spec, task.columns.encoded(requirements), task.features(requirements)
    statistics = encoded.statistics if task.which is None else number_statistics(features, task.weights)
    with task.locating():
        return Learner(
            encoded.schema,
            features,
            statistics,
            task.y,
            task.weights,
            spec.types,
            spec.interactions,
            requirements,
            notices,
        ).learn()
