"""The options that the neural kinds share."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from fitserve.data.target import Task
from fitserve.estimators.base import Estimator, Fitted, Training
from fitserve.estimators.neural.architectures import AnyArchitecture
from fitserve.estimators.neural.predictors import SupervisedPredictor
from fitserve.estimators.predictor import Predictor
from fitserve.estimators.run import Run

Width = Annotated[int, Field(ge=1, le=8192)]
Dropout = Annotated[float, Field(ge=0, le=0.9)]


@dataclass(frozen=True)
class TrainingDefaults:
    learning_rate: float
    weight_decay: float
    batch_size: int
    steps: int  # Epochs are chosen to give about this many,
    epochs: tuple[int, int]  # within these bounds.
    most_held_out: int = 4000
    most_measured: int = 20_000  # Training metrics are from a sample of this many rows.


class NeuralOptions(Estimator):
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float | None = Field(None, gt=0, le=1e6, description="The peak of the schedule.")
    weight_decay: float | None = Field(None, ge=0, le=10)
    batch_size: int | None = Field(None, ge=1, le=65_536)
    epochs: int | None = Field(None, ge=1, le=100_000, description="Default: what suits the kind and the rows.")
    patience: int | None = Field(None, ge=1, description="Epochs with no better held-out loss before stopping.")
    max_seconds: float | None = Field(None, gt=0, le=1e7, description="The schedule speeds up to end by then.")

    defaults: ClassVar[TrainingDefaults]
    predictor: ClassVar[type[Predictor]] = SupervisedPredictor
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression")
    holds_out = True
    min_cells_for_gpu = 500  # A cell is a whole picture, text or sequence.

    def defaults_for(self, rows: int) -> TrainingDefaults:
        return self.defaults

    def resolved(self, data: Training) -> Self:
        """Gives the options with the kind's own filled in."""
        return self

    def network_architecture(self) -> AnyArchitecture:
        """Describes the layers, once the options are resolved."""
        raise NotImplementedError

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.neural.supervised import SupervisedTraining

        return SupervisedTraining(self, data, run).fit()

    def within(self, seconds: float) -> Self:
        return self.model_copy(update={"max_seconds": seconds})
