"""A model's members, and how their answers make one."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array, in_pieces
from fitserve.estimators.convex.families import Distribution
from fitserve.estimators.predictor import LinkedPredictor, Predictor
from fitserve.estimators.response import Response
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

_MAX_ROWS_IN_ONE_PIECE = 1000
_WORKING_BYTES = 256  # About what a predictor holds for a row, beside its outputs.


class Member(Struct, frozen=True):
    """One predictor of a model, with its own preparation of the rows that all members share."""

    kind: str
    weight: float
    preparation: Preparation
    predictor: Predictor


class Blend(Struct, frozen=True):
    """Eta is the intercept, the offset and the weighted sum of the members' etas. So their explanations add up too."""

    response: Response
    intercept: Array
    floor: float | None  # No prediction lies below it.

    def eta(self, members: Sequence[Member], prepared: Sequence[Prepared]) -> Array:
        eta = self.intercept if (offset := prepared[0].offset) is None else self.intercept + offset[:, None]
        for member, own in zip(members, prepared, strict=True):
            eta = eta + member.weight * member.predictor.eta(own, self.response)
        return eta

    def outputs(self, eta: Array) -> Array:
        return self.floored(self.response.outputs(eta))

    def floored(self, outputs: Array) -> Array:
        return outputs if self.floor is None else np.maximum(outputs, self.floor)


def outputs_of(members: Sequence[Member], blend: Blend | None, prepared: Sequence[Prepared], classes: int) -> Array:
    """Gives (rows,) numbers, or (rows, classes) probabilities. With no blend there is one member."""

    def of_rows(own: Sequence[Prepared]) -> Array:
        return members[0].predictor.outputs(own[0]) if blend is None else blend.outputs(blend.eta(members, own))

    if (count := prepared[0].rows) <= _MAX_ROWS_IN_ONE_PIECE or members[0].predictor.is_network:
        return of_rows(prepared)
    return in_pieces(lambda rows: of_rows([each.take(rows) for each in prepared]), count, _WORKING_BYTES + 8 * classes)


def distribution_of(members: Sequence[Member], blend: Blend | None) -> Distribution:
    return members[0].predictor.distribution if blend is None else blend.response.distribution


def response_of(members: Sequence[Member], blend: Blend | None) -> Response:
    """Gives a regression's family and link."""
    if blend is not None:
        return blend.response
    if isinstance(predictor := members[0].predictor, LinkedPredictor):
        return predictor.response
    return Response.of_family(predictor.distribution.family, predictor.distribution.shape)
