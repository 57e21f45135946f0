"""The options that the convex kinds share."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from fitserve.data.levels import Label
from fitserve.data.types import Bounded
from fitserve.estimators.base import Estimator
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.preparation.requirements import InputRequirements
from fitserve.solvers.names import SolverName
from fitserve.validation import Strict

CovarianceName = Literal["HC0", "HC1", "HC3"]
Strength = Annotated[float, Field(ge=0, le=1e100)]


class Constraint(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    terms: dict[str, Bounded] = Field(min_length=1, description="A factor for each term, named as in the summary.")
    op: Literal["<=", ">=", "=="]
    value: Bounded
    label: Label | None = Field(None, alias="class", description="softmax and maxent: whose coefficients are meant.")


class ConvexOptions(Estimator):
    l2: Strength | Literal["auto"] | None = Field(
        None, description='The ridge penalty; "auto" cross-validates. Left out: 0, or "auto" where 0 has no optimum.'
    )
    l1: Strength = Field(0, description="The lasso penalty.")
    intercept: bool | None = Field(None, description="Default: true, except with maxent's own feature functions.")
    standardize: bool = Field(True, description="The penalty sees number columns at unit variance.")
    solver: Literal["auto"] | SolverName = "auto"
    tol: float | None = Field(None, gt=0, le=1, description="On the Newton decrement, relative to the null model.")
    max_iter: int | None = Field(None, ge=1, le=1_000_000)
    constraints: list[Constraint] = Field([], max_length=1000)
    standard_errors: bool | None = Field(None, description="Default: computed unless the model is very large.")
    covariance: CovarianceName | None = Field(None, description="Robust standard errors, as R's sandwich::vcovHC.")

    predictor = ConvexPredictor
    takes_interactions = takes_shrink = True
    min_cells_for_gpu = 20_000_000

    @model_validator(mode="after")
    def _covariance_is_possible(self) -> Self:
        if self.covariance is not None and (reason := self.objection_to_robust_errors(clustered=False)):
            raise ValueError(reason)
        return self

    def objection_to_robust_errors(self, clustered: bool) -> str | None:
        if self.standard_errors is False:
            return "covariance and cluster are for standard errors, which standard_errors turns off"
        if self.l2 or self.l1:
            return "covariance and cluster need standard errors, and so no l2 or l1; to penalise one column, use shrink"
        return "cluster goes with HC0 or HC1, not HC3" if clustered and self.covariance == "HC3" else None

    def input_requirements(self) -> InputRequirements:
        """With no intercept, nothing would absorb a centring."""
        return replace(
            self.requirements, centred=self.intercept is not False, sparse_numbers=True, weighs_embeddings=True
        )

    def for_scoring_only(self) -> Self:
        return self.model_copy(update={"standard_errors": False})
