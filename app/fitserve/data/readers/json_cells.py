"""From decoded JSON values to a table."""

import base64
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from fitserve.data.levels import spelling
from fitserve.data.readers.limits import Limits
from fitserve.data.table import ALL_COLUMNS, Column, Table, Wanted
from fitserve.errors import InvalidValue
from fitserve.wording import quoted
from fitserve.workload import take_turn

_ARROW_TYPES = {
    frozenset([bool]): pa.bool_(),
    frozenset([str]): pa.large_string(),
    frozenset([int]): pa.int64(),
    frozenset([bytes]): pa.large_binary(),
}
_PART_BYTES = 2**18
_LEAST_PART_ROWS, _MOST_PART_ROWS = 200, 5000
_decode = msgspec.json.Decoder().decode


def from_rows(rows: list[Any], limits: Limits, wanted: Wanted = ALL_COLUMNS) -> Table:
    require_each(rows, dict, "an object of column names and values")
    names, unread = wanted.split(dict.fromkeys(chain.from_iterable(rows)))
    limits.make_room(len(rows), len(names))
    columns = {}
    for name in names:
        try:
            columns[name] = column_of(name, [row[name] for row in rows])
        except KeyError:
            take_turn()
            absent_at = next(index for index, row in enumerate(rows) if name not in row)
            columns[name] = column_of(name, [row.get(name) for row in rows], absent_at)
    return Table(columns, len(rows), unread=unread)


def from_row_texts(texts: Sequence[Any], limits: Limits, wanted: Wanted = ALL_COLUMNS) -> Table | None:
    """A few rows at a time, whose objects stay in the cache. None if any is faulty, or the parts differ in type."""
    step = min(max(_PART_BYTES // len(texts[0]), _LEAST_PART_ROWS), _MOST_PART_ROWS)
    parts, names = [], dict[str, None]()
    for start in range(0, len(texts), step):
        try:
            parts.append(from_rows(list(map(_decode, texts[start : start + step])), limits, wanted))
        except (InvalidValue, msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return None
        names |= dict.fromkeys(parts[-1].columns)
        limits.make_room(len(texts), len(names))
        take_turn()
    columns = {name: column for name in names if (column := _joined(name, parts, step)) is not None}
    return Table(columns, len(texts), unread=parts[0].unread) if len(columns) == len(names) else None


def _joined(name: str, parts: list[Table], step: int) -> Column | None:
    pieces = [
        part.columns.get(name) or Column(name, pa.chunked_array([pa.nulls(part.rows)]), absent_at=0) for part in parts
    ]
    forms = {(each.cells.type, each.untyped) for each in pieces if each.cells.null_count < len(each.cells)}
    forms -= {(pa.int64(), False)} if (pa.float64(), False) in forms else set()
    if len(forms) > 1:
        return None
    kind, untyped = forms.pop() if forms else (pa.float64(), False)
    try:
        arrays = [each.cells.chunk(0) for each in pieces]
        arrays = [each.cast(kind) if each.null_count < len(each) else pa.nulls(len(each), kind) for each in arrays]
    except pa.ArrowInvalid:  # A whole number too long for a float.
        return None
    absent = (index * step + each.absent_at for index, each in enumerate(pieces) if each.absent_at is not None)
    return Column(name, pa.chunked_array([pa.concat_arrays(arrays)]), untyped, absent_at=next(absent, None))


def column_of(name: str, values: list[Any], absent_at: int | None = None) -> Column:
    """Values of mixed types are kept as their text, like the cells of a file."""
    kinds = frozenset(map(type, values)) - {type(None)}
    try:
        if kinds in _ARROW_TYPES or kinds <= {int, float}:
            cells = pa.array(values, _ARROW_TYPES.get(kinds, pa.float64()))
            return Column(name, pa.chunked_array([cells]), absent_at=absent_at)
        if kinds <= {list, dict}:
            return Column(name, pa.chunked_array([pa.array(values)]), absent_at=absent_at)
    except (pa.ArrowException, OverflowError, RecursionError):
        pass
    texts = [value if value is None else _text(value) for value in values]
    return Column(name, pa.chunked_array([texts], pa.large_string()), untyped=True, absent_at=absent_at)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else spelling(value)


def require_each(rows: list[Any], kind: type, wanted: str) -> None:
    if set(map(type, rows)) - {kind}:
        index = next(index for index, row in enumerate(rows) if not isinstance(row, kind))
        raise InvalidValue(f"Row {index} must be {wanted}, not {quoted(rows[index])}.", row=index)
