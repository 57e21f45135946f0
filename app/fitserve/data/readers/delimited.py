"""CSV and TSV, as people save them. Every cell is read as text; types come later, from whole columns."""

from collections import deque
from functools import reduce

import pyarrow as pa
from pyarrow import csv

from fitserve.data.conventions import decimal_mark
from fitserve.data.readers.data_rows import MAX_FOOTER_LINES, data_rows, is_amount
from fitserve.data.readers.dialect import ONE_COLUMN, Dialect, find_dialect, records
from fitserve.data.readers.limits import CELL_BYTES, Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.readers.text import Bytes, count_of, line_end, not_in_charset
from fitserve.data.table import Column, Decimal, Table
from fitserve.errors import TooLarge, UnreadableData
from fitserve.notices import Notice
from fitserve.wording import counted, listed
from fitserve.workload import claim

_HEAD_BYTES = _TAIL_BYTES = 2**16
_MOST_ROW_BYTES = 2**27
_COPIES = 2  # The cells, and then their joining or their numbers.


def read_delimited(text: Bytes, decimal: Decimal | None, limits: Limits, notices: list[Notice]) -> Table:
    head_end = reduce(lambda at, _: line_end(text, at), range(3), _HEAD_BYTES)
    head = (dialect := find_dialect(_decoded(text[:head_end]))).head
    notices += head.notices
    names = unique_names(head.names, notices)
    quotes, lines = count_of(text, b'"'), count_of(text, b"\n") + (text[-1:] != b"\n")
    limits.require_shape(0 if quotes else lines - head.last_line, len(names))
    claim("text", _COPIES * len(text))
    claim("cells", CELL_BYTES * min(lines * len(names), len(text)))
    if quotes % 2:
        _require_closed_quotes(_decoded(text[:]), dialect)
    cells, footer = _parse(text, dialect, names, bool(quotes))
    limits.require_shape(cells.num_rows, len(names))
    if footer:
        notices.append(
            Notice("rows_skipped", f"Skipped {counted(len(footer), 'line')} under the table: {listed(footer)}.")
        )
    is_open, is_stated = dialect.separator != ",", decimal is not None
    decimal = decimal or decimal_mark(cells.columns, is_open)
    columns = {
        name: Column(name, column, True, decimal, decimal_is_stated=is_stated, decimal_is_open=is_open)
        for name, written, column in zip(names, head.names, cells.columns, strict=True)
        if written.strip() or column.null_count < cells.num_rows
    }
    one_row_a_line = lines == head.last_line + cells.num_rows + len(footer)
    table = data_rows(Table(columns, cells.num_rows, notices, head.last_line + 1 if one_row_a_line else None))
    if not table.rows:
        detail = "The file has a header and no rows. curl's -d strips line breaks; send it with --data-binary."
        raise UnreadableData(detail)
    return table


def _decoded(text: bytes) -> str:
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_in_charset("utf-8", error) from None


def _parse(text: Bytes, dialect: Dialect, names: list[str], quotes: bool) -> tuple[pa.Table, list[str]]:
    """Also gives the lines under the table that have another number of cells."""
    start = reduce(lambda at, _: line_end(text, at), range(dialect.head.last_line), 0)
    schema, uneven = pa.schema([(name, pa.string()) for name in names]), list[str]()
    if start == len(text):
        return schema.empty_table(), []

    def set_aside(row: csv.InvalidRow) -> str:
        if row.text.replace(dialect.separator, "").strip():
            uneven.append(row.text.strip())
        return "skip" if len(uneven) <= MAX_FOOTER_LINES else "error"

    parsing = csv.ParseOptions(
        delimiter=dialect.separator,
        newlines_in_values=quotes,
        invalid_row_handler=set_aside,
        ignore_empty_lines=dialect.separator != ONE_COLUMN,  # There, an empty line may be a missing value.
    )
    converting = csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
    # Small blocks stay in the cache, but no row may be longer than one.
    for size in (max(2**20, 2**13 * len(names)), _MOST_ROW_BYTES):
        reading = csv.ReadOptions(
            column_names=names, block_size=min(size, _MOST_ROW_BYTES), use_threads=len(text) > size
        )
        uneven.clear()
        try:
            cells = csv.read_csv(pa.BufferReader(pa.py_buffer(text)[start:]), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                continue
            fault = _uneven_row(_decoded(text[:]), dialect)
            raise fault or UnreadableData(f"The file cannot be read: {error}") from None
        if uneven and not _are_footer(uneven, text[-_TAIL_BYTES:].decode(errors="replace"), dialect.separator):
            raise _uneven_row(_decoded(text[:]), dialect) or UnreadableData("A row has the wrong number of cells.")
        return cells, uneven
    raise TooLarge(f"A row of a CSV file may have {_MOST_ROW_BYTES:,} bytes; send the table as Parquet.")


def _are_footer(uneven: list[str], tail: str, separator: str) -> bool:
    """A row that was cut short is no footer. That starts with a lone cell, a comment, or words after an empty line."""
    lines = [line.strip() for line in tail.splitlines()]
    places = [place for place, line in enumerate(lines) if line.replace(separator, "").strip()][-MAX_FOOTER_LINES:]
    if not set(uneven) <= {lines[place] for place in places}:
        return False
    start = next(place for place in places if lines[place] in uneven)
    cells = next(records(lines[start], separator)).cells
    if is_amount(cells[0]) and not lines[start].startswith("("):
        return False
    even = (next(records(lines[place], separator)) for place in places if place > start and lines[place] not in uneven)
    if any(record.filled > 1 for record in even):  # The table goes on.
        return False
    is_note = len(cells) == 1 or lines[start].startswith(("#", "*", "©")) or ": " in cells[0]
    return is_note or not lines[start - 1].replace(separator, "")


def _uneven_row(text: str, dialect: Dialect) -> UnreadableData | None:
    width, last_line = len(dialect.head.names), dialect.head.last_line
    rows = (each for each in records(text, dialect.separator) if each.line > last_line and each.filled)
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
