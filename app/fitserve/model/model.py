"""A fitted model: from rows to outputs, by one way for every format and route."""

import math
import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array, first, in_pieces
from fitserve.data.features import Features
from fitserve.data.profile import TrainingProfile
from fitserve.data.schema import Schema
from fitserve.data.table import Table
from fitserve.data.tally import Tally
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.estimators.predictor import Predictor
from fitserve.model.checking import InputCheck
from fitserve.model.diagnostics import Plots, details_of
from fitserve.model.metrics import Metrics, metrics_of
from fitserve.model.rows import rows_that_count
from fitserve.notices import Notice
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.wording import counted, listed, quoted

_MAX_ROWS_IN_ONE_PIECE = 1000
_WORKING_BYTES = 256  # About what a predictor holds for a row, beside its outputs.


class Member(Struct, frozen=True):
    """One predictor of a model, with its own preparation of the rows that all members share."""

    kind: str
    weight: float
    preparation: Preparation
    predictor: Predictor

    def outputs(self, prepared: Prepared, target: Target) -> Array:
        if prepared.rows <= _MAX_ROWS_IN_ONE_PIECE or self.predictor.is_network:
            return self.predictor.outputs(prepared)
        row_bytes = _WORKING_BYTES + 8 * len(target.classes or ())
        return in_pieces(lambda rows: self.predictor.outputs(prepared.take(rows)), prepared.rows, row_bytes)


class Model(Struct, dict=True, frozen=True):
    schema: Schema
    profile: TrainingProfile | None  # A model of format 1 has none.
    target: Target
    weight: str | None
    ignored: list[str]  # Columns of the training table that are no input.
    members: list[Member]  # From the heaviest. The model's outputs are their weighted mean.
    plots: Plots | None

    @property
    def lead(self) -> Member:
        return self.members[0]

    @cached_property
    def has_network(self) -> bool:
        return any(member.predictor.is_network for member in self.members)

    @cached_property
    def check(self) -> InputCheck:
        return InputCheck(self.schema, self.profile, set().union(*(each.preparation.filled for each in self.members)))

    def encode(self, rows: Table | Features, tally: Tally) -> Features:
        """Takes a table, or what a decoder has read already."""
        if isinstance(rows, Table):
            if rows.positional:
                self._require_no_extra_position(rows)
            rows = self.schema.read(rows)
        self.check(rows, tally)
        return rows

    def prepare(self, rows: Table | Features, tally: Tally) -> list[Prepared]:
        """Gives the rows as each member wants them."""
        features = self.encode(rows, tally)
        # Members would each find the same rows wanting, so only the first is heard.
        return [
            member.preparation.apply(features, Tally() if index else tally) for index, member in enumerate(self.members)
        ]

    def outputs(self, prepared: Sequence[Prepared]) -> Array:
        """Gives (rows,) numbers, or (rows, classes) probabilities."""
        target, members = self.target, self.members
        if len(members) == 1:
            outputs = members[0].outputs(prepared[0], target)
        else:
            outputs = reduce(
                operator.add,
                (each.weight * each.outputs(own, target) for each, own in zip(members, prepared, strict=True)),
            )
        return require_finite(outputs)

    def predict(self, table: Table, notices: list[Notice]) -> Array:
        if not table.rows:
            return np.empty((0, len(self.target.classes)) if self.target.classes else 0)
        with table.locating():
            outputs = self.outputs(self.prepare(table, tally := Tally()))
        notices += tally.notices()
        return outputs

    def score(self, table: Table, notices: list[Notice]) -> tuple[int, Metrics]:
        """Gives the rows that counted, and the metrics; weighted if the table has the column that training was."""
        if not table.rows:
            raise InvalidRequest("There are no rows to score.")
        name = self.target.name
        weight = self.weight if self.weight is not None and table.find(self.weight) else None
        with table.locating():
            y = self.target.encode(table.require(name))
        rows = rows_that_count(table, name, y, weight, self.schema.exposure, notices)
        y = rows.y
        if self.target.classes is not None:
            y = y.astype(np.intp)
            if unseen := int((y == len(self.target.classes)).sum()):
                detail = f"{quoted(name)} is none of {listed(self.target.classes)} in {counted(unseen, 'row')}."
                notices.append(Notice("unseen_class", f"{detail} They count as wrong.", name))
        scored = self.target, self.lead.predictor.distribution, y, self.predict(rows.table, notices), rows.weights
        metrics = metrics_of(*scored)
        return len(y), metrics | details_of(*scored, metrics.get("confusion"))

    def summary(self, page: slice) -> dict[str, Any]:
        absent = dict.fromkeys(("deviance", "null_deviance", "aic", "dispersion"))
        return absent | self.lead.predictor.summary(self.lead.preparation, self.target, page)

    def _require_no_extra_position(self, table: Table) -> None:
        known = {*self.schema.inputs, *self.ignored, "y"}
        if extra := [name for name in table.columns if name not in known]:
            detail = f"X has {listed(extra)}, which training did not; send the columns {listed(self.schema.inputs)}."
            raise InvalidRequest(detail)


def require_finite(outputs: Array) -> Array:
    if outputs.dtype != object and not math.isfinite(np.add.reduce(outputs, None)):
        row = first(~np.isfinite(outputs.reshape(len(outputs), -1).sum(1)))
        raise InvalidValue("The values lie so far from the training data that the prediction is not finite.", row=row)
    return outputs
