"""Writes answers as a table."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

TableFormat = Literal["csv", "parquet", "arrow"]

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[-+]?\d*\.?\d+([eE][-+]?\d+)?$"


def write_table(parts: Iterator[pa.Table], file: IO[bytes], form: TableFormat) -> None:
    """One part at a time, so that memory does not grow with the rows."""
    parts = map(_for_spreadsheets, parts) if form == "csv" else parts
    first = next(parts)
    if form == "parquet":  # Compressing or indexing probabilities gains nothing.
        labels = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
        writer = pq.ParquetWriter(file, first.schema, use_dictionary=labels, compression="none", write_statistics=False)
    else:
        writer = (csv.CSVWriter if form == "csv" else pa.ipc.new_stream)(file, first.schema)
    with writer:
        for part in chain([first], parts):
            writer.write_table(part.cast(first.schema))


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    return pa.table(list(map(_inert, table.columns)), _inert(pa.chunked_array([table.column_names])).to_pylist())


def _inert(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe, which keeps it text."""
    if pa.types.is_nested(cells.type):
        cells = pa.chunked_array(
            [[None if cell is None else msgspec.json.encode(cell).decode() for cell in cells.to_pylist()]], pa.string()
        )
    if not (
        pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type) or pa.types.is_dictionary(cells.type)
    ):
        return cells
    cells = cells.cast(pa.large_string())
    risky = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
