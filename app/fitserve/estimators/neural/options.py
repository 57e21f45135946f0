"""The options that the neural kinds share."""

from typing import Annotated, Literal, Self

from pydantic import Field

from fitserve.estimators.base import Estimator

Width = Annotated[int, Field(ge=1, le=8192)]
Dropout = Annotated[float, Field(ge=0, le=0.9)]


class NeuralOptions(Estimator):
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float | None = Field(None, gt=0, le=1e6, description="The peak of the schedule.")
    weight_decay: float | None = Field(None, ge=0, le=10)
    batch_size: int | None = Field(None, ge=1, le=65_536)
    epochs: int | None = Field(None, ge=1, le=100_000, description="Default: what suits the kind and the rows.")
    patience: int | None = Field(None, ge=1, description="Epochs with no better held-out loss before stopping.")
    max_seconds: float | None = Field(None, gt=0, le=1e7, description="The schedule speeds up to end by then.")

    holds_out = True

    def within(self, seconds: float) -> Self:
        return self.model_copy(update={"max_seconds": seconds})
