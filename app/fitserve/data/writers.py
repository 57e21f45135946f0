"""Writes answers as a table."""

from typing import IO, Any, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from fitserve.notices import Notice

TableFormat = Literal["csv", "tsv", "parquet", "arrow", "arrow_file"]

_SEPARATORS = {"csv": ",", "tsv": "\t"}
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[-+]?\d*\.?\d+([eE][-+]?\d+)?$"


class TableWriter:
    """Takes one part at a time, so that memory does not grow with the rows."""

    def __init__(self, file: IO[bytes], form: TableFormat) -> None:
        self.file, self._form = file, form
        self._writer: Any = None
        self._last: pa.RecordBatch | None = None  # It is held back, to carry the warnings.

    @property
    def is_empty(self) -> bool:
        return self._writer is None

    def write(self, part: pa.Table) -> None:
        part = _for_spreadsheets(part) if self._form in _SEPARATORS else part
        if self._form == "arrow_file":  # It has one dictionary for all its batches, and the parts may not.
            part = pa.table(list(map(_spelt_out, part.columns)), part.column_names, metadata=part.schema.metadata)
        if self._writer is None:
            self._schema, self._writer = part.schema, self._opened(part.schema)
        part = part.cast(self._schema)
        if not self._form.startswith("arrow"):
            return self._writer.write_table(part)
        for batch in part.to_batches():
            if self._last is not None:
                self._writer.write_batch(self._last)
            self._last = batch
        return None

    def finish(self, notices: list[Notice]) -> None:
        """Arrow and Parquet keep the warnings as metadata."""
        metadata = {"warnings": msgspec.json.encode(notices)}
        if self._last is not None:
            self._writer.write_batch(self._last, custom_metadata=metadata)
        if self._form == "parquet":
            self._writer.add_key_value_metadata(metadata)
        self._writer.close()

    def _opened(self, schema: pa.Schema) -> Any:
        if self._form in _SEPARATORS:
            return csv.CSVWriter(self.file, schema, write_options=csv.WriteOptions(delimiter=_SEPARATORS[self._form]))
        if self._form != "parquet":
            return (pa.ipc.new_stream if self._form == "arrow" else pa.ipc.new_file)(self.file, schema)
        # Compressing or indexing probabilities gains nothing.
        labels = [field.name for field in schema if not pa.types.is_floating(field.type)]
        return pq.ParquetWriter(self.file, schema, use_dictionary=labels, compression="none", write_statistics=False)


def _spelt_out(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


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
