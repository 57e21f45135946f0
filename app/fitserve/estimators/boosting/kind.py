"""The options of boosting."""

from typing import Literal

from pydantic import Field

from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.base import Demands
from fitserve.estimators.boosting.forest import Forest
from fitserve.estimators.family_options import FamilyOptions
from fitserve.wording import quoted, suggestion

_ORDERED_TYPES = "number", "ordinal"


class Boosting(FamilyOptions):
    """Gradient-boosted trees. With text or `time`, they start from a linear model."""

    kind: Literal["boosting"] = "boosting"
    trees: int | None = Field(None, ge=1, le=20_000, description="For each class, past two. Default: stopped early.")
    learning_rate: float | None = Field(None, ge=1e-4, le=1, description="Default: what suits the table's size.")
    leaves: int | None = Field(None, ge=2, le=1024, description="Of a tree. Default: what suits the table's size.")
    monotone: dict[str, Literal[-1, 0, 1]] = Field({}, description="Columns whose effect only rises (1) or falls (-1).")
    predictor = Forest
    blends = True

    def objection(self, demands: Demands) -> DomainError | None:
        for name in self.monotone:
            if name not in demands.types:
                return InvalidRequest(
                    f"monotone names {quoted(name)}, which is no feature. {suggestion(name, demands.types)}"
                )
            if demands.types[name] not in _ORDERED_TYPES:
                detail = f"monotone needs a number or an ordinal, and {quoted(name)} has the type"
                return InvalidRequest(f"{detail} {demands.types[name]}.", name)
        if self.monotone and demands.classes > 2:
            return InvalidRequest("monotone needs a number or two classes to predict.")
        return super().objection(demands)
