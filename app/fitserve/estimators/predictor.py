"""What a fitted model can do. No predictor imports torch until it has a network to run."""

from typing import Any, ClassVar

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest
from fitserve.estimators.attribution import Attribution, attribute
from fitserve.estimators.convex.families import Distribution
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

GAUSSIAN = Distribution()


class Predictor(Struct, tag_field="form", dict=True, frozen=True):
    """A fitted model, as plain values and arrays."""

    is_network: ClassVar[bool] = False  # Even one row is then worth a thread.

    @property
    def distribution(self) -> Distribution:
        return GAUSSIAN

    def outputs(self, prepared: Prepared) -> Array:
        """Gives (rows,) numbers, or (rows, classes) probabilities."""
        return softmax_rows(self.scores(prepared))

    def scores(self, prepared: Prepared) -> Array:
        """Gives (rows, classes or 1), on the scale where effects add up."""
        raise InvalidRequest("This kind of model has no explanation.")

    def attribution(self, preparation: Preparation, prepared: Prepared, contrast: Array) -> Attribution:
        return attribute(self.scores, preparation, prepared, contrast)

    def intervals(self, prepared: Prepared, kind: str, level: float) -> Array:
        """Gives (rows, 2)."""
        raise InvalidRequest("Intervals need a linear, logistic or glm model with standard errors, so with no penalty.")

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        """Gives what this kind has to show, with the terms in `page`."""
        return {"terms": [], "terms_total": 0}

    def require_small(self) -> None:
        """Refuses a model that would take far more memory to serve than it takes to store."""


def softmax_rows(scores: Array) -> Array:
    by_class = np.array(scores.T, order="C")  # Reductions along a short last axis are slow.
    by_class -= np.maximum.reduce(by_class)
    np.exp(by_class, out=by_class)
    by_class /= np.add.reduce(by_class)
    return by_class.T
