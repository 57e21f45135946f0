"""CSV and TSV, as people save them. Every cell is read as text; types come later, from whole columns."""

import re
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv

from fitserve.data.numbers import read_marked
from fitserve.data.readers.dialect import Dialect, find_dialect, records
from fitserve.data.readers.limits import Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.table import Column, Decimal, Table
from fitserve.errors import Notice, UnreadableData, counted, quoted

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
_HEAD_BYTES = 2**16
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")


def read_delimited(body: bytes, charset: str | None, decimal: Decimal | None, limits: Limits) -> Table:
    text = _as_utf8(body, charset)
    dialect = find_dialect(_head(text))
    notices: list[Notice] = []
    if dialect.titles:
        detail = f"Skipped {counted(dialect.titles, 'line')} above the header, which is line {dialect.header.line}."
        notices.append(Notice("rows_skipped", detail))
    names = unique_names(dialect.header.cells, notices)
    limits.require_shape(0, len(names))
    cells = _without_empty_rows(_parse(text, dialect, names))
    limits.require_shape(cells.num_rows, len(names))
    if not cells.num_rows:
        detail = "The file has a header and no rows. curl's -d strips line breaks; send it with --data-binary."
        raise UnreadableData(detail)
    decimal = decimal or decimal_mark(cells) or ("." if dialect.separator == "," else None)
    columns = {
        name: Column(name, cells[name], spelt=True, decimal=decimal)
        for name, written in zip(names, dialect.header.cells, strict=True)
        if written.strip() or cells[name].null_count < cells.num_rows
    }
    lines = text.count(b"\n", 0, len(text) - 1) + 1
    one_row_a_line = lines == dialect.header.last_line + cells.num_rows
    return Table(columns, cells.num_rows, notices, dialect.header.last_line + 1 if one_row_a_line else None)


def decimal_mark(cells: pa.Table) -> Decimal | None:
    """The mark that the first rows' numbers show, if they agree."""
    sample = pa.chunked_array([chunk for column in cells.slice(0, 200).columns[:200] for chunk in column.chunks])
    sample = sample.filter(pc.match_substring_regex(sample, r"^.{0,25}\d[.,]\d.{0,25}$")).combine_chunks()
    if not pc.any(pc.match_substring(sample, ",")).as_py():
        return "." if pc.any(pc.match_substring_regex(sample, r"^\d+\.(\d\d?|\d{4,})$")).as_py() else None
    unread = {mark: np.isnan(values) for mark, values in read_marked(sample).items()}
    point, comma = (unread[","] & ~unread["."]).any(), (unread["."] & ~unread[","]).any()
    return None if point == comma else "." if point else ","


def _as_utf8(body: bytes, charset: str | None) -> bytes:
    if charset is not None:
        try:
            return body.decode(charset).removeprefix("\ufeff").encode()
        except (LookupError, ValueError) as error:
            raise UnreadableData(f"The file is not text in the charset {quoted(charset)}: {error}.") from None
    match = from_bytes(body, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False).best()
    if match is None or b"\0" in (text := str(match).encode())[:_HEAD_BYTES]:
        raise UnreadableData("The body is not text. Check its Content-Type, or add the file's charset= to it.")
    return text


def _head(text: bytes) -> str:
    """Whole lines: at least three, and enough to judge by."""
    end = _HEAD_BYTES
    for _ in range(3):
        end = _line_end(text, min(end, len(text)))
    return text[:end].decode()


def _line_end(text: bytes, start: int) -> int:
    line = _LINE.match(text, start)
    return line.end() if line else len(text)


def _parse(text: bytes, dialect: Dialect, names: list[str]) -> pa.Table:
    start = reduce(lambda at, _: _line_end(text, at), range(dialect.header.last_line), 0)
    schema = pa.schema([(name, pa.string()) for name in names])
    if start == len(text):
        return schema.empty_table()
    quotes = b'"' in text
    if quotes and text.count(b'"') % 2:
        _require_closed_quotes(text.decode(), dialect)
    parsing = csv.ParseOptions(
        delimiter=dialect.separator,
        newlines_in_values=quotes,
        invalid_row_handler=lambda row: "error" if row.text.replace(dialect.separator, "").strip() else "skip",
    )
    reading = csv.ReadOptions(column_names=names, block_size=2**24, use_threads=len(text) > 2**20)
    converting = csv.ConvertOptions(check_utf8=False, column_types=schema, null_values=[""], strings_can_be_null=True)
    try:
        return csv.read_csv(pa.BufferReader(pa.py_buffer(text)[start:]), reading, parsing, converting)
    except pa.ArrowInvalid as error:
        raise _uneven_row(text.decode(), dialect) or UnreadableData(f"The file cannot be read: {error}") from None


def _uneven_row(text: str, dialect: Dialect) -> UnreadableData | None:
    width = len(dialect.header.cells)
    rows = (
        record for record in records(text, dialect.separator) if record.line > dialect.header.line and record.filled
    )
    for row, record in enumerate(rows):
        if len(record.cells) != width:
            advice = "Quote cells that hold the separator." if len(record.cells) > width else "Complete or remove it."
            detail = (
                f"Line {record.line} has {counted(len(record.cells), 'cell')}, but the header has {width}. {advice}"
            )
            return UnreadableData(detail, row=row)
    return None


def _require_closed_quotes(text: str, dialect: Dialect) -> None:
    """An open quote would swallow the rest of the file into one cell."""
    *_, last = records(f"{text}\nend", dialect.separator)
    if last.cells != ["end"]:
        raise UnreadableData(f"A quote opened in the row on line {last.line} is never closed; close or remove it.")


def _without_empty_rows(cells: pa.Table) -> pa.Table:
    if not all(column.null_count for column in cells.columns):
        return cells
    return cells.filter(reduce(pc.or_, (column.is_valid() for column in cells.columns)))
