"""What predict says of each row: the prediction, and whatever else was asked for."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, repeat, starmap
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field
from scipy.special import entr

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.levels import spelling
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest
from fitserve.model.deciding import GivenThreshold, MinProbability, require_classes_for
from fitserve.model.metrics import likeliest
from fitserve.model.model import Model
from fitserve.preparation.prepared import Prepared
from fitserve.validation import Strict


def _split_at_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


class PredictOptions(Strict):
    threshold: GivenThreshold = Field(
        None, description="Predict a class when its probability reaches this, and else the likeliest of the others."
    )
    min_probability: MinProbability = Field(None, description="Predict null if the class is less likely than this.")
    top_k: int | None = Field(None, ge=1, description="Add each row's likeliest classes.")
    entropy: bool = Field(False, description="Add each row's predictive entropy, in nats.")
    interval: Literal["confidence", "prediction"] | None = Field(None, description="For the mean, or for a new value.")
    level: float = Field(0.95, gt=0, lt=1, description="Of the interval.")
    keep: Annotated[list[str], BeforeValidator(_split_at_commas)] = Field(
        [], description="Input columns to pass through."
    )


NO_OPTIONS = PredictOptions()
NO_CLASS = -1


class Answers(NamedTuple):
    """Arrays with a row for each input row. Classes are still indices."""

    outputs: Array
    chosen: Array | None = None  # The predicted class, or NO_CLASS.
    top_k: Array | None = None
    entropy: Array | None = None
    intervals: Array | None = None  # (rows, 2)

    def part(self, rows: slice) -> "Answers":
        return Answers._make([None if each is None else each[rows] for each in self])

    def parts(self, sizes: Sequence[int]) -> Iterable["Answers"]:
        """Cuts the rows into runs of these sizes."""
        places = list(starmap(slice, pairwise(accumulate(sizes, initial=0))))
        return map(Answers, *(repeat(None) if each is None else map(each.__getitem__, places) for each in self))

    def predictions(self, target: Target) -> Array:
        return self.outputs if target.classes is None else target.labels_or_none.take(self.classes())

    def classes(self) -> Array:
        return likeliest(self.outputs) if self.chosen is None else self.chosen


def answers_of(
    model: Model, features: Features, prepared: Sequence[Prepared], outputs: Array, options: PredictOptions
) -> Answers:
    target, chosen, top_k, entropy, intervals = model.target, None, None, None, None
    require_classes_for(options.min_probability, target)
    if target.classes is not None:
        chosen = model.classes_for(outputs, options.threshold)
        if least := model.min_probability if options.min_probability is None else options.min_probability:
            chosen = np.where(outputs[np.arange(len(chosen)), chosen] >= least, chosen, NO_CLASS)
    elif options.threshold or options.top_k or options.entropy:
        raise InvalidRequest(f"threshold, top_k and entropy are for classifiers, and this model does {target.task}.")
    if options.top_k is not None:
        top_k = (-outputs).argsort(1, kind="stable")[:, : options.top_k]
    if options.entropy:
        entropy = np.add.reduce(entr(outputs), 1)
    if options.interval is not None:
        intervals = model.intervals(features, prepared, outputs, options.interval, options.level)
    return Answers(outputs, chosen, top_k, entropy, intervals)


def as_columns(answers: Answers, target: Target) -> dict[str, Any]:
    if target.classes is None:
        generated = answers.outputs.dtype == object
        columns = {"prediction": pa.array(answers.outputs.tolist() if generated else answers.outputs)}
    else:
        labels = pa.array(target.classes)
        columns = {"prediction": labels.take(pa.array(chosen := answers.classes(), mask=chosen == NO_CLASS))}
        columns |= {
            f"probability_{spelling(label)}": each
            for label, each in zip(target.classes, answers.outputs.T, strict=True)
        }
        for rank, indices in enumerate(() if answers.top_k is None else answers.top_k.T, 1):
            columns[f"top_{rank}"] = labels.take(indices)
    if answers.entropy is not None:
        columns["entropy"] = answers.entropy
    if answers.intervals is not None:
        columns |= {"low": answers.intervals[:, 0], "high": answers.intervals[:, 1]}
    return columns
