"""What a table seems to hold, so that a user sees a misread before fitting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.cores import in_threads
from fitserve.data.conventions import with_conventions
from fitserve.data.inference import infer
from fitserve.data.table import Column, Table, as_text, in_one_piece
from fitserve.data.typed import Typed
from fitserve.errors import InvalidValue
from fitserve.notices import Notice

_EXAMPLES = 3


class ColumnProfile(Struct):
    name: str
    type: str
    missing: int
    examples: list[Any]


def describe(table: Table) -> tuple[list[ColumnProfile], list[Notice]]:
    """Also puts each column in the form that is quickest to fit from: in place, so that no second table is held.

    A column's source text is kept, as a fit may ask for another type.
    """

    def settle(name: str) -> tuple[ColumnProfile, Notice | None]:
        column, described, notice = _described(table, table.columns[name])
        table.columns[name] = replace(column, cells=pa.chunked_array([in_one_piece(column.cells)]))
        return described, notice

    table.columns.update(with_conventions(table).columns)
    found = in_threads(settle, list(table.columns), table.rows)
    return [described for described, _ in found], table.warnings + [notice for _, notice in found if notice]


def _described(table: Table, column: Column) -> tuple[Column, ColumnProfile, Notice | None]:
    typed = infer(column)
    try:
        with table.locating():
            return *(_numbers(typed) if typed.is_number else _labels(typed)), typed.notice
    except InvalidValue as error:
        described = ColumnProfile(column.name, typed.type, column.cells.null_count, [])
        return column, described, Notice("type_inferred", error.detail, column.name)


def _numbers(typed: Typed) -> tuple[Column, ColumnProfile]:
    column, values = typed.column, typed.numbers()
    examples = list(dict.fromkeys(values[:1000][np.isfinite(values[:1000])].tolist()))[:_EXAMPLES]
    described = ColumnProfile(column.name, typed.type, int(np.isnan(values).sum()), examples)
    # Whatever has a notation of its own is read again at fit, so that the model learns it.
    keep = column.untyped and typed.reading is None and typed.clock is None
    return replace(column, numbers=pa.chunked_array([values]) if keep else None), described


def _labels(typed: Typed) -> tuple[Column, ColumnProfile]:
    if typed.type in ("image", "vector", "sequence"):
        cells = typed.column.cells
        examples = [str(cell)[:80] for cell in as_text(cells.slice(0, _EXAMPLES).drop_null()).to_pylist()]
        return typed.column, ColumnProfile(typed.column.name, typed.type, cells.null_count, examples)
    column = typed.column
    if typed.type == "date" and not column.holds_text:
        return column, _dates(typed)
    levels = typed.levels()
    known = levels.without(levels.blanks_among(column))
    examples = [text[:80] for text in replace(known, values=known.values[:_EXAMPLES]).spellings()]
    described = (
        _dates(typed)
        if typed.type == "date"
        else ColumnProfile(column.name, typed.type, int((known.codes < 0).sum()), examples)
    )
    if typed.type != "text" and column.holds_text:
        cells = pa.DictionaryArray.from_arrays(pa.array(levels.codes, mask=levels.codes < 0), levels.values)
        column = replace(column, cells=pa.chunked_array([cells]))
    return column, described


def _dates(typed: Typed) -> ColumnProfile:
    missing = np.isnan(days := typed.days())
    seconds = np.round(days[~missing][:_EXAMPLES] * 86_400).astype(np.int64)
    examples = [str(moment).removesuffix("T00:00:00") for moment in seconds.astype("datetime64[s]")]
    return ColumnProfile(typed.column.name, "date", int(missing.sum()), examples)
