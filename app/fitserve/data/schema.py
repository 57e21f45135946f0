"""A model's input columns: decided at fit, then applied to every request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.cores import in_threads
from fitserve.data.arrays import Array, first
from fitserve.data.encoders.base import CellsEncoder, Encoder
from fitserve.data.encoders.category import CategoryEncoder
from fitserve.data.encoders.number import (
    DateEncoder,
    DurationEncoder,
    NumberEncoder,
    NumericEncoder,
    OrdinalEncoder,
    TimeOfDayEncoder,
    VectorEncoder,
)
from fitserve.data.encoders.tags import TagsEncoder
from fitserve.data.features import Cells, Features
from fitserve.data.numbers import read_numbers, require_in_range
from fitserve.data.table import Column, Table
from fitserve.errors import InvalidValue, MissingColumn
from fitserve.wording import quoted

AnyNumeric = (
    NumberEncoder | DurationEncoder | TimeOfDayEncoder | OrdinalEncoder | DateEncoder | VectorEncoder | TagsEncoder
)
AnyEncoder = AnyNumeric | CategoryEncoder | CellsEncoder
Role = Literal["feature", "offset", "exposure"]


class Schema(Struct, dict=True, frozen=True):
    encoders: list[AnyEncoder]
    offset: str | None
    exposure: str | None

    @cached_property
    def numerics(self) -> list[NumericEncoder]:
        return [each for each in self.encoders if isinstance(each, NumericEncoder)]

    @cached_property
    def categories(self) -> list[CategoryEncoder]:
        return [each for each in self.encoders if isinstance(each, CategoryEncoder)]

    @cached_property
    def cells(self) -> list[CellsEncoder]:
        return [each for each in self.encoders if isinstance(each, CellsEncoder)]

    @cached_property
    def number_owners(self) -> list[str]:
        """The column behind each row of `Features.numbers`."""
        return [each.name for each in self.numerics for _ in range(each.width)]

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The inputs that are no mere features."""
        named: list[tuple[str | None, Role]] = [(self.offset, "offset"), (self.exposure, "exposure")]
        return {name: role for name, role in named if name is not None}

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Each input's type."""
        return {encoder.name: encoder.type_name for encoder in self.encoders} | dict.fromkeys(self.roles, "number")

    def read(self, table: Table) -> Features:
        codes = np.empty((len(self.categories), table.rows), np.int32)
        unseen_tags, examples = dict[str, Array](), dict[str, list[str]]()

        def read(encoder: NumericEncoder) -> Sequence[Array]:
            column, name = self._column(table, encoder), encoder.name
            if not isinstance(encoder, TagsEncoder):
                return encoder.read(column)
            values, unseen_tags[name], examples[name] = encoder.read_with_unseen(column)
            return values

        numbers = in_threads(read, self.numerics, table.rows)
        slots = list(zip(self.categories, codes, strict=True))
        unseen = in_threads(lambda slot: slot[0].read(self._column(table, slot[0]), slot[1]), slots, table.rows)
        return Features(
            list(chain.from_iterable(numbers)),
            codes,
            self.offset_of(lambda name: required_numbers(table, name)),
            {each.name: found for each, found in zip(self.categories, unseen, strict=True)} | examples,
            {each.name: Cells(self._column(table, each)) for each in self.cells},
            unseen_tags=unseen_tags,
        )

    def offset_of(self, read: Callable[[str], Array]) -> Array | None:
        offset = None if self.offset is None else read(self.offset)
        if self.exposure is None:
            return offset
        exposure = read(self.exposure)
        if (row := first(exposure < 0)) is not None:
            raise InvalidValue(f"The exposure {quoted(self.exposure)} cannot be negative.", self.exposure, row)
        with np.errstate(divide="ignore"):
            return np.log(exposure) if offset is None else offset + np.log(exposure)

    def _column(self, table: Table, encoder: Encoder) -> Column:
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
        return column if column.name == name else replace(column, name=name)


def required_numbers(table: Table, name: str) -> Array:
    """Reads a weight, offset or exposure: no statistic could stand in for a missing one."""
    column = table.require(name)
    values = read_numbers(column)
    if require_in_range(name, values):
        row = first(np.isnan(values))
        error = MissingColumn if row == column.absent_at else InvalidValue
        raise error(f"Column {quoted(name)} needs a number in every row.", name, row)
    return values
