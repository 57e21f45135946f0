"""A fit request, less its data."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fitserve.data.levels import Label
from fitserve.data.target import Task
from fitserve.data.types import GivenType
from fitserve.estimators.auto import Auto
from fitserve.estimators.registry import AnyEstimator
from fitserve.model.deciding import GivenThreshold, MinProbability
from fitserve.names import NAME
from fitserve.settings import Device
from fitserve.training.formula.translation import with_formula
from fitserve.validation import Strict

MAX_GRID = 500
Tag = Annotated[str, Field(max_length=1000)]


class Tune(Strict):
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        min_length=1, description="Values to try for options."
    )
    folds: int = Field(5, ge=2, le=100)
    metric: str | None = Field(None, description="Default: log_loss, rmse, deviance for a glm, or bleu.")

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if math.prod(map(len, self.grid.values())) > MAX_GRID:
            raise ValueError(f"a grid may have {MAX_GRID} combinations")
        return self


class Promote(Strict):
    alias: str = Field(pattern=f"^{NAME}$")
    dataset: str = Field(description="The id of the rows that both versions are scored on.")
    metric: str | None = Field(None, description="Default: accuracy, r2 or bleu.")
    max_drop: float = Field(0, ge=0, description="How much worse than the alias's version the new one may score.")


class CostsSpec(Strict):
    false_positive: float = Field(gt=0, le=1e100)
    false_negative: float = Field(gt=0, le=1e100)


class FitSpec(Strict):
    target: str = Field(description="The column to predict.")
    formula: str | None = Field(None, description="R's notation for the target, features, interactions and shapes.")
    task: Task | None = None
    features: list[str] | None = Field(None, description="Default: every other column that can be learned from.")
    exclude: list[str] = Field([], description="Columns to leave out of the default features.")
    types: dict[str, GivenType] = Field({}, description="Overrides the types that are inferred.")
    pretrained: bool | None = Field(None, description="Gives each text and image column a pretrained embedding.")
    weight: str | None = Field(None, description="A column of prior weights.")
    offset: str | None = Field(None, description="A column added to the linear predictor.")
    exposure: str | None = Field(None, description="A column whose log is added to the linear predictor.")
    group: str | None = Field(None, description="A column whose equal values are held out together.")
    cluster: str | None = Field(None, description="A column whose equal values share their errors, as in R's vcovCL.")
    time: str | None = Field(None, description="A date or number column: held-out rows are later than those fitted on.")
    interactions: list[Annotated[list[str], Field(min_length=2, max_length=5)]] = Field([], max_length=1000)
    positive: Label | None = Field(None, description="The event class of a two-class target.")
    threshold: GivenThreshold = Field(
        None, description="As for predict. Predict and score use it unless told otherwise."
    )
    min_probability: MinProbability = Field(None, description="As for predict, which uses it unless told otherwise.")
    costs: CostsSpec | None = Field(None, description="Of the two mistakes. They set the threshold to the cheapest.")
    estimator: AnyEstimator = Field(default_factory=Auto)
    tune: Tune | None = None
    promote: Promote | None = None
    validation: float | None = Field(None, ge=0, le=0.9, description="The share of rows held out for metrics.")
    seed: int = Field(0, ge=0, lt=2**63)
    device: Device = "auto"
    description: str | None = Field(None, max_length=10_000, description="Kept on the version.")
    tags: dict[Tag, Tag] = Field({}, max_length=100, description="Kept on the version.")

    @model_validator(mode="before")
    @classmethod
    def _formula_gives_its_fields(cls, fields: Any) -> Any:
        return with_formula(fields) if isinstance(fields, dict) and isinstance(fields.get("formula"), str) else fields

    @field_validator("estimator", mode="before")
    @classmethod
    def _kind_may_be_implied(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"kind": value}
        return {"kind": "auto"} | value if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _roles_suit_the_kind(self) -> Self:
        kind = self.estimator.kind
        if self.task is not None and self.task not in self.estimator.tasks:
            raise ValueError(f"{kind} does {' or '.join(self.estimator.tasks)}, not {self.task}")
        if (self.offset is not None or self.exposure is not None) and not self.estimator.takes_offset:
            raise ValueError(f"{kind} takes no offset or exposure; glm, boosting and mlp do")
        if self.cluster is not None and (reason := self.estimator.objection_to_robust_errors(clustered=True)):
            raise ValueError(reason)
        if self.tune is not None and self.budget_seconds is not None:
            raise ValueError("give tune or budget_seconds, not both")
        if self.features is not None and self.exclude:
            raise ValueError("give features or exclude, not both")
        if self.threshold is not None and self.costs is not None:
            raise ValueError("give threshold or costs, not both")
        if self.group is not None and self.time is not None:
            raise ValueError("give group or time, not both")
        return self

    @property
    def budget_seconds(self) -> float | None:
        return self.estimator.budget_seconds if isinstance(self.estimator, Auto) else None

    @property
    def wants_encoders(self) -> bool:
        return bool(self.pretrained) or any(given.encoder is not None for given in self.types.values())

    @property
    def shrunk(self) -> set[str]:
        return {name for name, given in self.types.items() if given.shrink}

    def set_aside(self) -> set[str | None]:
        """Columns that have a role, and so are no features unless named as such."""
        return {self.weight, self.offset, self.exposure, self.group, self.cluster}
