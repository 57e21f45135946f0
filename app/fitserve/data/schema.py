"""A model's input columns: decided at fit, then applied to every request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.data.arrays import Array, first, in_threads
from fitserve.data.encoders.base import Useless
from fitserve.data.encoders.category import CategoryEncoder, learn_category
from fitserve.data.encoders.number import NumberEncoder, learn_number
from fitserve.data.encoders.text import TextEncoder, learn_text
from fitserve.data.features import Features
from fitserve.data.inference import Typed, infer, is_identifier
from fitserve.data.numbers import read_numbers, require_in_range
from fitserve.data.table import Column, Table
from fitserve.data.types import ColumnType, TypeName
from fitserve.errors import InvalidValue, MissingColumn, Notice, quoted

AnyEncoder = NumberEncoder | CategoryEncoder | TextEncoder


class Schema(Struct, dict=True):
    encoders: list[AnyEncoder]
    offset: str | None = None
    exposure: str | None = None

    @cached_property
    def numbers(self) -> list[NumberEncoder]:
        return [encoder for encoder in self.encoders if isinstance(encoder, NumberEncoder)]

    @cached_property
    def categories(self) -> list[CategoryEncoder]:
        return [encoder for encoder in self.encoders if isinstance(encoder, CategoryEncoder)]

    @cached_property
    def texts(self) -> list[TextEncoder]:
        return [encoder for encoder in self.encoders if isinstance(encoder, TextEncoder)]

    @cached_property
    def means(self) -> Array:
        """(number columns, 1): what was taken off `Features.numbers`."""
        return np.array([encoder.mean for encoder in self.numbers])[:, None]

    @cached_property
    def inputs(self) -> dict[str, str]:
        roles = {name: "number" for name in (self.offset, self.exposure) if name is not None}
        return {encoder.name: encoder.type_name for encoder in self.encoders} | roles

    def encode(self, table: Table, notices: list[Notice]) -> Features:
        numbers = np.empty((len(self.numbers), table.rows))
        codes = np.empty((len(self.categories), table.rows), np.int32)

        def fill(slot: tuple[NumberEncoder | CategoryEncoder, Array]) -> list[Notice]:
            found: list[Notice] = []
            slot[0].encode(self._column(table, slot[0]), slot[1], found)
            return found

        slots: list[Any] = [*zip(self.numbers, numbers, strict=True), *zip(self.categories, codes, strict=True)]
        for found in in_threads(fill, slots, table.rows):
            notices += found
        texts = tuple(encoder.encode(self._column(table, encoder), notices) for encoder in self.texts)
        return Features(numbers, codes, texts, self.offset_of(lambda name: required_numbers(table, name)))

    def offset_of(self, read: Callable[[str], Array]) -> Array | None:
        offset = None if self.offset is None else read(self.offset)
        if self.exposure is None:
            return offset
        exposure = read(self.exposure)
        if (row := first(exposure < 0)) is not None:
            raise InvalidValue(f"The exposure {quoted(self.exposure)} cannot be negative.", self.exposure, row)
        with np.errstate(divide="ignore"):
            return np.log(exposure) if offset is None else offset + np.log(exposure)

    def _column(self, table: Table, encoder: AnyEncoder) -> Column:
        name, column = encoder.name, table.find(encoder.name)
        if column is not None and column.name != name and column.name in self.inputs:
            column = None  # It is another input, whose name is merely alike.
        if column is None:
            if not encoder.optional:
                raise table.lacks(name)
            return Column(name, pa.chunked_array([pa.nulls(table.rows)]))
        if column.absent_at is not None and not encoder.optional:
            detail = f"The key {quoted(name)} is absent; add it, with null if the value is unknown."
            raise MissingColumn(detail, name, column.absent_at)
        return replace(column, name=name)


def required_numbers(table: Table, name: str) -> Array:
    """A weight, offset or exposure: no statistic could stand in for a missing one."""
    column = table.require(name)
    values = read_numbers(column)
    if require_in_range(name, values):
        row = first(np.isnan(values))
        error = MissingColumn if row == column.absent_at else InvalidValue
        raise error(f"Column {quoted(name)} needs a number in every row.", name, row)
    return values


@dataclass(frozen=True)
class Plan:
    """Which columns to encode, and how."""

    columns: Sequence[str]
    chosen: bool  # The user named them, so none is set aside as an identifier.
    types: Mapping[str, ColumnType]
    defaults: Mapping[TypeName, ColumnType]  # What the estimator makes of an inferred type.


def learn_schema(table: Table, plan: Plan, weights: Array | None, notices: list[Notice]) -> tuple[Schema, Features]:
    typed = in_threads(lambda name: _typed(table.columns[name], plan), plan.columns, table.rows)
    numbers = np.empty((sum(each.type == "number" for each in typed), table.rows))
    codes = np.empty((sum(each.type == "category" for each in typed), table.rows), np.int32)
    free = {"number": iter(numbers), "category": iter(codes)}
    slots = [(each, next(free[each.type]) if each.type in free else None) for each in typed]
    learned = in_threads(lambda slot: _learn(slot[0], slot[1], plan, weights), slots, table.rows)

    def used(matrix: Array, kind: TypeName) -> Array:
        """Closes the gaps that ignored columns left, in place."""
        encoders = [result[0] for each, result in zip(typed, learned, strict=True) if each.type == kind]
        rows = [row for row, encoder in enumerate(encoders) if encoder is not None]
        for to, row in enumerate(rows):
            if to != row:
                matrix[to] = matrix[row]
        return matrix[: len(rows)]

    notices += [notice for *_, found in learned for notice in found]
    texts = tuple(matrix for encoder, matrix, _ in learned if isinstance(encoder, TextEncoder))
    schema = Schema([encoder for encoder, *_ in learned if encoder is not None])
    return schema, Features(used(numbers, "number"), used(codes, "category"), texts)


def _typed(column: Column, plan: Plan) -> Typed:
    given = plan.types.get(column.name)
    if given is not None and given.type != "number":
        return Typed(column, given.type)
    typed = infer(column)
    if given is not None:
        return replace(typed, type="number", notice=None)
    return replace(typed, type=plan.defaults[typed.type].type) if typed.type in plan.defaults else typed


def _learn(typed: Typed, out: Any, plan: Plan, weights: Array | None) -> tuple[AnyEncoder | None, Any, list[Notice]]:
    name = typed.column.name
    options = plan.types.get(name)
    notices = [typed.notice] if typed.notice else []
    try:
        if not plan.chosen and name not in plan.types and is_identifier(typed):
            raise Useless("looks like a row number or an identifier; name it in features or types to use it")
        if typed.type == "number":
            return learn_number(typed, weights, out, notices), None, notices
        if typed.type == "category":
            return learn_category(typed, options.reference if options else None, weights, out, notices), None, notices
        usual = plan.defaults["text"]
        return *learn_text(typed.column, options.over(usual) if options else usual, weights), notices
    except Useless as reason:
        return None, None, [Notice("column_ignored", f"Column {quoted(name)} is left out: it {reason}.", name)]
