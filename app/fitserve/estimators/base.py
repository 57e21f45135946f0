"""What a kind of model declares, what it is given, and what it gives back.

A kind's options and its predictor import no torch, so that the API can validate and serve without it. `fit` imports
the module that trains.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut
from fitserve.data.schema import Schema
from fitserve.data.splits import Split, Splitter
from fitserve.data.target import Target, Task
from fitserve.data.target_column import TargetColumn
from fitserve.data.types import TypeName
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.convex.families import Distribution
from fitserve.estimators.predictor import GAUSSIAN, Predictor
from fitserve.estimators.run import Run
from fitserve.notices import Notice
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.requirements import InputRequirements
from fitserve.validation import Strict
from fitserve.wording import quoted


@dataclass(frozen=True)
class Demands:
    """What a request and its table ask of a kind."""

    target: Target
    types: Mapping[str, TypeName]  # Of the features.
    has_offset: bool = False
    has_exposure: bool = False
    has_interactions: bool = False
    has_shrink: bool = False
    embedded: frozenset[str] = frozenset()  # These columns get a pretrained embedding.

    @property
    def classes(self) -> int:
        return len(self.target.classes or ())


@dataclass(frozen=True)
class Training:
    schema: Schema
    preparation: Preparation
    prepared: Prepared
    target: Target
    y: Array  # Numbers, or class indices.
    weights: Array | None  # All positive.
    interactions: list[list[str]]
    splitter: Callable[[], Splitter]  # It looks for copies of rows, so a fit that holds none out does not call it.
    validation: float | None = None  # The share to hold out, for a kind that does so itself.
    seconds_spent: float = 0.0  # On reading and preparing.
    folds: list[Split] | None = None  # A member of a blend is to cross-validate on these.
    clusters: Array | None = None  # A code for each row.
    exposure: Array | None = None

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


class FitReport(Struct, kw_only=True):
    solver: str
    device: str = "cpu"
    seconds: float = 0.0
    rows: int = 0  # Those that the stored model was fitted on.
    held_out_rows: int = 0  # Those that it was not, since a network stopped early by them.
    measured_rows: int | None = None  # How many rows the training metrics are from.
    iterations: int = 1
    converged: bool = True
    objective: float | None = None
    gradient_norm: float | None = None
    duality_gap: float | None = None
    resumed: bool = False


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    estimator: "Estimator"  # With every option as it was resolved.
    report: FitReport
    seen: tuple[Array | slice, Array] | None = None  # Training rows and their outputs, if they are at hand.
    held_out: HeldOut | None = None
    preparation: Preparation | None = None  # If the predictor is to be served with another than it was given.


class Estimator(Strict):
    """A kind of model. Its fields are its options."""

    kind: str
    tasks: ClassVar[tuple[Task, ...]] = ("classification",)
    takes_offset: ClassVar[bool] = False
    blends: ClassVar[bool] = False  # It has no `fit`: the training layer makes it of members.
    predictor: ClassVar[type[Predictor]]
    requirements: ClassVar[InputRequirements] = InputRequirements()
    takes_interactions: ClassVar[bool] = False
    takes_shrink: ClassVar[bool] = False
    needs_column: ClassVar[tuple[TypeName, ...]] = ()  # One of these types, if any are listed.
    holds_out: ClassVar[bool] = False  # It sets rows aside itself, and is not fitted on them afterwards.
    min_cells_for_gpu: ClassVar[float] = math.inf  # A smaller table is fitted sooner on the CPU.

    def task(self, target: TargetColumn, has_exposure: bool, notices: list[Notice]) -> Task:
        """Gives the task when the request names none."""
        if len(self.tasks) == 1:
            return self.tasks[0]
        return "regression" if has_exposure else target.natural_task(notices)

    @property
    def side_dataset(self) -> str | None:
        """The id of a dataset that the fit needs beside its own."""
        return None

    def input_requirements(self) -> InputRequirements:
        return self.requirements

    def objection(self, demands: Demands) -> DomainError | None:
        """Says why this kind cannot meet the demands, if it cannot."""
        kind, types = self.kind, demands.types
        if demands.target.task not in self.tasks:
            return InvalidRequest(f"{kind} does {' or '.join(self.tasks)}, not {demands.target.task}.")
        if (demands.has_offset or demands.has_exposure) and not self.takes_offset:
            detail = "An offset or exposure needs a number or two classes to predict, and a kind such as glm"
            return InvalidRequest(f'{detail}; {kind} takes neither. For counts, set "task": "regression".')
        if demands.has_interactions and not self.takes_interactions:
            return InvalidRequest(
                f"{kind} takes no interactions; leave them out. Trees and networks learn them by themselves."
            )
        if demands.embedded and demands.target.generated is not None:
            return InvalidRequest("pretrained is for predicting a class or a number, and not for generating text.")
        if demands.has_shrink and not self.takes_shrink:
            return InvalidRequest(f"shrink is for linear kinds such as glm, and for auto. For {kind}, use min_count.")
        for name, held in types.items():
            is_opaque = held == "sequence" or (held == "image" and name not in demands.embedded)
            if is_opaque and not self.input_requirements().images_and_sequences:
                detail = f"Column {quoted(name)} has the type {held}, which needs a neural kind, such as cnn for images"
                return InvalidRequest(
                    f"{detail} or rnn for sequences; or pretrained, for images; or leave it out.", name
                )
        if self.needs_column and not set(self.needs_column) & set(types.values()):
            wanted, example = " or ".join(self.needs_column), f'{{"name": "{self.needs_column[0]}"}}'
            return InvalidRequest(f"{kind} needs one {wanted} column or more; name one in types, as {example}.")
        return None

    def objection_to_robust_errors(self, clustered: bool) -> str | None:
        return f"cluster is for standard errors, which {self.kind} lacks; name a kind such as linear, logistic or glm"

    def distribution(self, y: Array, means: Array, weights: Array | None) -> Distribution:
        """Gives the family to measure these fitted means by, as if this kind had fitted them."""
        return GAUSSIAN

    @property
    def minimises_deviance(self) -> bool:
        """Its fits are compared by their deviance, and not by the squared error."""
        return False

    def within(self, seconds: float) -> Self:
        """Gives the options for ending in that time, if this kind can."""
        return self

    def for_scoring_only(self) -> Self:
        """Gives the options without the work that changes no prediction."""
        return self

    def fit(self, data: Training, run: Run) -> Fitted:
        raise NotImplementedError
