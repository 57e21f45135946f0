"""Fits one estimator on a task's rows."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.held_out import HeldOut
from fitserve.data.splits import Split
from fitserve.data.statistics import number_statistics
from fitserve.data.tally import Tally
from fitserve.estimators.base import Estimator, FitReport, Training
from fitserve.estimators.run import Run
from fitserve.model.members import Blend, Member, outputs_of
from fitserve.model.model import require_finite
from fitserve.notices import Notice
from fitserve.preparation.learning import Learner
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.embedding_weights import with_weighed_embeddings
from fitserve.training.task import LearningTask


@dataclass(frozen=True)
class Fit:
    members: list[Member]
    blend: Blend | None
    estimator: Estimator  # With every option as it was resolved.
    report: FitReport
    held_out: HeldOut | None
    seen: tuple[Array | slice, Array] | None  # Training rows and their outputs, if they are at hand.
    leaderboard: list[dict[str, Any]] | None = None
    columns: set[str] = field(default_factory=set)  # Those that a member read, even if it was then left out.
    prepared: Prepared | None = None  # The rows that a single member was given.

    def outputs(self, features: Features, classes: int) -> Array:
        prepared = [member.preparation.apply(features, Tally()) for member in self.members]
        return require_finite(outputs_of(self.members, self.blend, prepared, classes))


def fit_member(
    task: LearningTask,
    estimator: Estimator,
    run: Run,
    validation: float | None = None,
    *,
    requirements: InputRequirements | None = None,
    folds: list[Split] | None = None,
) -> Fit:
    data = replace(training_data(task, estimator, run, requirements), validation=validation, folds=folds)
    with task.locating():
        fitted = estimator.fit(data, run)
    member = Member(estimator.kind, 1.0, fitted.preparation or data.preparation, fitted.predictor)
    return Fit([member], None, fitted.estimator, fitted.report, fitted.held_out, fitted.seen, prepared=data.prepared)


def training_data(
    task: LearningTask, estimator: Estimator, run: Run, requirements: InputRequirements | None = None
) -> Training:
    """Prepares the task's rows for an estimator, unless that cannot take them."""
    if objection := estimator.objection(task.demands(estimator)):
        raise objection
    started, requirements = time.monotonic(), requirements or estimator.input_requirements()
    preparation, prepared = prepare(task, requirements, run.notices)
    return Training(
        task.columns.encoded(requirements).schema,
        preparation,
        prepared,
        task.target,
        task.y,
        task.weights,
        task.spec.interactions,
        lambda: task.splitter,
        seconds_spent=time.monotonic() - started,
        clusters=task.own(task.columns.clusters),
        exposure=task.own(task.columns.rows.exposure),
    )


def prepare(task: LearningTask, requirements: InputRequirements, notices: list[Notice]) -> tuple[Preparation, Prepared]:
    """Learns the preparation from the task's rows alone, so that nothing leaks from any others."""
    spec, encoded, features = task.spec, task.columns.encoded(requirements), task.features(requirements)
    statistics = encoded.statistics if task.which is None else number_statistics(features, task.weights)
    with task.locating():
        found = Learner(
            encoded.schema,
            features,
            statistics,
            task.y,
            task.weights,
            spec.types,
            spec.interactions,
            requirements,
            notices,
            task.rows / encoded.features.rows,
        ).learn()
    task.columns.rows.table.release()
    return with_weighed_embeddings(task, *found) if requirements.weighs_embeddings and found[0].embedded else found
