"""An evaluation request, less its data."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fitserve.training.spec import FitSpec

Method = Literal["cross_validation", "bias_variance", "learning_curve", "compare", "information", "column_tests"]

_OPTIONS: dict[Method, set[str]] = {
    "cross_validation": {"folds", "group", "time"},
    "learning_curve": {"folds", "group", "time"},
    "bias_variance": {"rounds"},
    "compare": {"predictions"},
    "information": {"unit"},
    "column_tests": {"group", "time"},
}


class EvaluationSpec(FitSpec):
    method: Method
    folds: int = Field(5, ge=2, le=100)
    rounds: int = Field(50, ge=5, le=1000, description="bias_variance: how many bootstrap refits.")
    predictions: str | None = Field(None, description="compare: the column that holds them.")
    unit: Literal["bits", "nats"] = "bits"

    @model_validator(mode="after")
    def _options_suit_the_method(self) -> Self:
        foreign = set().union(*_OPTIONS.values(), {"tune", "promote", "validation"}) - _OPTIONS[self.method]
        if given := {name for name in foreign & self.model_fields_set if getattr(self, name) is not None}:
            raise ValueError(f"{self.method} has no option {min(given)!r}")

        if self.method == "compare" and self.predictions is None:
            raise ValueError("compare needs predictions, the name of a column")
        return self

    def set_aside(self) -> set[str | None]:
        """The tests of columns are of the very model that a fit would give, in which the time is a feature."""
        return super().set_aside() | {None if self.method == "column_tests" else self.time, self.predictions}
