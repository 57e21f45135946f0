"""Tables sent as JSON: rows, columns, or X and y."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from json import detect_encoding
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw

from fitserve.data.readers.arrow_types import normalised
from fitserve.data.readers.json_cells import column_of, from_row_texts, from_rows, require_each
from fitserve.data.readers.limits import Limits
from fitserve.data.table import ALL_COLUMNS, Column, Table, Wanted
from fitserve.errors import InvalidRequest, UnreadableData
from fitserve.wording import counted, quoted

FORMS = ("rows", "columns", "X")

_MANY_BYTES = 2**19


def read_json(body: bytes, limits: Limits, wanted: Wanted = ALL_COLUMNS) -> tuple[dict[str, Any], Table | None]:
    """The fields that are not data, and the table if there is one."""
    fields, table = _many_rows(body, limits, wanted) or _split(decode(body), limits, wanted)
    return fields, table and limits.require_shallow(table)


def _many_rows(body: bytes, limits: Limits, wanted: Wanted) -> tuple[dict[str, Any], Table] | None:
    """Without holding them all as objects. None for any other body, and for one whose fault is yet to be named."""
    if len(body) < _MANY_BYTES or b'"rows"' not in body[:_MANY_BYTES]:
        return None
    with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        parts = msgspec.json.decode(body, type=dict[str, Raw])
        texts = msgspec.json.decode(parts.pop("rows", b"[]"), type=list[Raw])
        if texts and not parts.keys() & {*FORMS, "y"}:
            fields = {name: msgspec.json.decode(text) for name, text in parts.items()}
            if table := from_row_texts(texts, limits, wanted.with_kept(fields)):
                return fields, table
    return None


def read_json_lines(body: bytes, limits: Limits, wanted: Wanted = ALL_COLUMNS) -> Table:
    lines, rows = _utf8(body).splitlines(), []
    if (texts := list(filter(bytes.strip, lines))) and (table := from_row_texts(texts, limits, wanted)):
        return limits.require_shallow(table)
    for line, text in enumerate(lines, 1):
        try:
            rows += [decode(text)] if text.strip() else []
        except InvalidRequest as error:
            raise UnreadableData(f"Line {line}: {error.detail}", row=len(rows)) from None
    return limits.require_shallow(from_rows(rows, limits, wanted))


def _utf8(body: bytes) -> bytes:
    """PowerShell and Notepad write JSON with a byte order mark, or as UTF-16."""
    encoding = detect_encoding(body)
    return body if encoding == "utf-8" else body.decode(encoding, errors="replace").encode()


def _split(fields: Any, limits: Limits, wanted: Wanted) -> tuple[dict[str, Any], Table | None]:
    if isinstance(fields, list):
        fields = {"rows": fields}
    if not isinstance(fields, dict):
        raise InvalidRequest('The body must be a JSON object, such as {"rows": [{"age": 31}]}.')
    data = {form: value for form in (*FORMS, "y") if (value := fields.pop(form, None)) is not None}
    if len(data.keys() - {"y"}) > 1 or ("y" in data and "X" not in data):
        raise InvalidRequest(f"Send exactly one of rows, columns, X (with y) or dataset, not {' and '.join(data)}.")
    wanted = wanted.with_kept(fields)
    if "rows" in data:
        return fields, from_rows(_typed(data["rows"], list, "rows", "a list of objects"), limits, wanted)
    if "columns" in data:
        return fields, from_columns(_typed(data["columns"], dict, "columns", "an object of lists"), limits, wanted)
    if "X" in data:
        return fields, _from_matrix(_typed(data["X"], list, "X", "a list of lists"), data.get("y"), limits)
    return fields, None


def decode(text: bytes) -> Any:
    try:
        return msgspec.json.decode(_utf8(text))
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        advice = "To send a file, set its Content-Type, such as text/csv."
        if re.search(rb"[:,\[]\s*-?(NaN|Infinity)\b", text):
            advice = "JSON has no NaN or Infinity; send null for a missing value."
        raise InvalidRequest(f"The body cannot be read: {error}. {advice}") from None


def table_of_columns(columns: Mapping[str, Any], limits: Limits, wanted: Wanted) -> Table:
    return limits.require_shallow(from_columns(columns, limits, wanted))


def from_columns(columns: Mapping[str, Any], limits: Limits, wanted: Wanted = ALL_COLUMNS) -> Table:
    """Each column is a list, or one of Arrow's arrays."""
    lengths = {
        name: len(_typed(values, list | pa.Array, f"Column {quoted(name)}", "a list"))
        for name, values in columns.items()
    }
    rows = next(iter(lengths.values()), 0)
    names, unread = wanted.split(columns)
    limits.make_room(rows, len(names))
    for name, length in lengths.items():
        if length != rows:
            detail = (
                f"Column {quoted(name)} has {counted(length, 'value')}, but {quoted(next(iter(columns)))} has {rows}."
            )
            raise UnreadableData(f"{detail} Give every column one value a row.", name)
    found = {
        name: column_of(name, values)
        if isinstance(values, list)
        else Column(name, normalised(pa.chunked_array([values])))
        for name, values in zip(names, map(columns.__getitem__, names), strict=True)
    }
    return Table(found, rows, unread=unread)


def _from_matrix(matrix: list[Any], y: Any, limits: Limits) -> Table:
    require_each(matrix, list, "a list of values")
    for index, row in enumerate(matrix):
        if len(row) != len(matrix[0]):
            detail = f"Row {index} of X has {counted(len(row), 'value')}, but row 0 has {len(matrix[0])}."
            raise UnreadableData(detail, row=index)
    columns = {f"x{index}": list(values) for index, values in enumerate(zip(*matrix, strict=True))}
    return replace(from_columns(columns if y is None else columns | {"y": y}, limits), positional=True)


def _typed(value: Any, kind: Any, what: str, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise InvalidRequest(f"{what} must be {wanted}, not {quoted(value)}.")
    return value
