"""The kind for those who name none."""

from typing import ClassVar, Literal

from fitserve.data.target import Task
from fitserve.estimators.base import Estimator, Fitted, Run, Training
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.glm import Glm, Linear, Logistic
from fitserve.estimators.softmax import Softmax


class Auto(Estimator):
    """A linear kind that suits the target, with its penalty chosen by cross-validation."""

    kind: Literal["auto"] = "auto"

    predictor = ConvexPredictor
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression")
    takes_offset = True

    def fit(self, data: Training, run: Run) -> Fitted:
        if data.schema.exposure is not None:
            return Glm(family="poisson", l2="auto").fit(data, run)
        kind = Linear if not data.classes else Logistic if data.classes == 2 else Softmax
        return kind(l2="auto").fit(data, run)
