"""What a fitted model can do. No predictor imports torch until it has a network to run."""

from typing import Any, ClassVar

from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest
from fitserve.estimators.attribution import Attribution, attribute
from fitserve.estimators.convex.families import Distribution
from fitserve.estimators.response import Response, softmax_rows
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

GAUSSIAN = Distribution()


class Predictor(Struct, tag_field="form", dict=True, frozen=True):
    """A fitted model, as plain values and arrays."""

    is_network: ClassVar[bool] = False  # Even one row is then worth a thread.
    is_slow: ClassVar[bool] = False  # A few dozen rows are.

    @property
    def distribution(self) -> Distribution:
        return GAUSSIAN

    def outputs(self, prepared: Prepared) -> Array:
        """Gives (rows,) numbers, or (rows, classes) probabilities."""
        return softmax_rows(self.scores(prepared))

    def scores(self, prepared: Prepared) -> Array:
        """Gives (rows, classes or 1), on the scale where effects add up."""
        raise InvalidRequest("This kind of model has no explanation.")

    def eta(self, prepared: Prepared, response: Response) -> Array:
        """Gives what a blend with this response adds up. The offset is left to the blend."""
        return response.eta_of_scores(self.scores(prepared))

    def attribution(self, preparation: Preparation, prepared: Prepared, contrast: Array) -> Attribution:
        return attribute(self.scores, preparation, prepared, contrast)

    @property
    def has_intervals(self) -> bool:
        """Its theory gives an interval for a new value."""
        return False

    def intervals(self, prepared: Prepared, kind: str, level: float) -> Array:
        """Gives (rows, 2)."""
        if kind == "confidence":
            raise InvalidRequest(
                "A confidence interval needs a linear, logistic or glm model with standard errors, so with no penalty."
            )
        raise InvalidRequest(
            'A prediction interval needs a regression with held-out rows; fit it with "validation": 0.2.'
        )

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        """Gives what this kind has to show, with the terms in `page`."""
        return {"terms": [], "terms_total": 0}

    def warm_up(self) -> None:
        """Does whatever a first request would otherwise wait for."""

    def require_small(self) -> None:
        """Refuses a model that would take far more memory to serve than it takes to store."""


class LinkedPredictor(Predictor, frozen=True):
    """Its outputs are a response to eta plus the offset."""

    response: Response

    @property
    def distribution(self) -> Distribution:
        return self.response.distribution

    def eta(self, prepared: Prepared, response: Response) -> Array:
        raise NotImplementedError

    def outputs(self, prepared: Prepared) -> Array:
        return self.response.outputs(self.with_offset(prepared))

    def scores(self, prepared: Prepared) -> Array:
        return self.response.by_class(self.with_offset(prepared))

    def with_offset(self, prepared: Prepared) -> Array:
        eta = self.eta(prepared, self.response)
        if prepared.offset is not None:
            eta += prepared.offset[:, None]
        return eta
