"""The evaluation that tests each column of a linear model."""

from typing import Any

from fitserve.errors import InvalidRequest
from fitserve.estimators.auto import Auto
from fitserve.estimators.convex.kinds import OneOutput, Softmax
from fitserve.estimators.run import Run
from fitserve.training.candidates import linear_for
from fitserve.training.fit import training_data
from fitserve.training.task import LearningTask
from fitserve.wording import quoted


def tests_of_columns(task: LearningTask, run: Run) -> dict[str, Any]:
    """With no kind named, it takes the linear one that suits the target."""
    from fitserve.estimators.convex.column_tests import column_tests
    from fitserve.estimators.convex.glm import engine_for
    from fitserve.estimators.convex.maxent import softmax_engine

    given = task.spec.estimator
    options = linear_for(task).model_copy(update={"l2": 0}) if isinstance(given, Auto) else given
    if not isinstance(options, OneOutput | Softmax):
        raise InvalidRequest(f"column_tests is for linear, logistic, softmax and glm, not {options.kind}.")
    if options.l2 or options.l1 or options.constraints:
        raise InvalidRequest("column_tests needs a model with no l2, l1 or constraints.")
    options = options.model_copy(update={"l2": 0, "standard_errors": True})
    data = training_data(task, options, run)
    if data.preparation.reads_content:
        name = data.schema.cells[0].name
        raise InvalidRequest(
            f"column_tests takes no text or image, which needs a penalty; leave {quoted(name)} out.", name
        )
    run.notices.extend(task.columns.encoded(options.input_requirements()).notices)
    with task.locating():
        return column_tests(
            softmax_engine(options, data, run) if isinstance(options, Softmax) else engine_for(options, data, run)
        )
