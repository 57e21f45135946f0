"""The options of auto, which blends kinds. `training/blending` fits it."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from fitserve.data.target import Task
from fitserve.data.target_column import TargetColumn
from fitserve.estimators.family_options import DefaultFamily
from fitserve.estimators.neural.bagged import BaggedNetwork
from fitserve.notices import Notice

MemberKind = Literal["linear", "boosting", "mlp", "naive_bayes", "lda", "qda", "cnn", "rnn", "seq2seq"]


class Auto(DefaultFamily):
    """A blend of a linear model, trees and a network. Images and sequences get the network that reads them."""

    kind: Literal["auto"] = "auto"
    kinds: list[MemberKind] | None = Field(
        None, min_length=1, description="Which may take part; linear is the penalised linear kind for the target."
    )
    budget_seconds: float | None = Field(
        None, ge=1, le=1e6, description="Use about this long. Default: the table's size sets the effort."
    )
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression", "generation")
    predictor = BaggedNetwork  # The one that no other kind has.
    takes_interactions = takes_shrink = True
    blends = True
    min_cells_for_gpu = 20_000_000

    def task(self, target: TargetColumn, has_exposure: bool, notices: list[Notice]) -> Task:
        return "generation" if target.is_sequence else super().task(target, has_exposure, notices)

    def within(self, seconds: float) -> Self:
        return self.model_copy(update={"budget_seconds": seconds})
