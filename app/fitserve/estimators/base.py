"""What a kind of model is given, and what it gives back."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.learning import InputRequirements
from fitserve.data.schema import Schema
from fitserve.data.table import Table
from fitserve.data.target import Target, Task
from fitserve.data.target_column import TargetColumn
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidRequest
from fitserve.estimators.attribution import Attribution, attribute
from fitserve.notices import Notice
from fitserve.validation import Strict

WORDS_COUNTED = InputRequirements(ColumnType(type="text", ngrams=1, char_ngrams=False, weighting="count"))


@dataclass(frozen=True)
class Training:
    schema: Schema
    features: Features
    target: Target
    y: Array  # Numbers, or class indices.
    weights: Array | None  # All positive.
    interactions: list[list[str]]
    validation: float | None = None  # The share to hold out, for a kind that does so itself.
    seconds_spent: float = 0.0  # On encoding.

    @property
    def rows(self) -> int:
        return len(self.y)

    @property
    def classes(self) -> int:
        return len(self.target.classes or ())

    @property
    def total_weight(self) -> float:
        return float(self.rows if self.weights is None else self.weights.sum())

    @property
    def prior_weights(self) -> Array:
        return np.ones(self.rows) if self.weights is None else self.weights

    @property
    def shares(self) -> Array:
        """The weights, summing to one."""
        return np.full(self.rows, 1 / self.rows) if self.weights is None else self.weights / self.total_weight


class Checkpoints:
    """Where a long fit leaves its state for a retry to find. This one keeps nothing."""

    def save(self, arrays: dict[str, Array]) -> None:
        pass

    def load(self) -> dict[str, Array]:
        return {}


@dataclass(frozen=True)
class Run:
    device: torch.device
    seed: int = 0
    progress: Callable[[dict[str, Any]], None] = lambda _: None  # Raises once the job is cancelled.
    notices: list[Notice] = field(default_factory=list)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    side_table: Table | None = None  # The estimator's `side_dataset`.
    max_levels: int = sys.maxsize

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.device)


class FitReport(Struct, kw_only=True):
    solver: str
    device: str = "cpu"
    seconds: float = 0.0
    rows: int = 0
    measured_rows: int | None = None  # How many of them the training metrics are from.
    iterations: int = 1
    converged: bool = True
    objective: float | None = None
    gradient_norm: float | None = None
    duality_gap: float | None = None
    resumed: bool = False


class Predictor(Struct, tag_field="form", dict=True):
    """A fitted model. Its fields are what is stored: JSON values and arrays."""

    slow: ClassVar[bool] = False  # Even one row is worth a thread.

    def outputs(self, features: Features) -> Array:
        """(rows,) numbers, or (rows, classes) probabilities."""
        return softmax_rows(self.scores(features))

    def scores(self, features: Features) -> Array:
        """(rows, classes or 1), on the scale where effects add up."""
        raise InvalidRequest("This kind of model has no explanation.")

    def attribution(self, schema: Schema, features: Features, contrast: Array) -> Attribution:
        return attribute(self.scores, schema, features, contrast)

    def intervals(self, features: Features, kind: str, level: float) -> Array:
        """(rows, 2)"""
        raise InvalidRequest("Intervals need a linear, logistic or glm model with standard errors, so with no penalty.")

    def summary(self, schema: Schema, target: Target, page: slice) -> dict[str, Any]:
        """What this kind has to show, with the terms in `page`."""
        raise NotImplementedError

    def require_small(self) -> None:
        """Refuses a model that would take far more memory to serve than it takes to store."""

    def unit_deviance(self, y: Array, outputs: Array) -> Array:
        return np.square(y - outputs)


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    estimator: "Estimator"  # With every option as it was resolved.
    report: FitReport
    seen: tuple[Array | slice, Array] | None = None  # Training rows and their outputs, if they are at hand.
    held_out: tuple[Array, Array] | None = None  # Rows, and their outputs from fits that did not see them.


class Estimator(Strict):
    """A kind of model. Its fields are its options."""

    kind: str

    predictor: ClassVar[type[Predictor]]
    tasks: ClassVar[tuple[Task, ...]] = ("classification",)
    requirements: ClassVar[InputRequirements] = InputRequirements()
    takes_offset: ClassVar[bool] = False
    holds_out: ClassVar[bool] = False  # It sets rows aside itself, and is not fitted on them afterwards.

    def task(self, target: TargetColumn, notices: list[Notice]) -> Task:
        """The task when the request names none."""
        return self.tasks[0] if len(self.tasks) == 1 else target.natural_task(notices)

    def input_requirements(self) -> InputRequirements:
        return self.requirements

    def budget(self) -> float | None:
        """Seconds to spend on comparing kinds."""
        return None

    def within(self, seconds: float) -> Self:
        """Told to end in that time, if it can be."""
        return self

    def for_scoring_only(self) -> Self:
        """Without the work that changes no prediction."""
        return self

    @property
    def side_dataset(self) -> str | None:
        """The id of a dataset that the fit needs beside its own."""
        return None

    def fit(self, data: Training, run: Run) -> Fitted:
        raise NotImplementedError


def softmax_rows(scores: Array) -> Array:
    by_class = np.array(scores.T, order="C")  # Reductions along a short last axis are slow.
    by_class -= np.maximum.reduce(by_class)
    np.exp(by_class, out=by_class)
    by_class /= np.add.reduce(by_class)
    return by_class.T
