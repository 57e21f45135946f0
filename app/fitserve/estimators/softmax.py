"""Multinomial logistic regression."""

from typing import Literal

from fitserve.estimators.base import Fitted, Run, Training
from fitserve.estimators.convex.engine import Engine
from fitserve.estimators.convex.losses import SoftmaxLoss
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.convex.problem import Structure
from fitserve.estimators.convex.results import results_of
from fitserve.estimators.design.terms import Terms


class Softmax(ConvexOptions):
    """Logistic regression for any number of classes. Unpenalised, the first class is the reference."""

    kind: Literal["softmax"] = "softmax"
    predictor = ConvexPredictor

    def fit(self, data: Training, run: Run) -> Fitted:
        structure = Structure(Terms.of(data.schema, data.interactions), self.intercept is not False)
        engine = Engine(self, structure, SoftmaxLoss(run.tensor(data.y), data.classes, reference=False), data, run)
        return results_of(engine, engine.optimum())
