"""The options that name a family, which glm, boosting and the networks share."""

from typing import ClassVar, Self

import numpy as np
from msgspec import structs
from pydantic import Field, model_validator

from fitserve.data.arrays import Array, first
from fitserve.data.target import Target, Task
from fitserve.data.target_column import TargetColumn
from fitserve.errors import DomainError, InvalidRequest, InvalidTarget
from fitserve.estimators.base import Demands, Estimator
from fitserve.estimators.convex.families import Distribution, FamilyName, family_named
from fitserve.estimators.response import Response
from fitserve.notices import Notice
from fitserve.wording import quoted

POWER = Field(None, ge=0, le=10, description="tweedie: the variance is mu to this power. Default 1.5.")


class DefaultFamily(Estimator):
    """A kind that takes the family that suits the target, with its usual link."""

    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression")
    takes_offset = True

    def named_family(self) -> Response | None:
        return None

    def response_for(self, target: Target, y: Array, weights: Array | None, has_exposure: bool) -> Response:
        """A negative binomial's theta is that of the counts around their mean."""
        from fitserve.estimators.convex.glm import shape_for

        if target.classes is not None:
            return Response.of_classes(target)
        response = self.named_family() or Response.of_family("poisson" if has_exposure else "gaussian")
        require_support(y, response, response.shape or 1.0, target.name)
        shape = shape_for(response, y, np.broadcast_to(np.average(y, weights=weights), len(y)), weights)
        return structs.replace(response, shape=shape)

    def objection(self, demands: Demands) -> DomainError | None:
        named, name = self.named_family(), demands.target.name
        if demands.classes and named is not None and (named.family != "binomial" or demands.classes > 2):
            return InvalidRequest(
                f"The {named.family} family cannot predict the classes of {quoted(name)}; leave it out."
            )
        if demands.classes > 2 and demands.has_offset:
            detail = f"An offset needs a number or two classes to predict, and {quoted(name)} has {demands.classes}."
            return InvalidRequest(f'{detail} For counts, set "task": "regression".')
        if demands.has_exposure and (demands.classes or (named is not None and named.link != "log")):
            return InvalidRequest('exposure needs a count or an amount to predict, and a family such as "poisson".')
        return super().objection(demands)


class FamilyOptions(DefaultFamily):
    family: FamilyName | None = Field(None, description="Default: what suits the target; poisson with an exposure.")
    power: float | None = POWER

    @model_validator(mode="after")
    def _power_suits_the_family(self) -> Self:
        require_power_suits(self.family, self.power)
        return self

    def named_family(self) -> Response | None:
        return None if self.family is None else Response.of_family(self.family, self.power)

    def task(self, target: TargetColumn, has_exposure: bool, notices: list[Notice]) -> Task:
        return super().task(target, has_exposure, notices) if self.family is None else task_of(self.family, target)

    def distribution(self, y: Array, means: Array, weights: Array | None) -> Distribution:
        from fitserve.estimators.convex.glm import shape_for

        named = self.named_family() or Response.of_family("gaussian")
        return Distribution(named.distribution.family, shape_for(named, y, means, weights))

    @property
    def minimises_deviance(self) -> bool:
        return self.family is not None


def require_power_suits(family: FamilyName | None, power: float | None) -> None:
    if power is not None and (family != "tweedie" or 0 < power < 1):
        raise ValueError("power is for the tweedie family, and is 0 or at least 1")


def task_of(family: FamilyName, target: TargetColumn) -> Task:
    """The binomial family takes two classes, or shares."""
    if family != "binomial":
        return "regression"
    shares = target.numeric and bool(np.any((target.numbers != 0) & (target.numbers != 1) & ~np.isnan(target.numbers)))
    return "regression" if shares else "classification"


def require_support(y: Array, response: Response, shape: float | None, name: str) -> None:
    family = family_named(called := response.family or "gaussian", shape)
    if not family.positive_mean:
        return
    if (row := first(~family.support.holds(y))) is not None:
        detail = f"The target {quoted(name)} holds {y[row]:g}, but {called} takes {family.support.described}."
        raise InvalidTarget(detail, name, row)
    if not y.any() or (called == "binomial" and y.min() == 1):
        raise InvalidTarget(f"The target {quoted(name)} is {y[0]:g} in every row, which {called} cannot fit.", name)
