"""CSV and TSV, as people save them. Every cell is read as text; types come later, from whole columns."""

from collections import deque
from functools import reduce

import pyarrow as pa
from pyarrow import csv

from fitserve.data.readers.conventions import blanks_of, decimal_mark, without_empty_rows, without_totals
from fitserve.data.readers.dialect import Dialect, find_dialect, records
from fitserve.data.readers.limits import CELL_BYTES, Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.readers.text import Bytes, count_of, line_end, not_in_charset
from fitserve.data.table import Column, Decimal, Table
from fitserve.errors import TooLarge, UnreadableData
from fitserve.wording import counted
from fitserve.workload import claim

_HEAD_BYTES = 2**16
_MOST_ROW_BYTES = 2**27
_COPIES = 2  # The cells, and then their joining or their numbers.


def read_delimited(text: Bytes, decimal: Decimal | None, limits: Limits) -> Table:
    head_end = reduce(lambda at, _: line_end(text, at), range(3), _HEAD_BYTES)
    dialect = find_dialect(_decoded(text[:head_end]))
    notices = dialect.notices()
    names = unique_names(dialect.header.cells, notices)
    quotes, lines = count_of(text, b'"'), count_of(text, b"\n") + (text[-1:] != b"\n")
    limits.require_shape(0 if quotes else lines - dialect.header.last_line, len(names))
    claim("text", _COPIES * len(text))
    claim("cells", CELL_BYTES * min(lines * len(names), len(text)))
    if quotes % 2:
        _require_closed_quotes(_decoded(text[:]), dialect)
    cells = without_empty_rows(_parse(text, dialect, names, bool(quotes)))
    limits.require_shape(cells.num_rows, len(names))
    if not cells.num_rows:
        detail = "The file has a header and no rows. curl's -d strips line breaks; send it with --data-binary."
        raise UnreadableData(detail)
    decimal = decimal or decimal_mark(cells, "." if dialect.separator == "," else None)
    blanks = blanks_of(cells.columns)
    columns = {
        name: Column(name, column, untyped=True, decimal=decimal, blanks=blanks)
        for name, written, column in zip(names, dialect.header.cells, cells.columns, strict=True)
        if written.strip() or column.null_count < cells.num_rows
    }
    one_row_a_line = lines == dialect.header.last_line + cells.num_rows
    return without_totals(
        Table(columns, cells.num_rows, notices, dialect.header.last_line + 1 if one_row_a_line else None)
    )


def _decoded(text: bytes) -> str:
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_in_charset("utf-8", error) from None


def _parse(text: Bytes, dialect: Dialect, names: list[str], quotes: bool) -> pa.Table:
    start = reduce(lambda at, _: line_end(text, at), range(dialect.header.last_line), 0)
    schema = pa.schema([(name, pa.string()) for name in names])
    if start == len(text):
        return schema.empty_table()

    def is_blank(row: csv.InvalidRow) -> str:
        return "error" if row.text.replace(dialect.separator, "").strip() else "skip"

    parsing = csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=quotes, invalid_row_handler=is_blank)
    converting = csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
    # Small blocks stay in the cache, but no row may be longer than one.
    for size in (max(2**20, 2**13 * len(names)), _MOST_ROW_BYTES):
        reading = csv.ReadOptions(
            column_names=names, block_size=min(size, _MOST_ROW_BYTES), use_threads=len(text) > size
        )
        try:
            return csv.read_csv(pa.BufferReader(pa.py_buffer(text)[start:]), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error):
                fault = _uneven_row(_decoded(text[:]), dialect)
                raise fault or UnreadableData(f"The file cannot be read: {error}") from None
    raise TooLarge(f"A row of a CSV file may have {_MOST_ROW_BYTES:,} bytes; send the table as Parquet.")


def _uneven_row(text: str, dialect: Dialect) -> UnreadableData | None:
    width = len(dialect.header.cells)
    rows = (each for each in records(text, dialect.separator) if each.line > dialect.header.line and each.filled)
    for row, record in enumerate(rows):
        if len(record.cells) != width:
            advice = "Quote cells that hold the separator." if len(record.cells) > width else "Complete or remove it."
            detail = f"Line {record.line} has {counted(len(record.cells), 'cell')}, but the header has {width}."
            return UnreadableData(f"{detail} {advice}", row=row)
    return None


def _require_closed_quotes(text: str, dialect: Dialect) -> None:
    """An open quote would swallow the rest of the file into one cell."""
    (last,) = deque(records(f"{text}\nend", dialect.separator), maxlen=1)
    if last.cells != ["end"]:
        raise UnreadableData(f"A quote opened in the row on line {last.line} is never closed; close or remove it.")
