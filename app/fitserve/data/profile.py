"""What a table seems to hold, so that a user sees a misread before fitting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.data.arrays import in_threads
from fitserve.data.inference import Typed, infer
from fitserve.data.table import Column, Table
from fitserve.errors import InvalidValue, Notice

_EXAMPLES = 3


class ColumnProfile(Struct):
    name: str
    type: str
    missing: int
    examples: list[Any]


def profile(table: Table) -> tuple[Table, list[ColumnProfile], list[Notice]]:
    """Also gives the table in the form that is quickest to fit from. Its source text is kept, as types may change."""
    found = in_threads(lambda column: _profile(table, column), list(table.columns.values()), table.rows)
    notices = table.warnings + [notice for *_, notice in found if notice]
    return (
        replace(table, columns={column.name: column for column, *_ in found}),
        [each for _, each, _ in found],
        notices,
    )


def _profile(table: Table, column: Column) -> tuple[Column, ColumnProfile, Notice | None]:
    typed = infer(column)
    try:
        with table.locating():
            return *(_numbers(typed) if typed.type == "number" else _labels(typed)), typed.notice
    except InvalidValue as error:
        described = ColumnProfile(column.name, typed.type, column.cells.null_count, [])
        return column, described, Notice("type_inferred", error.detail, column.name)


def _numbers(typed: Typed) -> tuple[Column, ColumnProfile]:
    column, values = typed.column, typed.numbers()
    examples = list(dict.fromkeys(values[:1000][np.isfinite(values[:1000])].tolist()))[:_EXAMPLES]
    described = ColumnProfile(column.name, "number", int(np.isnan(values).sum()), examples)
    # What was read with a decimal mark is read again at fit, so that the model learns the mark.
    keep = column.spelt and typed.decimal is None
    return replace(column, numbers=pa.chunked_array([values]) if keep else None), described


def _labels(typed: Typed) -> tuple[Column, ColumnProfile]:
    if typed.type in ("image", "vector", "sequence"):
        cells = typed.column.cells
        examples = [str(cell)[:80] for cell in cells.slice(0, _EXAMPLES).drop_null().to_pylist()]
        return typed.column, ColumnProfile(typed.column.name, typed.type, cells.null_count, examples)
    column, levels = typed.column, typed.levels()
    examples = [text[:80] for text in replace(levels, values=levels.values[:_EXAMPLES]).spellings()]
    missing = levels.codes < 0
    if typed.type == "category" and column.holds_text:
        cells = pa.DictionaryArray.from_arrays(pa.array(levels.codes, mask=missing), levels.values)
        column = replace(column, cells=pa.chunked_array([cells]))
    return column, ColumnProfile(column.name, typed.type, int(missing.sum()), examples)
