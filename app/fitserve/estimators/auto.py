"""The kind for those who name none."""

from typing import ClassVar, Literal

from pydantic import Field

from fitserve.data.target import Task
from fitserve.estimators.base import Estimator, Fitted, Run, Training
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.glm import Glm, Linear, Logistic
from fitserve.estimators.softmax import Softmax


class Auto(Estimator):
    """A network for images and sequences, and else a linear kind with a cross-validated penalty."""

    kind: Literal["auto"] = "auto"
    budget_seconds: float | None = Field(
        None, ge=1, le=1e6, description="Compare kinds for this long, and keep the best."
    )

    predictor = ConvexPredictor
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression", "generation")
    takes_offset = True

    def budget(self) -> float | None:
        return self.budget_seconds

    def fit(self, data: Training, run: Run) -> Fitted:
        if data.schema.exposure is not None:
            return Glm(family="poisson", l2="auto").fit(data, run)
        kind = Linear if not data.classes else Logistic if data.classes == 2 else Softmax
        return kind(l2="auto").fit(data, run)
