"""The options of the five convex kinds."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from fitserve.data.arrays import Array
from fitserve.data.levels import Label
from fitserve.data.target import Task
from fitserve.data.target_column import TargetColumn
from fitserve.errors import DomainError, InvalidRequest, InvalidTarget
from fitserve.estimators.base import Demands, Fitted, Training
from fitserve.estimators.convex.families import Distribution, FamilyName
from fitserve.estimators.convex.links import LINKS, LinkName
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.family_options import POWER, require_power_suits, task_of
from fitserve.estimators.response import Response
from fitserve.estimators.run import Run
from fitserve.notices import Notice
from fitserve.preparation.requirements import WORDS_COUNTED, InputRequirements
from fitserve.validation import Strict
from fitserve.wording import quoted

LARGEST_THETA = 1e7


class OneOutput(ConvexOptions):
    """A kind with one linear predictor."""

    takes_offset = True

    def response(self) -> Response:
        """Gives the family and the link. A theta that is yet to be estimated is None."""
        raise NotImplementedError

    def objection(self, demands: Demands) -> DomainError | None:
        response, name = self.response(), demands.target.name
        if demands.classes > 2:
            return InvalidTarget(
                f"The target {quoted(name)} has {demands.classes} classes; use softmax for over two.", name
            )
        if demands.classes and response.family != "binomial":
            return InvalidRequest(f"The {response.family} family predicts a number; classes need binomial.")
        if demands.has_exposure and response.link != "log":
            return InvalidRequest(
                f'exposure needs the log link, not {response.link}; use {{"kind": "glm", "family": "poisson"}}.'
            )
        return super().objection(demands)

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.convex.glm import fit_one_output

        return fit_one_output(self, data, run)


class Linear(OneOutput):
    """Least squares."""

    kind: Literal["linear"] = "linear"
    tasks: ClassVar[tuple[Task, ...]] = ("regression",)

    def response(self) -> Response:
        return Response("gaussian", "identity")


class Logistic(OneOutput):
    """Logistic regression, for two classes."""

    kind: Literal["logistic"] = "logistic"

    def response(self) -> Response:
        return Response("binomial", "logit")


class Glm(OneOutput):
    """A generalised linear model, as R's glm fits it."""

    kind: Literal["glm"] = "glm"
    family: FamilyName = "gaussian"
    link: LinkName | None = Field(None, description="Default: identity for gaussian, logit for binomial, else log.")
    power: float | None = POWER
    theta: float | None = Field(None, ge=1e-7, le=LARGEST_THETA, description="negative_binomial. Default: estimated.")
    dispersion: Literal["estimated"] | None = Field(None, description="Estimate it where the family fixes it at 1.")
    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")

    @model_validator(mode="after")
    def _options_suit_the_family(self) -> Self:
        require_power_suits(self.family, self.power)
        if self.theta is not None and self.family != "negative_binomial":
            raise ValueError("theta is for the negative_binomial family")
        if self.link is not None and LINKS[self.link].tails is not None and self.family != "binomial":
            raise ValueError(f"the {self.link} link is for the binomial family")
        return self

    def task(self, target: TargetColumn, has_exposure: bool, notices: list[Notice]) -> Task:
        return task_of(self.family, target)

    def response(self) -> Response:
        return Response.of_family(self.family, self.theta or self.power, self.link)

    def distribution(self, y: Array, means: Array, weights: Array | None) -> Distribution:
        from fitserve.estimators.convex.glm import shape_for

        return Distribution(self.family, shape_for(self.response(), y, means, weights))

    @property
    def minimises_deviance(self) -> bool:
        return True

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.convex.glm import fit_glm

        return fit_glm(self, data, run)


class Softmax(ConvexOptions):
    """Logistic regression for any number of classes. Unpenalised, the first class is the reference."""

    kind: Literal["softmax"] = "softmax"

    def objection_to_robust_errors(self, clustered: bool) -> str | None:
        return "softmax takes HC0 or HC1" if self.covariance == "HC3" else super().objection_to_robust_errors(clustered)

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.convex.maxent import fit_softmax

        return fit_softmax(self, data, run)


class FeatureFunction(Strict):
    """1 when the row meets every condition and the class is `label`, else 0."""

    when: dict[str, Label] = Field(description="A level, a number, or a word that a text column holds.")
    label: Label


class Maxent(ConvexOptions):
    """Maximum entropy, with a feature function for each pair of value (or word) and label unless others are given."""

    kind: Literal["maxent"] = "maxent"
    feature_functions: list[FeatureFunction] | None = Field(None, min_length=1, max_length=2000)
    requirements = WORDS_COUNTED

    def objection_to_robust_errors(self, clustered: bool) -> str | None:
        return "maxent has no standard errors; softmax is the same model, and has them"

    def input_requirements(self) -> InputRequirements:
        return replace(super().input_requirements(), sparse_numbers=self.feature_functions is None)

    def objection(self, demands: Demands) -> DomainError | None:
        if demands.has_interactions and self.feature_functions is not None:
            return InvalidRequest("With feature_functions, write an interaction as a function with several conditions.")
        if demands.has_shrink and self.feature_functions is not None:
            return InvalidRequest("With feature_functions, no column has terms to shrink; use l2.")
        return super().objection(demands)

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.convex.maxent import fit_maxent

        return fit_maxent(self, data, run)
