"""A fitted model: from rows to outputs, by one way for every format and route."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct, structs

from fitserve.data.arrays import Array, first
from fitserve.data.features import Features
from fitserve.data.profile import TrainingProfile
from fitserve.data.schema import Schema
from fitserve.data.table import Table, Wanted
from fitserve.data.tally import FILLED_WITH_COMMONEST, FILLED_WITH_MEAN, Finding, Tally
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.estimators.boosting.forest import Forest
from fitserve.estimators.convex.families import Distribution
from fitserve.model.checking import InputCheck
from fitserve.model.deciding import Costs, Cutoff, Threshold
from fitserve.model.diagnostics import Plots
from fitserve.model.influence import Influence
from fitserve.model.lift import ByColumn
from fitserve.model.members import Blend, Member, distribution_of, outputs_of
from fitserve.model.metrics import likeliest
from fitserve.model.noise import Noise
from fitserve.model.pacing import Pace
from fitserve.model.relativities import RelativityTable, relativity_tables
from fitserve.notices import Notice
from fitserve.preparation.prepared import Prepared
from fitserve.pretrained.encoder import Pin
from fitserve.wording import listed

_LEADING_COLUMNS = 6
_OF_ANY_MEMBER = "trees", "telling_words"
# About what one row takes while it is worked on: in all, for each term, for each class, and in a network.
_ROW_BYTES, _TERM_BYTES, _OUTPUT_BYTES, _NETWORK_ROW_BYTES = 128, 16, 32, 4096
_PIECE_ROWS, _SLOW_PIECE_ROWS, _NETWORK_PIECE_ROWS = 16_384, 2048, 64  # Fewer are not worth a piece of their own.


class Model(Struct, dict=True, frozen=True):
    schema: Schema
    profile: TrainingProfile | None  # A model of format 1 has none.
    target: Target
    weight: str | None
    ignored: list[str]  # Columns of the training table that are no input.
    members: list[Member]  # From the heaviest.
    plots: Plots | None
    blend: Blend | None = None
    noise: Noise | None = None  # For a regression that had held-out rows.
    influence: Influence | None = None
    cutoff: Cutoff | None = None  # Unless a request gives a threshold of its own.
    costs: Costs | None = None
    experience: dict[str, Any] | None = None  # Actual against expected, as score gives it, on rows of the fit.
    encoders: list[Pin] = []
    min_probability: float | None = None  # Unless a request gives its own.

    @property
    def lead(self) -> Member:
        return self.members[0]

    @cached_property
    def has_network(self) -> bool:
        return any(member.predictor.is_network for member in self.members)

    @cached_property
    def is_slow(self) -> bool:
        return any(member.predictor.is_slow for member in self.members)

    @property
    def distribution(self) -> Distribution:
        return distribution_of(self.members, self.blend)

    @cached_property
    def filled(self) -> dict[str, Finding]:
        """Says how a missing value is filled, in the columns where every member takes it for an ordinary one."""
        preparations = [each.preparation for each in self.members]
        kept = set().union(*(set(each.columns) - each.filled for each in preparations))
        return {
            name: FILLED_WITH_COMMONEST if name in each.category_rows else FILLED_WITH_MEAN
            for each in reversed(preparations)
            for name in each.filled - kept
        }

    @cached_property
    def check(self) -> InputCheck:
        pooled = {each.name for member in self.members for each in member.preparation.categories if each.pools_unseen}
        return InputCheck(self.schema, self.profile, self.filled, pooled)

    def encode(self, rows: Table | Features, tally: Tally) -> Features:
        """Takes a table, or what a decoder has read already."""
        if isinstance(rows, Table):
            if rows.positional:
                self._require_no_extra_position(rows)
            rows = self.schema.read(rows)
        self.check(rows, tally)
        if self.encoders:
            rows.embeddings = {pin.column: pin.encoder.embed(rows.cells[pin.column].column) for pin in self.encoders}
        return rows

    def labelled(self, table: Table) -> tuple[Features, Array]:
        return self.schema.read(table), self.target.encode(table.require(self.target.name))

    def prepare(self, rows: Table | Features, tally: Tally) -> tuple[Features, list[Prepared]]:
        return (features := self.encode(rows, tally)), self.prepared(features, tally)

    def prepared(self, features: Features, tally: Tally) -> list[Prepared]:
        """Gives the rows as each member wants them. Members that read text would each find the same rows wanting."""
        heard = self.text_reader
        return [each.preparation.apply(features, tally if each is heard else Tally()) for each in self.members]

    @cached_property
    def wanted(self) -> Wanted:
        """The columns that predict, score and explain may look for."""
        return Wanted.of([*self.schema.inputs, self.target.name, *filter(None, [self.weight])])

    @cached_property
    def output_width(self) -> int:
        return len(self.target.classes or ()) or 1

    @cached_property
    def positions(self) -> list[str]:
        """The columns of X, in order, if the model was fitted on such a matrix."""
        known = {*self.schema.inputs, *self.ignored} - {self.target.name}
        return names if set(names := [f"x{index}" for index in range(len(known))]) == known else []

    @cached_property
    def answer_bytes(self) -> int:
        """About what a row's outputs take while they are worked on."""
        return _ROW_BYTES + _OUTPUT_BYTES * self.output_width

    def pace(self, least_rows: int | None = None) -> Pace:
        terms = sum(len(each.preparation.means) + len(each.preparation.categories) for each in self.members)
        row_bytes = self.answer_bytes + _TERM_BYTES * terms
        row_bytes += sum(_NETWORK_ROW_BYTES for each in self.members if each.predictor.is_network)
        row_bytes += sum(math.prod(image.shape) for each in self.members for image in each.preparation.images)
        is_deep = self.has_network or bool(self.encoders)
        usual = _NETWORK_PIECE_ROWS if is_deep else _SLOW_PIECE_ROWS if self.is_slow else _PIECE_ROWS
        return Pace(row_bytes, least_rows or usual, [each.name for each in self.schema.cells if each.holds != "image"])

    def intervals(
        self, features: Features, prepared: Sequence[Prepared], outputs: Array, kind: str, level: float
    ) -> Array:
        """A model's own theory comes first, since it gives what R does."""
        if kind == "confidence" or self.noise is None or (self.blend is None and self.lead.predictor.has_intervals):
            return self.lead.predictor.intervals(prepared[0], kind, level)
        return self.noise.intervals(features, outputs, level)

    @cached_property
    def text_reader(self) -> Member | None:
        """The member that knows a text's whole vocabulary. Trees know a few keywords alone."""
        readers = (each for each in self.members if each.preparation.texts or each.preparation.sequences)
        return next((each for each in readers if not isinstance(each.predictor, Forest)), None)

    def outputs(self, prepared: Sequence[Prepared]) -> Array:
        """Gives (rows,) numbers, or (rows, classes) probabilities."""
        return require_finite(outputs_of(self.members, self.blend, prepared, len(self.target.classes or ())))

    def predict(self, table: Table, notices: list[Notice]) -> Array:
        if not table.rows:
            return np.empty((0, len(self.target.classes)) if self.target.classes else 0)
        return np.concatenate([outputs for _, _, outputs in self.answered(table, notices)])

    def answered(self, table: Table, notices: list[Notice]) -> Iterator[tuple[slice, Features, Array]]:
        """Gives each piece of the rows, with its features and its outputs."""
        tally = Tally()
        for start, piece in self.pace().pieces(table):
            with piece.locating():
                features, prepared = self.prepare(piece, tally)
                outputs = self.outputs(prepared)
            yield slice(start, start + piece.rows), features, outputs
        notices += tally.notices()

    @property
    def is_tariff(self) -> bool:
        """It predicts counts or amounts of money, which are judged by actual against expected above all."""
        return self.distribution.family not in ("gaussian", "binomial")

    def by_column(self, most: int = _LEADING_COLUMNS) -> ByColumn:
        """Is for the columns that matter most."""
        shapes = [shape for member in self.members for shape in member.preparation.shapes]
        cuts = {shape.column: shape.cuts for shape in shapes if shape.cuts is not None}
        leading = [each.column for each in self.influence.importance] if self.influence else list(self.schema.inputs)
        return ByColumn(self.schema, self.profile, cuts, leading[:most])

    @cached_property
    def relativities(self) -> list[RelativityTable]:
        return relativity_tables(self.schema, self.profile, self.members)

    def cutoff_for(self, threshold: Threshold | None) -> Cutoff | None:
        return self.cutoff if threshold is None else threshold.cutoff(self.target)

    def classes_for(self, outputs: Array, threshold: Threshold | None) -> Array:
        return likeliest(outputs) if (cutoff := self.cutoff_for(threshold)) is None else cutoff.classes(outputs)

    def summary(self, page: slice) -> dict[str, Any]:
        """A blend of several has no terms of its own, since no member's are the model's."""
        summary = dict.fromkeys(("deviance", "null_deviance", "aic", "dispersion")) | {"terms": [], "terms_total": 0}
        for member in self.members[::-1]:
            own = member.predictor.summary(member.preparation, self.target, page)
            summary |= own if len(self.members) == 1 else {name: own[name] for name in _OF_ANY_MEMBER if name in own}
        tables = {"relativities": [table.shown(page) for table in self.relativities], "experience": self.experience}
        return summary | structs.asdict(self.influence or Influence([], [])) | tables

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
