"""The request for a search among the kinds. It is no kind itself: `training/candidates.py` makes it concrete."""

from typing import ClassVar, Literal

from pydantic import Field

from fitserve.data.target import Task
from fitserve.data.target_column import TargetColumn
from fitserve.estimators.base import KindOptions
from fitserve.notices import Notice


class Auto(KindOptions):
    """A network for images and sequences, and else a linear kind with a cross-validated penalty."""

    kind: Literal["auto"] = "auto"
    budget_seconds: float | None = Field(
        None, ge=1, le=1e6, description="Compare kinds for this long, and keep the best."
    )
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression", "generation")
    takes_offset = True

    def task(self, target: TargetColumn, has_exposure: bool, notices: list[Notice]) -> Task:
        return "generation" if target.is_sequence else super().task(target, has_exposure, notices)
