"""A model's input columns: decided at fit, then applied to every request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.cores import in_threads
from fitserve.data.arrays import Array, first
from fitserve.data.encoders.category import CategoryEncoder
from fitserve.data.encoders.derived import DateEncoder, Derived, OrdinalEncoder, VectorEncoder
from fitserve.data.encoders.image import ImageEncoder
from fitserve.data.encoders.number import NumberEncoder
from fitserve.data.encoders.sequence import StepsEncoder, TokenEncoder
from fitserve.data.encoders.text import TextEncoder
from fitserve.data.features import Features
from fitserve.data.numbers import read_numbers, require_in_range
from fitserve.data.table import Column, Table
from fitserve.errors import InvalidValue, MissingColumn
from fitserve.notices import Notice
from fitserve.wording import quoted

AnyEncoder = (
    NumberEncoder
    | CategoryEncoder
    | OrdinalEncoder
    | DateEncoder
    | VectorEncoder
    | TextEncoder
    | TokenEncoder
    | StepsEncoder
    | ImageEncoder
)


class Schema(Struct, dict=True):
    encoders: list[AnyEncoder]
    offset: str | None = None
    exposure: str | None = None

    @cached_property
    def numbers(self) -> list[NumberEncoder]:
        return self._of(NumberEncoder)

    @cached_property
    def derived(self) -> list[Derived]:
        return self._of(Derived)

    @cached_property
    def categories(self) -> list[CategoryEncoder]:
        return self._of(CategoryEncoder)

    @cached_property
    def texts(self) -> list[TextEncoder]:
        return self._of(TextEncoder)

    @cached_property
    def sequences(self) -> list[TokenEncoder | StepsEncoder]:
        return self._of(TokenEncoder | StepsEncoder)

    @cached_property
    def images(self) -> list[ImageEncoder]:
        return self._of(ImageEncoder)

    @cached_property
    def number_terms(self) -> list[str]:
        """The name of each row of `Features.numbers`."""
        return [each.name for each in self.numbers] + [name for each in self.derived for name in each.term_names()]

    @cached_property
    def number_rows(self) -> dict[str, slice]:
        """Which rows of `Features.numbers` a column gives."""
        widths = {each.name: 1 for each in self.numbers} | {each.name: len(each.means) for each in self.derived}
        return {
            name: slice(end - widths[name], end) for name, end in zip(widths, accumulate(widths.values()), strict=True)
        }

    @cached_property
    def means(self) -> Array:
        """(number terms, 1): what was taken off `Features.numbers`."""
        return np.concatenate([[each.mean for each in self.numbers], *(each.means for each in self.derived)])[:, None]

    @cached_property
    def inputs(self) -> dict[str, str]:
        roles = {name: "number" for name in (self.offset, self.exposure) if name is not None}
        return {encoder.name: encoder.type_name for encoder in self.encoders} | roles

    def encode(self, table: Table, notices: list[Notice]) -> Features:
        numbers = np.empty((len(self.means), table.rows))
        codes = np.empty((len(self.categories), table.rows), np.int32)

        def fill(slot: tuple[Any, Array]) -> list[Notice]:
            found: list[Notice] = []
            slot[0].encode(self._column(table, slot[0]), slot[1], found)
            return found

        def whole(encoders: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(encoder.encode(self._column(table, encoder), notices) for encoder in encoders)

        slots: list[Any] = [*zip(self.numbers, numbers, strict=False), *zip(self.categories, codes, strict=True)]
        slots += [(encoder, numbers[self.number_rows[encoder.name]]) for encoder in self.derived]
        for found in in_threads(fill, slots, table.rows):
            notices += found
        offset = self.offset_of(lambda name: required_numbers(table, name))
        return Features(numbers, codes, whole(self.texts), offset, whole(self.sequences), whole(self.images))

    def offset_of(self, read: Callable[[str], Array]) -> Array | None:
        offset = None if self.offset is None else read(self.offset)
        if self.exposure is None:
            return offset
        exposure = read(self.exposure)
        if (row := first(exposure < 0)) is not None:
            raise InvalidValue(f"The exposure {quoted(self.exposure)} cannot be negative.", self.exposure, row)
        with np.errstate(divide="ignore"):
            return np.log(exposure) if offset is None else offset + np.log(exposure)

    def _of(self, kind: Any) -> list[Any]:
        return [encoder for encoder in self.encoders if isinstance(encoder, kind)]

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
        return column if column.name == name else replace(column, name=name)


def required_numbers(table: Table, name: str) -> Array:
    """A weight, offset or exposure: no statistic could stand in for a missing one."""
    column = table.require(name)
    values = read_numbers(column)
    if require_in_range(name, values):
        row = first(np.isnan(values))
        error = MissingColumn if row == column.absent_at else InvalidValue
        raise error(f"Column {quoted(name)} needs a number in every row.", name, row)
    return values
