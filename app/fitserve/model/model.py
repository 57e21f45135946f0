"""A fitted model: from a table to answers."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array, first, in_pieces
from fitserve.data.clean_json import CleanJson, clean_json_for
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.data.table import Table
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.estimators.base import Predictor
from fitserve.model.diagnostics import Plots, details_of
from fitserve.model.metrics import Metrics, metrics_of
from fitserve.model.rows import rows_that_count
from fitserve.notices import Notice
from fitserve.wording import counted, listed, quoted


class Model(Struct, dict=True):
    schema: Schema
    target: Target
    weight: str | None
    ignored: list[str]  # Columns of the training table that are no input.
    predictor: Predictor
    plots: Plots | None = None

    @cached_property
    def clean_json(self) -> CleanJson | None:
        return clean_json_for(self.schema)

    def outputs(self, features: Features) -> Array:
        """(rows,) numbers, or (rows, classes) probabilities."""
        if features.rows <= 1000 or self.predictor.slow:
            outputs = self.predictor.outputs(features)
        else:
            row_bytes = 8 * (32 + len(self.target.classes or ()))
            outputs = in_pieces(lambda rows: self.predictor.outputs(features.take(rows)), features.rows, row_bytes)
        if self.target.generated is None and not math.isfinite(np.add.reduce(outputs, None)):
            row = first(~np.isfinite(outputs.reshape(features.rows, -1).sum(1)))
            raise InvalidValue(
                "The values lie so far from the training data that the prediction is not finite.", row=row
            )
        return outputs

    def encode(self, table: Table, notices: list[Notice]) -> Features:
        if table.positional:
            known = {*self.schema.inputs, *self.ignored, "y"}
            if extra := [name for name in table.columns if name not in known]:
                detail = (
                    f"X has {listed(extra)}, which training did not; send the columns {listed(self.schema.inputs)}."
                )
                raise InvalidRequest(detail)
        return self.schema.encode(table, notices)

    def predict(self, table: Table, notices: list[Notice]) -> Array:
        if not table.rows:
            return np.empty((0, len(self.target.classes)) if self.target.classes else 0)
        with table.locating():
            return self.outputs(self.encode(table, notices))

    def score(self, table: Table, notices: list[Notice]) -> tuple[int, Metrics]:
        """The rows that counted, and the metrics; weighted if the table has the column that training was."""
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
        outputs = self.predict(rows.table, notices)
        metrics = self.metrics(y, outputs, rows.weights)
        return len(y), metrics | details_of(
            self.target, self.predictor, y, outputs, rows.weights, metrics.get("confusion")
        )

    def metrics(self, y: Array, outputs: Array, weights: Array | None) -> Metrics:
        return metrics_of(self.target, self.predictor, y, outputs, weights)

    def summary(self, page: slice) -> dict[str, Any]:
        absent = dict.fromkeys(("deviance", "null_deviance", "aic", "dispersion"))
        return absent | self.predictor.summary(self.schema, self.target, page)
